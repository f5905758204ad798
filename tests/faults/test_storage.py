"""Checkpoints are cut short, and disks fill up."""

import json
import os
import shlex
import signal
import subprocess
from pathlib import Path

import pytest

import bitmill
from bitmill.config.yaml_text import to_yaml
from bitmill.runs.attempt import is_held
from bitmill.runs.checkpoints import load_checkpoint
from bitmill.runs.folder import RunFolder
from support.command import COMMAND, start, wait_for
from support.experiments import DROPOUT_NET, TINY, folder_of, outcome, train, write
from support.faults import family_of, is_gone
from support.photos import write_photo_set


def test_a_kill_in_the_middle_of_a_checkpoint():
    settings = TINY | {
        "model": {"name": f"{write('net.py', DROPOUT_NET)}:build", "width": 100_000},
        "optimizer": {"lr": 1e-4},
    }
    folder = folder_of(bitmill.run(settings, ["stop_after_epochs=1"], local=True))
    process = start("run", write("e.yaml", to_yaml(settings)), "--local")

    def is_half_written():
        process.send_signal(signal.SIGSTOP)
        os.waitpid(process.pid, os.WUNTRACED)
        sizes = [file.stat().st_size for file in folder.path.glob("checkpoints/.last.pt.*.partial")]
        return (sizes and 0 < sizes[0] < 50e6) or process.send_signal(signal.SIGCONT)

    try:
        wait_for(is_half_written, process)
    finally:
        process.kill()
        process.communicate()
    assert load_checkpoint(folder.checkpoint_file("last"))["step"] % 4 == 0
    assert outcome(train(**settings)) == outcome(train(out="whole", **settings))
    assert not list(folder.path.rglob("*.partial"))


def test_a_truncated_newest_checkpoint():
    file = folder_of(train(stop_after_steps=10)).checkpoint_file("last")
    os.truncate(file, file.stat().st_size // 2)
    process = start("run", write("e.yaml", to_yaml(TINY)), "--local", "--json")
    stdout, stderr = process.communicate()
    assert "last.pt was damaged, so the run went back to the checkpoint before, at step 8" in stderr
    assert outcome(json.loads(stdout)) == outcome(train(out="whole"))


def test_a_long_epoch_is_checkpointed_by_time_and_loader_processes_hold_no_lock():
    data = write_photo_set(count=200) | {"loader_workers": 1}
    settings = TINY | {
        "data": data,
        "model": "resnet20",
        "batch_size": 4,
        "epochs": 1,
        "checkpoints": {"minutes": 0.001},
    }
    process = start("run", write("e.yaml", to_yaml(settings)), "--local")
    try:
        folder = RunFolder(
            wait_for(lambda: next(Path().glob("runs/*/*/checkpoints/previous.pt"), None), process).parents[1]
        )
        family = family_of(process)
    finally:
        process.kill()
        process.wait()
    assert family and not is_held(folder)
    resumed = train(**settings)
    assert 0 < resumed["provenance"]["attempts"][1]["first_step"] < resumed["steps"]
    assert outcome(resumed) == outcome(train(out="whole", **settings))
    wait_for(lambda: all(map(is_gone, family)), seconds=30)


@pytest.mark.skipif(os.geteuid() != 0, reason="mounting a small disk needs root")
@pytest.mark.parametrize("host", ["--local", "workers=2"])
def test_a_full_disk(host):
    settings = TINY | {"exchange": {"name": "ring", "users": 2}}
    run = shlex.join([*COMMAND, "run", str(write("e.yaml", to_yaml(settings))), "--out", "disk"])
    script = f"""
        mkdir disk && mount -t tmpfs -o size=8m none disk
        {run} --local stop_after_epochs=2
        cp disk/*/*/checkpoints/last.pt before.pt
        head -c 9M /dev/zero > disk/filler; truncate -s -100K disk/filler
        {run} {host} 2> errors; echo $? > code
        cmp before.pt disk/*/*/checkpoints/last.pt && touch unharmed
        rm disk/filler && {run} --local && cp -r disk runs
    """
    subprocess.run(["unshare", "--mount", "sh", "-c", script], check=True, capture_output=True)
    errors = Path("errors").read_text()
    assert Path("code").read_text() == "1\n" and Path("unharmed").exists()
    assert "the disk is full" in errors and len(errors.splitlines()) < 8, errors
    assert outcome(train(**settings)) == outcome(train(out="whole", **settings))
