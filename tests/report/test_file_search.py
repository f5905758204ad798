"""What the figure, the terminal and the pages show of a search for a file."""

import io
import json
import re
import shutil
from pathlib import Path

import pytest
from PIL import Image
from rich.console import Console

import bitmill
from bitmill.cli.minimize_tables import show_ladder, show_search
from bitmill.report.analysis.index import list_runs
from bitmill.report.dashboard.live import Live, NotFound
from bitmill.report.render.front import front_data
from bitmill.report.render.minimize_figure import draw_search
from bitmill.runs.minimize_file import MinimizeRecord, searching
from support.browser import column
from support.reports import (
    FILES,
    HOSTILE,
    STUDENT,
    change_summary,
    file_result,
    write_file_search,
    write_run,
    write_search,
)

SMALL, SMALLEST = f"{STUDENT}, rounded to 520 kB", f"{STUDENT}, rounded to 410 kB"


def under_a_size():
    return file_result(None, {"model_bytes": 6e5}, SMALL, {SMALL: (22, 8, -6)})


def with_two_costs():
    return file_result(4.5, {"latency_ms": 2}, STUDENT, {STUDENT: (12, 6, -3.6), SMALL: (22, 8, -6)})


def with_nothing_that_fits():
    return file_result(None, {"model_bytes": 1e5, "latency_ms": 1}, None, {}, closest=SMALLEST)


def with_the_baseline_alone():
    alone = {"baseline": FILES["baseline"]}
    return file_result(None, {"model_bytes": 2e7}, "baseline", {"baseline": (0, 0, 0)}, alone)


def printed(show, result):
    """Its lines, with single spaces."""
    console = Console(file=io.StringIO(), width=200, markup=False)
    show(console, result)
    lines = console.file.getvalue().splitlines()
    assert max(map(len, lines)) <= 100
    return [" ".join(line.split()) for line in lines if line.strip(" ─")]


def marks(chart):
    return {each["name"]: each for each in chart["marks"]}


def test_validation_has_every_measured_file_and_the_test_only_those_that_it_saw():
    [validation], [test] = front_data(file_result())["panels"]
    assert marks(validation).keys() == FILES.keys()
    assert [[x for x, _ in line["points"]] for line in validation["lines"]] == [
        [925_000, 1_290_000, 1_890_000, 3_100_000, 11_900_000],
        [409_000, 518_000, 3_700_000],
    ]
    assert {name: (each["symbol"], each["y"], each["reach"]) for name, each in marks(test).items()} == {
        "baseline": ("square", 0, None),
        "8 bits": ("dot", 0, [-1.2, 0]),
        "rounded to 1.9 MB": ("star", -0.5, [-2.05, -0.5]),
        "rounded to 1.3 MB": ("cross", -2.25, [-4.4, -2.25]),
    }
    assert (validation["tolerance"], test["tolerance"]["at"]) == (None, -2.5)


def test_a_networks_image_sizes_share_its_colour_and_a_dotted_line():
    name = f"{STUDENT}, 96 pixels"
    result = file_result(under={"latency_ms": 3}, files=FILES | {name: (name, 3_700_000, 0.6, -4)})
    result["ladder"][-2]["changes"] = {"init_from": STUDENT, "data.image_size": 96}
    [_, latency], _ = front_data(result)["panels"]
    [dotted] = (line for line in latency["lines"] if line["is_dotted"])
    assert [x for x, _ in dotted["points"]] == [1.5, 0.6]
    assert marks(latency)[name]["colour"] == marks(latency)[STUDENT]["colour"] == dotted["colour"]


def test_a_search_for_a_method_also_names_a_lost_class():
    write_search("finished", {"difference": -0.5, "bound": -0.9, "confirmed": False})
    result = MinimizeRecord.read(Path("runs/search")).result
    result["ladder"][1]["lost_class"] = "hat"
    assert printed(show_search, result)[3] == "4 bits 400 B 8x -0.25 -0.50 -0.90 loses hat"


def test_a_collapsed_file_lies_at_the_edge_unless_it_is_the_answer():
    name = "rounded to 930 kB"
    [validation], [test] = front_data(file_result(answer=None, tests={name: (200, 0, -55)}))["panels"]
    for chart, label, lowest in ((validation, "39%", 80), (test, "-50.0", -5)):
        mark = marks(chart)[name]
        assert (mark["symbol"], mark["label"]) == ("below", label) and lowest < chart["y_range"][0] < mark[
            "y"
        ]
    [validation], _ = front_data(file_result(None, {"model_bytes": 1e6}, name, {name: (200, 0, -55)}))[
        "panels"
    ]
    assert marks(validation)[name]["y"] == 39 > validation["y_range"][0]


def test_each_cost_has_its_charts_and_a_limit_is_always_in_view():
    [[size, latency]] = front_data(with_nothing_that_fits())["panels"]
    for chart, limit, cost in ((size, 1e5, 409_000), (latency, 1, 1.7)):
        assert chart["x_range"][0] < chart["limit"]["at"] == limit and marks(chart)[SMALLEST]["x"] == cost
    _, [test] = front_data(under_a_size())["panels"]
    assert (marks(test)[SMALL]["y"], marks(test)[SMALL]["reach"]) == (86, [82.6, 88.8])


@pytest.mark.parametrize("result", [with_two_costs, with_nothing_that_fits, with_the_baseline_alone])
def test_the_figure_is_drawn_for_every_kind_of_goal(result):
    image = Image.open(io.BytesIO(draw_search(result() | {"sentence": HOSTILE})))
    colours = {colour[:3] for _, colour in image.getcolors(1 << 20)}
    assert ((0x16, 0x99, 0x5A) in colours) == bool(result()["answer"])


def test_the_terminal_has_a_column_for_each_cost_and_says_what_is_wrong_with_a_file():
    result = with_two_costs()
    result["ladder"][5]["lost_class"] = "hat"
    lines = printed(show_search, result)
    assert lines[:2] == [
        "file size latency saving validation test bound harms helps",
        "baseline 11.9 MB 4.10 ms 91.0% too slow",
    ]
    assert lines[6:8] == [
        f"{STUDENT} 3.7 MB 1.50 ms 3.2x 88.6% -1.50 -3.60 12 6 answer",
        "rounded to 520 kB 518 kB 1.70 ms 22.9x 87.5% -3.50 -6.00 22 8 loses hat",
    ]
    assert lines[-4:] == [
        "Not needed: 2 bits, trained.",
        "Ship: runs/search/answer.onnx",
        "Beside it: answer.md, answer.yaml, baseline.onnx, minimize.png",
        "The sentence.",
    ]


def test_without_a_tolerance_the_table_has_no_test_columns():
    lines = printed(show_search, under_a_size())
    assert lines[:2] == ["file size saving validation", "baseline 11.9 MB 91.0% too large"]
    assert "On test, the baseline scores 89.5%. The answer harms 22 images, and helps 8." in lines
    assert printed(show_search, with_the_baseline_alone())[1] == "baseline 11.9 MB 91.0% answer"
    lines = printed(show_search, with_nothing_that_fits())
    assert lines[8].endswith("84.8% closest, too large, too slow") and "test" not in "".join(lines)


@pytest.mark.parametrize(
    ("goal", "words"),
    [
        ({"within": 1}, "smallest file that is shown to lose less than 1 point."),
        ({"within": 2.5, "is_within_chosen": True}, "less than about 2.5 points."),
        ({"within": None, "under": {"model_bytes": 6e5}}, "most accurate file under 600 kB, and score it"),
    ],
)
def test_check_shows_what_tells_the_files_apart_and_what_the_command_would_do(goal, words):
    student = {f"optimizer.key{each}": each for each in range(20)} | {"data.image_size": 160}
    copy = student | {"recipe": "post-training", "recipe.max_bytes": 520_000, "init_from": STUDENT}
    ladder = [
        {"name": name, "changes": changes, "cost": 1e6, "saving": 4, "is_fallback": name == "binary"}
        for name, changes in ((STUDENT, student), (SMALL, copy), ("binary", {"recipe": "binarized"}))
    ]
    planned = {"claim": "file", "cost": "model_bytes", "under": {}, "is_within_chosen": False, "runs": 4}
    planned |= {"test_images": 400, "test_groups": 400, "estimated_seconds": 310, "warnings": []}
    lines = printed(
        show_ladder, planned | goal | {"baseline": {"cost": 4e6}, "ladder": ladder, "left_out": {}}
    )
    assert lines[2].startswith(f"{STUDENT} data.image_size=160 ")
    assert "recipe.max_bytes=520000" in lines[3] and "optimizer" not in lines[3]
    assert lines[4] == "binary * recipe=binarized 1 MB 4x" and words in lines[6]
    assert lines[-1] == "It takes about 5 min 10 s on this machine, in at most 4 runs."


@pytest.mark.parametrize("status", ["running", "stopped", "failed"])
def test_no_view_has_a_test_score_before_the_end(status):
    runs = write_file_search(file_result(answer=None, status=status, stage="measuring", training=[STUDENT]))
    live = Live(Path("runs"))

    def views():
        pages = [live.run(f"search/{each.name}") for each in runs.values()]
        pages += [live.runs("search/search"), live.runs(), live.comparison({}), live.conclusions()]
        return json.dumps([*pages, bitmill.compare("runs"), list_runs(Path("runs"))])

    with searching(Path("runs/search")):
        alive = views()
    for text in (alive, views()):
        assert "91.0%" in text and not re.findall(r"(77\.25|89\.5|-2\.05)\b|harms", text)
    assert ('"result": "measuring"' in alive) == (status == "running")
    with pytest.raises(NotFound):
        live.comparison({"study": "search/search"})


def test_a_search_is_one_study_and_shows_its_files_figures_and_not_its_runs():
    write_file_search(file_result())
    earlier = write_run("of another goal", 0, 90, test=77.25, name="search")
    change_summary(earlier, provenance={"attempts": [{"command": "python bin/bitmill minimize my.yaml"}]})
    live = Live(Path("runs"))
    [study] = live.studies()["studies"]
    assert (study["kind"], study["ended"], study["total"]) == ("search", 8, 8)
    tested = {row["label"] for row in live.runs()["rows"] if row["values"]["test"]}
    assert tested == {"baseline", "8 bits", "rounded to 1.9 MB", "rounded to 1.3 MB"}
    report = bitmill.compare("runs")
    [search] = report["searches"]
    assert not report["sections"] and search["title"] == "search: smallest file within 2.5 points"
    answer = ["rounded to 1.9 MB", "1.89 MB", "6.2x", "90.7%", "-0.50", "-2.05", "4", "2", "answer"]
    assert search["results"]["rows"][2] == answer
    listing = live.runs("search/search")
    assert "77.2" not in json.dumps(listing) and "66.5" not in json.dumps([search, listing["search"]])
    assert not any("model_bytes" in row["values"] for row in listing["rows"])

    shutil.rmtree("runs/search")
    write_file_search(file_result(under={"model_bytes": 0}))
    assert "damaged" in live.studies()["unreadable"][0]


def test_the_page_draws_the_front_with_its_limits_and_shows_names_as_text(page, url):
    result = with_two_costs()
    result["ladder"][5]["lost_class"] = HOSTILE
    write_file_search(result)
    page.set_viewport_size({"width": 1200, "height": 1200})
    page.goto(f"{url}/#search/search")
    page.locator(".chart:has(.scatterlayer .trace)").nth(3).wait_for()
    texts = page.locator(".annotation-text").all_text_contents()
    assert texts.count("limit 2.00 ms") == texts.count("tolerance: 4.5 points") == 2
    assert column(page, "result")[4:6] == ["too slow", "answer"] and page.locator("img").count() == 0
    assert column(page, "harms")[5:7] == ["12", "22"]

    MinimizeRecord(result=under_a_size()).write(Path("runs/search"))
    bitmill.compare("runs")
    page.goto(Path("runs/report/report.html").absolute().as_uri())
    page.wait_for_selector(".annotation-text:has-text('86.0%')")
    assert page.inner_text(".card-head h2") == "The most accurate file under 600 kB"


def test_an_accuracy_does_not_seem_to_rest_on_the_unlabelled_test_images():
    write_file_search(file_result(test_images=400, unlabelled_test_images=370))
    notes = Live(Path("runs")).runs("search/search")["search"]["notes"]
    assert "scores 89.5%, counting only the 30 images that came with labels." in notes[0]
