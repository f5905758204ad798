"""Each sweep and search on its own: its rows, its progress and its end."""

import json
import shutil
from pathlib import Path

import pytest

import bitmill
from bitmill.report.analysis.comparison import compare_groups
from bitmill.report.analysis.index import Index
from bitmill.report.dashboard.live import Live
from bitmill.report.render import charts
from bitmill.report.render.table import results_table
from bitmill.report.render.text_formats import records
from bitmill.runs.attempt import claim
from bitmill.runs.folder import RunFolder
from bitmill.runs.minimize_file import searching
from bitmill.runs.sweep_file import sweeping
from support.experiments import TINY, write
from support.reports import change_summary, write_run, write_search, write_sweep


def rates(*scores):
    return [({"optimizer.lr": place + 1}, each) for place, each in enumerate(scores)]


def sections(**options):
    return compare_groups(Index(Path("runs")), **options)


def studies():
    return {each["name"]: each for each in Live(Path("runs")).studies()["studies"]}


def cells(section, *headers):
    table = results_table(section)
    return [tuple(row[table.headers.index(each)] for each in headers) for row in table.rows]


def test_an_interrupted_sweep_lists_every_point_and_names_no_winner():
    _, [second], *_ = write_sweep(rates([11], [60], [], []), seeds=1)
    change_summary(second, status="interrupted", epochs=1)
    [section] = sections()
    assert cells(section, "#", "setting", "val/top1", "note") == [
        ("(1)", "lr=1", "11.00", ""),
        ("-", "lr=2", "60.00 by epoch 1", "interrupted after epoch 1 of 4"),
        ("-", "lr=3", "", "1 not started"),
        ("-", "lr=4", "", "1 not started"),
    ]
    found = records(section)
    assert [(row["n"], row["val"], row["is_provisional"]) for row in found] == [
        (1, 11, True),
        *[(0, None, True)] * 3,
    ]
    assert len({tuple(row) for row in found}) == 1
    assert (
        Live(Path("runs"))
        .conclusions()["study/exp"]
        .startswith("No conclusion yet: of 4 settings, only lr=1")
    )


def test_runs_are_pending_only_while_their_sweep_lives_and_are_counted_by_study():
    [first, _], _ = write_sweep(rates([80, 81], []))
    write_sweep(rates([70, 71]), name="other")
    command = "python /bin/bitmill sweep 'my file.yaml' --local"
    change_summary(first, provenance={"attempts": [{"command": command, "started": "9999"}]})
    killed = studies()["exp"]
    assert (killed["status"], killed["counts"]) == ("unfinished", {"finished": 2, "not started": 2})
    assert (killed["left"], killed["command"]) == (None, "bitmill sweep 'my file.yaml' --local")
    with sweeping(Path("runs/exp")):
        live, other = studies().values()
    assert (live["status"], live["counts"], live["command"]) == (
        "running",
        {"finished": 2, "pending": 2},
        None,
    )
    assert (other["status"], other["ended"], other["total"]) == ("finished", 2, 2)


def test_time_left_counts_the_runs_that_train_and_wait_and_a_searchers_next_points():
    [[done], [running], _] = write_sweep(rates([80], [70], []), seeds=1, planned_points=5)
    change_summary(done, provenance={})
    change_summary(running, status="running")
    with claim(RunFolder(running)):
        write(running / "progress.json", '{"step": 1, "steps": 4, "seconds_left": 7}')
        found = studies()["exp"]
    assert (found["ended"], found["total"], found["left"]) == (1, 5, "about 37 s")  # 7 + 3 x 10


def test_early_stopping_ends_its_sweep_and_its_stopped_points_keep_a_score():
    block = {"space": {"optimizer.lr": [1e-5, 1e-4, 0.05]}, "early_stopping": "asha", "seeds": 2}
    bitmill.sweep(TINY | {"epochs": 2, "sweep": block}, local=True)
    file = Path("runs/tiny/sweep.json")
    record = json.loads(file.read_text())
    assert len(record["eliminated"]) == 2
    released = {key: each for key, each in record.items() if key not in ("eliminated", "stops_early")}
    for content in (record, released):
        file.write_text(json.dumps(content))
        found = studies()["tiny"]
        assert (found["status"], found["counts"]) == (
            "finished",
            {"finished": 2, "stopped early": 2, "skipped": 2},
        )
        best, *stopped = cells(sections()[0], "#", "val/top1", "note")
        assert best[0] == "1" and all(row[1].endswith(" by epoch 1") for row in stopped)
        assert float(stopped[0][1].split()[0]) >= float(stopped[1][1].split()[0])
        assert {row[2] for row in stopped} == {"stopped after epoch 1 of 2"}


def test_each_sweep_keeps_its_own_table_and_baseline_unless_one_is_named_for_all():
    for name, scores in (("small", (60, 50)), ("large", (90, 95))):
        points = [
            ({"variant": each}, [score] * 2) for each, score in zip(("plain", name), scores, strict=True)
        ]
        write_sweep(points, name, baseline="plain")
    write_run("alone", 0, 70, name="single")

    def differences(**options):
        return [
            {row["label"]: row["val_difference"] for row in records(each)} for each in sections(**options)
        ]

    apart = [{"large": 5, "plain": None}, {"plain": None, "small": -10}, {"single": None}]
    assert differences() == differences(baseline="plain") == apart
    assert [each.title.partition(":")[0] for each in sections()] == ["large", "small", "runs outside sweeps"]
    assert differences(baseline="single") == [
        {"large large": 25, "large plain": 20, "single": None, "small plain": -10, "small small": -20}
    ]


def test_other_runs_never_rename_a_sweeps_rows():
    write_sweep(rates([80, 81], [70, 71]), settings={"epochs": 4})
    write_run("extra", 0, 90, settings={"data": "digits", "model.kind": None, "epochs": 9, "optimizer.lr": 1})
    write_run("elsewhere", 0, 90, name="other")
    assert [row["label"] for row in records(sections()[0])] == ["lr=1", "lr=2", "epochs=9 lr=1"]
    assert {row["label"] for row in Live(Path("runs")).runs()["rows"]} == {
        "epochs=9 lr=1",
        "lr=1",
        "lr=2",
        "other",
    }


def test_a_search_hides_test_scores_until_they_are_confirmed_and_is_seen_to_die():
    runs, live = write_search(), Live(Path("runs"))
    with searching(Path("runs/search")):
        found = live.runs("search/search")
        pages = [
            found,
            live.runs(),
            live.comparison({}),
            *(live.run(f"search/{each.name}") for each in runs.values()),
        ]
    assert [row["state"] for row in found["search"]["rows"]] == ["baseline", "not tried", "tried", "training"]
    assert (found["study"]["status"], found["study"]["total"]) == ("running", 20)
    assert "77.25" not in json.dumps(pages)
    assert (
        live.runs("search/search")["study"]["status"] == "died"
        and "killed" in live.conclusions()["search/search"]
    )

    shutil.rmtree("runs/search")
    write_search("finished", {"difference": -0.5, "bound": -1.501, "confirmed": False})
    tests = {row["label"]: row["values"]["test"] for row in live.runs()["rows"]}
    assert tests == {"baseline": 77.25, "4 bits": 77.25, "2 bits": None}
    [search] = bitmill.compare("runs")["searches"]
    assert search["results"]["rows"][2] == ["4 bits", "400 B", "8x", "-0.25", "-0.50", "-1.51", "not shown"]
    assert "not shown" in Path("runs/report/table.tex").read_text()

    write("runs/search/minimize.json", '{"result": {"status": "finished"}}')
    assert "damaged" in live.studies()["unreadable"][0] and len(live.runs()["rows"]) == 3


def test_only_a_loss_far_above_the_others_leaves_the_chart():
    def diverged(metric, *peaks):
        return [
            each["has_diverged"] for each in charts.with_divergence(metric, [{"y": [0.1, y]} for y in peaks])
        ]

    assert diverged("train/loss", 0.2, 1e9) == [False, True]
    assert (
        diverged("train/loss", 0.2, 2.3)
        == diverged("train/loss", 300, 500)
        == diverged("bytes/up", 1, 1e9)
        == [False] * 2
    )


def test_the_dashboard_waits_for_a_folder_but_refuses_a_file():
    assert Live(Path("later")).studies()["studies"] == [] and not Path("later").exists()
    with pytest.raises(bitmill.InputError, match="no folder"):
        Live(write("file", ""))
