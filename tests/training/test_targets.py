import json

import pytest

import bitmill
from support.experiments import folder_of, outcome, train

ROUNDS = {"exchange": {"name": "federated", "users": 8, "participation": 0.25}, "batch_size": 6}
exchanges = pytest.mark.parametrize("settings", [{}, ROUNDS], ids=["allreduce", "federated"])


def lines(summary):
    folder = folder_of(summary)
    within = map(json.loads, folder.mid_epoch_file.read_text().splitlines())
    return sorted([*folder.metrics(), *within], key=lambda line: line["step"])


@exchanges
def test_the_first_validation_that_meets_the_target_is_recorded_and_can_end_the_run(settings):
    settings = settings | {"validation": {"per_epoch": 4}}
    first = next(line for line in lines(train(**settings)) if line["val/top1"] >= 60)
    recorded = {
        f"target/{key}": first[key] for key in ("step", "round", "bytes/up", "bytes/down") if key in first
    }
    settings["target"] = {"val/top1": 60}
    going_on, ended = train(**settings), train(**settings, stop_at_target=True)
    assert going_on["metrics"].items() >= recorded.items() <= ended["metrics"].items()
    assert (going_on["steps"], ended["steps"], ended["ended_by"]) == (16, first["step"], "target")
    assert ended["best"]["step"] == first["step"] > 1 and "test/top1" in ended["metrics"]
    train("broken", **settings, stop_at_target=True, stop_after_steps=first["step"] - 1)
    assert outcome(train("broken", **settings, stop_at_target=True)) == outcome(ended)


def test_a_missed_target_leaves_no_figures():
    summary = train(target={"val/top1": 50, "val/loss": 1e-9}, stop_at_target=True)
    assert (summary["steps"], summary["ended_by"]) == (16, None)
    assert not any(key.startswith("target/") for key in summary["metrics"])


@exchanges
def test_a_budget_ends_the_run_with_the_step_that_reaches_it(settings):
    spent = [
        line["bytes/up"] + line["bytes/down"]
        for line in lines(train(**settings, validation={"per_epoch": 4}))
    ]
    summary = train(**settings, max_bytes=spent[4] + 1)
    assert (summary["status"], summary["steps"], summary["ended_by"]) == ("finished", 6, "max_bytes")
    assert summary["metrics"]["bytes/up"] + summary["metrics"]["bytes/down"] == spent[5]
    for _ in range(2):  # The second stop falls on that very step.
        train("broken", **settings, max_bytes=spent[4] + 1, stop_after_steps=3)
    assert outcome(train("broken", **settings, max_bytes=spent[4] + 1)) == outcome(summary)


@pytest.mark.parametrize(
    ("settings", "part"),
    [
        ({"target": {"test/top1": 97}}, "scored only once"),
        ({"target": {"val/top1": 0.97}}, "in per cent"),
        ({"target": {"val/top1": 97}, "validation": {"per_epoch": 0}}, "cannot be on 'val/top1'"),
        ({"stop_at_target": True}, "needs a target"),
        ({"recipe": "post-training", "max_bytes": 5000}, "use recipe.max_bytes"),
    ],
    ids=str,
)
def test_a_target_that_cannot_be_met_is_refused(settings, part):
    with pytest.raises(bitmill.InputError, match=part):
        train(**settings)
