"""A warning that many runs or epochs share is given once."""

from pathlib import Path

import pytest
from typer.testing import CliRunner

import bitmill
from bitmill.cli.main import app
from bitmill.config.yaml_text import to_yaml
from bitmill.report.render.remarks import once_each
from support.experiments import TINY, write

IDLE = "patience has no effect"
SWEEP = TINY | {"epochs": 1, "patience": 5, "sweep": {"space": {"optimizer.lr": [1e-8, 1e-7]}, "seeds": 2}}


def command(*arguments):
    return CliRunner().invoke(app, arguments, catch_exceptions=False).output


@pytest.mark.parametrize("function", [bitmill.sweep, bitmill.check, bitmill.run])
def test_each_call_from_python_logs_it_once(function, caplog):
    function(SWEEP, local=True)
    assert caplog.text.count(IDLE) == 1
    function(SWEEP, local=True, out="again")
    assert caplog.text.count(IDLE) == 2


def test_a_sweep_its_report_and_ls_name_the_other_runs(undrawn):
    write("e.yaml", to_yaml(SWEEP))
    swept = command("sweep", "e.yaml", "--local", "sweep.space.optimizer.lr=[1e-8, 1e-7, 1e30]")
    assert swept.count(IDLE) == 1
    for shown in (swept, command("report"), Path("runs/report/table.md").read_text()):
        assert (shown.count("It failed to learn"), shown.count("training diverged")) == (1, 1)
        assert "in 3 other runs" in shown and "in 1 other run:" in shown
    assert command("ls").count("training diverged") == 1


def test_a_run_does_not_repeat_it_after_each_epoch(monkeypatch):
    monkeypatch.setattr("bitmill.cli.progress._POLL_SECONDS", 0.001)
    write("e.yaml", to_yaml(TINY | {"optimizer": {"lr": 30}, "schedule": "constant"}))
    result = CliRunner().invoke(app, ["run", "e.yaml", "--local"])
    assert result.stderr.count("Training is unstable") <= 1 == result.stdout.count("Training is unstable")


def test_warnings_that_differ_by_more_than_a_number_are_all_printed():
    said = [("a", "layer1 scores 9.5%."), ("b", "layer2 scores 9.5%."), ("c", "layer1 scores 11.0%.")]
    shown = once_each([*said, *((run, "No gain.") for run in "abcdef")])
    assert "\n".join(shown).splitlines() == [
        "a: layer1 scores 9.5%.",
        "  The same, with other numbers, in 1 other run: c.",
        "b: layer2 scores 9.5%.",
        "a: No gain.",
        "  The same in 5 other runs: b; c; d; and 2 more, which ls --json lists.",
    ]
