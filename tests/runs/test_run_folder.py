import json
import shutil
from pathlib import Path

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import bitmill
from bitmill.report.analysis.index import list_runs
from bitmill.runs.attempt import Superseded, claim, set_aside
from bitmill.runs.checkpoints import weights_sha256
from bitmill.runs.folder import RunFolder
from support.experiments import checkpoint, folder_of, outcome, train, write


def events_of(summary):
    return EventAccumulator(f"{summary['run_dir']}/tensorboard").Reload()


def test_what_a_finished_folder_holds():
    summary = train(out="mes runs/é")
    folder, lines = folder_of(summary), folder_of(summary).metrics()
    assert folder.path == Path("mes runs/é/tiny", summary["id"]).absolute()
    assert summary == json.loads(folder.summary_file.read_text())
    assert (summary["format"], summary["status"], summary["epochs"], summary["steps"]) == (
        1,
        "finished",
        4,
        16,
    )
    assert [(line["epoch"], line["step"]) for line in lines] == [(1, 4), (2, 8), (3, 12), (4, 16)]
    assert summary["metrics"].keys() - lines[-1].keys() == {
        "test/top1",
        "test/top5",
        "test/balanced_top1",
        "test/loss",
        "test/count",
    }
    assert (
        summary["best"]
        == max(lines, key=lambda line: line["val/top1"])
        == checkpoint(summary, "best")["metrics"]
    )
    assert summary["provenance"]["versions"]["torch"] == torch.__version__.partition("+")[0]
    assert summary["provenance"]["hardware"]["threads"] == 1
    last = torch.load(folder.checkpoint_file("last"), weights_only=True)
    assert weights_sha256(last["weights"]) == summary["weights_sha256"]
    visible = {
        "experiment.yaml",
        "summary.json",
        "metrics.jsonl",
        "attempt.json",
        "checkpoints",
        "tensorboard",
        "correct.json",
        "details.json",
        "images.npz",
    }
    assert {entry.name for entry in folder.path.iterdir()} - {".lock"} == visible


def test_its_experiment_file_carries_a_stopped_run_on():
    stopped = train(stop_after_steps=5, exchange={"name": "parameter-server", "compressor": "topk"})
    finished = bitmill.run(Path(stopped["run_dir"], "experiment.yaml"), local=True)
    assert (finished["run_dir"], finished["status"]) == (stopped["run_dir"], "finished")
    assert [attempt["first_step"] for attempt in finished["provenance"]["attempts"]] == [0, 5]


def test_tensorboard_has_each_step_once_after_a_crash():
    last_file = folder_of(train(stop_after_steps=6)).checkpoint_file("last")
    earlier = last_file.read_bytes()
    train(stop_after_steps=1)
    last_file.write_bytes(earlier)
    summary = train()
    events = events_of(summary)
    assert [event.step for event in events.Scalars("train/batch_loss")] == list(range(1, 17))
    logged = [line["val/top1"] for line in folder_of(summary).metrics()]
    assert [event.value for event in events.Scalars("val/top1")] == pytest.approx(logged)
    assert b"optimizer.lr" in events.PluginTagToContent("hparams")["_hparams_/session_start_info"]


@pytest.mark.parametrize("metrics", ["", '{"epoch": 1, "st', '{"epoch": 1}\n{"epoch": 1}\n'])
def test_a_crash_just_after_the_last_checkpoint_is_mended(metrics):
    folder = folder_of(train(stop_after_steps=4))
    folder.checkpoint_file("best").unlink()
    folder.summary_file.write_text("{")
    folder.metrics_file.write_text(metrics)
    assert checkpoint(train(stop_after_steps=1), "best")["step"] == 4
    assert outcome(train()) == outcome(train(out="whole"))


def spoil(file, damage):
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 1
    file.unlink()
    file.write_bytes(content[:1000] if damage == "cut" else content)
    return file.read_bytes()


@pytest.mark.parametrize("damage", ["cut", "flipped"])
def test_a_damaged_checkpoint_gives_way_to_the_one_before_and_says_so(damage, caplog):
    folder = folder_of(train(stop_after_steps=12))
    damaged = spoil(folder.checkpoint_file("last"), damage)
    assert checkpoint(folder.summary(), "best")["step"] == 12
    assert checkpoint(train(stop_after_steps=1), "best")["step"] == 8
    assert "went back to the checkpoint before, at step 8" in caplog.text
    assert (folder.path / "checkpoints/last.damaged").read_bytes() == damaged
    assert outcome(train()) == outcome(train(out="whole"))
    assert not folder.checkpoint_file("previous").exists()


def test_the_last_checkpoint_alone_restores_an_earlier_best():
    settings = {
        "schedule": {"name": "step", "milestones": [2], "rates": [30.0]},
        "optimizer": {"momentum": 0, "clip_norm": 1},
    }
    folder = folder_of(train(stop_after_steps=13, **settings))
    assert folder.summary()["best"]["epoch"] == 2
    folder.checkpoint_file("best").write_text("")
    assert outcome(train(**settings)) == outcome(train(out="whole", **settings))
    assert checkpoint(folder.summary(), "best")["step"] == 8


def test_without_a_sound_checkpoint_of_its_own_a_run_is_refused_and_nothing_is_lost():
    folder = folder_of(train(stop_after_steps=5))
    damaged = [spoil(folder.checkpoint_file(which), "cut") for which in ("last", "previous")]
    with pytest.raises(bitmill.RunFailed, match="is damaged"):
        train()
    assert [folder.checkpoint_file(which).read_bytes() for which in ("last", "previous")] == damaged
    shutil.copy(folder_of(train(seed=1)).checkpoint_file("last"), folder.checkpoint_file("last"))
    with pytest.raises(bitmill.RunFailed, match=r"last\.pt belongs to the run"):
        train()


def test_a_newer_format_is_refused():
    summary = train()
    folder_of(summary).summary_file.write_text(json.dumps(summary | {"format": 99}))
    with pytest.raises(bitmill.InputError, match="format 99"):
        train()


def test_a_second_writer_is_told_who_holds_the_run():
    folder = folder_of(train(stop_after_steps=1))
    with claim(folder):
        with pytest.raises(bitmill.InputError, match=r"being trained by process \d+ on"):
            train()
        with pytest.raises(bitmill.InputError, match="being trained"):
            set_aside(folder)
    assert train()["status"] == "finished"


@pytest.mark.parametrize("fresh", [False, True])
def test_a_superseded_attempt_cannot_commit(fresh):
    folder = RunFolder(Path("runs/a/1"))
    with claim(folder) as orphan:
        pass
    with pytest.raises(Superseded), orphan.replacing(folder.summary_file) as file:
        file.write(b"stale")
        if fresh:
            set_aside(folder)
        with claim(folder):
            pass
    assert not folder.summary_file.exists()


def test_listing_tells_live_dead_moved_and_damaged_runs():
    live, dead, damaged = (train(seed=seed, stop_after_steps=1) for seed in range(3))
    for summary in (live, dead):
        folder_of(summary).summary_file.write_text(json.dumps(summary | {"status": "running"}))
    folder_of(damaged).summary_file.write_text("[]")
    shutil.move("runs", "moved")
    with claim(RunFolder(Path("moved/tiny", live["id"]))):
        listed = list_runs(Path("moved"))
    statuses = {live["id"]: "running", dead["id"]: "died", damaged["id"]: "unreadable"}
    assert {summary["id"]: summary["status"] for summary in listed} == statuses
    assert all(Path(summary["run_dir"]).is_dir() for summary in listed)


def test_a_run_whose_checkpoints_are_gone_says_that_it_starts_again():
    shutil.rmtree(folder_of(train(stop_after_steps=9)).path / "checkpoints")
    assert train()["notices"] == ["last.pt is gone, so the run went back to step 0."]


def test_the_users_own_broken_connection_is_not_taken_for_a_lost_worker():
    source = """
        from torch import nn

        class Net(nn.Sequential):
            def forward(self, x):
                if self.training and len(x) > 2:
                    raise RuntimeError("my logger: Connection reset by peer")
                return super().forward(x)

        def build(): return Net(nn.Flatten(), nn.Linear(64, 10))
    """
    with pytest.raises(bitmill.RunFailed, match="my logger") as caught:
        train(model=f"{write('net.py', source)}:build")
    assert len(caught.value.summary["provenance"]["attempts"]) == 1
