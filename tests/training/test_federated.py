import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn import functional
from typer.testing import CliRunner

import bitmill
from bitmill.cli.main import app
from bitmill.compression.federated.downlink import Downlink
from bitmill.compression.federated.participation import Participation
from bitmill.compression.registry import CODECS
from bitmill.config.yaml_text import to_yaml
from bitmill.models.registry import MODELS
from bitmill.optim.optimizers import OPTIMIZERS
from bitmill.training.replicas.federated.lean import lean_backward, lean_step
from bitmill.training.replicas.federated.local import batches_of
from bitmill.training.replicas.federated.replica import FederatedReplica
from bitmill.weights.learners import build_learner
from support.experiments import (
    DROPOUT_NET,
    TINY,
    TRAINING_RECIPES,
    assert_resumes_exactly,
    checkpoint,
    folder_of,
    outcome,
    pairs,
    replica,
    settings_of,
    small_recipe,
    train,
    write,
)
from support.photos import write_classes

PLAIN_SGD = {"name": "sgd", "lr": 0.1, "momentum": 0, "weight_decay": 0}
WEIGHT_BYTES = 4 * (64 * 256 + 256 + 256 * 10 + 10)
STC = {"compressor": {"name": "stc", "ratio": 20}}


def federated(**exchange):
    """Four rounds an epoch, of two users."""
    block = {"name": "federated", "users": 8, "participation": 0.25} | exchange
    return {"exchange": block, "batch_size": 6, "optimizer": PLAIN_SGD, "schedule": "constant"}


def weights(summary):
    return {key.removeprefix("network."): each for key, each in checkpoint(summary)["weights"].items()}


def reference(settings, rounds, server=lambda update, state: update, proximal=0.0):
    """Full-batch local steps and a weighted mean, written out."""
    experiment = settings_of(TINY | settings)
    data, exchange = experiment.load_data(), experiment.exchange
    network, owned, state = build_learner(experiment, data).network, experiment.owned_images(data.train), {}
    parameters, flat = list(network.parameters()), torch.nn.utils.parameters_to_vector
    for number in range(rounds):
        start, total, users = flat(parameters).detach(), 0, exchange.participation_for(0).answering(number)
        for user in users:
            own = start.clone()
            for _ in range(exchange.local_epochs):
                torch.nn.utils.vector_to_parameters(own, parameters)
                logits = network(data.normalization(data.train.images[owned[user]]))
                loss = functional.cross_entropy(logits, data.train.labels[owned[user]])
                own = own - 0.1 * (flat(torch.autograd.grad(loss, parameters)) + proximal * (own - start))
            total = total + len(owned[user]) * (own - start)
        if users:
            start = start + server(total / sum(len(owned[user]) for user in users), state)
        torch.nn.utils.vector_to_parameters(start, parameters)
    return dict(network.state_dict())


def nesterov(update, state):
    state["v"] = 0.9 * state.get("v", 0) + update
    return 0.7 * (update + 0.9 * state["v"])


def heavy_ball(update, state):
    state["v"] = 0.9 * state.get("v", 0) + update
    return state["v"]


def adam(update, state):
    state["u"], state["v"] = (
        0.9 * state.get("u", 0) + 0.1 * update,
        0.99 * state.get("v", 0) + 0.01 * update**2,
    )
    return 0.01 * state["u"] / (state["v"].sqrt() + 1e-3)


@pytest.mark.parametrize(
    ("exchange", "expected"),
    [
        ({"dropout": 0.5}, {}),
        ({"proximal": 0.8}, {"proximal": 0.8}),
        ({"server_optimizer": "fedavgm"}, {"server": heavy_ball}),
        ({"server_optimizer": "diloco"}, {"server": nesterov}),
        ({"server_optimizer": {"name": "fedadam", "lr": 0.01}}, {"server": adam}),
    ],
    ids=["dropout", "fedprox", "fedavgm", "diloco", "fedadam"],
)
def test_rounds_follow_the_papers(exchange, expected):
    settings = federated(partition="dirichlet", local_epochs=3, **exchange) | {
        "batch_size": 1000,
        "epochs": 1,
    }
    torch.testing.assert_close(
        weights(train(**settings)), reference(settings, 4, **expected), atol=1e-5, rtol=0
    )


def test_one_full_batch_step_of_all_users_is_pooled_sgd():
    rounds = train(**federated(participation=1, partition="dirichlet") | {"batch_size": 100})
    pooled = train(batch_size=100, optimizer=PLAIN_SGD, schedule="constant")
    torch.testing.assert_close(weights(rounds), weights(pooled), atol=1e-6, rtol=0)


def test_ef21_without_loss_steps_by_the_mean_of_all_users_last_updates():
    everyone = federated(participation=1, error_feedback="ef21")
    torch.testing.assert_close(
        weights(train(**everyone)), weights(train(**federated(participation=1))), atol=1e-5, rtol=0
    )
    once = {"epochs": 1, "max_steps_per_epoch": 1, "data": TINY["data"] | {"train_size": 96}}
    quarter = train(**federated(error_feedback="ef21") | once)
    torch.testing.assert_close(
        weights(quarter), weights(train(**federated(server_optimizer={"lr": 0.25}) | once))
    )


CASES = [
    STC | {"two_phase": True, "server_optimizer": "fedavgm", "dropout": 0.4},
    {"compressor": "hsq", "error_feedback": "ef21", "partition": "shards", "user_memory_mb": 0},
    {"compressor": "powersgd", "two_phase": True, "server_optimizer": "diloco", "local_steps": 3},
    {"compressor": "topk", "error_feedback": "dgc", "warmup_epochs": 3, "partition": "dirichlet"},
    {"compressor": "qsgd", "server_optimizer": {"name": "fedadam", "lr": 0.01}, "proximal": 0.1},
]


@pytest.mark.parametrize(("recipe", "exchange"), pairs(TRAINING_RECIPES, CASES), ids=TRAINING_RECIPES)
def test_every_recipe_resumes_exactly_on_any_number_of_workers(pool, recipe, exchange):
    workers = iter([2, 3, 1, 2, 1])
    settings = federated(**exchange) | {
        "recipe": small_recipe(recipe),
        "model": "cnn",
        "optimizer": {"name": "adam", "beta1": 0 if exchange.get("error_feedback") == "dgc" else 0.9},
        "ema": 0.9,
    }
    assert_resumes_exactly(lambda **more: pool.train(next(workers), **more), **settings)


def test_a_model_with_dropout_and_parts_resumes_exactly():
    settings = federated(local_epochs=2) | {"model": f"{write('net.py', DROPOUT_NET)}:build", "accumulate": 2}
    assert_resumes_exactly(train, **settings)


@pytest.mark.parametrize("codec", [*CODECS.components, {"name": "sign", "form": "vote"}], ids=str)
def test_every_codec_learns_on_fewer_bytes(codec):
    server = {"server_optimizer": {"lr": 0.003}} if isinstance(codec, dict) else {}
    last = train(**federated(compressor=codec, participation=1, local_epochs=2, **server) | {"epochs": 6})[
        "metrics"
    ]
    assert last["val/loss"] < 2.2 and last["bytes/dense"] == 48 * WEIGHT_BYTES
    assert last["bytes/ratio"] == 1 if codec == "none" else last["bytes/ratio"] > 2


def test_bytes_are_the_lengths_of_what_travels(monkeypatch):
    sent, replies, ask = [], [], FederatedReplica._ask_server

    def watch(self, number, messages):
        sent.extend(map(len, messages.values()))
        replies.append((number, len(reply := ask(self, number, messages))))
        return reply

    monkeypatch.setattr(FederatedReplica, "_ask_server", watch)
    settings = federated(**STC, two_phase=True, dropout=0.3) | {"model": "cnn"}
    last, statistics = train(**settings)["metrics"], 4 * 2 * (16 + 32 + 64)
    whole = (
        4 * sum(each.numel() for each in MODELS.find("cnn")().build((1, 8, 8), 10).parameters()) + statistics
    )
    who, seen, down = settings_of(TINY | settings).exchange.participation_for(0), {}, 0
    for number in range(16):
        for user in who.chosen(number):
            missed = [length - statistics for when, length in replies if seen.get(user, 0) <= when < number]
            down += min(whole, sum(missed) + (statistics * bool(missed) if user in seen else statistics + 8))
            seen[user] = number
    assert (last["bytes/up"], last["bytes/down"], last["round"]) == (sum(sent), down, 16)
    assert last["bytes/dense"] == len(sent) * whole and len(sent) < 32


def test_a_long_absence_costs_at_most_the_model():
    downlink = Downlink(weight_bytes=1000, averaged_bytes=10, frozen_bytes=500)
    assert (downlink.catch_up(7), downlink.catch_up(7)) == (1510, 0)
    for replied, expected in ((300, 310), (5000, 1010)):
        downlink.replied += replied
        assert downlink.catch_up(7) == expected


def test_statistics_and_steps_stay_outside_the_servers_optimizer():
    settings = federated(server_optimizer={"name": "fedadam", "lr": 0.05}, bypass_size=0, **STC)
    found = weights(train(**settings | {"model": "cnn", "recipe": small_recipe("quantized"), "epochs": 2}))
    assert all((each > 0).all() for key, each in found.items() if key.endswith(("running_var", "_step")))


def test_if_nobody_answers_the_weights_stay_and_the_run_says_so():
    settings = federated(dropout=1) | {"recipe": "binarized", "epochs": 2}
    summary, experiment = train(**settings), settings_of(TINY | settings)
    start = build_learner(experiment, experiment.load_data()).network.state_dict()
    torch.testing.assert_close(weights(summary), dict(start), rtol=0, atol=0)
    last = summary["metrics"]
    assert (last["bytes/up"], last["federated/dropped"], last["round"]) == (0, 8, 8) and last[
        "bytes/down"
    ] > 0
    assert "No user ever answered" in summary["warnings"][0]
    shown = CliRunner().invoke(app, ["run", summary["run_dir"], "--local"])
    assert shown.exit_code == 0 and bitmill.compare("runs")["sections"]


def test_the_average_starts_from_the_starting_weights_though_nobody_answers():
    start = train("start", epochs=1)
    summary = train(**federated(dropout=1) | {"init_from": start["run_dir"], "ema": 0.9, "epochs": 1})
    last = checkpoint(summary)
    torch.testing.assert_close(last["ema_weights"], last["weights"], rtol=0, atol=0)


SKIPPING_NET = """
    from torch import nn

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.always, self.seldom = nn.Linear(64, 10), nn.Linear(64, 10)

        def forward(self, x):
            logits = self.always(x.flatten(1))
            return logits + self.seldom(x.flatten(1)) if len(x) != 6 else logits
"""


def test_a_parameter_that_a_step_skips_gets_zeros():
    """Users with 14 or 15 images reach `seldom` in their last batch alone."""
    skipping, times_zero = (
        f"{write(f'{name}/net.py', text)}:Net"
        for name, text in (
            ("a", SKIPPING_NET),
            ("b", SKIPPING_NET.replace(" if len(x) != 6 else logits", " * (len(x) != 6)")),
        )
    )
    optimizer = PLAIN_SGD | {"momentum": 0.9, "weight_decay": 0.1}
    settings = federated(users=7, proximal=0.5) | {"optimizer": optimizer, "epochs": 1}
    torch.testing.assert_close(
        weights(train(**settings, model=skipping)), weights(train(**settings, model=times_zero))
    )


@pytest.mark.parametrize(
    "optimizer", [*OPTIMIZERS.components, PLAIN_SGD, {"name": "sgd", "nesterov": True}], ids=str
)
def test_lean_steps_give_torchs_own_bits(optimizer):
    experiment = settings_of(TINY | {"model": "cnn", "optimizer": optimizer})
    data, found = experiment.load_data(), []
    for is_lean in (False, True):
        learner = build_learner(experiment, data).train().to(memory_format=torch.channels_last)
        built = experiment.optimizer.build(learner)
        backward, step = (lean_backward, lean_step(built)) if is_lean else (torch.Tensor.backward, built.step)
        for rows in torch.arange(24).split(8):
            built.zero_grad()
            backward(learner(data.normalization(data.train.images[rows]), data.train.labels[rows]))
            step()
        found.append((learner.state_dict(), built.state_dict()["state"]))
    torch.testing.assert_close(*found, rtol=0, atol=0)


def test_progress_names_the_round_and_an_epoch_that_was_cut_short():
    file = write("e.yaml", to_yaml(TINY | federated() | {"max_bytes": 22 * WEIGHT_BYTES}))
    shown = CliRunner().invoke(app, ["run", str(file), "--local"]).output
    assert "epoch 1/4  round 4  " in shown and "epoch 2/4, ended at round 6  " in shown


def test_users_are_drawn_evenly_and_fail_at_their_rate():
    who = Participation(users=20, share=0.25, dropout=0.2, seed=3)
    rounds = [who.chosen(number) for number in range(2000)]
    assert {len(set(each)) for each in rounds} == {5}
    assert sorted(counts := Counter(user for each in rounds for user in each)) == list(range(20))
    assert min(counts.values()) > 430 and max(counts.values()) < 570
    assert np.mean([len(who.answering(number)) for number in range(2000)]) == pytest.approx(4, abs=0.1)
    assert len(Participation(10**12, 1e-11, 0, 0).chosen(0)) == 10


@pytest.mark.parametrize(
    ("images", "size", "expected"),
    [(20, 10, [10, 10]), (21, 10, [10, 11]), (22, 10, [10, 10, 2]), (1, 10, [2]), (3, 1, [1, 1, 1])],
)
def test_a_users_batches(images, size, expected):
    assert [len(each) for each in batches_of(np.arange(images), size)] == expected


def user_files(summary):
    return {
        file.name: file.stat().st_mtime_ns for file in Path(summary["run_dir"], "checkpoints/users").glob("*")
    }


def test_only_those_who_took_part_have_files_and_only_theirs_are_written():
    settings = federated(**STC, users=100, participation=0.02) | {"epochs": 1}
    who = settings_of(TINY | settings).exchange.participation_for(0)
    before = user_files(train(**settings, stop_after_steps=30))
    stopped = train(**settings, stop_after_steps=1)
    after, seen = user_files(stopped), {user for number in range(31) for user in who.chosen(number)}
    assert {int(name.split("-")[0]) for name in after} == seen and len(after) <= len(seen) + 4
    assert {name for name in after if before.get(name) != after[name]} == {
        f"{user}-30.safetensors" for user in who.chosen(30)
    }
    assert folder_of(stopped).checkpoint_file("last").stat().st_size < 1.2 * WEIGHT_BYTES
    assert not user_files(train(**settings))


def test_a_crash_loses_no_finished_round_and_damage_is_named(monkeypatch):
    settings, step = federated(**STC), FederatedReplica._apply
    whole = outcome(train("whole", **settings))

    def crash(self, number, reply):
        step(self, number, reply) if number != 6 else 1 / 0

    with monkeypatch.context() as patch, pytest.raises(bitmill.RunFailed) as failure:
        patch.setattr(FederatedReplica, "_apply", crash)
        train(**settings)
    assert failure.value.summary["steps"] == 6
    place = Path(failure.value.summary["run_dir"]).relative_to(Path("runs").absolute())
    for out in ("older", "flipped"):
        shutil.copytree("runs", out)
    assert outcome(train(**settings)) == whole
    Path("older", place, "checkpoints/last.pt").write_bytes(b"damaged")
    assert outcome(train("older", **settings)) == whole
    for file in Path("flipped", place, "checkpoints/users").iterdir():
        file.write_bytes(file.read_bytes()[:-1] + b"x")
    with pytest.raises(bitmill.RunFailed, match="safetensors is damaged or gone"):
        train("flipped", **settings)


def test_a_mirror_holds_the_users_files_that_its_checkpoint_needs():
    settings, url = TINY | federated(**STC), Path("mirror").absolute().as_uri()
    for _ in range(2):
        stopped = bitmill.run(settings | {"stop_after_steps": 5}, local=True, mirror=url)
    assert {file.name for file in Path("mirror").rglob("users/*")} == user_files(stopped).keys()
    user = settings_of(settings).exchange.participation_for(0).answering(10)[0]
    write(next(Path("mirror").rglob("users")) / f"{user}-10.safetensors", "a lost round's, with other bits")
    shutil.rmtree("runs")
    bitmill.run(settings | {"stop_after_steps": 1}, local=True, mirror=url)
    shutil.rmtree("runs")
    assert outcome(bitmill.run(settings, local=True, mirror=url)) == outcome(
        train("whole", **federated(**STC))
    )
    assert not list(Path("mirror").rglob("users/*"))


def test_check_shows_who_holds_what_and_foretells_a_round():
    settings = federated(users=5, participation=0.4, partition="shards") | {
        "epochs": 1,
        "max_steps_per_epoch": 1,
    }
    found, first = bitmill.check(TINY | settings), train(**settings)["metrics"]
    assert [(row["images"], len(row["classes"])) for row in found["holdings"]] == [(20, 2)] * 5
    assert found["bytes_per_step"] == {key: first[key] for key in ("bytes/up", "bytes/down", "bytes/dense")}
    shown = CliRunner().invoke(app, ["check", str(write("e.yaml", to_yaml(TINY | settings)))]).stdout
    assert "classes, with their images" in shown and "chooses 2 of them" in shown


def test_natural_users_come_from_the_data():
    files = write_classes("photos", count=14)
    rows = [f"{file},{file.parent.name},{'ann' if place % 4 else 'bo'}" for place, file in enumerate(files)]
    write("list.csv", "\n".join(["path,label,who", *rows]))
    data = {"name": "folder", "train": "list.csv", "image_size": 8, "user_column": "who"}
    settings = federated(partition="natural", participation=1) | {"data": data, "epochs": 1}
    del settings["exchange"]["users"]
    ann, bo = bitmill.check(TINY | settings)["holdings"]
    assert (ann["user"], bo["user"]) == ("ann", "bo") and ann["images"] > bo["images"]
    summary = train(**settings)
    assert summary["settings"]["exchange.users"] == summary["metrics"]["federated/answered"] == 2
    assert bitmill.run(summary["run_dir"], local=True)["id"] == summary["id"]


def test_group_norm_sends_no_statistics_and_is_exported():
    summary = train(**federated() | {"model": "cnn", "group_norm": 8, "epochs": 1})
    assert not any("running" in key for key in weights(summary))
    assert bitmill.export(summary["run_dir"], "m.safetensors")["bytes"] == summary["model_bytes"]
    assert bitmill.load("m.safetensors").network.features[1].num_groups == 8


COUNTER = """
    class R:
        def state(self): return {"passes": 0}
        def loss(self, network, images, labels): return network(images).mean()
"""


@pytest.mark.parametrize(
    ("exchange", "settings", "part"),
    [
        ({"users": None}, {}, "exchange.users: is required"),
        ({"users": 101}, {}, "100 training images cannot be cut into 101"),
        ({"local_epochs": 2, "local_steps": 2}, {}, "Keep one"),
        ({"partition": "natural"}, {}, "the data names no users"),
        ({"compressor": {"name": "sign", "form": "plain"}}, {}, "every weight by up to 1"),
        (STC | {"error_feedback": "dgc", "server_optimizer": "fedavgm"}, {}, "a second time"),
        (STC | {"error_feedback": "dgc"}, {"optimizer": "sgd"}, "a second time"),
        (
            {
                "compressor": {"name": "sign", "form": "plain"},
                "server_optimizer": {"name": "fedavgm", "lr": 0.05},
            },
            {},
            "up to 0.5",
        ),
        ({"compressor": "terngrad", "error_feedback": "ef21"}, {}, "contractive"),
        ({}, {"precision": "fp16"}, "Use bf16"),
        ({}, {"sync_batch_norm": True}, "train alone"),
        ({}, {"group_norm": 2}, "has no batch-norm"),
        ({}, {"recipe": "r.py:R"}, "self.passes is none"),
    ],
    ids=str,
)
def test_what_is_unsound_is_refused(exchange, settings, part):
    write("r.py", COUNTER)
    with pytest.raises(bitmill.InputError, match=part):
        train(**federated(**exchange) | settings)


@pytest.mark.parametrize("frozen", [{"freeze": ["backbone"]}, {"recipe": "linear-probe"}])
def test_frozen_statistics_come_with_the_seed_and_are_never_uploaded(frozen):
    summary = train(**federated(users=2, participation=1) | frozen, model="cnn", epochs=2)
    head = 4 * (256 * 10 + 10)
    assert (summary["metrics"]["bytes/up"], summary["metrics"]["bytes/down"]) == (4 * head, 2 * (8 + head))


def test_group_norm_is_spared_weight_decay_as_batch_norm_is():
    decayed = [
        [len(group["params"]) for group in replica(model="cnn", group_norm=groups).optimizer.param_groups]
        for groups in (None, 8)
    ]
    assert decayed == [[5, 6], [5, 6]]


def test_a_byte_budget_that_ends_a_run_before_it_is_binary_warns():
    summary = train(**federated(), recipe="binarized", model="cnn", max_bytes=1)
    assert "partly float" in summary["warnings"][0]


def test_a_target_can_be_typed_as_an_override():
    assert settings_of(TINY | {"target": {"val/top1": 97}}, ["target.val/top1=90"]).target == {"val/top1": 90}
