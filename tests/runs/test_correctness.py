"""Each finished run keeps which images it got right."""

import json
import shutil
from pathlib import Path

import pytest

import bitmill
from bitmill.deployment.correctness import correct_images
from bitmill.report.analysis.index import list_runs
from bitmill.report.analysis.ranking import score
from bitmill.runs.correctness import read_correct
from support.experiments import folder_of, small_recipe, train

RELEASED = Path(__file__).parents[1] / "compatibility" / "format-1"


def assert_agrees_with_summary(run, read=read_correct):
    for split in ("val", "test"):
        correct = read(folder_of(run), split)
        assert 100 * correct.mean() == pytest.approx(score(run, run["metric"].replace("val", split)))


@pytest.mark.parametrize(
    "settings",
    [
        {"ema": 0.9},
        {"recipe": small_recipe("simsiam"), "epochs": 1},
        {"exchange": {"name": "federated", "users": 2}, "batch_size": 10, "epochs": 2},
    ],
)
def test_the_record_is_that_of_the_tested_weights_and_can_be_computed_from_them(settings):
    run = train(**settings)
    assert_agrees_with_summary(run)
    folder = folder_of(run)
    kept = json.loads(folder.correct_file.read_text())
    folder.correct_file.write_text('{"val": {"images": 50, "bits": "AA=="}, "test": 3}')
    assert_agrees_with_summary(run, correct_images)
    assert json.loads(folder.correct_file.read_text()) == kept


def test_the_best_epochs_record_outlives_a_resume():
    ruined_at_the_end = {"schedule": {"name": "step", "milestones": [3], "gamma": 100}}
    train(stop_after_epochs=3, **ruined_at_the_end)
    run = train(**ruined_at_the_end)
    assert run["best"]["epoch"] < 4 and run["best"]["val/top1"] > run["metrics"]["val/top1"]
    assert_agrees_with_summary(run)


def test_a_run_of_the_first_release_gets_its_record_from_its_weights():
    shutil.copytree(RELEASED, ".", dirs_exist_ok=True)
    [run] = list_runs(Path("runs/finished"))
    assert read_correct(folder_of(run), "test") is None
    assert_agrees_with_summary(run, correct_images)
    assert_agrees_with_summary(run)


def test_no_record_is_made_up():
    run = train(epochs=1)
    folder = folder_of(run)
    folder.correct_file.unlink()
    folder.summary_file.write_text(json.dumps(run | {"metrics": run["metrics"] | {"test/top1": 99.0}}))
    with pytest.raises(bitmill.InputError, match=r"its summary has 99\.0"):
        correct_images(folder, "test")
    folder.summary_file.write_text(json.dumps(run | {"has_checkpoints": False}))
    with pytest.raises(bitmill.InputError, match=r"kept neither its weights.*--fresh"):
        correct_images(folder, "test")
