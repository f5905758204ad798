"""Users and the aggregator together, without a model."""

import numpy as np
import pytest
import torch

from bitmill import InputError
from bitmill.compression.codec import BadMessage, NonFiniteGradient, Uncompressed
from bitmill.compression.codecs.hsq import Hsq
from bitmill.compression.codecs.powersgd import PowerSgd
from bitmill.compression.codecs.qsgd import Qsgd
from bitmill.compression.codecs.randomk import RandomK
from bitmill.compression.codecs.sign import Sign
from bitmill.compression.codecs.terngrad import TernGrad
from bitmill.compression.codecs.topk import TopK
from bitmill.compression.senders import ERROR_UNIT
from support.codecs import Rig, energy, every_form, normal, vector


def test_the_worked_examples():
    assert Rig(Uncompressed(), [(4,)], 2).step(vector(1, 2, 3, 4), vector(3, 2, 1, 0)).tolist() == [2] * 4
    gradient = vector(1, -3, 2, 0.5)
    for weight, sent, left in (
        (1, [0, 0, 4, 0], [2, -3, 0, 1]),
        (0.4621, [0, -3, 0, 0], [1.4621, 0, 2.9242, 0.7311]),
    ):
        rig = Rig(TopK(ratio=4), [(4,)], error_feedback=True)
        rig.senders.residual_weight = weight
        assert (rig.step(gradient).tolist(), rig.senders.residuals[0].tolist()) == (
            [0, -3, 0, 0],
            [1, 0, 2, 0.5],
        )
        assert (rig.step(gradient).tolist(), rig.senders.residuals[0]) == (
            sent,
            pytest.approx(left, abs=1e-4),
        )


@pytest.mark.parametrize("convert", [np.array, torch.tensor], ids=["numba", "torch"])
@pytest.mark.parametrize("two_phase", [False, True])
@every_form
def test_error_feedback_loses_nothing(codec, two_phase, convert):
    settings = {"bypass_size": 7, "error_feedback": True, "two_phase": two_phase}
    if codec.why_not_contractive(200):
        with pytest.raises(InputError, match="grow without bound"):
            Rig(codec, [(10, 20)], **settings)
        return
    rig, gradients = Rig(codec, [(10, 20), (7,), (50,)], 3, convert, **settings), normal(20, 3, 257)
    sent = sum(rig.step(*each) for each in gradients)
    kept = sum(map(np.asarray, rig.senders.residuals.values())) / 3 + np.zeros(257)
    kept += rig.aggregator.kept.get("residual", 0)
    assert sent + kept == pytest.approx(gradients.mean(1).sum(0), abs=1e-3)
    assert not kept[200:207].any()


@pytest.mark.parametrize("codec", [Qsgd(), Hsq(), TernGrad(), RandomK()], ids=lambda codec: codec.name)
def test_noise_differs_by_seed_step_user_and_tensor(codec):
    gradient, payloads = np.tile(normal(1024), 2), set()
    for seed in (0, 1):
        rig = Rig(codec, [(1024,), (1024,)], 2, seed=seed)
        for _ in range(2):
            rig.step(gradient, gradient)
            half = codec.payload_bytes(1024)
            payloads |= {part for each in rig.messages.values() for part in (each[:half], each[half:])}
    assert len(payloads) == 16


@pytest.mark.parametrize("users", [3, 6])
def test_a_majority_vote_is_one_bit_each_way_and_a_coin_settles_ties(users):
    rig, gradients = Rig(Sign(form="vote"), [(8000,), (2,)], users, bypass_size=2), normal(users, 8002)
    result, tally = rig.step(*gradients), np.sign(gradients[:, :8000]).sum(0)
    assert np.array_equal(result[:8000][tally != 0], np.sign(tally[tally != 0]))
    assert abs(result[:8000][tally == 0].sum()) <= 5 * (tally == 0).sum() ** 0.5
    assert result[8000:] == pytest.approx(gradients[:, 8000:].mean(0))
    assert rig.senders.costs["up"] == rig.senders.costs["down"] == users * (1000 + 8)
    ternary = Rig(Sign(form="vote", ternary=True), [(8000,)], users).step(*gradients[:, :8000])
    assert np.array_equal(ternary, np.sign(tally))


@pytest.mark.parametrize("scale", [1, 1e-25])
def test_powersgd_is_exact_when_the_mean_has_its_rank(scale):
    rig = Rig(PowerSgd(rank=2), [(30,), (20, 3, 5), (4, 4)], 2, error_feedback=True)
    assert not rig.step(*np.zeros((2, 346), np.float32)).any()
    for seed in range(2):
        left = normal(20, 2, seed=seed) * (np.arange(20) > 1)[:, None]  # The first units are dead.
        mean = np.concatenate([normal(30), (left @ normal(2, 15)).ravel(), normal(16)]) * scale
        assert rig.step(mean + scale * normal(346), mean - scale * normal(346)) == pytest.approx(
            mean, abs=1e-4 * scale
        )
    assert rig.senders.costs["up"] == rig.senders.costs["down"] == 3 * 2 * 4 * (2 * (20 + 15) + 30 + 16)


def test_powersgd_carries_its_factor_over_and_so_finds_the_leading_direction():
    rig, matrix = Rig(PowerSgd(), [(20, 30)], error_feedback=True), normal(20, 30) + 1
    rig.senders.residual_weight = 0
    left, values, right = np.linalg.svd(matrix)
    result = [rig.step(matrix.ravel()) for _ in range(8)][-1]
    assert result == pytest.approx(values[0] * np.outer(left[:, 0], right[0]).ravel(), abs=1e-3)


def test_the_users_take_turns_to_measure_their_error():
    rig, gradients = Rig(TopK(ratio=4), [(4,)], 2), (vector(3, 4, 0, 0), vector(1, 0, 0, 0))
    for expected in (0.6, 0.6, 1.2):
        rig.step(*gradients)
        assert rig.senders.costs["error"] * ERROR_UNIT == pytest.approx(expected)


@pytest.mark.parametrize("codec", [TopK(), PowerSgd()], ids=lambda codec: codec.name)
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_non_finite_gradient_never_reaches_the_residual(codec, value):
    rig = Rig(codec, [(10, 10)], error_feedback=True)
    rig.step(normal(100))
    before = rig.senders.residuals[0].copy()
    with pytest.raises(NonFiniteGradient):
        rig.step(np.append(normal(99), np.float32(value)))
    assert np.array_equal(rig.senders.residuals[0], before)


def test_a_refused_round_leaves_the_servers_residual_alone():
    rig = Rig(TopK(ratio=10), [(100,), (1,)], 2, bypass_size=1, error_feedback=True, two_phase=True)
    rig.step(*normal(2, 101))
    good, before = rig.messages[0], rig.aggregator.kept["residual"].copy()
    assert energy(before) > 0
    for bad, part in (
        (good[:-1], "user 1 .* bytes"),
        (good * 2, "bytes"),
        (good[:-4] + vector(np.nan).tobytes(), "finite"),
    ):
        with pytest.raises(BadMessage, match=part):
            rig.aggregator.average(1, {0: good, 1: bad})
        assert np.array_equal(rig.aggregator.kept["residual"], before)
