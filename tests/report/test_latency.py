"""Recorded latencies in reports. Measuring them is tested with `bitmill bench`."""

import json
from pathlib import Path

import pytest

import bitmill
from bitmill import InputError
from bitmill.report.analysis.comparison import compare_groups
from bitmill.report.analysis.index import Index
from bitmill.report.analysis.ranking import rank
from bitmill.report.dashboard.live import Live
from bitmill.report.render import charts
from bitmill.report.render.notes import section_notes
from bitmill.report.render.table import results_table
from bitmill.report.render.text_formats import records
from support.reports import HOSTILE, write_group, write_run


def record(milliseconds, **changes):
    usual = {"engine": "onnxruntime", "hardware": "chip", "batch": 1, "threads": 1, "measured": "today"}
    return usual | {"latency_ms": float(milliseconds), "requested_engine": None, "busy": False} | changes


def section(**options):
    [found] = compare_groups(Index(Path("runs")), **options)
    return found


def rows(**options):
    return {row["label"].removeprefix("kind="): row for row in records(section(**options))}


def test_a_report_without_latencies_does_not_mention_them():
    write_group("old", [80, 81])
    write_group("damaged", [80, 81], latency={"latency_ms": "fast"})
    assert "latency" not in json.dumps(Live(Path("runs")).comparison({}) | rows()).lower()
    with pytest.raises(InputError, match=r"no run has a latency yet\. To measure .*: bitmill bench runs$"):
        section(metric="latency_ms")


@pytest.mark.usefixtures("empty_figures")
def test_latency_ranks_and_has_a_column_a_front_and_a_figure():
    write_group("slow", [90, 91], latency=record(20))
    write_group("fast", [80, 81], latency=record(0.5, engine="xnor"))
    write_group("poor", [70, 71], latency=record(8))
    report = bitmill.compare("runs", metric="latency_ms")
    [found] = report["sections"]
    assert [(row["rank"], row["latency_ms"], row["latency_ms_front"]) for row in found["rows"]] == [
        (1, 0.5, True),
        (2, 8, False),
        (3, 20, True),
    ]
    assert found["notes"][-1].endswith("in onnxruntime or xnor, at batch 1, 1 thread, on chip.")
    assert Path("runs/report/figures/latency.pdf").is_file()


@pytest.mark.parametrize(
    "unlike", [{"hardware": HOSTILE}, {"batch": 1}, {"threads": 2}, {"requested_engine": "torch"}]
)
def test_unlike_latencies_are_never_ranked_averaged_or_drawn_together(unlike):
    write_group("usual", [80, 81, 82], latency=record(5, batch=8))
    write_run("mixed", 0, 70, latency=record(4, batch=8))
    write_run("mixed", 1, 70, latency=record(1, **{"batch": 8} | unlike))
    write_run("other", 0, 99, latency=record(1, **{"batch": 8} | unlike))
    write_run("never", 0, 99)
    found, shown = rows(metric="latency_ms"), section(metric="latency_ms")
    assert {name: (row["rank"], row["latency_ms"]) for name, row in found.items()} == {
        "mixed": (1, 4),
        "usual": (2, 5),
        "never": (None, None),
        "other": (None, None),
    }
    assert [point["cost"] for point in charts.tradeoffs(shown)[-1]["points"]] == [4, 5]
    assert [row[-1] for row in results_table(shown).rows[2:]] == ["", "not comparable"]
    notes = " ".join(section_notes(shown))
    assert "the latency of 2 of 7 runs" in notes and "No latency is recorded for 1 of 7" in notes
    assert notes.endswith("bitmill bench runs --batch 8")


def test_a_sweep_ranks_only_like_latencies():
    def run(point, latency):
        sweep = {"point": {"x": point}, "metric": "latency_ms", "mode": "min"}
        return {"status": "finished", "latency": latency, "sweep": sweep}

    ranked = rank([run(0, record(1, hardware="other")), run(1, record(3)), run(2, record(2))])
    assert [(row.point["x"], row.rank) for row in ranked] == [(2, 1), (1, 2), (0, None)]


def test_doubtful_measurements_are_noted_and_a_runs_page_shows_its_conditions():
    folder = write_run("one", 0, 80, latency=record(1.234, busy=True))
    write_run("two", 0, 80, latency=record(2, measured="yesterday"))
    notes = " ".join(section_notes(section()))
    assert "was busy" in notes and "from 2 occasions" in notes
    [found] = Live(Path("runs")).run(f"exp/{folder.name}")["measured"]
    assert (found["title"], found["text"]) == ("latency", "1.23 ms")
    assert found["notes"][0].endswith("in onnxruntime, at batch 1, 1 thread, on chip.")


def test_a_run_that_sent_no_gradients_stays_off_the_logarithmic_axis_and_its_front():
    for name, score, sent in (("none", 90, 0), ("few", 70, 10), ("many", 80, 10**6)):
        write_run(name, 0, score, sent=sent)
    chart = charts.tradeoffs(section())[0]
    assert chart["is_log"] and [chart["points"][place]["cost"] for place in chart["front"]] == [10, 10**6]
    assert any("sent no gradients" in note for note in section_notes(section()))
