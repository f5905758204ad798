"""EF21, DGC and PowerSGD in one round, against their rules in plain NumPy."""

import numpy as np
import pytest
import torch

from bitmill import InputError
from bitmill.compression.codec import NonFiniteGradient
from bitmill.compression.codecs.powersgd import PowerSgd
from bitmill.compression.codecs.qsgd import Qsgd
from bitmill.compression.codecs.stc import Stc
from bitmill.compression.codecs.topk import TopK
from bitmill.compression.feedback import encode_update
from bitmill.compression.scheme import Scheme
from support.codecs import Rig, normal, top

SHAPES = (4, 10), (3,)
both_kernels = pytest.mark.parametrize("convert", [np.array, torch.tensor], ids=["numba", "torch"])


def sparse(values):
    """Top-5 of the first tensor. The second is bypassed."""
    return np.concatenate([top(values[:40], 5), values[40:]])


@both_kernels
@pytest.mark.parametrize("two_phase", [False, True])
def test_ef21(two_phase, convert):
    rig = Rig(TopK(ratio=8), SHAPES, 3, convert, bypass_size=3, error_feedback="ef21", two_phase=two_phase)
    estimates, known = np.zeros((3, 43)), np.zeros(43)
    for gradients in normal(12, 3, 43):
        estimates += [sparse(each) for each in gradients - estimates]
        known += sparse(estimates.mean(0) - known) if two_phase else estimates.mean(0) - known
        assert rig.step(*gradients) == pytest.approx(known, abs=1e-5)
    assert np.asarray(rig.senders.residuals[2]) == pytest.approx(estimates[2], abs=1e-5)


@both_kernels
@pytest.mark.parametrize("two_phase", [False, True])
def test_dgc(two_phase, convert):
    settings = {"error_feedback": "dgc", "feedback_momentum": 0.8, "two_phase": two_phase}
    rig = Rig(TopK(ratio=8), SHAPES, 3, convert, bypass_size=3, **settings)
    (u, v), server = np.zeros((2, 3, 43)), np.zeros(43)
    for gradients in normal(12, 3, 43):
        u = 0.8 * u + gradients
        v += u
        sent = np.array([sparse(each) for each in v])
        v[sent != 0] = u[:, :40][sent[:, :40] != 0] = 0
        server += sent.mean(0)
        server -= (reply := sparse(server) if two_phase else server.copy())
        assert rig.step(*gradients) == pytest.approx(reply, abs=1e-5)


def test_dgc_keeps_what_stc_rounds_off():
    rig = Rig(Stc(ratio=2), [(4,)], error_feedback="dgc")
    assert rig.step(np.float32([1, -3, 5, 2])).tolist() == [0, -4, 4, 0]
    assert rig.senders.residuals[0].tolist() == [1, 1, 1, 2, 1, 0, 0, 2]


@pytest.mark.parametrize(
    ("epochs", "kept"),
    [(5, [2500, 628, 158, 39, 10, 10]), (2, [2500, 10, 10]), (1, [2500, 10]), (0, [10])],
)
def test_the_warm_up_falls_geometrically_from_a_quarter(epochs, kept):
    scheme = Scheme(((10_000,),), TopK(ratio=1000), 1, error_feedback="dgc", warmup_epochs=epochs)
    for epoch, count in enumerate(kept):
        scheme, sent = scheme.at_epoch(epoch), np.zeros(10_000, np.float32)
        message = encode_update(scheme, normal(10_000), np.zeros(20_000, np.float32), 0)
        scheme.rounds[0].up.add_decoded(message, 1.0, sent)
        assert np.count_nonzero(sent) == count


@pytest.mark.parametrize("rule", [True, "ef21", "dgc"])
def test_a_non_finite_update_changes_no_state(rule):
    scheme = Scheme(SHAPES, TopK(ratio=8), 1, error_feedback=rule)
    state = normal(43 * scheme.user_vectors)
    with pytest.raises(NonFiniteGradient):
        encode_update(scheme, np.append(normal(42), np.float32("inf")), state, 0)
    assert np.array_equal(state, normal(len(state)))


@both_kernels
@pytest.mark.parametrize("two_phase", [False, True])
@pytest.mark.parametrize("scale", [0, 1e-25, 1, 1e25])
def test_powersgd_in_one_round_is_exact_at_its_rank(scale, two_phase, convert):
    settings = {"error_feedback": True, "single_round": True, "two_phase": two_phase}
    rig = Rig(PowerSgd(rank=2), [(30,), (20, 3, 5), (4, 4)], 1, convert, **settings)
    update = np.concatenate([normal(30), (normal(20, 2) @ normal(2, 15)).ravel(), normal(16)]) * scale
    assert rig.step(update) == pytest.approx(update, abs=1e-4 * scale)
    scheme, costs, sent = rig.senders.scheme, rig.senders.costs, 4 * (2 * (20 + 15) + 30 + 16)
    assert (costs["up"], costs["down"]) == (sent, sent if two_phase else 4 * 346)
    assert (scheme.matrices, scheme.compressed_sizes, scheme.keeps_server_residual) == ({}, [300], two_phase)


def test_powersgd_in_one_round_finds_the_leading_direction():
    left, values, right = np.linalg.svd(matrix := normal(20, 30) + 2)
    result = Rig(PowerSgd(), [(20, 30)], single_round=True).step(matrix.ravel())
    assert result == pytest.approx(values[0] * np.outer(left[:, 0], right[0]).ravel(), abs=0.01)


@pytest.mark.parametrize(
    ("codec", "settings", "part"),
    [
        (Qsgd(magnitude_bits=1), {"error_feedback": "ef21"}, "ef21 needs a contractive .* magnitude_bits"),
        (PowerSgd(), {"error_feedback": "ef21"}, "each user's own message. Use error_feedback: true"),
        (Qsgd(), {"error_feedback": "dgc"}, "Use topk or stc"),
        (TopK(), {"error_feedback": "EF21"}, "must be true, false, ef21 or dgc"),
        (TopK(), {"error_feedback": "dgc", "feedback_momentum": 1}, "below 1"),
        (TopK(ratio=4), {"error_feedback": "dgc", "warmup_epochs": 2}, "keeps no fewer"),
        (TopK(), {"error_feedback": True, "warmup_epochs": 2}, "warmup_epochs: has no effect"),
    ],
)
def test_an_unsound_rule_is_refused_with_a_remedy(codec, settings, part):
    with pytest.raises(InputError, match=part):
        Scheme(((20, 30),), codec, 2, **settings)
