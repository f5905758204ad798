"""Training on a GPU: against the CPU, and against itself after a resume."""

import pytest
import torch

from bitmill.compression.registry import CODECS
from bitmill.optim.optimizers import OPTIMIZERS
from support.experiments import (
    CODEC_PLUGIN,
    DROPOUT_NET,
    TINY,
    TRAINING_RECIPES,
    assert_resumes_exactly,
    every_exchange,
    exchange_id,
    folder_of,
    outcome,
    pairs,
    small_recipe,
    train,
    write,
)
from support.gpu import ieee_convolutions, needs_gpu, train_on_gpu

pytestmark = needs_gpu

FEDERATED = [
    {"name": "federated", "users": 8, "participation": 0.25, "compressor": codec}
    for codec in CODECS.components
]
CASES = pairs(TRAINING_RECIPES, [*every_exchange(users=3), *FEDERATED])
LEARNS = {"model": "cnn", "data": "digits", "epochs": 3, "batch_size": 32}


def losses(summary):
    return [line["train/loss"] for line in folder_of(summary).metrics()]


@pytest.mark.parametrize(
    ("recipe", "exchange"), CASES, ids=[f"{recipe}-{exchange_id(exchange)}" for recipe, exchange in CASES]
)
def test_every_recipe_exchange_and_codec_resumes_exactly(recipe, exchange):
    augment = {} if recipe == "simsiam" else {"crop_padding": 1, "flip": True}
    assert_resumes_exactly(
        train_on_gpu,
        recipe=small_recipe(recipe),
        exchange=exchange,
        model="cnn",
        data=TINY["data"] | {"augment": augment},
        batch_size=6 if exchange["name"] == "federated" else 24,
    )


@pytest.mark.parametrize(
    "settings",
    [
        *({"optimizer": name} for name in OPTIMIZERS.components),
        *({"model": name} for name in ("resnet20", "bireal8")),
        {"model": "net.py:build"},
        {"precision": "bf16", "ema": 0.9, "accumulate": 2},
        {"precision": "fp16", "optimizer": {"name": "adam", "clip_norm": 1.0}},
        {"group_norm": 4, "channels_last": False},
        {"exchange": {"name": "parameter-server", "users": 2, "compressor": "mine.py:Threshold"}},
    ],
    ids=str,
)
def test_options_resume_exactly(settings):
    write("net.py", DROPOUT_NET), write("mine.py", CODEC_PLUGIN)
    assert_resumes_exactly(train_on_gpu, **{"model": "cnn"} | settings)


@pytest.mark.parametrize("recipe", TRAINING_RECIPES)
@ieee_convolutions()
def test_without_tf32_the_first_steps_are_the_cpus(recipe):
    settings = {"recipe": small_recipe(recipe), "model": "cnn", "optimizer": {"name": "sgd", "lr": 1e-3}}
    ours, theirs = train_on_gpu(**settings), train("cpu", **settings)
    assert ours["id"] == theirs["id"]
    assert ours["provenance"]["hardware"]["float32_convolutions"] == "fp32"
    # A value at the edge between two levels may round the other way.
    assert losses(ours)[0] == pytest.approx(losses(theirs)[0], abs=0.02 if recipe == "quantized" else 1e-3)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"precision": "bf16"},
        {"precision": "fp16"},
        {"precision": "fp16", "exchange": {"name": "parameter-server", "users": 2, "compressor": "qsgd"}},
        {"precision": "bf16", "recipe": small_recipe("quantized")},
        {"precision": "fp16", "recipe": {"name": "binarized", "order": "all", "scale": True}},
        {"compile": True},
        {"compile": True, "precision": "bf16", "recipe": small_recipe("quantized")},
    ],
    ids=str,
)
def test_it_learns_in_every_precision_and_compiled(settings):
    assert train_on_gpu(**LEARNS | settings)["metrics"]["test/top1"] > 85


@pytest.mark.parametrize("recipe", ["simsiam", "fixmatch"])
def test_low_bit_layers_go_with_other_losses_in_half_precision(recipe):
    settings = {"recipe": small_recipe(recipe), "low_bit": small_recipe("quantized"), "precision": "bf16"}
    assert_resumes_exactly(train_on_gpu, model="cnn", **settings)


@pytest.mark.parametrize(
    "exchange", [{"name": "parameter-server", "users": 3}, FEDERATED[0]], ids=exchange_id
)
def test_a_run_moves_between_gpu_and_cpu(exchange):
    exchange = exchange | {"compressor": "topk", "error_feedback": True}
    settings = {"exchange": exchange, "batch_size": 6, "optimizer": "adam", "ema": 0.9}
    train_on_gpu(stop_after_steps=3, **settings)
    train(stop_after_steps=3, **settings)
    assert losses(train_on_gpu(**settings)) == pytest.approx(losses(train("cpu", **settings)), abs=0.02)


@pytest.mark.parametrize(
    "settings",
    [
        {"recipe": {"name": "post-training"}},
        {"recipe": {"name": "post-training", "bits": 3, "rounding": "learned", "rounding_steps": 20}},
        {"recipe": {"name": "post-training", "max_bytes": 60_000}},
        {"recipe": "logistic-probe"},
        {"recipe": "label-propagation", "data": {"name": "digits", "label_budget": 100}},
        {"recipe": "linear-probe", "optimizer": {"name": "adam", "lr": 0.01}},
        {"data": {"name": "digits", "label_budget": 50, "label_choice": "typical"}},
    ],
    ids=str,
)
def test_what_starts_from_trained_weights_scores_as_on_the_cpu(settings, monkeypatch, tmp_path):
    if settings.get("recipe") == "label-propagation":
        pytest.importorskip("faiss")
    settings = LEARNS | {"init_from": train_on_gpu(**LEARNS)["run_dir"]} | settings
    ours = train_on_gpu(**settings)["metrics"]["test/top1"]
    monkeypatch.setenv("BITMILL_DATA", str(tmp_path / "other features"))
    assert ours > 85 and ours == pytest.approx(train("cpu", **settings)["metrics"]["test/top1"], abs=2)


def test_a_teacher_teaches():
    teacher = train_on_gpu(**LEARNS)["run_dir"]
    assert train_on_gpu(**LEARNS | {"model": "fcn", "teacher": teacher})["metrics"]["test/top1"] > 85


def test_the_callers_gpu_generator_and_switches_are_left_alone(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", True)
    before = torch.cuda.get_rng_state()
    outcome(train_on_gpu(model="cnn", epochs=1))
    assert torch.equal(torch.cuda.get_rng_state(), before)
    assert torch.backends.cudnn.benchmark and torch.backends.cudnn.allow_tf32
