import csv
import json
from pathlib import Path

import numpy as np
import pytest
from scipy import stats
from typer.testing import CliRunner

import bitmill
from bitmill import InputError
from bitmill.cli.main import app
from support.experiments import TINY
from support.reports import (
    HOSTILE,
    change_summary,
    write_federated,
    write_group,
    write_recorded,
    write_run,
    write_search,
    write_sweep,
)

pytestmark = pytest.mark.usefixtures("undrawn")

DIVERGED = {"status": "failed", "error": "training diverged: the loss is not finite at step 3."}


def grids(**options):
    return bitmill.compare("runs", **options)["grids"]


def cells(grid, field="mean"):
    return {(cell["row"], cell["column"]): cell[field] for cell in grid["cells"]}


def best(grid):
    return {place for place, is_best in cells(grid, "is_best").items() if is_best}


def remarks(grid):
    table = grid["table"]
    return {
        (name["text"], header): [table["legend"][mark] for mark in cell["marks"]]
        for name, *row in table["rows"]
        for header, cell in zip(table["headers"][1:], row, strict=True)
    }


def loose(scores, test=None, **settings):
    settings = {key.replace("__", "."): each for key, each in settings.items()}
    return write_group(settings, scores, test=test, settings={"data": "digits"} | settings)


def two_by_two(name="exp"):
    return write_sweep(
        [
            ({"variant": "plain", "data.label_budget": 100}, [80, 82], {"test": 70}),
            ({"variant": "plain", "data.label_budget": 20}, [60, 62], {"test": 50}),
            ({"variant": "mixed", "data.label_budget": 100}, [78, 79], {"test": 99}),
            ({"variant": "mixed", "data.label_budget": 20}, [66, 68]),
        ],
        name=name,
    )


def test_cells_show_the_test_and_validation_chooses_the_bold_one_in_every_format():
    two_by_two()
    shown = CliRunner().invoke(app, ["report", "--rows", "variant", "--columns", "Label-Budget"]).stdout
    margin = stats.t.ppf(0.975, 1) * stats.sem([66, 68])
    lines = [" ".join(line.split()) for line in shown.splitlines()]
    assert "plain 50.00 ± 0.00 *70.00 ± 0.00" in lines
    assert f"mixed *67.00 ± {margin:.2f} 99.00 ± 0.00" in lines
    markdown, latex = (Path("runs/report", name).read_text() for name in ("table.md", "table.tex"))
    assert "| 20 | 100 |" in markdown and "| plain | 50.00 ± 0.00 | **70.00 ± 0.00** |" in markdown
    assert r"plain & 50.00 $\pm$ 0.00 & \textbf{70.00 $\pm$ 0.00} \\" in latex
    for text in (shown, markdown, latex):
        for part in ("n = 2 seeds", "interval over seeds only", "in each column", "never on test"):
            assert part in text
    with Path("runs/report/table.csv").open() as file:
        found = {(row["row"], row["column"]): row for row in csv.DictReader(file)}
    cell = found["mixed", "20"]
    assert (cell["mean"], cell["n"], cell["is_best"]) == ("67.0", "2", "true")
    assert float(cell["margin"]) == pytest.approx(margin) and len(found) == 4


def test_a_rate_is_tuned_on_validation_and_only_among_whole_settings():
    folders = write_sweep(
        [
            ({"variant": "a", "optimizer.lr": 0.1}, [80, 80], {"test": 60}),
            ({"variant": "a", "optimizer.lr": 0.2}, [70, 70], {"test": 90}),
            ({"variant": "b", "optimizer.lr": 0.1}, [99, 99]),
            ({"variant": "b", "optimizer.lr": 0.2}, [75, 75]),
        ]
    )
    change_summary(folders[2][0], **DIVERGED)
    [grid] = grids(rows="variant")
    assert cells(grid) == {("a", ""): 60, ("b", ""): 75} and best(grid) == {("a", "")}
    assert list(cells(grid, "tuned.optimizer.lr").values()) == [0.1, 0.2]
    assert list(remarks(grid).values()) == [["lr=0.1"], ["lr=0.2"]]
    assert "lr was tuned on validation: the best of up to 2 settings" in grid["caption"]
    [grid] = grids(columns="variant")
    assert best(grid) == {("", "a")} and "in each row" in grid["caption"]


def test_a_cost_is_that_of_the_rate_that_validation_chose():
    loose([80, 80], model="a", optimizer__lr=0.1)
    for folder in loose([10, 10], model="a", optimizer__lr=9):
        change_summary(folder, model_bytes=1)
    for folder in loose([70, 70], model="b", optimizer__lr=0.1):
        change_summary(folder, model_bytes=5)
    [grid] = grids(rows="model", metric="model_bytes")
    assert cells(grid)["a", ""] > 1000 and best(grid) == {("b", "")} and "lowest" in grid["caption"]


def test_any_other_key_becomes_the_open_side_or_divides_the_grid():
    points = [
        ({"variant": name, "epochs": epochs, "data.label_budget": budget}, [score + epochs + budget] * 2)
        for name, score in (("a", 0), ("b", 10))
        for epochs in (1, 2)
        for budget in (50, 20)
    ]
    write_sweep(points)
    report = bitmill.compare("runs", rows="variant", columns="epochs")
    assert [grid["title"].rpartition(" ")[2] for grid in report["grids"]] == [
        "label_budget=20",
        "label_budget=50",
    ]
    assert [cells(grid)["b", 2] for grid in report["grids"]] == [32, 62]
    assert "differ in data.label_budget" in report["grid_notes"][0]
    two_by_two("other")
    [grid] = bitmill.compare("runs/other", rows="variant")["grids"]
    assert grid["table"]["headers"] == ["variant", "20", "100"]


def test_too_many_grids_are_refused_with_the_key():
    for epochs in range(13):
        for model in "ab":
            loose([1], model=model, epochs=epochs, ema=model == "a" and epochs == 0)
    with pytest.raises(InputError, match="also differ in epochs, which would take 13 grids"):
        grids(rows="model", columns="ema")


def test_each_kind_of_gap_has_its_own_word_and_no_gap_is_bold():
    names = ["whole", "rival", "lucky", "diverged", "failed", "running", "relabelled"]
    points = [({"variant": name, "epochs": 1}, [99, 99] if name != "whole" else [50, 52]) for name in names]
    points[1] = points[1][0], [40, 42]
    folders = dict(
        zip(names, write_sweep([*points, ({"variant": "waiting", "epochs": 2}, [])]), strict=False)
    )
    change_summary(folders["lucky"][0], **DIVERGED)
    change_summary(folders["relabelled"][1], scored_on="other")
    for seed in (0, 1):
        change_summary(folders["diverged"][seed], **DIVERGED)
        change_summary(folders["failed"][seed], status="failed", error="out of memory")
        change_summary(folders["running"][seed], status="interrupted")
    [grid] = grids(rows="variant", columns="epochs")
    texts = {row[0]["text"]: [cell["text"] for cell in row[1:]] for row in grid["table"]["rows"]}
    assert [texts[name][0] for name in names[2:]] == [
        "99.00",
        "diverged",
        "failed",
        "unfinished",
        "mixed data",
    ]
    assert texts["waiting"] == ["\N{EN DASH}", "not started"] and best(grid) == {("whole", 1)}
    assert remarks(grid)["lucky", "1"] == ["n = 1 of 2 seeds (1 diverged), so never bold"]
    assert cells(grid)["relabelled", 1] is None and "provisional" in " ".join(grid["notes"])
    assert [cells(grid, "status")[name, 1] for name in ("lucky", "waiting")] == ["incomplete", "missing"]


def test_cells_with_other_seeds_or_intervals_are_marked():
    for name in "ab":
        write_recorded(name, np.arange(100) >= [[10], [30]])
    write_group("c", [1, 2, 3])
    write_group("d", [1])
    [grid] = grids(rows="kind")
    assert "n = 2 seeds, unless marked" in grid["caption"] and "choice of images" in grid["caption"]
    assert "ties included" in grid["caption"] and best(grid) == {("a", ""), ("b", "")}
    assert list(remarks(grid).values()) == [
        [],
        [],
        ["n = 3", "interval over seeds only"],
        ["one seed, so no interval"],
    ]


def test_scores_on_other_data_are_never_rivals():
    for name, score in (("mnist", 90), ("cifar", 60)):
        points = [
            ({"variant": each}, [score + more] * 2, {"scored_on": name})
            for each, more in (("a", 0), ("b", 1))
        ]
        write_sweep(points, name=name, settings={"data": name})
    [grid] = grids(rows="variant", columns="data")
    assert best(grid) == {("b", "mnist"), ("b", "cifar")} and "compare only within one" in grid["notes"][0]
    [grid] = grids(rows="data", columns="variant")
    assert best(grid) == {("mnist", "b"), ("cifar", "b")} and "in each row" in grid["caption"]
    assert [grid["title"].partition(";")[0] for grid in grids(rows="variant")] == ["cifar", "mnist"]


def test_a_rate_is_not_tuned_across_other_images():
    for model in "ab":
        loose([50, 50], model=model, optimizer__lr=1)
        for folder in loose([90, 90], model=model, optimizer__lr=2):
            change_summary(folder, scored_on="easier")
    report = bitmill.compare("runs", rows="model")
    assert sorted(cells(grid)["a", ""] for grid in report["grids"]) == [50, 90]
    assert "other data" in report["grid_notes"][0]


def test_groups_that_no_setting_tells_apart_are_refused():
    loose([1], model="a")
    loose([2], model="b")
    write_run("twin", 0, 3, settings={"data": "digits", "model": "b"})
    with pytest.raises(InputError, match="the same settings, but other data, weights or code"):
        grids(rows="model")
    assert not Path("runs/report").exists()


def test_a_components_settings_name_its_rows_and_other_differences_are_said():
    for name, segment in (("hsq", 16), ("hsq", 8), ("none", None)):
        own = {"exchange__compressor__segment": segment} if segment else {}
        loose([1], exchange__compressor=name, epochs=4 if segment else 9, **own)
    [grid] = grids(rows="compressor")
    assert [row for row, _ in cells(grid)] == ["none", "hsq(segment=8)", "hsq(segment=16)"]
    assert grid["notes"][0] == "The cells also differ in epochs."


def test_an_earlier_sweeps_runs_stay_out_unless_they_are_asked_for():
    write_sweep(
        [({"model": name}, [score] * 2) for name, score in (("a", 1), ("b", 2))], settings={"epochs": 2}
    )
    loose([99, 99], model="a", epochs=9, model__kind=None)
    report = bitmill.compare("runs", rows="model")
    assert [list(cells(grid).values()) for grid in report["grids"]] == [[1, 2]]
    assert "2 runs of exp" in report["grid_notes"][0]
    [grid] = grids(rows="model", columns="epochs")
    assert cells(grid) == {("a", 2): 1, ("a", 9): 99, ("b", 2): 2, ("b", 9): None}
    assert best(grids(rows="epochs", columns="model")[0]) == {(9, "a")}


def test_a_searchs_test_scores_stay_hidden():
    write_search()
    for options in ({}, {"metric": "val/top1"}, {"baseline": "baseline"}):
        with pytest.raises(InputError, match="a search make no grid"):
            grids(rows="kind", **options)
    for name in "ab":
        write_run(name, 0, 50, name="search")
    [grid] = grids(rows="kind", baseline="kind=a")
    tables = [file.read_text() for file in Path("runs/report").glob("table.*")]
    assert list(cells(grid)) == [("a", ""), ("b", "")] and "77.25" not in json.dumps([grid, tables])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rows": "modle"}, "--rows: 'modle' is no key.*Did you mean 'model'.*vary: model, optimizer.lr"),
        (
            {"rows": "model", "columns": "data"},
            "--columns: data does not vary: it is digits. These keys vary",
        ),
        ({"rows": "seed"}, "a mean over the seeds"),
        ({"rows": "lr"}, "fits optimizer.lr and server.lr"),
        ({"rows": "model", "columns": "MODEL"}, "the key of the rows too"),
        ({"columns": ["model"]}, "--columns: expected one key"),
        ({"rows": ""}, "--rows: expected one key"),
    ],
)
def test_a_wrong_key_is_explained(options, message):
    for number, model in enumerate("ab"):
        loose([1], model=model, optimizer__lr=number, server__lr=number)
    with pytest.raises(InputError, match=message):
        grids(**options)


def test_users_text_stays_text():
    for name in (HOSTILE, "\x1b[31m[bold]red"):
        loose([1, 2], model=name)
    shown = CliRunner().invoke(app, ["report", "--rows", "model"]).stdout
    assert r"\x1b[31m[bold]red" in shown
    assert r"=1+1 \<img" in Path("runs/report/table.md").read_text()
    assert ",'=1+1" in Path("runs/report/table.csv").read_text()


def test_a_real_sweep_with_a_rate_that_diverges():
    space = {"schedule.milestones": [[1], [1, 2]], "optimizer.lr": [1e9, 0.05]}
    bitmill.sweep(TINY | {"schedule": {"name": "step"}, "epochs": 2, "sweep": {"space": space}}, local=True)
    report = bitmill.compare("runs", rows="milestones", columns="lr")
    [grid], rows = report["grids"], report["sections"][0]["rows"]
    assert list(cells(grid, "status").values()) == ["one seed", "diverged"] * 2
    assert cells(grid)["[1, 2]", 0.05] == next(
        row["test"] for row in rows if row["label"] == "milestones=[1, 2] lr=0.05"
    )
    assert "one seed (n = 1)" in grid["caption"] and "±" not in grid["caption"]


def test_a_cost_to_the_target_needs_every_seed_to_meet_it():
    for name, rounds in (("slow", (9, 11)), ("fast", (4, 6)), ("once", (1, None))):
        for seed, met_at in enumerate(rounds):
            write_federated(name, seed, met_at, rounds=12)
    [grid] = grids(rows="kind", metric="target/round")
    assert cells(grid) == {("fast", ""): 5, ("once", ""): None, ("slow", ""): 10}
    assert best(grid) == {("fast", "")} and cells(grid, "status")["once", ""] == "missed target"


def test_a_sampled_key_is_tuned_and_a_label_budget_never_is():
    shares = [number / 10 for number in range(1, 9)]
    for key in ("recipe.threshold", "data.train_fraction"):
        points = [({"variant": name, key: share}, [100 * share] * 2) for name in "ab" for share in shares]
        write_sweep(points, name=key, sampled=[key])
    by_budget, tuned = grids(rows="variant")
    assert len(by_budget["cells"]) == 16 and cells(tuned) == {("a", ""): 80, ("b", ""): 80}
    assert "which was always threshold=0.8" in tuned["caption"]


@pytest.mark.parametrize(
    ("values", "count"), [([0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.35], 14), ({"uniform": [0.05, 0.35]}, 2)]
)
def test_listed_values_each_get_a_cell_and_only_sampled_ones_are_tuned(values, count):
    sweep = {
        "variants": {"short": {"epochs": 1}, "long": {"epochs": 2}},
        "space": {"recipe.label_smoothing": values},
    }
    sweep |= {"samples": 2} if isinstance(values, dict) else {}
    bitmill.sweep(TINY | {"sweep": sweep, "max_steps_per_epoch": 1}, local=True)
    [grid] = grids(rows="variant")
    assert len(grid["cells"]) == count


def test_a_caption_admits_that_the_test_images_chose_where_they_also_served_for_validation():
    points = [{"variant": name, "optimizer.lr": lr} for name in "ab" for lr in (1, 2)]
    write_sweep([(each, [score] * 2, {"validation": "test"}) for score, each in enumerate(points, 80)])
    [grid] = grids(rows="variant")
    assert "tuned on test" in grid["caption"] and "never on test" not in grid["caption"]
