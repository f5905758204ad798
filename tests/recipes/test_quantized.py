import logging

import pytest
import torch

import bitmill
from bitmill.lowbit.quantizer import symmetric_step
from support.experiments import (
    TINY,
    assert_resumes_exactly,
    checkpoint,
    folder_of,
    outcome,
    replica,
    settings_of,
    train,
    write,
)


def quantized(**recipe):
    return {"model": "cnn", "recipe": {"name": "quantized", "calibration_batches": 3} | recipe}


def test_calibration_changes_no_weight_and_steps_are_never_decayed():
    worker = replica(optimizer={"no_decay": []}, **quantized(per_channel=True))
    before = {name: each.clone() for name, each in worker.learner.named_parameters()}
    worker.calibrate()
    decay = {
        each: group["weight_decay"] for group in worker.optimizer.param_groups for each in group["params"]
    }
    for name, each in worker.learner.named_parameters():
        assert (each > 0).all() if name.endswith("_step") else torch.equal(each, before[name])
        assert decay[each] == (0 if name.endswith("_step") else 1e-4)
    assert sum(name.endswith("_step") for name in before) == 8


def test_all_workers_have_the_same_steps_and_few_levels_under_ddp(pool):
    source = """
        from pathlib import Path
        import torch
        from torch import nn

        class Witness(nn.Linear):
            def forward(self, x):
                if self.training and torch.is_grad_enabled() and torch.distributed.is_initialized():
                    assert len(x.unique()) == len(self.weight.unique()) == 4 and x.min() < 0
                    with Path(__file__).with_name(f"rank{torch.distributed.get_rank()}").open("a") as log:
                        print(self.weight_step.item(), self.input_step.item(), file=log)
                return super().forward(x)

        def build():
            return nn.Sequential(nn.Flatten(), nn.Linear(64, 32), Witness(32, 32), nn.Linear(32, 10))
    """
    file = write("net.py", source)
    assert pool.train(2, **quantized(bits=2) | {"model": f"{file}:build"})["status"] == "finished"
    first, second = (file.with_name(f"rank{rank}").read_text().splitlines() for rank in (0, 1))
    assert first == second and len(set(first)) == 16


@pytest.mark.parametrize(
    "settings", [{"ema": 0.9, "sync_batch_norm": True}, {"precision": "bf16", "accumulate": 2}]
)
def test_one_bit_trains_under_ddp_and_a_resume_does_not_calibrate_again(pool, settings):
    assert_resumes_exactly(lambda **more: pool.train(2, **more), **quantized(bits=1) | settings)


def test_32_bits_is_the_float_model():
    assert outcome(train(**quantized(bits=32)))["lines"] == outcome(train(model="cnn"))["lines"]


def test_a_float_run_then_8_4_and_2_bits(caplog):
    caplog.set_level(logging.INFO)
    data = {"data": "digits", "epochs": 1}
    summary = train(model="cnn", **data)
    frozen = train(init_from=summary["run_dir"], optimizer={"lr": 1e-30}, **data | quantized(bits=8))
    assert frozen["metrics"]["val/top1"] == pytest.approx(summary["metrics"]["val/top1"], abs=2)
    for bits in (8, 4):
        summary = train(init_from=summary["run_dir"], optimizer={"lr": 0.005}, **data | quantized(bits=bits))
    last = train(init_from=summary["run_dir"], optimizer={"lr": 1e-30}, **data | quantized(bits=2))
    weights, layer = checkpoint(last)["weights"], bitmill.load(last["run_dir"]).network.features[4]
    assert torch.equal(
        layer.latent_weight, checkpoint(summary, "best")["weights"]["network.features.4.weight"]
    )
    assert weights["network.features.4.weight_step"] == pytest.approx(
        symmetric_step(layer.latent_weight, 2).item()
    )
    assert len(layer.weight.unique()) == 4
    assert caplog.text.count("Loaded 17 of 17") >= 4 and "Unused" not in caplog.text


def test_one_bit_has_no_decay_and_its_warm_up_lasts_exactly_its_epochs():
    assert settings_of(TINY | quantized(bits=1)).optimizer.weight_decay == 0
    schedule = {"name": "cosine", "warmup_epochs": 2, "warmup_lr": 0.001}
    lines = folder_of(train(schedule=schedule, **quantized(bits=1))).metrics()
    assert [line["lr"] for line in lines] == pytest.approx([0.001, 0.001, 0.05, 0.025])


def test_layer_bits_merge_with_overrides_and_check_shows_each_layers_costs():
    settings = TINY | quantized(layer_bits={"features.4": 3, "last": 2})
    found = bitmill.check(settings, ["recipe.layer_bits.features.8=32", "recipe.layer_bits.last=null"])
    rows = [tuple(row.values()) for row in found["layers"]]
    assert rows[1:] == [
        ("features.4", 4608, 3, 3, 4608 * 3 // 8 + 4, 16 * 4608 * 9),
        ("features.8", 18432, 32, 32, 18432 * 4, 4 * 18432 * 1024),
        ("classifier", 2560, 8, 8, 2564, 2560 * 64),
    ]


@pytest.mark.parametrize(
    ("settings", "part"),
    [
        (quantized(bits=16), "recipe.bits: must be from 1 to 8"),
        (quantized(layer_bits={"first": 0}), "recipe.layer_bits: must be from 1 to 8"),
        (quantized(layer_bits={"feature.4": 2}), "recipe.layer_bits: .* Did you mean 'features.4'"),
        (quantized(layer_bits=4), "expected a block of names"),
        (quantized(bits=1) | {"optimizer": {"weight_decay": 1e-4}}, "optimizer.weight_decay: must be 0"),
    ],
)
def test_wrong_settings_are_refused(settings, part):
    with pytest.raises(bitmill.InputError, match=part):
        train(**settings)


def test_steps_do_not_collapse():
    """Left free, this run's last step went from 0.001 to -4, and it scored 92 on validation."""
    summary = bitmill.run(
        {"data": "digits", "model": "cnn", "recipe": "quantized", "seed": 4, "threads": 1}, local=True
    )
    steps = [each for key, each in checkpoint(summary)["weights"].items() if key.endswith("weight_step")]
    assert all(0 < step < 0.1 for step in steps) and summary["best"]["val/top1"] >= 97.5
