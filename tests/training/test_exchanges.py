"""Compressed exchanges in whole runs."""

import math
from pathlib import Path

import numpy as np
import pytest
import torch

import bitmill
from bitmill.compression.codecs import hsq
from bitmill.compression.registry import CODECS
from bitmill.exchanges.exchange import ExchangeContext
from bitmill.exchanges.ring import Ring
from bitmill.exchanges.users import Users
from support.codecs import normal, top
from support.experiments import (
    CODEC_PLUGIN,
    TINY,
    assert_close,
    checkpoint,
    every_exchange,
    exchange_id,
    folder_of,
    outcome,
    settings_of,
    train,
    write,
)


def server(compressor="none", **settings):
    return {"name": "parameter-server", "users": 3, "compressor": compressor} | settings


def ring_mean(settings, *gradients, epochs=1):
    """What a ring makes of these users' gradients in each of some epochs of one step."""
    module = torch.nn.Linear(len(gradients[0]), 1, bias=False)
    ring = Ring(bypass_size=0, **settings).with_defaults(len(gradients))
    channel, means = ring.open(ExchangeContext(module, Users(len(gradients), len(gradients)))), []
    for epoch in range(epochs):
        channel.start_epoch(epoch)
        channel.backward(
            epoch, lambda module, user, part: module(torch.tensor(gradients[user]).float()).sum()
        )
        means.append(module.weight.grad[0].tolist())
    return means, [channel.user_state(user).get("residual") for user in channel.hosted]


def test_a_ring_compresses_the_running_sum_and_gives_the_mean():
    assert ring_mean({}, (1, 2, 3, 4), (3, 2, 1, 0))[0] == [[2, 2, 2, 2]]
    top1 = {"compressor": CODECS.find("topk")(ratio=4), "error_feedback": True}
    means, residuals = ring_mean(top1, (1, 2, 3, 4), (3, 2, 1, 1))
    assert (means, [each.tolist() for each in residuals]) == ([[0, 0, 0, 2.5]], [[1, 2, 3, 0], [3, 2, 1, 0]])


def test_in_a_ring_ef21_estimates_each_users_running_sum():
    gradients, estimates, expected = normal(3, 12), np.zeros((4, 12)), []
    for _ in range(40):
        for user in range(3):
            estimates[user + 1] += top(estimates[user] + gradients[user] - estimates[user + 1], 2)
        expected.append(estimates[3] / 3)
    settings = {"compressor": CODECS.find("topk")(ratio=6), "error_feedback": "ef21"}
    means, _ = ring_mean(settings, *gradients, epochs=40)
    assert np.array(means) == pytest.approx(np.array(expected), abs=1e-5)
    assert means[-1] == pytest.approx(gradients.mean(0), abs=1e-5)


def test_in_a_ring_dgc_gives_momentum_only_to_a_users_own_gradient():
    gradients, (u, v), expected = normal(3, 12), np.zeros((2, 3, 12)), []
    for _ in range(8):
        u, sent = 0.9 * u + gradients, 0
        for user in range(3):
            v[user] += u[user] + sent
            sent = top(v[user], 2)
            u[user, sent != 0] = v[user, sent != 0] = 0
        expected.append(sent / 3)
    settings = {"compressor": CODECS.find("topk")(ratio=6), "error_feedback": "dgc"}
    assert np.array(ring_mean(settings, *gradients, epochs=8)[0]) == pytest.approx(
        np.array(expected), abs=1e-5
    )


@pytest.mark.parametrize("place", [{"two_phase": True}, {"name": "ring"}], ids=["server", "ring"])
@pytest.mark.parametrize(
    "rule", [{"error_feedback": "ef21"}, {"error_feedback": "dgc", "warmup_epochs": 3}], ids=["ef21", "dgc"]
)
def test_ef21_and_dgc_resume_exactly_on_other_workers(pool, place, rule):
    settings = {"exchange": server("stc", **place, **rule), "epochs": 3, "optimizer": {"momentum": 0}}
    whole = train(out="alone", **settings)
    lines = folder_of(whole).metrics()
    pool.train(3, stop_after_steps=lines[0]["step"] + 1, **settings)
    assert outcome(pool.train(2, **settings)) == outcome(whole)
    sent = np.diff([0, *(line["bytes/up"] for line in lines)])
    assert (sent[0] > sent[1] * 1.1 > sent[2] * 1.21) == ("warmup_epochs" in rule)


def test_dgc_on_bypassed_tensors_is_the_optimizers_momentum():
    exchange = server("topk", error_feedback="dgc", bypass_size=10**6)
    dgc = train(exchange=exchange, optimizer={"momentum": 0, "weight_decay": 0})
    assert_close(dgc, train(optimizer={"momentum": 0.9, "weight_decay": 0}))


def test_the_exp_weight_counts_epochs_from_one():
    top1 = {"compressor": CODECS.find("topk")(ratio=4), "error_feedback": True, "residual_weight": "exp"}
    _, [residual] = ring_mean(top1, (1, -3, 1, 0), epochs=2)
    assert residual.tolist() == pytest.approx([1 + math.tanh(1), 0, 1 + math.tanh(1), 0])


@pytest.mark.parametrize("name", ["parameter-server", "ring"])
def test_without_a_codec_they_equal_one_batch_and_keep_no_residuals(pool, name):
    summary = pool.train(2, exchange={"name": name, "users": 5, "error_feedback": True})
    assert_close(summary, train())
    assert not any(user["exchange"] for user in checkpoint(summary)["users"])


@pytest.mark.parametrize(
    "exchange",
    [
        *every_exchange(users=4, compressed_only=True),
        server({"name": "sign", "form": "vote"}, users=4),
        server({"name": "hsq", "search": "unbiased"}, partition="dirichlet"),
        server("topk", error_feedback=True, residual_weight="exp"),
    ],
    ids=exchange_id,
)
def test_any_number_of_workers_gives_the_same_bits_also_across_a_resume(pool, exchange):
    settings = {"model": "cnn", "exchange": exchange, "epochs": 2, "optimizer": {"lr": 1e-3, "momentum": 0.5}}
    pool.train(3, stop_after_steps=3, **settings)
    train(stop_after_steps=1, **settings)  # To the end of the first epoch.
    assert outcome(pool.train(2, **settings)) == outcome(train(out="alone", **settings))


def test_256_users_resume_on_another_number_of_workers(pool):
    exchange = server("sign", users=256, error_feedback=True)
    settings = {"data": "digits", "batch_size": 256, "epochs": 1, "exchange": exchange}
    pool.train(3, stop_after_steps=2, **settings)
    resumed = pool.train(2, **settings)
    assert outcome(resumed) == outcome(train(out="alone", **settings))
    assert len({user["exchange"]["residual"].sum().item() for user in checkpoint(resumed)["users"]}) == 256


@pytest.mark.parametrize("name", CODECS.components)
def test_every_compressor_learns_by_its_bare_name_and_logs_its_costs(name):
    summary = train(data="digits", batch_size=128, optimizer="sgd", exchange=server(name))
    line = summary["metrics"]
    assert line["train/loss"] < 0.5 * folder_of(summary).metrics()[0]["train/loss"]
    assert line["bytes/ratio"] == line["bytes/dense"] / line["bytes/up"]
    assert all(line[f"exchange/{each}_seconds"] > 0 for each in ("encode", "decode", "wait"))
    assert (line["bytes/ratio"] > 1) == (line.get("exchange/error", 0) > 0) == (name != "none")


def test_the_logged_error_and_the_bytes_down():
    half = server({"name": "randomk", "ratio": 2, "unbiased": False})
    assert train(exchange=half)["metrics"]["exchange/error"] == pytest.approx(0.5**0.5, abs=0.03)
    for exchange in (half | {"two_phase": True}, server("sign", name="ring"), server("powersgd")):
        line = train(exchange=exchange, epochs=1)["metrics"]
        assert line["bytes/down"] == line["bytes/up"] < 0.51 * line["bytes/dense"]


def test_a_resume_uses_the_checkpoints_codebook_not_this_machines(monkeypatch):
    exchange, generate = server("hsq", two_phase=True), hsq.generate_codebook
    train(exchange=exchange, stop_after_steps=2)
    whole = train(out="whole", exchange=exchange)
    monkeypatch.setattr(hsq, "generate_codebook", lambda *shape: np.nextafter(generate(*shape), 2))
    assert outcome(train(exchange=exchange)) == outcome(whole)


@pytest.mark.parametrize(
    ("settings", "part"),
    [
        ({"exchange": server("terngrad", error_feedback=True)}, "exchange.error_feedback: .* too coarse"),
        ({"exchange": server({"name": "qsgd", "magnitude_bits": 2}, error_feedback=True)}, "at most 72"),
        ({"exchange": server({"name": "hsq", "search": "unbiased"}, error_feedback=True)}, "search: greedy"),
        ({"exchange": server("randomk", name="ring")}, "round the ring"),
        ({"exchange": server("powersgd", error_feedback=False)}, "exchange.error_feedback: powersgd"),
        ({"exchange": server("terngrad", name="ring")}, "round the ring"),
        ({"exchange": server("powersgd", name="ring")}, "Use the parameter-server"),
        ({"exchange": server(name="ring", two_phase=True)}, "It is a setting of parameter-server"),
        ({"exchange": {"compressor": "hsq"}}, "It is a setting of parameter-server and ring"),
        ({"exchange": server("topk", residual_weight=0.5)}, "no effect without error_feedback"),
        ({"exchange": server("topk", error_feedback="ef21", residual_weight=0.5)}, "error_feedback: true"),
        ({"exchange": server("topk", feedback_momentum=0.5)}, "exchange.feedback_momentum: has no effect"),
        ({"exchange": server("terngrad", error_feedback="ef21")}, "exchange.error_feedback: ef21 needs"),
        ({"exchange": server("qsgd", error_feedback="dgc")}, "exchange.error_feedback: .* topk or stc"),
        (
            {"exchange": server("topk", error_feedback="dgc"), "optimizer": "sgd"},
            "optimizer.momentum: .* second time",
        ),
        ({"exchange": server("topk", error_feedback="dgc"), "optimizer": "adam"}, "optimizer.beta1: "),
        (
            {"exchange": server({"name": "sign", "form": "plain"})},
            r"optimizer.lr: is too large.*sweep\.variants",
        ),
        ({"exchange": server({"name": "sign", "form": "vote"}), "precision": "fp16"}, "precision: .* bf16"),
        (
            {"exchange": server({"name": "sign", "form": "plain"}, error_feedback=True), "optimizer": "adam"},
            "form: scaled",
        ),
    ],
)
def test_an_unsound_combination_is_refused_with_its_reason(settings, part):
    with pytest.raises(bitmill.InputError, match=part):
        train(**settings)
    assert not Path("runs").exists()


def test_the_server_and_the_ring_hand_their_settings_on_to_each_other():
    exchange = settings_of(
        TINY | {"exchange": server("topk", error_feedback=True)}, ["exchange=ring"]
    ).exchange
    assert (exchange.name, exchange.compressor.name, exchange.error_feedback) == ("ring", "topk", True)


def test_a_run_whose_loss_explodes_says_so():
    noisy = server({"name": "hsq", "search": "unbiased", "segment": 64}, two_phase=True)
    [warning] = train(exchange=noisy, optimizer={"lr": 0.5})["warnings"]
    assert warning.startswith("Training is unstable") and not train()["warnings"]


def test_doubtful_settings_are_warned_of(caplog):
    bitmill.check(TINY | {"exchange": server({"name": "sign", "form": "plain"}), "optimizer": {"lr": 1e-3}})
    assert "moves every weight by up to 0.01 a step" in caplog.text
    bitmill.check(TINY | {"exchange": server("hsq", bypass_size=10**6)})
    assert "too small to be compressed" in caplog.text


def test_check_gives_the_residuals_size_and_what_cannot_fit_is_refused():
    found = bitmill.check(TINY | {"exchange": server("topk", error_feedback=True)})
    assert found["residual_bytes"] == 3 * 4 * found["parameters"]
    for rule, vectors in (("ef21", 1), ("dgc", 2)):
        other = TINY | {"exchange": server("topk", error_feedback=rule), "optimizer": {"momentum": 0}}
        assert bitmill.check(other)["residual_bytes"] == vectors * found["residual_bytes"]
    data = {"name": "synthetic", "size": 10**6, "image_size": 64, "classes": 10}
    huge = TINY | {
        "data": data,
        "batch_size": 10**5,
        "exchange": server("topk", users=10**5, error_feedback=True),
    }
    for verb in (bitmill.check, bitmill.run):
        with pytest.raises(bitmill.InputError, match=r"exchange\.users: .* need 2,5\d\d\.\d GB"):
            verb(huge, local=True)


def test_a_plugin_codec_is_counted_with_its_lengths_and_resumes_exactly(pool):
    compressor = {"name": f"{write('mine.py', CODEC_PLUGIN)}:Threshold", "share": 0.5}
    exchange = server(compressor, error_feedback=True, two_phase=True)
    pool.train(2, exchange=exchange, stop_after_steps=3)
    summary = train(exchange=exchange)
    assert outcome(summary) == outcome(bitmill.run(summary["run_dir"], out="again", local=True))
    sent = np.diff([line["bytes/up"] for line in folder_of(summary).metrics()])
    assert len(set(sent)) == 3 and summary["metrics"]["bytes/ratio"] > 2


@pytest.mark.parametrize(
    ("body", "part"),
    [
        ("pass", "has no attribute 'encode'"),
        ("def encode(self, gradient): return gradient", "must return bytes, not ndarray"),
        ("def encode(self, gradient): return b''\n    def decode(self, *_): return 1 / 0", r"mine\.py:3"),
        (
            "def encode(self, gradient): return b''\n    def decode(self, *_): return [1]",
            "must give 2,560 values",
        ),
    ],
)
def test_a_broken_plugin_codec_is_refused_before_training(body, part):
    write("mine.py", f"class Mine:\n    {body}")
    with pytest.raises(bitmill.InputError, match=f"exchange.compressor: .*{part}"):
        train(exchange=server("mine.py:Mine"))


@pytest.mark.parametrize(
    ("noise", "two_phase", "is_refused"),
    [
        ("np.random.default_rng()", False, True),
        ("np.random.default_rng(next(CALLS))", False, True),
        ("np.random", False, False),
        ("np.random", True, True),  # Nothing seeds a server's generators.
    ],
)
def test_a_codec_that_keeps_state_is_refused(noise, two_phase, is_refused):
    source = CODEC_PLUGIN.replace("np.random.default_rng(key)", noise).replace("(0.9, 1)", "(0.1, 5)")
    file = write("mine.py", f"{source}\n    CALLS = iter(range(99))")
    exchange = {"name": "parameter-server", "compressor": f"{file}:Threshold", "two_phase": two_phase}
    settings = {"exchange": exchange, "epochs": 1}
    if is_refused:
        with pytest.raises(bitmill.InputError, match="codes one gradient in two ways"):
            train(**settings)
    else:
        assert outcome(train(**settings)) == outcome(train("again", **settings))
