"""The command on an unfinished run's page does what the page says."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from bitmill.config.yaml_text import to_yaml
from bitmill.execution.options import LaunchOptions
from bitmill.report.analysis.index import list_runs
from bitmill.report.dashboard.live import Live
from bitmill.runs.provenance import SUBMITTED_GIT
from support.experiments import TINY, train, write
from support.photos import write_photo_set
from support.reports import change_summary, write_run

PROJECT = "Ann's $HOME; (new) café"
NET = """
    from torch import nn

    class Net(nn.Sequential):
        steps = 0

        def forward(self, x):
            self.steps += self.training
            assert self.steps < 4, "BROKEN"
            return super().forward(x)

    def build(num_classes):
        return Net(nn.Flatten(), nn.LazyLinear(num_classes))
"""
WITH_NET = TINY | {"model": "net.py:build", "epochs": 1}


def start(settings, words):
    """The command line of a user who has written that file."""
    write(f"{PROJECT}/my exp.yaml", to_yaml(settings))
    write(f"{PROJECT}/net.py", NET)
    return f"cd {shlex.quote(PROJECT)} && bitmill {words}"


def mend(file, old, new):
    Path(file).write_text(Path(file).read_text().replace(old, new))


def page_of(root, status):
    live = Live(Path(root))
    return live.run(next(row["key"] for row in live.runs()["rows"] if row["status"] == status))


def statuses(root):
    return sorted(run["status"] for run in list_runs(Path(root)))


def shell(command):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return subprocess.check_output(command, shell=True, cwd="/", env=os.environ | {"PATH": path}, text=True)


def test_fail_mend_the_plug_in_and_paste_the_pages_command_into_a_shell(page, url, type_in):
    typed = "run 'my exp.yaml' 'name=a <b> & \"c\"' --local --fresh --out ../runs --export m.safetensors"
    assert type_in(start(WITH_NET, typed)) == 1
    page.goto(f"{url}/#runs")
    page.click("td.name a")
    assert "BROKEN" in page.inner_text(".alert.error") and "Mend" in page.inner_text(".command p")
    command = page.inner_text(".command code")
    assert "--local" in command and "--fresh" not in command
    mend(f"{PROJECT}/net.py", "< 4", "< 400")
    shell(command)
    assert statuses('runs/a <b> & "c"') == ["failed", "finished"] and Path(PROJECT, "m.safetensors").exists()


@pytest.mark.parametrize(
    ("moved", "to", "home"),
    [
        (PROJECT, "moved", "moved/runs/old"),
        (f"{PROJECT}/runs", "archive", "archive/old"),
        (f"{PROJECT}/runs/old", f"{PROJECT}/runs/[null]", f"{PROJECT}/runs/[null]"),
    ],
)
def test_a_mended_rate_is_used_wherever_the_run_has_moved(type_in, moved, to, home):
    settings = TINY | {"optimizer": {"lr": 1e30}, "epochs": 1}
    assert type_in(start(settings, "run 'my exp' name=old --local")) == 1
    mend(f"{PROJECT}/my exp.yaml", "1.0e+30", "0.05")
    Path(moved).rename(to)
    assert type_in(page_of(home, "failed")["command"]) == 0
    assert statuses(home) == statuses(".") == ["failed", "finished"]


def test_a_copied_project_uses_its_own_files_and_a_lost_file_is_named(type_in):
    file = Path(PROJECT, "my exp.yaml").absolute()
    assert type_in(start(WITH_NET, f"run {shlex.quote(str(file))} --local")) == 1
    shutil.copytree(PROJECT, "copy")
    mend("copy/net.py", "< 4", "< 400")
    assert type_in(page_of("copy", "failed")["command"]) == 0 and statuses("copy") == ["failed", "finished"]
    file.unlink()
    lost = page_of(PROJECT, "failed")
    assert lost["command"] is None and f"{file}, which is no longer there" in lost["advice"]


def test_a_stopped_run_goes_on_as_it_was_in_a_moved_project_and_a_renamed_folder(type_in):
    data = write_photo_set(f"{PROJECT}/photos") | {"root": "photos"}
    settings = TINY | {"data": data, "batch_size": 8, "epochs": 1}
    assert type_in(start(settings, "run 'my exp.yaml' stop_after_steps=2 --local")) == 0
    mend(f"{PROJECT}/my exp.yaml", "0.05", "0.5")
    Path(PROJECT).rename("moved")
    Path("moved/runs/tiny").rename("moved/runs/1.0")
    assert type_in(page_of("moved", "stopped")["command"]) == 0
    [run] = list_runs(Path())
    assert [each["first_step"] for each in run["provenance"]["attempts"]] == [0, 2]
    assert page_of("moved", "finished")["advice"] is None


def test_a_run_that_fails_after_it_was_continued_still_knows_the_users_files(type_in):
    assert type_in(start(WITH_NET | {"epochs": 2}, "run 'my exp.yaml' stop_after_steps=1 --local")) == 0
    assert type_in(page_of(PROJECT, "stopped")["command"]) == 1
    assert "bitmill run 'my exp.yaml'" in page_of(PROJECT, "failed")["command"]


def test_a_failed_trial_repeats_its_sweep(type_in):
    settings = TINY | {"epochs": 1, "sweep": {"space": {"optimizer.lr": [0.05, 1e30]}, "seeds": 1}}
    assert type_in(start(settings, "sweep 'my exp.yaml' --local")) == 1
    mend(f"{PROJECT}/my exp.yaml", "1.0e+30", "0.01")
    assert type_in(page_of(PROJECT, "failed")["command"]) == 0
    finished = [run for run in list_runs(Path()) if run["status"] == "finished"]
    assert [len(run["provenance"]["attempts"]) for run in finished] == [1, 1]


def test_a_searchs_run_repeats_the_search_with_its_goal(type_in):
    typed = "minimize 'my exp.yaml' --cost labels --within 50.0 --local"
    assert type_in(start(TINY | {"data": "digits", "optimizer": {"lr": 1e30}}, typed)) == 1
    failed = page_of(PROJECT, "failed")
    assert failed["command"] == f"cd {shlex.quote(str(Path(PROJECT).absolute()))} && bitmill {typed}"
    change_summary(Path(failed["path"]), status="interrupted")
    assert page_of(PROJECT, "interrupted")["command"] == failed["command"]


def test_a_script_is_run_again_from_where_it_began():
    write(
        f"{PROJECT}/my train.py",
        """
        import json, os, sys
        from pathlib import Path
        from bitmill.runs.folder import RunFolder
        from bitmill.runs.launch import current_launch
        os.chdir("data")
        print(json.dumps([sys.argv, current_launch([]).recorded(RunFolder(Path(sys.argv[1])), None)]))
        """,
    )
    Path(PROJECT, "data").mkdir()
    folder = write_run("a", 0, 50, status="failed").absolute()
    words = shlex.join(["python", "my train.py", str(folder), "a 'b'"])
    printed = shell(f"cd {shlex.quote(str(Path(PROJECT).absolute()))} && {words}")
    change_summary(folder, provenance={"launch": json.loads(printed)[1]})
    assert shell(page_of("runs", "failed")["command"]) == printed


def test_what_no_command_can_mend_gets_none(type_in, monkeypatch):
    stopped = Path(train(out="called", stop_after_steps=1)["run_dir"])
    assert page_of("called", "stopped")["command"].endswith(f"--local --out {stopped.parents[1]}")
    stopped = stopped.rename(stopped.with_name("favourite"))
    assert page_of("called", "stopped")["command"] is None
    change_summary(stopped, status="failed")
    failed = page_of("called", "failed")
    assert failed["command"] is None and "Python call" in failed["advice"]
    change_summary(stopped, provenance={"launch": {"by": "rm", "words": 3}})
    assert page_of("called", "failed")["command"] is None

    monkeypatch.setenv(SUBMITTED_GIT, "null")
    assert type_in(start(WITH_NET, "run 'my exp.yaml' --local")) == 1
    job = page_of(PROJECT, "failed")
    assert job["command"] is None and "bitmill submit" in job["advice"]


@pytest.mark.parametrize("word", ["\x15touch hacked\n", "\N{RIGHT-TO-LEFT OVERRIDE}lacol--"])
def test_a_command_that_would_not_be_pasted_as_it_reads_is_not_shown(page, url, word):
    folder = write_run("a", 0, 50, status="stopped", provenance={"launch": {"hosting": [word]}})
    page.goto(f"{url}/#run/exp/{folder.name}")
    page.get_by_text("holds control characters").wait_for()
    assert not page.locator(".command").count()


def test_the_command_keeps_the_cluster_and_the_mirror_and_no_credentials_are_recorded(type_in):
    mirror = Path("my mirror").absolute().as_uri()
    typed = start(TINY, "run 'my exp.yaml' stop_after_steps=1 --local --mirror")
    assert type_in(f"{typed} '{mirror}?token=secret'") == 2 and not statuses(".")
    assert type_in(f"{typed} {mirror}") == 0
    assert type_in(page_of(PROJECT, "stopped")["command"]) == 0 and statuses("my mirror") == ["finished"]
    options = LaunchOptions(address="head:6379")
    assert options.launch().hosting == ["--address", "head:6379"]
