"""STC, and top-k with coded gaps and short values."""

import math

import numpy as np
import pytest
from pydantic import ValidationError

from bitmill.compression.codec import BadMessage
from bitmill.compression.codecs.stc import Stc
from bitmill.compression.codecs.topk import TopK
from bitmill.compression.kernels.golomb import decode_gaps, encode_gaps, remainder_bits
from support.codecs import coded, energy, normal, vector


@pytest.mark.parametrize(("count", "size"), [(1, 1), (9, 9), (70, 100), (30, 100), (25, 10_000), (2, 2**31)])
def test_gaps_are_ones_a_zero_and_a_remainder(count, size):
    spread = np.sort(np.random.default_rng(0).choice(size, count, replace=False))
    width = remainder_bits(count, size)
    for positions in (spread, np.arange(count), np.arange(size - count, size)):
        bits = []
        for skipped in np.diff(positions, prepend=-1) - 1:
            bits += [1] * (skipped >> width) + [0] + [skipped >> place & 1 for place in range(width)]
        payload = encode_gaps(positions, size)
        assert payload == np.packbits(bits, bitorder="little").tobytes()
        assert np.array_equal(decode_gaps(payload, count, size), positions)


def test_only_an_encoders_own_bytes_decode_as_gaps():
    payloads = (bytes(divmod(number, 256)) for number in range(2**16))
    found = {each: positions for each in payloads if (positions := decode_gaps(each, 3, 20)) is not None}
    assert len(found) == math.comb(20, 3)
    assert all(encode_gaps(positions, 20) == payload for payload, positions in found.items())


def test_stc_sends_the_mean_of_the_largest_and_breaks_ties_by_position():
    assert coded(Stc(ratio=3), vector(1, -2, 0, 5, 2, -2, 0)).tolist() == [0, -3, 0, 3, 3, 0, 0]


def test_stc_takes_11_1_bits_an_entry_at_one_in_400():
    payload = Stc().encode(normal(1_000_000))
    assert remainder_bits(2500, 1_000_000) == 8
    assert 8 * (len(payload) - 4) / 2500 == pytest.approx(11.1, abs=0.05)


@pytest.mark.parametrize("mean", [-1, np.nan, np.inf])
def test_stc_refuses_a_mean_that_is_no_magnitude(mean):
    with pytest.raises(BadMessage, match="not finite, or negative"):
        Stc().decode(vector(mean).tobytes() + Stc().encode(normal(900))[4:], 900)


def test_coded_gaps_change_only_the_length():
    gradient, packed, golomb = normal(100_000), TopK(), TopK(positions="golomb")
    assert np.array_equal(coded(golomb, gradient), coded(packed, gradient))
    assert 8 * len(golomb.encode(gradient)) / 390 == pytest.approx(32 + 9.5, abs=0.2)


def test_short_values_are_the_nearest_level_between_the_kept_extremes():
    codec, gradient = TopK(ratio=1.25, value_bits=3), vector(1, -2, 4.9, -5.1, 8)
    assert coded(codec, gradient).tolist() == [0, -2, 4, -6, 8]
    assert len(codec.encode(gradient)) == 8 + 2 + 2


@pytest.mark.parametrize("bits", [2, 3, 8, 16])
def test_short_values_never_add_more_error_than_they_remove(bits):
    for gradient in (normal(500) ** 5, vector(0, 1, *[0.501] * 498)):
        error = coded(TopK(ratio=1, value_bits=bits), gradient) - gradient
        assert (np.abs(error) <= np.abs(gradient)).all() and energy(error) < energy(gradient)


@pytest.mark.parametrize("bits", [1, 17, 31])
def test_other_widths_are_refused(bits):
    with pytest.raises(ValidationError, match="from 2 to 16, or 32"):
        TopK(value_bits=bits)
