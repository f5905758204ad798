"""Real processes die. Afterwards the run is exact, and nothing is left. `make test-faults` runs these."""

import json
import os
import signal
import time
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

import bitmill
from bitmill.config.yaml_text import to_yaml
from bitmill.report.analysis.index import list_runs
from support.command import start, wait_for
from support.experiments import outcome, write
from support.faults import SERVER, Trap, driver_of, family_of, is_gone, titled

pytestmark = pytest.mark.ray


@contextmanager
def launched(verb, settings, *options):
    process = start(verb, write("e.yaml", to_yaml(settings)), "--json", *options)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def undisturbed(settings):
    return outcome(bitmill.run(settings, out="whole", local=True))


def first_steps(summary):
    return [attempt["first_step"] for attempt in summary["provenance"]["attempts"]]


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_ddp_worker_is_ended(number, pool):
    trap = Trap()
    settings = trap.settings(workers=2)
    with launched("run", settings) as process:
        os.kill(trap.caught(2, process)[number == signal.SIGTERM][1], number)
        trap.release()
        family = family_of(process)
        stdout, stderr = process.communicate(timeout=300)
    assert process.returncode == 0 and all(map(is_gone, family))
    assert "Traceback" not in stderr and stderr.count("Restart") == 1
    assert outcome(json.loads(stdout)) == outcome(pool.train(out="whole", **settings))


@pytest.mark.parametrize(("verb", "workers"), [("run", 2), ("sweep", 1)])
def test_one_of_the_servers_is_killed(verb, workers):
    trap = Trap()
    settings = trap.settings(7 if workers == 2 else 13, workers=workers, exchange=SERVER, sweep={})
    with launched(verb, settings) as process:
        trap.caught(workers, process)
        servers = titled(family_of(process), "ParameterServerActor")
        assert len(servers) == 2
        servers[workers - 1].kill()
        trap.release()
        result = json.loads(process.communicate(timeout=300)[0])
    summary = result if verb == "run" else result[0]
    assert first_steps(summary) == [0, 4] and "parameter server" in summary["notices"][0]
    assert outcome(summary) == undisturbed(settings)


def test_restarts_are_bounded():
    trap = Trap()
    settings = trap.settings(2, max_restarts=1)
    with launched("run", settings) as process:
        killed = set()
        for count in (1, 2):
            [(_, pid)] = set(trap.caught(count, process)) - killed
            killed = set(trap.caught(count))
            os.kill(pid, signal.SIGKILL)
        stdout, stderr = process.communicate(timeout=300)
    assert (process.returncode, json.loads(stdout)["error"]) == (1, "worker 0 died, or its node was lost.")
    assert len(stderr.splitlines()) < 8
    assert outcome(bitmill.run(settings, local=True)) == undisturbed(settings)


@pytest.mark.parametrize("victim", ["the command", "Ray's driver"])
def test_the_driver_of_a_run_is_killed_and_it_resumes_on_fewer_workers(victim):
    trap = Trap()
    settings = trap.settings(workers=2, exchange=SERVER)
    with launched("run", settings) as process:
        trap.caught(2, process)
        family = family_of(process)
        with pytest.raises(bitmill.InputError, match=f"being trained by process {process.pid} on"):
            bitmill.run(settings, local=True)
        (process if victim == "the command" else driver_of(process)).kill()
        assert process.wait(60) == (-signal.SIGKILL if victim == "the command" else 1)
    wait_for(lambda: all(map(is_gone, family)), seconds=30)
    assert list_runs(Path("runs"))[0]["status"] == ("died" if victim == "the command" else "failed")
    resumed = bitmill.run(settings, local=True)
    assert first_steps(resumed) == [0, 4] and outcome(resumed) == undisturbed(settings)


def test_a_sweep_that_is_stopped_in_its_first_epoch_fails_no_run():
    trap = Trap()
    with launched(
        "sweep", trap.settings(1, sweep={"space": {"optimizer.lr": [0.05]}, "seeds": 2})
    ) as process:
        trap.caught(1, process)
        process.terminate()
        time.sleep(3)  # For the request to reach the trials.
        trap.release()
        assert process.wait(120) == 128 + signal.SIGTERM
    assert {run["status"] for run in list_runs(Path("runs"))} == {"interrupted"}


def test_a_sweep_loses_a_trial_and_then_its_driver():
    trap = Trap()
    block = {
        "space": {"optimizer.lr": [1e-4, 1e-3, 0.05]},
        "seeds": 2,
        "early_stopping": {"name": "asha", "grace_epochs": 2},
    }
    settings = trap.settings(5, sweep=block)
    with launched("sweep", settings) as process:
        os.kill(trap.caught(2, process)[0][1], signal.SIGKILL)
        wait_for(
            lambda: (
                [0, 4]
                in map(
                    first_steps,
                    (each for each in list_runs(Path("runs")) if "attempts" in each["provenance"]),
                )
            ),
            process,
        )
        family = family_of(process)
        process.kill()
    wait_for(lambda: all(map(is_gone, family)), seconds=30)
    trap.release()
    resumed, whole = bitmill.sweep(settings), bitmill.sweep(settings, out="whole", local=True)
    assert [(each["id"], each["weights_sha256"]) for each in resumed] == [
        (each["id"], each["weights_sha256"]) for each in whole
    ]
    assert list(map(outcome, resumed[:2])) == list(map(outcome, whole[:2]))


def test_a_dead_holder_does_not_block_and_its_orphans_cannot_write():
    trap = Trap()
    settings = trap.settings()
    with launched("run", settings) as process:
        [(_, pid)] = trap.caught(1, process)
        family = family_of(process)
        driver = driver_of(process)
        driver.suspend()  # So it cannot end its workers, as on a node that is cut off.
    try:
        summary = bitmill.run(settings, local=True)

        def contents():
            return {
                file: file.read_bytes()
                for file in Path("runs").rglob("*")
                if file.is_file() and file.name != "ray.log"
            }

        before, orphan = contents(), psutil.Process(pid)
        assert not is_gone(orphan)
        trap.release()
        wait_for(lambda: is_gone(orphan), seconds=120)
        assert {
            file: content for file, content in contents().items() if ".launch-" not in str(file)
        } == before
    finally:
        driver.resume()
    wait_for(lambda: all(map(is_gone, family)), seconds=30)
    assert outcome(summary) == undisturbed(settings)
