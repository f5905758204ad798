"""A cost that nothing in the report knows of, beside the built-in ones."""

import csv
import io
import json
from pathlib import Path

import pytest
from PIL import Image
from rich.console import Console

import bitmill
from bitmill.cli.report_tables import show_runs
from bitmill.cli.sweep_tables import show_sweep
from bitmill.costs import COSTS, Cost
from bitmill.report.analysis.comparison import compare_groups
from bitmill.report.analysis.index import Index, list_runs
from bitmill.report.dashboard.live import Live
from bitmill.report.render.figures import figure_files
from bitmill.report.render.page import section_data
from support.experiments import write
from support.reports import HOSTILE, MEMORY, change_summary, write_federated, write_sweep


@pytest.fixture(
    params=[MEMORY, Cost(**vars(MEMORY) | {"measure": lambda *_: {}})], ids=["counted", "measured"]
)
def _memory(request, monkeypatch):
    monkeypatch.setitem(COSTS, MEMORY.name, request.param)
    points = [({"variant": "plain"}, [90, 91, 92], {"peak_bytes": 8000})]
    points += [({"variant": "lean"}, [89.9, 90.8, 91.9], {"peak_bytes": 2000})]
    write_sweep(points, seeds=3, baseline="plain")


@pytest.mark.usefixtures("_memory", "empty_figures")
def test_it_is_in_the_conclusion_and_every_file():
    write("runs/report/figures/2-peak-memory.pdf", "stale")
    [section] = bitmill.compare("runs")["sections"]
    assert "within 1 point of plain is lean: 4x less memory, and at most" in section["conclusion"]
    assert [row[section["results"]["headers"].index("peak_bytes")] for row in section["results"]["rows"]] == [
        "8 kB",
        "2 kB",
    ]
    assert all("2 kB" in Path(f"runs/report/table.{kind}").read_text() for kind in ("md", "tex"))
    _, lean = csv.DictReader(Path("runs/report/table.csv").read_text().splitlines())
    assert [lean[f"peak_bytes{end}"] for end in ("", "_front", "_saving")] == ["2000.0", "true", "4.0"]
    assert [file.name for file in Path("runs/report/figures").glob("*memory.pdf")] == ["peak-memory.pdf"]


@pytest.mark.usefixtures("_memory")
def test_it_is_in_the_terminals_tables_and_the_dashboards():
    runs, sweep = list_runs(Path("runs")), {"metric": "val/top1", "mode": "max", "eliminated": False}
    swept = [run | {"sweep": sweep | {"point": {"x": run["group"]}, "seed": run["seed"]}} for run in runs]
    for show in (show_runs, show_sweep):
        show(Console(file=(text := io.StringIO()), width=200), swept)
        assert all(each in text.getvalue() for each in ("peak_bytes", "8 kB", "2 kB"))
    live = Live(Path("runs"))
    assert {row["texts"]["peak_bytes"] for row in live.runs()["rows"]} == {"8 kB", "2 kB"}
    [section] = live.comparison({"metric": "peak_bytes"})["sections"]
    assert section["groups"][0]["label"] == "lean" and section["tradeoffs"][-1]["front"] == [0, 1]


def test_each_kind_of_figure_is_drawn_as_pdf_and_png_whatever_its_labels_say():
    for setting, sent, labels in (("plain", 100_000, 1000), (HOSTILE, 10, 10)):
        for seed in range(2):
            folder = write_federated(setting, seed, 5 + seed, sent)
            metrics = json.loads((folder / "summary.json").read_text())["metrics"]
            change_summary(folder, metrics=metrics | {"labels": labels})
    data = section_data(compare_groups(Index(Path("runs")))[0])
    files = figure_files(data | {"tradeoffs": data["tradeoffs"][:1]})  # One function draws them all.
    for name in ("curves", "bytes-sent", "labels", "traffic"):
        picture = Image.open(io.BytesIO(files.pop(f"{name}.png")))
        assert files.pop(f"{name}.pdf").startswith(b"%PDF") and picture.width >= 6.5 * 200
        assert (0x25, 0x63, 0xEB, 255) in {colour for _, colour in picture.getcolors(10**6)}
    assert not files
