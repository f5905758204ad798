"""What reports and the dashboard show of a low-bit run's source."""

import json
from pathlib import Path

import bitmill
from bitmill.report.dashboard.live import Live
from bitmill.runs.minimize_file import searching
from support.browser import column
from support.reports import change_summary, write_group, write_search


def give_source(folder, val=(93, 96.5), test=(91.25, 95.75)):
    summary = json.loads((folder / "summary.json").read_text())
    own = {
        key: summary[key] | {f"{split}/source_top1": top1, f"{split}/agreement": agreement}
        for key, split, (top1, agreement) in (("best", "val", val), ("metrics", "test", test))
    }
    change_summary(folder, **own)


def write_rows():
    write_group("float", [93, 93])
    first, second = write_group("4 bits", [90, 91])
    give_source(first)
    give_source(second, val=(94, 97.5))
    return first


def test_a_table_has_them_only_for_rows_whose_every_seed_does(undrawn):
    give_source(write_group("2 bits", [70, 71])[0])
    assert "val source" not in bitmill.compare("runs")["sections"][0]["results"]["headers"]
    write_rows()
    [section] = bitmill.compare("runs")["sections"]
    results = section["results"]
    columns = dict(zip(results["headers"], zip(*results["rows"], strict=True), strict=True))
    assert (columns["val source"], columns["test agreement"]) == (("", "93.50", ""), ("", "95.75", ""))
    assert [row["val_agreement"] for row in section["rows"]] == [None, 97, None]
    assert "give the same class" in Path("runs/report/table.md").read_text()


def test_a_search_hides_the_test_figures():
    give_source(folder := write_search()["4 bits"])
    with searching(Path("runs/search")):
        live = Live(Path("runs"))
        pages = json.dumps([live.run(f"search/{folder.name}"), live.runs(), live.comparison({})])
    assert "96.50%" in pages and "91.25" not in pages and "95.75" not in pages


def test_the_pages_show_them_beside_the_scores(page, url):
    folder = write_rows()
    page.goto(f"{url}/#study/exp")
    page.get_by_text("source 93.50").first.wait_for()
    assert column(page, "test/top1")[1].split()[-4:] == ["source", "91.25", "agreement", "95.75"]
    page.goto(f"{url}/#run/exp/{folder.name}")
    page.get_by_text("On test its source scores 91.25, and gives 95.75% of the images").wait_for()
