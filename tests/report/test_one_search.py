"""A search is one study, hides its test until it ends, and can be continued from its page."""

import json
import shlex
import shutil
from pathlib import Path

import pytest
from matplotlib.figure import Figure

import bitmill
from bitmill.config.yaml_text import to_yaml
from bitmill.execution.queue import RunQueue
from bitmill.report.analysis.index import list_runs
from bitmill.report.dashboard.live import Live
from bitmill.runs.minimize_file import MinimizeRecord
from support.browser import column, refresh
from support.experiments import TINY, write
from support.minimize import SEARCH, post_training
from support.reports import change_summary, write_run, write_search, write_sweep

pytestmark = pytest.mark.usefixtures("undrawn")

ONE_RUNG = SEARCH | {"minimize": SEARCH["minimize"] | {"ladder": {"8 bits": post_training(8)}}}
FOR_A_FILE = ONE_RUNG | {"minimize": {"within": 10, "ladder": {"8 bits": post_training(8)}}}


@pytest.fixture(autouse=True)
def _without_figure(monkeypatch):
    monkeypatch.setattr(Figure, "savefig", lambda *_, **__: None)


@pytest.fixture
def after_each_run(monkeypatch):
    """Takes a function, which is called once a run has trained, and before its search knows of that."""
    end = RunQueue.end

    def install(look):
        monkeypatch.setattr(RunQueue, "end", lambda queue, candidate: (look(), end(queue, candidate)))

    return install


def studies():
    return [(each["name"], each["kind"], each["status"]) for each in Live(Path("runs")).studies()["studies"]]


def shown_tests(**choices):
    """On any page, in the report's rows, or in `ls`."""
    live = Live(Path("runs"))
    sections = live.comparison(choices)["sections"]
    found = [group["values"].get("test/top1") for each in sections for group in each["groups"]]
    found += [row["values"]["test"] for row in live.runs()["rows"] if "values" in row]
    found += [run["metrics"].get("test/top1") for run in list_runs(Path("runs"))]
    found += [row["test"] for each in bitmill.compare("runs", **choices)["sections"] for row in each["rows"]]
    return {each for each in found if each is not None}


@pytest.mark.parametrize("settings", [ONE_RUNG, FOR_A_FILE], ids=["method", "file"])
def test_one_from_python_is_one_study_while_it_runs_and_when_it_is_repeated(settings, after_each_run):
    seen = []
    after_each_run(lambda: seen.append((studies(), shown_tests(metric="val/top1"))))
    bitmill.minimize(settings, local=True)
    first = len(seen)
    found = bitmill.minimize(settings | {"epochs": 2}, within=20, local=True)
    assert 1 < first < len(seen) and all(each == ([("tiny", "search", "running")], set()) for each in seen)
    assert studies() == [("tiny", "search", "finished")] and shown_tests()
    listing = Live(Path("runs")).runs("search/tiny")
    earlier = [row for row in listing["rows"] if row["label"] == "not on this ladder"]
    assert len(earlier) == first and not any(row["values"].get("test") for row in earlier)
    assert listing["study"]["total"] == found["runs"]


def test_the_page_follows_a_search_to_its_answer(page, url, after_each_run):
    seen = []

    def look():
        page.goto(f"{url}/#")
        refresh(page)
        assert page.locator(".summary .pill").all_inner_texts() == ["running"]
        page.click(".summary a")
        refresh(page)
        assert page.inner_text(".conclusion p").startswith("No answer yet") and not any(column(page, "test"))
        seen.append((page.inner_text("[aria-current=step]"), column(page, "result")[1]))

    after_each_run(look)
    found = bitmill.minimize(ONE_RUNG, local=True)
    assert {("Narrow on validation", "training"), ("Confirm on test", "confirming")} <= set(seen)
    refresh(page)
    assert page.inner_text(".conclusion p") == found["sentence"]
    assert column(page, "result")[1] == "answer" and column(page, "test")[1] == f"{found['difference']:+.2f}"
    assert page.inner_text(".basis") == "The scores rest on 50 validation images and 360 test images."


@pytest.mark.parametrize(
    "choices", [{}, {"baseline": "search 4 bits"}, {"baseline": "a"}, {"metric": "seconds"}]
)
def test_no_choice_of_baseline_or_ranking_shows_its_test_before_the_end(choices):
    write_search("interrupted", {"difference": -0.5, "bound": -1.57, "confirmed": False})
    write_sweep([({"variant": "a"}, [60, 61]), ({"variant": "b"}, [50, 51])])
    write_run("the user's own", 0, 70, name="search")
    assert shown_tests(**choices) - {60.5, 50.5} == {50, 51, 60, 61, 70}
    assert not any("-1.57" in file.read_text() for file in Path("runs/report").glob("table.*"))
    assert "-1.57" not in json.dumps(Live(Path("runs")).runs("search/search"))
    assert [name for name, *_ in studies()] == ["exp", "search", "search (other runs)"]


def test_a_baseline_among_its_settings_shows_only_what_its_test_has_read():
    write_search("finished", {"difference": -0.5, "bound": -1.5, "confirmed": False})
    [section] = bitmill.compare("runs", baseline="baseline")["sections"]
    tests = {row["label"]: row["test"] for row in section["rows"]}
    assert tests == {"baseline": 77.25, "4 bits": 77.25, "2 bits": None}


def test_a_sweeps_copy_of_one_of_its_runs_is_not_taken_for_its_own():
    baseline = write_search("finished")["baseline"]
    write_sweep([({"variant": "a"}, [60, 61])])
    write_run("single", 0, 70, name="single")
    shutil.copytree(baseline, Path("runs/exp", baseline.name))
    [section] = bitmill.compare("runs", baseline="a")["sections"]
    assert [row["rank"] for row in section["rows"]] == [1, 2, None]


def test_its_probe_runs_are_a_part_of_it_and_those_of_a_plain_run_are_not():
    write_search()
    probe = write_run("probe", 0, 80, test=77.25, name="search-probes")
    assert len(studies()) == 2
    change_summary(probe, provenance={"launch": {"by": "python", "search": "search"}})
    assert len(studies()) == 1 and not shown_tests()


@pytest.mark.parametrize("content", ["{", '{"result": null}'])
def test_its_test_stays_hidden_when_its_file_is_damaged_or_just_restored_from_a_mirror(content):
    for folder in write_search().values():
        provenance = json.loads((folder / "summary.json").read_text())["provenance"]
        change_summary(folder, provenance=provenance | {"launch": {"search": "search"}})
    Path("runs/search/minimize.json").write_text(content)
    assert not shown_tests()
    assert "77.25" not in json.dumps(Live(folder).run("."))


def test_an_interrupted_one_returns_no_test_and_the_shown_command_finishes_it(type_in, monkeypatch):
    ladder = {"8 bits": post_training(8), "6 bits": post_training(6)}
    write("my work/e.yaml", to_yaml(SEARCH | {"minimize": SEARCH["minimize"] | {"ladder": ladder}}))
    start = RunQueue.start

    def interrupt_the_second_test(queue, candidate):
        if queue.policy.procedure.tests:
            raise KeyboardInterrupt
        return start(queue, candidate)

    with monkeypatch.context() as patch:
        patch.setattr(RunQueue, "start", interrupt_the_second_test)
        assert type_in("cd 'my work' && bitmill minimize e.yaml --within 40 --local --out ../runs") == 130
    stored = MinimizeRecord.read(Path("runs/tiny")).result
    assert stored["baseline"]["accuracy"] is None and not any(row["test"] for row in stored["ladder"])
    [study] = Live(Path("runs")).studies()["studies"]
    assert type_in(study["command"]) == 0 and studies() == [("tiny", "search", "finished")]
    assert MinimizeRecord.read(Path("runs/tiny")).result["within"] == 40


def test_the_command_of_a_sweep_is_that_of_the_latest_and_follows_a_renamed_folder(type_in):
    write("my work/e.yaml", to_yaml(TINY | {"epochs": 1, "sweep": {"space": {"optimizer.lr": [0.1, 0.2]}}}))
    again = "cd 'my work' && bitmill sweep e.yaml --local --out ../runs"
    assert type_in(again) == type_in(f"{again} epochs=2 stop_after_steps=5") == 0
    shutil.move("runs/tiny", "runs/renamed")
    [study] = Live(Path("runs")).studies()["studies"]
    assert study["status"] == "unfinished" and "epochs=2" in shlex.split(study["command"])
    assert type_in(study["command"]) == 0 and studies() == [("renamed", "sweep", "finished")]

    bitmill.sweep("my work/e.yaml", ["name=renamed", "epochs=3", "stop_after_steps=1"], local=True)
    [study] = Live(Path("runs")).studies()["studies"]
    assert study["command"] is None and "the call that started it" in study["advice"]
