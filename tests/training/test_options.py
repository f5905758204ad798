"""The trainer's options, each against its definition."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn

import bitmill
from bitmill.exchanges.users import UserBuffers
from bitmill.optim.optimizers import OPTIMIZERS
from bitmill.optim.precision import LossScale
from bitmill.recipes.supervised import mix
from bitmill.training.evaluation import percentile
from bitmill.training.replicas.ema import Ema
from bitmill.training.train_state import TrainState
from bitmill.weights.learners import build_learner
from support.experiments import (
    TINY,
    assert_close,
    assert_resumes_exactly,
    checkpoint,
    folder_of,
    outcome,
    settings_of,
    train,
    write,
)

exchanges = pytest.mark.parametrize("exchange", ["allreduce", "parameter-server"])


def learner_of(**settings):
    experiment = settings_of(TINY | settings)
    return experiment, build_learner(experiment, experiment.data.load())


@pytest.mark.parametrize(
    "settings",
    [
        {"ema": 0.9, "accumulate": 2, "validation": {"per_epoch": 3, "batch_size": 7}, "patience": 9},
        {"recipe": {"mixup": 0.4, "label_smoothing": 0.1}, "optimizer": {"clip_norm": 0.5, "nesterov": True}},
        {"precision": "bf16", "init": "kaiming", "validation": {"per_epoch": 0}},
        {"precision": "fp16", "loss_scale": 2**20, "model": "mlp-300-100"},
        {"precision": "fp16", "model": "mlp-300-100", "exchange": "parameter-server"},
        {"sync_batch_norm": True, "ema": 0.9, "recipe": {"name": "simsiam", "dim": 8}},
    ],
    ids=lambda settings: "-".join(settings),
)
def test_options_resume_exactly_on_two_workers(pool, settings):
    assert_resumes_exactly(lambda **more: pool.train(2, **more), **{"model": "cnn"} | settings)


@exchanges
def test_accumulation_one_batch_and_workers_give_the_same_update_and_loss(pool, exchange):
    settings = {"batch_size": 25, "exchange": exchange, "ema": 0.9}
    whole, parts = train(**settings), pool.train(2, accumulate=3, **settings)
    assert_close(whole, parts)
    torch.testing.assert_close(checkpoint(whole)["ema_weights"], checkpoint(parts)["ema_weights"])


def test_a_step_has_one_all_reduce(pool):
    source = """
        from pathlib import Path
        import torch
        from torch import nn

        class Net(nn.Sequential):
            def forward(self, x):
                if self.training and torch.distributed.is_initialized() and not torch.distributed.get_rank():
                    collectives = torch.distributed.group.WORLD._get_sequence_number_for_group()
                    with Path(__file__).with_name("counts").open("a") as log:
                        print(collectives, file=log)
                return super().forward(x)

        def build(): return Net(nn.Flatten(), nn.Linear(64, 10))
    """
    model = f"{write('net.py', source)}:build"
    pool.train(2, model=model, accumulate=3, exchange={"users": 4}, epochs=1)
    last_step = Path("counts").read_text().split()[-6:]
    assert len(set(last_step)) == 1  # Nothing is sent before the last of its six passes.


def test_the_moving_average_follows_the_worked_example_and_copies_counters():
    live, average = nn.BatchNorm1d(1), nn.BatchNorm1d(1)
    ema, seen = Ema(average, range(1), 0.999), []
    for step in range(3):
        for tensor in live.state_dict().values():
            tensor.fill_(step + 1)
        ema.update(step, live.parameters(), UserBuffers(live, range(1)))
        seen.append([tensor.item() for tensor in average.state_dict().values()])
    for count, (values, expected) in enumerate(zip(seen, (1, 1.818182, 2.704545), strict=True), 1):
        assert values == pytest.approx([expected] * 4 + [count])


def test_the_moving_average_is_what_is_judged_kept_and_tested():
    data = TINY["data"] | {"val_size": 0}
    summary, without = train(ema=0.9, data=data), train(data=data)
    assert summary["weights_sha256"] == without["weights_sha256"]
    assert summary["best"]["val_ema/top1"] == max(
        line["val_ema/top1"] for line in folder_of(summary).metrics()
    )
    assert summary["metrics"]["test/loss"] == summary["best"]["val_ema/loss"] != summary["best"]["val/loss"]
    assert bitmill.evaluate(summary["run_dir"])["test/loss"] == pytest.approx(summary["metrics"]["test/loss"])


@pytest.mark.parametrize(
    ("smoothing", "targets", "loss"), [(0, [0], 0.4076), (0.1, [0], 0.5076), (0.1, [[0.7, 0.3, 0]], 0.7776)]
)
def test_the_worked_losses(smoothing, targets, loss):
    _, learner = learner_of(recipe={"label_smoothing": smoothing})
    learner.network = nn.Identity()
    assert learner(torch.tensor([[2.0, 1, 0]]), torch.tensor(targets)).item() == pytest.approx(loss, abs=1e-4)


def test_mixup_mixes_images_and_targets_alike():
    labels = torch.arange(8)
    images, targets = mix(labels.float().view(8, 1, 1, 1), labels, 8, alpha=5, key=0)
    assert targets.sum(1).tolist() == pytest.approx([1] * 8)
    assert images.flatten().tolist() == pytest.approx((targets @ labels.float()).tolist())
    assert targets.max(1).values.min() < 1


def test_validation_loss_is_never_smoothed():
    frozen = {"optimizer": {"lr": 1e-30}, "epochs": 1}
    plain, smoothed = train(**frozen), train(recipe={"label_smoothing": 0.5, "mixup": 1}, **frozen)
    assert plain["metrics"]["val/loss"] == smoothed["metrics"]["val/loss"]
    assert plain["metrics"]["train/loss"] != smoothed["metrics"]["train/loss"]


@pytest.fixture(scope="module")
def resnet():
    return learner_of(model="torchvision/resnet18")[1]


@pytest.mark.parametrize(
    ("no_decay", "spared"),
    [
        (["batch-norm"], lambda name: "bn" in name or "downsample.1" in name),
        (["bias", "Linear"], lambda name: name.endswith("bias") or name.startswith("fc")),
        (["layer1", "layer*.conv2.weight"], lambda name: name.startswith("layer1") or "conv2" in name),
        ([], lambda name: False),
    ],
)
def test_what_weight_decay_spares(resnet, no_decay, spared):
    experiment, learner = settings_of(TINY | {"optimizer": {"no_decay": no_decay}}), resnet
    groups = experiment.optimizer.parameter_groups(learner)
    decay = {parameter: group["weight_decay"] for group in groups for parameter in group["params"]}
    for name, parameter in learner.network.named_parameters():
        assert decay[parameter] == (0 if spared(name) else 1e-4), name


@exchanges
def test_clipping_limits_the_mean_gradient(exchange):
    optimizer = {"lr": 1, "momentum": 0, "weight_decay": 0, "clip_norm": 0.01}
    before = learner_of()[1].state_dict()
    after = checkpoint(
        train(optimizer=optimizer, exchange={"name": exchange, "users": 2}, stop_after_steps=1)
    )
    moved = torch.cat([(after["weights"][key] - before[key]).flatten() for key in before])
    assert moved.norm().item() == pytest.approx(0.01, rel=1e-3)


@pytest.mark.parametrize(
    ("precision", "exchange"), [("bf16", "allreduce"), ("fp16", "allreduce"), ("fp16", "parameter-server")]
)
def test_mixed_precision_trains_like_float32(precision, exchange):
    half, full = (train(precision=each, exchange=exchange)["metrics"] for each in (precision, "fp32"))
    assert half["train/loss"] == pytest.approx(full["train/loss"], rel=0.02)
    assert half["train/loss"] != full["train/loss"]


@exchanges
def test_an_overflow_moves_no_weight_and_halves_the_scale(exchange):
    optimizer = {"weight_decay": 0}
    summary = train(precision="fp16", loss_scale=2**40, exchange=exchange, optimizer=optimizer, epochs=1)
    assert summary["metrics"]["train/overflows"] == 4
    assert checkpoint(summary)["users"][0]["exchange"]["loss_scale"][0] == 2**36
    torch.testing.assert_close(checkpoint(summary)["weights"], learner_of()[1].state_dict(), rtol=0, atol=0)


def test_only_a_dynamic_scale_grows():
    dynamic, static = LossScale(None), LossScale(128)
    for _ in range(100):
        assert dynamic.unscale([torch.ones(1)]) and static.unscale([torch.ones(1)])
    assert (dynamic.value, static.value) == (2 * 65536, 128)


def test_channels_last_changes_only_rounding_and_may_change_in_a_resume():
    settings = {"model": "cnn", "epochs": 1}
    train(channels_last=False, stop_after_steps=2, **settings)
    assert_close(train(**settings), train(out="whole", channels_last=False, **settings))


@pytest.mark.parametrize("name", ["sgd", "rmsprop", "adam", "adamw"])
def test_an_optimizer_gives_the_bits_and_the_state_of_torchs_own(name):
    weights = [nn.Parameter(torch.arange(6.0)) for _ in range(2)]
    ours = OPTIMIZERS.find(name)().create([{"params": weights[:1], "weight_decay": 0.1}])
    theirs = getattr(torch.optim, type(ours).__name__)([ours.param_groups[0] | {"params": weights[1:]}])
    for _ in range(3):
        for weight, optimizer in zip(weights, (ours, theirs), strict=True):
            weight.grad = weight.detach().sin()
            optimizer.step()
    torch.testing.assert_close(*weights, rtol=0, atol=0)
    torch.testing.assert_close(ours.state_dict()["state"], theirs.state_dict()["state"], rtol=0, atol=0)


def test_a_run_that_compiles_nothing_does_not_import_the_compiler():
    script = f"""if True:
        import sys, bitmill
        for name in {list(OPTIMIZERS.components)}:
            for _ in range(2):
                bitmill.run({TINY}, {{"optimizer": name, "stop_after_steps": 1}}, local=True)
        assert "torch._dynamo" not in sys.modules
    """
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_compiled_model_follows_its_recipe(monkeypatch):
    # Trying out the CPU's vector instructions, and compiling for them, takes most of the time.
    monkeypatch.setattr("torch._inductor.config.cpp.vec_isa_ok", False)
    one_shape = {"data": TINY["data"] | {"val_size": 0}, "validation": {"batch_size": 1000}}
    settings = {"recipe": "binarized", "epochs": 2, "optimizer": {"lr": 1e-4}} | one_shape
    compiled, eager = (folder_of(train(compile=each, **settings)).metrics() for each in (True, False))
    for name in ("train/loss", "val/loss"):
        assert [line[name] for line in compiled] == pytest.approx([line[name] for line in eager], rel=1e-3)


@pytest.mark.parametrize(("model", "exchange"), [("cnn", "allreduce"), ("mlp-300-100", "parameter-server")])
def test_synchronised_batch_norm_on_uneven_workers_equals_one_batch(pool, model, exchange):
    settings = {
        "model": model,
        "exchange": exchange,
        "batch_size": 25,
        "epochs": 1,
        "optimizer": {"lr": 0.01},
    }
    assert_close(pool.train(2, sync_batch_norm=True, **settings), train(**settings))


def test_batch_norm_that_cannot_be_synchronised_says_so(caplog):
    found = bitmill.check(TINY | {"model": "cnn", "sync_batch_norm": True, "exchange": {"users": 2}})
    assert (found["settings"]["sync_batch_norm"], found["per_user_buffers"]) == (False, True)
    assert "statistics stay per user" in caplog.text


def test_patience():
    state, ended = TrainState(), []
    for epoch, score in enumerate((50, 60, 60, 59), 1):
        state.history.append({"epoch": epoch, "score": score})
        state.best = max(state.history, key=lambda line: line["score"])
        ended.append(state.is_out_of_patience(2))
    assert ended == [False, False, False, True]

    settings = {"optimizer": {"lr": 1e-30}, "patience": 2, "epochs": 9}
    train(stop_after_epochs=2, **settings)
    summary = train(**settings)
    assert (summary["status"], summary["epochs"], summary["best"]["epoch"]) == ("finished", 3, 1)


def test_several_validations_an_epoch_or_none():
    often, never = (train(validation={"per_epoch": count, "batch_size": 7}) for count in (2, 0))
    within = [json.loads(line) for line in folder_of(often).mid_epoch_file.read_text().splitlines()]
    assert [line["step"] for line in within] == [2, 6, 10, 14]
    assert often["best"]["val/top1"] == max(line["val/top1"] for line in within + folder_of(often).metrics())
    assert (never["best"], never["validation"], "val/top1" in never["metrics"]) == (None, "none", False)
    assert never["weights_sha256"] == often["weights_sha256"]
    assert bitmill.evaluate(never["run_dir"])["test/top1"] == never["metrics"]["test/top1"]


def test_periodic_checkpoints_or_none():
    kept, unkept = train(checkpoints={"every_epochs": 2}), train(out="bare", checkpoints={"enabled": False})
    names = {file.stem for file in Path(kept["run_dir"], "checkpoints").iterdir()}
    assert names == {"last", "best", "epoch-0002", "epoch-0004"}
    assert checkpoint(kept, "epoch-0002")["step"] == 8
    assert outcome(kept) == outcome(unkept)
    assert not list(Path("bare").glob("**/*.pt"))


def test_stopping_after_epochs_keeps_the_schedule_and_a_step_limit_shortens_epochs():
    assert [train(stop_after_epochs=3)["epochs"] for _ in range(2)] == [3, 4]
    assert outcome(train()) == outcome(train(out="whole"))
    assert [line["step"] for line in folder_of(train(max_steps_per_epoch=2)).metrics()] == [2, 4, 6, 8]


def test_a_last_batch_of_one_is_dropped_in_training_and_kept_in_validation():
    data = {"name": "digits", "train_size": 33, "val_size": 33}
    settings = {"model": "mlp-300-100", "batch_size": 32, "validation": {"batch_size": 32}, "epochs": 1}
    summary = train(data=data, recipe={"name": "simsiam", "dim": 8}, **settings)
    assert (summary["steps"], summary["metrics"]["val/count"]) == (1, 33)


def test_kaiming_initialisation():
    network = learner_of(model="cnn", init="kaiming")[1].network
    last_conv = [module for module in network.modules() if isinstance(module, nn.Conv2d)][-1]
    assert last_conv.weight.std().item() == pytest.approx((2 / (64 * 9)) ** 0.5, rel=0.03)


def test_metrics_text_and_trace():
    assert [percentile(range(1, 21), share) for share in (0.95, 0.99, 1)] == [19, 20, 20]
    data = TINY["data"] | {"train_size": 96}
    summary = train(profile_steps=2, optimizer={"lr": 1e-30}, data=data, validation={"batch_size": 5})
    line = summary["metrics"]
    assert line["train/images_per_s"] == pytest.approx(96 / line["train/seconds"])
    assert line["train/seconds"] == pytest.approx(line["train/data_seconds"] + line["train/compute_seconds"])
    assert 0 < line["val/latency_p95_ms"] <= line["val/latency_max_ms"] < 1000 * line["val/seconds"]

    experiment, learner = learner_of(data=data)
    loaded = experiment.data.load()
    hits = (
        learner.network(loaded.normalization(loaded.train.images)).topk(5).indices
        == loaded.train.labels[:, None]
    )
    assert [line["train/top1"], line["train/top5"]] == pytest.approx(
        [hits[:, 0].sum().item() / 0.96, hits.sum().item() / 0.96]
    )

    events = EventAccumulator(f"{summary['run_dir']}/tensorboard").Reload()
    assert b"batch_size: 24" in events.Tensors("settings")[0].tensor_proto.string_val[0]
    assert "command" in events.Tags()["tensors"]
    trace = json.loads(Path(summary["run_dir"], "trace.json").read_text())
    assert sum(event["name"].startswith("Optimizer.step") for event in trace["traceEvents"]) == 2


@pytest.mark.parametrize(
    ("settings", "part"),
    [
        ({"accumulate": 25}, "accumulate: a user's 24 images"),
        ({"accumulate": 24, "model": "mlp-300-100"}, "batch-norm needs two"),
        ({"loss_scale": 128}, "loss_scale: has no effect"),
        ({"patience": 1, "validation": {"per_epoch": 0}}, "patience: needs validation"),
        ({"validation": {"per_epoch": 5}}, "more than the 4 steps"),
        ({"optimizer": {"no_decay": ["bais"]}}, "'bais' is no module type"),
        ({"checkpoints": {"enabled": False}, "stop_after_epochs": 1}, "must be true"),
        ({"schedule": {"name": "step", "milestones": ["75%", 2]}}, "rising order"),
        ({"schedule": {"name": "step", "milestones": [1, 2], "rates": [0.1]}}, "1 rates for 2 milestones"),
    ],
)
def test_an_option_that_cannot_work_is_refused(settings, part):
    with pytest.raises(bitmill.InputError, match=part):
        train(**settings)
