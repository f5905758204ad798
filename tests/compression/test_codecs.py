"""Each codec against its formula, its bounds and its worked example."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bitmill import InputError
from bitmill.compression.codec import BadMessage
from bitmill.compression.codecs.codebook import generate_codebook
from bitmill.compression.codecs.hsq import Hsq
from bitmill.compression.codecs.qsgd import Qsgd
from bitmill.compression.codecs.randomk import RandomK
from bitmill.compression.codecs.sign import Sign
from bitmill.compression.codecs.terngrad import TernGrad
from bitmill.compression.codecs.topk import TopK
from bitmill.compression.kernels.noise import uniform
from bitmill.compression.kernels.packing import unpack
from bitmill.compression.message import MessageFormat
from bitmill.data import keyed
from support.codecs import coded, energy, gradients, normal, vector

X = vector(0.5, -1, 0.3, 0, 2, -0.2, 1.1, -1.6)
WORKED_CODEBOOK = {"codebook": vector((1, 0), (0, 1), (0.6, 0.8), (0.8, -0.6))}


def draws(codec, gradient, count=2000):
    return np.stack([coded(codec, gradient, keyed.derive(key)) for key in range(count)]).astype(np.float64)


def mean_error(codec, gradient):
    return ((draws(codec, gradient) - gradient) ** 2).sum(1).mean()


@pytest.mark.parametrize(
    ("codec", "size", "expected"),
    [
        (Qsgd(magnitude_bits=2), 1280, (32 * 10 + 1280 * 3) // 8),
        (Qsgd(intervals=4), 1281, (32 * 11 + 11 * 128 * 4) // 8),
        (Qsgd(), 10, 4 + 5),
        (Hsq(), 200_704, 21_960),
        (Hsq(coefficient_bits=32), 1001, 63 * 5),
        (Hsq(codebook_bits=0, segment=300), 2400, 8 + 9 + 6),
        (Sign(form="plain"), 1001, 126),
        (Sign(), 1001, 130),
        (TopK(), 200_704, 784 * 4 + 784 * 18 // 8),
        (TopK(), 100, 4 + 1),
        (TernGrad(), 1000, 254),
        (RandomK(ratio=10), 1000, 408),
    ],
)
def test_byte_lengths(codec, size, expected):
    assert len(codec.encode(normal(size))) == expected


def test_the_bytes_of_fcn_under_hsq():
    assert len(MessageFormat([200_704, 256, 2560, 10], Hsq(), 1000).encode(normal(203_530))) == 23_312


@pytest.mark.parametrize(
    "codec",
    [
        Qsgd(magnitude_bits=2, segment=10),
        Qsgd(norm="l2"),
        TernGrad(),
        RandomK(ratio=5, unbiased=True),
        Hsq(segment=8, search="unbiased", coefficient_bits=2),
    ],
    ids=str,
)
def test_unbiased_codecs_are_and_their_noise_averages_out(codec):
    gradient = normal(37)
    sample = draws(codec, gradient, 4000)
    assert (np.abs(sample.mean(0) - gradient) <= 5 * sample.std(0) / 4000**0.5 + 1e-6).all()
    assert sample.reshape(8, 500, -1).mean(0).var(0).sum() == pytest.approx(sample.var(0).sum() / 8, rel=0.1)


@given(gradients(), st.sampled_from([1, 4, 7, 255]), st.sampled_from([1, 5, 128]), st.integers(0, 2**64 - 1))
def test_qsgd_is_the_plain_formula(gradient, intervals, segment, key):
    segments, noise = (
        np.pad(each, (0, -len(each) % segment)).reshape(-1, segment)
        for each in (gradient, uniform(key, len(gradient)))
    )
    largest = np.abs(segments).max(1, keepdims=True)
    exact = np.abs(segments) / np.where(largest, largest, 1) * intervals
    expected = np.sign(segments) * (np.floor(exact) + (exact % 1 > noise)) / intervals * largest
    ours = coded(Qsgd(intervals=intervals, segment=segment), gradient, key)
    assert np.array_equal(ours, expected.ravel()[: len(gradient)])
    assert np.abs(ours).max() == np.abs(gradient).max()
    assert np.abs(ours - gradient).max() <= largest.max() / intervals * 1.0001 + 1e-44


def test_qsgds_worked_example_and_variance():
    sample = draws(Qsgd(intervals=4, segment=4), X)
    expected = [{0.5}, {-1}, {0.25, 0.5}, {0}, {2}, {0, -0.5}, {1, 1.5}, {-1.5, -2}]
    assert [set(column) for column in sample.T] == expected
    assert sample.var(0) == pytest.approx([0, 0, 0.01, 0, 0, 0.06, 0.04, 0.04], rel=0.15)
    assert coded(Qsgd(intervals=4, segment=4, rounding="nearest"), X).tolist() == [
        0.5,
        -1,
        0.25,
        0,
        2,
        0,
        1,
        -1.5,
    ]
    assert mean_error(Qsgd(intervals=3, norm="l2"), normal(64)) <= min(64 / 9, 8 / 3) * energy(normal(64))


def test_where_qsgd_stops_being_contractive():
    for segment, is_contractive in ((8, True), (16, False)):
        codec, worst = (
            Qsgd(intervals=1, segment=segment),
            np.full(segment, 1 / (1 + segment**0.5), np.float32),
        )
        worst[0] = 1
        assert (
            (mean_error(codec, worst) < energy(worst))
            == (codec.why_not_contractive(99) is None)
            == is_contractive
        )


def test_terngrad_is_qsgd_with_one_interval_and_may_clip():
    gradient = normal(999) ** 3 + 1
    assert TernGrad().encode(gradient, 5) == Qsgd(intervals=1, segment=0).encode(gradient, 5)
    clipped = coded(TernGrad(clip=2.5), gradient)
    assert clipped.max() == clipped[gradient.argmax()] == pytest.approx(2.5 * gradient.std())
    assert set(coded(TernGrad(clip=2.5), np.full(999, 0.1, np.float32))) == {np.float32(0.1)}


def test_signs():
    assert coded(Sign(form="plain", ternary=True), X).tolist() == [1, -1, 1, 0, 1, -1, 1, -1]
    assert coded(Sign(form="plain"), -X).tolist() == [-1, 1, -1, 1, -1, 1, -1, 1]
    assert coded(Sign(segment=5), X) == pytest.approx(
        [0.76, -0.76, 0.76, 0.76, 0.76, -2.9 / 3, 2.9 / 3, -2.9 / 3]
    )
    gradient = normal(5001)
    expected = energy(gradient) - np.abs(gradient).sum() ** 2 / 5001
    assert energy(coded(Sign(), gradient) - gradient) == pytest.approx(expected, rel=1e-4)


@given(gradients(), st.floats(1, 400))
def test_topk_keeps_the_largest_and_the_earliest_of_equals(gradient, ratio):
    codec, expected = TopK(ratio=ratio), np.zeros_like(gradient)
    kept = np.argsort(-np.abs(gradient), kind="stable")[: max(1, int(gradient.size / ratio))]
    expected[kept] = gradient[kept]
    assert np.array_equal(coded(codec, gradient), expected)
    assert np.array_equal(coded(codec, expected), expected)
    assert energy(expected - gradient) <= (1 - len(kept) / gradient.size) * energy(gradient) * 1.000001


def test_topks_worked_example_and_random_ks_errors():
    assert np.array_equal(coded(TopK(ratio=4), X), vector(0, 0, 0, 0, 2, 0, 0, -1.6))
    gradient = normal(40)
    assert set((draws(RandomK(ratio=4), gradient, 50) != 0).sum(1)) == {10}
    assert mean_error(RandomK(ratio=4, unbiased=False), gradient) == pytest.approx(
        0.75 * energy(gradient), rel=0.02
    )
    assert mean_error(RandomK(ratio=4, unbiased=True), gradient) == pytest.approx(
        3 * energy(gradient), rel=0.03
    )


def test_hsqs_worked_examples():
    gradient, settings = vector(3, 4, -2, 0.5, 1, -1), {"segment": 2, "codebook_bits": 2}
    exact = Hsq(coefficient_bits=32, **settings).with_tables(WORKED_CODEBOOK)
    assert unpack(exact.encode(gradient), 3, 2).tolist() == [2, 0, 3]
    assert coded(exact, gradient) == pytest.approx([3, 4, -2, 0, 1.12, -0.84])
    coarse = Hsq(coefficient_bits=2, rounding="nearest", **settings).with_tables(WORKED_CODEBOOK)
    assert coded(coarse, gradient) == pytest.approx([3, 4, -2, 0, 0.2667, -0.2], abs=1e-4)

    unbiased = Hsq(coefficient_bits=32, search="unbiased", **settings).with_tables(WORKED_CODEBOOK)
    sample = coded(unbiased, np.tile(vector(3, 4), 50_000)).reshape(-1, 2)
    outcomes, counts = np.unique(sample.round(4), axis=0, return_counts=True)
    assert outcomes == pytest.approx(vector((0, 6), (3.6, 4.8), (6, 0)))
    assert counts / 50_000 == pytest.approx([1 / 3, 5 / 12, 1 / 4], abs=0.01)
    assert energy(sample - (3, 4)) / 50_000 == pytest.approx(11, rel=0.02)


def test_greedy_hsq_is_a_projection_on_the_best_row():
    codec, segments = Hsq(coefficient_bits=32), normal(700, 16)
    codebook, decoded = codec.tables()["codebook"], coded(codec, segments.ravel()).reshape(-1, 16)
    best = np.abs(segments @ codebook.T).max(1)
    errors, lengths = ((segments - decoded) ** 2).sum(1), (segments**2).sum(1)
    assert np.abs(((segments - decoded) * decoded).sum(1)).max() < 1e-4
    assert errors == pytest.approx(lengths - best**2, abs=1e-4)
    assert (errors <= (1 - np.linalg.svd(codebook)[1].min() ** 2 / 256) * lengths).all()
    multiples = (codebook * normal(256, 1)).ravel()
    assert coded(codec, multiples) == pytest.approx(multiples, abs=1e-5)
    rounded = coded(Hsq(coefficient_bits=3), segments.ravel()).reshape(-1, 16)
    assert np.linalg.norm(rounded - decoded, axis=1).max() <= 2 * best.max() / 7


def test_hsq_with_the_identity_is_top_1_and_takes_the_first_of_equals():
    codec = Hsq(segment=4, codebook_bits=0, coefficient_bits=32).with_tables({"codebook": np.eye(4)})
    assert coded(codec, vector(1, -3, 3, 0, 0, 0, 2, 1, 7)).tolist() == [0, -3, 0, 0, 0, 0, 2, 0, 7]


def test_unbiased_hsq_is_exact_by_enumeration_and_as_noisy_as_stated():
    codec, segments = Hsq(segment=8, search="unbiased", coefficient_bits=32), normal(4000, 8)
    weights = segments @ codec._codebook.dual_rows.T
    assert weights @ codec.tables()["codebook"] == pytest.approx(segments, abs=1e-5)
    decoded = coded(codec, segments.ravel())
    expected = energy(np.abs(weights).sum(1)) - energy(segments)
    assert energy(decoded - segments.ravel()) == pytest.approx(expected, rel=0.02)
    assert energy(decoded) / energy(segments) == pytest.approx(5.4, rel=0.02)


@pytest.mark.parametrize(("length", "kept"), [(8, 0.771), (16, 0.486), (32, 0.268)])
def test_codebooks_keep_the_stated_energy(length, kept):
    codebook, directions = generate_codebook(256, length), normal(20_000, length)
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    assert np.linalg.norm(codebook, axis=1) == pytest.approx(1)
    assert ((directions @ codebook.T) ** 2).max(1).mean() == pytest.approx(kept, abs=0.003)
    basis = generate_codebook(length, length)
    assert basis @ basis.T == pytest.approx(np.eye(length), abs=1e-6)


@pytest.mark.parametrize(
    ("codec", "payload", "part"),
    [
        (TopK(ratio=3), vector(1, 2).tobytes() + bytes([0o61]), "out of range"),
        (TopK(ratio=3), vector(1, 2).tobytes() + bytes([0o11]), "out of order"),
        (TopK(ratio=3), vector(1, np.inf).tobytes() + bytes([0o21]), "not finite"),
        (Qsgd(intervals=4), vector(1).tobytes() + bytes([5 << 1, 0, 0]), "level above 4"),
        (Sign(), vector(-1).tobytes() + b"\0", "negative"),
        (Hsq(segment=6, codebook_bits=0), b"\6" + vector(0, 1).tobytes() + b"\0", "names a row"),
        (Hsq(), b"\0" + vector(1, 0).tobytes() + b"\0", "out of order"),
    ],
)
def test_what_no_encoder_writes_is_refused(codec, payload, part):
    with pytest.raises(BadMessage, match=part):
        codec.decode(payload, 6)


@pytest.mark.parametrize(
    ("kind", "settings", "part"),
    [
        (Hsq, {"search": "unbiased", "codebook_bits": 3}, "span a segment"),
        (Qsgd, {"intervals": 4, "magnitude_bits": 2}, "Keep one"),
        (Sign, {"form": "vote", "segment": 8}, "no effect"),
    ],
)
def test_settings_that_contradict_each_other_are_refused(kind, settings, part):
    with pytest.raises(InputError, match=part):
        kind(**settings)
