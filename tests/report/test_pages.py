"""The dashboard and the report in Chromium."""

import json
import re
from pathlib import Path

import bitmill
from bitmill.costs import COSTS
from bitmill.runs.minimize_file import searching
from support.browser import column, refresh
from support.experiments import train, write
from support.reports import HOSTILE, MEMORY, change_summary, write_group, write_run, write_search, write_sweep

SETTINGS = {"model": "fcn", "exchange": "parameter-server"}
OUT_OF_VIEW = """() => [...document.querySelectorAll("main :is(td, th, p, select, input, .chart)")]
    .filter((node) => node.getBoundingClientRect().right > document.documentElement.clientWidth).length"""
LOWEST_CONTRAST = """() => {
    const canvas = new OffscreenCanvas(1, 1).getContext("2d");
    const luminance = (colour) => {
        canvas.fillStyle = colour;
        canvas.fillRect(0, 0, 1, 1);
        const [r, g, b] = [...canvas.getImageData(0, 0, 1, 1).data].map((each) => (each / 255) ** 2.2);
        return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
    };
    const ground = (node) => {
        const colour = getComputedStyle(node).backgroundColor;
        return colour === "rgba(0, 0, 0, 0)" ? ground(node.parentElement) : colour;
    };
    const texts = "th, td, p, li, a, .pill, .margin, .below, .xtick text";
    return Math.min(...[...document.querySelectorAll(texts)].map((node) => {
        const style = getComputedStyle(node);
        const pair = [node instanceof SVGElement ? style.fill : style.color, ground(node)].map(luminance);
        return Math.max(...pair) / Math.min(...pair);
    }));
}"""


def write_grid():
    scores = {(0.1, 0): [99, 100], (0.1, 1e-4): [98, 99.5], (0.01, 0): [80, 82], (0.01, 1e-4): [70, 71]}
    points = [
        ({"optimizer.lr": lr, "optimizer.weight_decay": decay}, own, {"sent": sent, MEMORY.name: sent / 1000})
        for ((lr, decay), own), sent in zip(scores.items(), (2e6, 5e5, 1e6, 1e6), strict=True)
    ]
    return write_sweep(points, settings=SETTINGS)


def charts(page):
    return page.evaluate("""() => [...document.querySelectorAll(".chart")]
        .map((node) => ({ name: node.ariaLabel, ...(node.layout ?? node.figure.layout) }))""")


def test_the_report_opens_offline_shows_names_as_text_and_fits_every_screen_and_paper(page, monkeypatch):
    monkeypatch.setattr("bitmill.report.render.figures.figure_files", lambda *_: {})  # They take seconds.
    points = [({"variant": "plain"}, [99, 100]), ({"variant": HOSTILE}, [70, 71.1], {"sent": 10})]
    write_sweep(points, settings=SETTINGS, baseline="plain")
    write_search()
    bitmill.compare("runs")
    page.set_viewport_size({"width": 700, "height": 800})
    page.goto(Path("runs/report/report.html").absolute().as_uri())
    assert page.locator("table").nth(1).locator(".label").all_text_contents() == ["plain", HOSTILE]
    assert "worse" in column(page, "val difference", 1)[1] and page.locator("img").count() == 0
    assert column(page, "uploaded", 1) == ["1 kB", "10 B\n100x less"]
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert page.locator(".chart:has(.scatterlayer .trace)").count() == page.locator(".chart").count() == 7
    for scheme, width, media in (("dark", 700, "screen"), ("dark", 700, "print"), ("light", 390, "screen")):
        page.emulate_media(color_scheme=scheme, media=media)
        page.set_viewport_size({"width": width, "height": 800})
        page.evaluate("render()")
        assert page.evaluate(OUT_OF_VIEW) == 0 and page.evaluate(LOWEST_CONTRAST) >= 4.5
        is_dark = page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(15, 20, 29)"
        assert is_dark == ((scheme, media) == ("dark", "screen"))


def test_the_table_of_runs_filters_sorts_and_ticks_and_all_of_it_survives_a_reload_and_a_refresh(page, url):
    folders = write_grid()
    change_summary(folders[3][1], status="failed", error="It diverged.")
    page.goto(f"{url}/#study/exp?tab=runs")
    page.wait_for_selector(".scatterlayer .trace", state="attached")
    assert column(page, "status")[0] == "failed" and page.locator("input:checked").count() == 0

    counts = {"fcn": 8, "lr=0.1": 4, "optimizer.lr=1e-1": 4, "weight_decay=0": 4, "weight-decay!=0 lr<0.1": 2}
    for text, count in (counts | {"cnn": 0, "decay=0": 0, "val>99 seed=1": 2, "FCN lr=0.1": 4}).items():
        page.get_by_label("Filter").fill(text)
        assert page.locator("tbody tr").count() == count, text
    page.get_by_role("button", name="weight_decay").press("Enter")
    page.keyboard.press("Enter")
    page.get_by_role("checkbox").nth(1).press("Space")
    page.get_by_label("Metric").select_option("train/loss")
    page.wait_for_selector(".chart[aria-label='train/loss against Epoch']")
    box = page.locator(".nsewdrag").bounding_box()
    page.mouse.move(box["x"] + 100, box["y"] + 40)
    page.mouse.down()
    page.mouse.move(box["x"] + 400, box["y"] + 150, steps=2)
    page.mouse.up()
    page.wait_for_selector("text=Reset zoom")

    def view():
        ticks = [each.is_checked() for each in page.get_by_role("checkbox").all()]
        [chart] = charts(page)
        ranges = [round(each, 3) for axis in ("xaxis", "yaxis") for each in chart[axis]["range"]]
        return (
            column(page, "validation"),
            ticks,
            chart["name"],
            ranges,
            page.get_by_label("Filter").input_value(),
        )

    before = view()
    assert before[:2] == (["99.50", "98.00", "100.00", "99.00"], [False, True, False, False])
    colours = page.locator(".tick .swatch, .legend .swatch").evaluate_all(
        "(all) => all.map((each) => each.style.background)"
    )
    assert colours[0] == colours[2] != "" == colours[1]
    page.reload()
    page.wait_for_selector(".scatterlayer .trace", state="attached")
    assert view() == before

    page.set_viewport_size({"width": 1280, "height": 400})
    page.get_by_role("checkbox").nth(3).focus()
    page.evaluate(
        "() => { getSelection().selectAllChildren(document.querySelector('td.name a')); scrollTo(0, 300); }"
    )
    state = "() => [String(getSelection()), scrollY, document.activeElement.ariaLabel]"
    reader = page.evaluate(state)
    with (folders[1][0] / "metrics.jsonl").open("a") as file:
        file.write('{"epoch": 5, "train/loss": 0.5}\n')
    change_summary(folders[1][1], epochs=5)
    refresh(page)
    assert column(page, "epochs")[0] == "5/4" and page.evaluate("[...drawn][0].data[0].x.length") == 5
    assert view() == before and page.evaluate(state) == reader and all(reader)
    page.get_by_role("button", name="Clear ticks").click()
    assert page.locator("input:checked").count() == 0


def test_from_the_empty_folder_through_a_study_to_its_runs(page, url, monkeypatch):
    monkeypatch.setitem(COSTS, MEMORY.name, MEMORY)
    page.goto(url)
    assert page.inner_text("code") == f"bitmill sweep quickstart --out {Path('runs').absolute()}"
    assert page.locator(".chart").count() == 0
    for folder in write_grid()[3]:
        lines = [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]
        diverged = (json.dumps(each | {"train/loss": 1e9}) + "\n" for each in lines)
        write(folder / "metrics.jsonl", "".join(diverged))
    write_search()
    with searching(Path("runs/search")):
        refresh(page)
        page.wait_for_selector(".finding:has-text('lr=0.1 weight_decay=0 is best')")
        assert page.locator(".summary .pill").all_inner_texts() == ["running", "finished"]
        page.get_by_role("link", name="search").press("Enter")
        assert page.inner_text("[aria-current=step]") == "Narrow on validation"
        assert column(page, "result") == ["baseline", "not tried", "tried", "training"]

    page.goto(f"{url}/#study/exp")
    page.get_by_label("Baseline").select_option(label="lr=0.1 weight_decay=0")
    page.wait_for_selector("text=4x less")
    page.get_by_role("button", name="uploaded").click()
    page.goto(page.url.replace("/#", "/?copied#"))
    page.wait_for_selector("text=4x less")
    assert column(page, "uploaded") == ["500 kB\n4x less", "1 MB\n2x less", "1 MB\n2x less", "2 MB"]
    assert column(page, "memory")[0] == "500 B\n4x less"
    found = {each["name"]: each for each in charts(page)}
    assert {
        "Parallel coordinates",
        "val/top1 against optimizer.lr",
        "val/top1 against Peak memory",
    } <= found.keys()
    assert "val/top1 against Model bytes" not in found
    assert max(each["yaxis"]["range"][1] for name, each in found.items() if "top1" in name) == 100
    assert all(
        re.fullmatch(r"[\d.]+ [kM]?B", each)
        for each in found["val/top1 against Bytes sent"]["xaxis"]["ticktext"]
    )
    assert found["train/loss against Epoch"]["yaxis"]["range"][1] < 10
    page.goto(f"{page.url}&only=fcn")  # The filter also knows the settings that all rows share.
    for text, count in {"model=fcn": 4, "fcn lr=0.1": 2, "model!=fcn": 0, "cnn": 0, "fcn": 4}.items():
        page.get_by_label("Filter").fill(text)
        assert page.locator("table").first.locator("tbody tr").count() == count, text
    page.get_by_role("link", name="The run with seed 1").first.click()
    page.wait_for_selector("h1:text-is('lr=0.1 weight_decay=0.0001')")
    assert page.inner_text(".tile:has-text('memory') b") == "500 B"

    dead = write_run("dead", 0, 80, name="dead", status="running")
    write(dead / "error.txt", HOSTILE)
    page.goto(f"{url}/?copied#run/dead%2F{dead.name}")
    assert page.text_content("pre") == HOSTILE and "died" in page.inner_text(".command")
    assert page.inner_text("code").startswith(f"bitmill run {dead.absolute()} --local --out")
    page.goto(f"{url}/?copied#run/tiny/{train(epochs=1)['id']}")
    page.wait_for_selector("h2:text-is('Confusion matrix')")
    assert page.evaluate("document.querySelector('.thumbnails img').naturalWidth") == 8
    page.goto(f"{url}/?copied#run/exp/gone")
    page.wait_for_selector("text=This folder has no run exp/gone")
    assert page.inner_text(".pulse") == "live"

    write_group("cut", [1], name="cut")[0].joinpath("summary.json").write_text('{"format": 1, "id')
    page.goto(f"{url}/?copied#runs")
    page.wait_for_selector("td.name")
    assert column(page, "status")[:3] == ["died", "unreadable", "finished"] and "2 kB" in column(
        page, "memory"
    )
    page.click("nav >> text=Compare")
    page.wait_for_selector("h2.study")
    assert page.locator("h2.study").all_inner_texts() == ["search", "exp", "runs outside sweeps"]
    page.get_by_label("Compare all studies with").select_option(label="exp: lr=0.1 weight_decay=0")
    page.wait_for_selector("h2.study:text-is('exp')", state="detached")
    assert "-29.00" in page.inner_text("tr:has-text('exp lr=0.01 weight_decay=0.0001')")
