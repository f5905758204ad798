import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from bitmill.compression.aggregator import Aggregator
from bitmill.compression.codec import BadMessage, Uncompressed
from bitmill.compression.message import MessageFormat, NonFiniteGradient
from bitmill.compression.packing import pack, unpack
from bitmill.compression.registry import CODECS
from bitmill.compression.topk import TopK

GRADIENTS = arrays(np.float32, st.integers(1, 300), elements=st.floats(-1e3, 1e3, width=32))


def vector(*values):
    return np.array(values, np.float32)


def decoded(message_format, message):
    total = np.zeros(message_format.size, np.float32)
    message_format.add_decoded(message, 1.0, total)
    return total.tolist()


@given(st.integers(1, 32), st.data())
def test_packing_is_exact_and_tight(width, data):
    values = data.draw(st.lists(st.integers(0, 2**width - 1), min_size=1, max_size=40))
    payload = pack(np.array(values), width)
    assert len(payload) == -(-len(values) * width // 8)
    assert unpack(payload, len(values), width).tolist() == values


@pytest.mark.parametrize("name", CODECS.components)
@given(gradient=GRADIENTS)
def test_every_codec_keeps_its_length_its_input_and_zero(name, gradient):
    codec, before = CODECS.find(name)(), gradient.copy()
    payload = codec.encode(gradient)
    assert len(payload) == codec.payload_bytes(gradient.size)
    assert payload == codec.encode(gradient)
    assert np.array_equal(gradient, before)
    assert not codec.decode(codec.encode(0 * gradient), gradient.size).any()


@given(GRADIENTS, st.floats(1, 400))
def test_topk_keeps_the_largest_and_the_earliest_of_equals(gradient, ratio):
    codec, expected = TopK(ratio=ratio), np.zeros_like(gradient)
    kept = np.argsort(-np.abs(gradient), kind="stable")[: max(1, int(gradient.size / ratio))]
    expected[kept] = gradient[kept]
    assert np.array_equal(codec.decode(codec.encode(gradient), gradient.size), expected)


def test_the_worked_examples():
    x, codec = vector(0.5, -1, 0.3, 0, 2, -0.2, 1.1, -1.6), TopK(ratio=4)
    assert np.array_equal(codec.decode(codec.encode(x), 8), vector(0, 0, 0, 0, 2, 0, 0, -1.6))

    top1, residual, g = MessageFormat([4], codec), vector(0, 0, 0, 0), vector(1, -3, 2, 0.5)
    assert (decoded(top1, top1.encode(g, residual)), residual.tolist()) == ([0, -3, 0, 0], [1, 0, 2, 0.5])
    assert (decoded(top1, top1.encode(g, residual)), residual.tolist()) == ([0, 0, 4, 0], [2, -3, 0, 1])

    dense = MessageFormat([4], Uncompressed())
    messages = {0: dense.encode(vector(1, 2, 3, 4)), 1: dense.encode(vector(3, 2, 1, 0))}
    assert decoded(dense, Aggregator(dense, 2).average(messages)) == [2, 2, 2, 2]


def test_error_feedback_loses_nothing():
    message_format, residual = (
        MessageFormat([50, 7, 100], TopK(ratio=10), bypass_size=7),
        np.zeros(157, np.float32),
    )
    gradients = np.random.default_rng(0).normal(size=(20, 157)).astype(np.float32)
    sent = np.sum([decoded(message_format, message_format.encode(each, residual)) for each in gradients], 0)
    assert np.allclose(sent + residual, gradients.sum(0), atol=1e-4)
    assert not residual[50:57].any()


def test_the_bytes_of_fcn():
    # 784 values with 18-bit positions, 10 with 12-bit positions, and two biases as float32.
    expected = (784 * 4 + 784 * 18 // 8) + (10 * 4 + 15) + 4 * (256 + 10)
    message_format = MessageFormat([200_704, 256, 2560, 10], TopK(), bypass_size=1000)
    assert len(message_format.encode(np.ones(203_530, np.float32))) == expected == 6019


def test_a_non_finite_gradient_never_reaches_the_residual():
    residual = vector(1, 2)
    with pytest.raises(NonFiniteGradient):
        MessageFormat([2], TopK()).encode(vector(np.nan, 1), residual)
    assert residual.tolist() == [1, 2]


@pytest.mark.parametrize(
    ("message", "part"),
    [
        (vector(1, 2).tobytes(), "8 bytes instead of 9"),
        (vector(1, 2).tobytes() + pack(np.array([1, 6]), 3), "out of range"),
        (vector(1, 2).tobytes() + pack(np.array([1, 1]), 3), "out of order"),
        (vector(1, np.inf).tobytes() + pack(np.array([1, 2]), 3), "not finite"),
    ],
)
def test_a_damaged_message_is_refused(message, part):
    with pytest.raises(BadMessage, match=part):
        Aggregator(MessageFormat([6], TopK(ratio=3)), 1).average({0: message})
