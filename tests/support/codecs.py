"""Every form of every codec, and gradients that are hard on them."""

import numpy as np
import pytest
from hypothesis import strategies as st

from bitmill.compression.aggregator import Aggregator
from bitmill.compression.low_rank import open_senders
from bitmill.compression.registry import CODECS
from bitmill.compression.scheme import Scheme

FORMS = {
    "qsgd": [
        {"magnitude_bits": 1, "segment": 7},
        {"magnitude_bits": 8, "segment": 0, "norm": "l2"},
        {"intervals": 4, "segment": 3000, "rounding": "nearest"},
        {"magnitude_bits": 20},
    ],
    "hsq": [
        {"segment": 5, "codebook_bits": 0, "coefficient_bits": 32},
        {"segment": 8, "codebook_bits": 5, "search": "unbiased"},
        {"segment": 1, "codebook_bits": 1, "coefficient_bits": 1, "rounding": "nearest"},
    ],
    "sign": [
        {"form": "plain"},
        {"form": "vote", "ternary": True},
        {"segment": 9},
        {"segment": 9, "ternary": True},
    ],
    "topk": [
        {"ratio": 1},
        {"ratio": 3.5},
        {"ratio": 40},
        {"ratio": 3, "value_bits": 2},
        {"ratio": 40, "positions": "golomb", "value_bits": 16},
    ],
    "stc": [{"ratio": 1}, {"ratio": 5}],
    "randomk": [{"ratio": 1}, {"ratio": 3, "unbiased": False}],
    "terngrad": [{"clip": 2.5}],
}
every_form = pytest.mark.parametrize(
    "codec",
    [
        pytest.param(kind(**settings), id="-".join([name, *map(str, settings.values())]))
        for name, kind in CODECS.components.items()
        for settings in ({}, *FORMS.get(name, ()))
    ],
)


@st.composite
def gradients(draw):
    """Of odd sizes around the kernels' chunks, with zeros, ties and extreme scales."""
    size = draw(st.integers(1, 70) | st.sampled_from([1001, 2047, 2048, 2049, 4099, 9000]))
    random = np.random.default_rng(draw(st.integers(0, 9)))
    values = random.standard_t(3, size) * (random.random(size) < draw(st.sampled_from([1, 0.5, 0.01, 0])))
    values = values.round() if draw(st.booleans()) else values
    return (values * draw(st.sampled_from([1, 1e-4, 1e-42, 1e30]))).astype(np.float32)


def vector(*values):
    return np.array(values, np.float32)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def coded(codec, gradient, key=0):
    return codec.decode(codec.encode(gradient, key), len(gradient))


def top(values, count):
    """Top-k in plain NumPy."""
    return np.where(np.abs(values) >= np.sort(np.abs(values))[-count], values, 0)


class Rig:
    """Users and the aggregator together, without a model."""

    def __init__(self, codec, shapes, users=1, convert=np.array, **settings):
        scheme, self.convert, self.steps = Scheme(tuple(shapes), codec, users, **settings), convert, 0
        self.senders, self.aggregator = (
            open_senders(scheme, range(users), convert(vector(0))),
            Aggregator(scheme),
        )

    def step(self, *gradients):
        mean = self.convert(np.zeros(self.senders.scheme.size, np.float32))
        self.senders.average(self.steps, enumerate(map(self.convert, gradients)), self.transport, mean)
        self.steps += 1
        return np.asarray(mean)

    def transport(self, turn, messages):
        self.messages = messages
        return self.aggregator.average(turn, messages).message


def energy(values):
    return float((np.asarray(values, np.float64) ** 2).sum())
