"""Labels as a cost, the score against them, and a baseline at each budget."""

import io
import re
from pathlib import Path

import pytest
from rich.console import Console

import bitmill
from bitmill import InputError
from bitmill.cli.report_tables import show_report, show_runs
from bitmill.cli.run_tables import show_run
from bitmill.cli.sweep_tables import show_sweep
from bitmill.report.analysis.comparison import compare_groups
from bitmill.report.analysis.index import Index, list_runs
from bitmill.report.render.charts import label_chart, log_ticks
from bitmill.report.render.latex import as_latex
from bitmill.report.render.page import section_data
from bitmill.report.render.table import results_table
from bitmill.report.render.text_formats import as_markdown, records
from bitmill.runs.folder import RunFolder
from bitmill.runs.sweep_file import SweepRecord
from bitmill.search.halving import Halving
from bitmill.search.stopping import RungScores
from support.reports import LABEL_COUNTS, report_of, write_federated, write_labelled

BUDGET = "data.label_budget"
UNCOUNTED = dict.fromkeys(LABEL_COUNTS)
SCORES = {"plain": {100: 60, 1000: 85, None: 95}, "clever": {100: 80, 1000: 84}}


def write_sweep(points, metric="val/top1", mode="max"):
    """From pairs of a point and its folders. Returns the summaries that the sweep would."""
    members = [
        {"id": folder.name, "point": point, "seed": seed}
        for point, folders in points
        for seed, folder in enumerate(folders)
    ]
    SweepRecord(metric=metric, mode=mode, baseline="plain", members=members).write(Path("runs/exp"))
    shared = {"metric": metric, "mode": mode, "eliminated": False}
    return [RunFolder(Path("runs/exp", each["id"])).summary() | {"sweep": each | shared} for each in members]


def budget_points(scores=SCORES):
    return [
        ({"variant": name, BUDGET: budget}, write_labelled(name, budget, [score, score + 1 + score / 1000]))
        for name, own in scores.items()
        for budget, score in own.items()
    ]


def section(**options):
    [found] = compare_groups(Index(Path("runs")), **options)
    return found


def rows(**options):
    return {row["label"]: row for row in records(section(**options))}


def lines():
    chart = label_chart(section())
    return {line["label"]: [each["labels"] for each in line["points"]] for line in chart["lines"]}


def shown(show, content, width=250):
    show(Console(file=(text := io.StringIO()), width=width), content)
    return re.sub(" +", " ", text.getvalue())


def test_each_row_is_compared_with_the_baseline_at_its_budget():
    write_sweep(budget_points({**SCORES, "alone": {40: 50}}))
    for options in ({}, {"baseline": "plain"}, {"baseline": "kind=plain"}):
        found = rows(**options)
        few, many = found["clever label_budget=100"], found["clever label_budget=1000"]
        assert (few["baseline"], few["val_verdict"]) == ("plain label_budget=100", "better")
        assert (few["val_difference"], many["val_difference"]) == pytest.approx((20.01, -1.0005))
        assert found["plain label_budget=100"]["val_verdict"] == "baseline"
        alone = found["alone label_budget=40"]
        assert (alone["val_difference"], alone["val_verdict"]) == (None, "no baseline at its budget")
    assert r"| clever label\_budget=100 | 2 | plain label\_budget=100 |" in as_markdown(report_of(section()))
    one = "plain label_budget=1000"
    assert {row["baseline"] for row in rows(baseline=one).values()} == {one}
    assert "compared with" not in results_table(section(baseline=one)).headers


def test_a_lone_baseline_does_not_serve_other_budgets():
    write_sweep(budget_points({"plain": {1000: 85}, "clever": {100: 80}}))
    assert rows()["clever label_budget=100"]["val_verdict"] == "no baseline at its budget"


@pytest.mark.usefixtures("empty_figures")
def test_a_line_for_each_method_ends_without_a_budget():
    write_sweep(budget_points())
    assert lines() == {"plain": [100, 1000, 1200], "clever": [100, 1000]}
    assert {label for label, row in rows().items() if row["labels_front"]} == {
        "clever label_budget=100",
        "plain label_budget=1000",
        "plain label_budget=null",
    }
    bitmill.compare("runs")
    assert Path("runs/report/figures/labels.pdf").is_file()


def test_lines_of_unswept_runs_are_named_by_their_settings():
    for choice in ("typical", "uniform"):
        for budget in (20, 80):
            write_labelled("a", budget, [budget], None, {"data.label_choice": choice}, name=f"a-{budget}")
    write_labelled("a", None, [99])
    write_labelled("b", 20, [10], {"labels/inherited": 900}, {"data.label_choice": "typical"})
    assert lines() == {
        "kind=a label_choice=typical": [20, 80, 1200],
        "kind=a label_choice=uniform": [20, 80, 1200],
        "kind=b label_choice=typical (inherits 900 more labels)": [20],
    }


def test_equal_labels_are_a_sentence_and_no_column():
    points = [({"variant": "plain"}, write_labelled("plain", 100, [1, 2]))]
    points.append(({"variant": "heir"}, write_labelled("heir", 100, [3, 4], {"labels/inherited": 5000})))
    text = shown(show_sweep, write_sweep(points))
    notes = [
        "Each run learned from 100 labels.",
        "Comparing these settings used 300 more labels, for validation.",
        "The starting weights or teacher of heir had learned from 5,000 more labels.",
    ]
    for each in (text, as_markdown(report_of(section())), as_latex(report_of(section()))):
        assert all(note in each for note in notes)
    assert "labels" not in text.partition("Ranked")[0] + shown(show_runs, list_runs(Path("runs")))
    assert "labels" not in results_table(section()).headers and label_chart(section()) is None
    assert [rows()["heir"][key] for key in ("labels", "labels/inherited")] == [100, 5000]


def test_uncounted_labels_are_blank_and_none_are_zero():
    old = write_labelled("old", 1, [99], UNCOUNTED)
    with pytest.raises(InputError, match="no finished run has counted"):
        section(metric="labels")
    assert "label" not in shown(show_run, RunFolder(old[0]).summary()).partition("Finished")[0]
    points = [
        ({"variant": "old"}, old),
        ({"variant": "free"}, write_labelled("free", 1, [50], {"labels": 0})),
    ]
    points += [({"variant": str(each)}, write_labelled("a", each, [each / 12])) for each in (1001, 1002)]
    text = shown(show_sweep, write_sweep(points, "labels", "min"))
    assert all(
        each in text for each in ("1 free 1 0 50.00", "2 1001 1 1,001", "old 1 of 1 99.00", "are blank")
    )
    assert [(row["rank"], row["labels"], row["labels_front"]) for row in rows().values()] == [
        (1, 0, True),
        (2, 1001, True),
        (3, 1002, True),
        (None, None, False),
    ]
    assert list(lines().values()) == [[1001, 1002]]
    listing = shown(show_runs, list_runs(Path("runs")))
    assert all(each in listing for each in ("test labels\n", "99.00 99.00\n", "50.00 50.00 0\n"))


def test_a_run_says_which_labels_it_used():
    counts = {"labels/training": 80, "labels/picking": 20, "labels/inherited": 1}
    [folder] = write_labelled("a", 100, [1], counts | {"bytes/up": None, "bytes/down": None})
    assert (
        "It learned from 100 labels: 80 for training and 20 for picking its epoch. "
        "Scoring it used 300 more labels, for validation. "
        "Its starting weights or teacher had learned from 1 more label."
    ) in shown(show_run, RunFolder(folder).summary())


def test_halving_compares_only_equal_budgets():
    rule = Halving("val/top1", "max", (1,), 3)
    for budget, score in ((10, 1), (10, 2), (1000, 8), (1000, 9)):
        rule.add(folder := RunFolder(Path(str(score))), {}, (budget,))
        rule.runs[folder] = RungScores((score,))
    assert [folder.id for folder, _ in rule.promotions(True)] == ["2", "9"]


def test_a_wide_table_is_split_so_that_no_cell_folds():
    for name, sent in (("dense", 100_000), ("sparse", 1000)):
        for seed in (0, 1):
            write_federated(name, seed, 10 + 4 * seed, sent)
    data = section_data(section(baseline="kind=dense", metric="target/bytes/up"))
    report = {"sections": [data], "files": ["report.html"]}
    report |= {key: [] for key in ("grids", "grid_notes", "searches", "unreadable")}
    text = shown(show_report, report, width=80)
    assert all(cell in text for row in (data["results"]["headers"], *data["results"]["rows"]) for cell in row)


@pytest.mark.parametrize(("low", "high"), [(100, 60_000), (20, 80), (1001, 1002), (3e3, 2e5), (10, 1e13)])
def test_a_logarithmic_axis_has_a_few_ticks_within_its_range(low, high):
    ticks = log_ticks(low, high)
    assert 2 <= len(ticks) <= 6 and low <= ticks[0] < ticks[-1] <= high
