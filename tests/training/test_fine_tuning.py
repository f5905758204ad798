"""Freezing, rate factors, schedules by step, and what a run says of its own doubts."""

import math
import shutil
from pathlib import Path

import pytest
import torch
from torch import nn

import bitmill
from bitmill import InputError
from support.experiments import (
    TINY,
    assert_resumes_exactly,
    checkpoint,
    folder_of,
    replica,
    settings_of,
    train,
    write,
)
from support.photos import write_photo_set

CNN = {"model": "cnn"}


def changed(**settings):
    model = replica(**CNN | settings)
    before = {key: each.clone() for key, each in model.learner.network.state_dict().items()}
    model.start_epoch(0)
    next(model.steps(range(1)))
    after = model.learner.network.state_dict()
    return {key: (after[key] - each) for key, each in before.items() if not torch.equal(after[key], each)}


def test_what_is_frozen_keeps_its_weights_and_its_statistics():
    everything = changed().keys()
    assert changed(freeze="backbone").keys() == {key for key in everything if key.startswith("classifier")}
    some = changed(freeze=["features.0", "*.1"]).keys()
    assert some == {key for key in everything if not key.startswith(("features.0.", "features.1."))}
    assert changed(freeze="*.bias").keys() == {key for key in everything if not key.endswith("bias")}


def test_rate_factors_scale_the_step_and_the_narrowest_pattern_wins():
    plain = changed()
    scaled = changed(optimizer={"lr": 0.05, "lr_factors": {"features.0": 2, "backbone": 0.1}})
    for key in (key for key in plain if key.endswith("weight")):
        factor = 2 if key.startswith("features.0.") else 1 if key.startswith("classifier") else 0.1
        torch.testing.assert_close(scaled[key], factor * plain[key], atol=2e-7, rtol=1e-3)


@pytest.mark.parametrize(
    ("settings", "part"),
    [
        ({"freeze": "featurs"}, "freeze: 'featurs' names no part of this model. Did you mean 'features'"),
        ({"freeze": "*"}, "freeze: has no parameters to train"),
        ({"optimizer": {"lr_factors": {"head": 2}}}, "optimizer.lr_factors: 'head' names no part"),
    ],
)
def test_a_pattern_that_cannot_work_is_refused(settings, part):
    with pytest.raises(InputError, match=part):
        train(**CNN | settings)


def test_a_schedule_by_step():
    experiment = settings_of(TINY | {"schedule": {"per_step": True, "warmup_epochs": 1}})
    rates = [experiment.rate(*divmod(step, 4), 4) for step in range(16)]
    falling = [0.025 * (1 + math.cos(math.pi * step / 12)) for step in range(12)]
    assert rates == pytest.approx([0.0125, 0.025, 0.0375, 0.05, *falling])
    summary = train(schedule={"per_step": True, "warmup_share": 0.2})
    assert [line["lr"] for line in folder_of(summary).metrics()] == rates[3::4]
    assert checkpoint(summary)["optimizer"]["param_groups"][0]["lr"] == rates[-1]


def test_all_of_it_resumes_exactly_on_two_workers(pool):
    optimizer = {"name": "adamw", "lr_factors": {"backbone": 0.1}}
    settings = CNN | {
        "freeze": ["features.0", "features.1"],
        "schedule": {"per_step": True, "warmup_epochs": 1},
        "optimizer": optimizer,
    }
    assert_resumes_exactly(lambda **more: pool.train(2, **more), **settings)


def test_the_last_epoch_can_be_kept_in_place_of_the_best():
    settings = {"data": write_photo_set(), "batch_size": 8, "optimizer": {"lr": 1e-3}}
    best, last = (train(validation={"keep": each}, **settings) for each in ("best", "last"))
    assert best["best"]["epoch"] < last["best"]["epoch"] == 4
    torch.testing.assert_close(checkpoint(last, "best")["weights"], checkpoint(last)["weights"])


@pytest.mark.parametrize(
    ("settings", "part"),
    [
        ({"schedule": "step"}, "30, 60, 80 will not be reached in 4 epochs"),
        ({"schedule": {"name": "step", "milestones": [3, 4]}}, "milestones: 4 will not"),
        ({"schedule": {"name": "exponential", "gamma": 0.5, "end_factor": 0.1}}, "end_factor has no effect"),
        ({"schedule": {"name": "exponential", "every_epochs": 4}}, "never drops"),
        ({"schedule": {"end_lr": 0.1}}, "does not fall"),
        ({"schedule": {"warmup_epochs": 4}}, "lasts the whole run"),
        ({"patience": 4}, "patience has no effect"),
        ({"checkpoints": {"every_epochs": 5}}, "every_epochs has no effect"),
        ({"max_steps_per_epoch": 5}, "only 4 steps"),
        ({"optimizer": {"name": "adam", "no_decay": ["bias"]}}, "no_decay has no effect"),
        ({"schedule": {"name": "step", "milestones": ["50%"]}, "patience": 3}, ""),
    ],
)
def test_a_setting_without_effect_is_warned_of(settings, part, caplog):
    train(stop_after_steps=1, **settings)
    assert part in caplog.text and bool(part) == bool(caplog.text)


@pytest.mark.parametrize(
    ("settings", "part"),
    [
        ({"optimizer": {"lr": 1e-9}}, "failed to learn"),
        ({"model": "cnn", "optimizer": {"lr": 2}, "epochs": 10}, "rate is probably too high"),
        ({}, None),
    ],
)
def test_a_run_that_failed_to_learn_says_so(settings, part):
    warnings = train(**settings)["warnings"]
    assert [part in each for each in warnings] == ([True] if part else [])


@pytest.mark.parametrize("export", [False, True])
def test_what_starting_weights_were_trained_on_does_not_validate(export):
    start = train()["run_dir"]
    if export:  # Without its run, its settings tell.
        start = bitmill.export(start, "start.safetensors")["file"]
        shutil.rmtree("runs")
    for val_size, is_drawn_anew in ((20, False), (50, False), (80, True), (400, True)):
        found = bitmill.check(TINY | {"init_from": start, "data": TINY["data"] | {"val_size": val_size}})
        assert found["data"]["val"] == val_size and bool(found["notices"]) == is_drawn_anew


def test_a_checkpoint_may_hold_paths_and_any_other_object_is_named():
    weights = replica().learner.network.state_dict()
    torch.save({"state_dict": weights, "folder": Path("data")}, "theirs.ckpt")
    assert train(init_from="theirs.ckpt", epochs=1)["status"] == "finished"
    torch.save({"state_dict": weights, "loss": nn.CrossEntropyLoss()}, "theirs.ckpt")
    with pytest.raises(InputError, match=r"also holds torch\.nn\.modules\.loss\.CrossEntropyLoss"):
        train(init_from="theirs.ckpt")


def test_a_model_with_auxiliary_outputs_is_told_what_is_expected():
    code = """
        from torch import nn
        class Net(nn.Linear):
            def __init__(self): super().__init__(64, 10)
            def forward(self, x):
                logits = super().forward(x.flatten(1))
                return (logits, logits) if self.training else logits
    """
    with pytest.raises(
        InputError, match="returns a tuple in training mode, and must return the logits alone"
    ):
        train(model=f"{write('net.py', code)}:Net")


@pytest.mark.parametrize(
    ("settings", "part"),
    [
        (
            {
                "data": {"name": "synthetic", "image_size": 2048, "size": 100_000, "channels": 1},
                "model": "resnet18",
                "batch_size": 4096,
            },
            "needs over .* GB",
        ),
        ({"data": {"name": "synthetic", "size": 100_000_000}}, "data.size: must be less than"),
    ],
)
def test_what_cannot_fit_is_refused(settings, part):
    with pytest.raises(InputError, match=part):
        bitmill.check(TINY | settings)
