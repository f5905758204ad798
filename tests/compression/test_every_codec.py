"""What holds for all codecs, and for both kinds of kernels."""

import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from bitmill.compression.codec import BadMessage, NonFiniteGradient
from bitmill.compression.codecs.hsq import Hsq
from bitmill.compression.kernels.noise import uniform
from bitmill.compression.kernels.packing import pack, unpack
from support.codecs import coded, energy, every_form, gradients, normal

KEYS = st.integers(0, 2**64 - 1)
DEVICES = ["cpu", *["cuda"] * torch.cuda.is_available()]
quickly = settings(max_examples=25)


@pytest.mark.parametrize("width", range(1, 33))
def test_packing_is_exact_tight_and_least_significant_bit_first(width):
    for count in (1, 7, 33, 2047, 2048, 4101):
        values = np.random.default_rng(count).integers(0, 2**width, count)
        values[-1] = 2**width - 1
        payload = pack(values, width)
        bits = values[:, None] >> np.arange(width) & 1
        assert payload == np.packbits(bits, bitorder="little").tobytes()
        assert np.array_equal(unpack(payload, count, width), values)


def test_noise_is_uniform_and_unrelated_between_neighbours_and_keys():
    count = 200_000
    draws = [uniform(key, count + 1) for key in (0, 1, 1 << 32)]
    assert all(each.min() >= 0 and each.max() < 1 for each in draws)
    assert np.abs(np.histogram(draws[0], 50, (0, 1))[0] - count / 50).max() < 5 * (count / 50) ** 0.5
    correlations = np.corrcoef([draws[0][1:], *(each[:-1] for each in draws)])
    assert np.abs(correlations - np.eye(4)).max() < 5 / count**0.5


@every_form
@quickly
@given(gradient=gradients(), key=KEYS)
def test_length_input_key_weight_and_zero(codec, gradient, key):
    before, payload = gradient.copy(), codec.encode(gradient, key)
    decoded, total = codec.decode(payload, len(gradient)), np.zeros_like(gradient)
    assert codec.payload_bytes(len(gradient)) in (None, len(payload))
    assert payload == codec.encode(gradient, key)
    assert (decoded.shape, decoded.dtype) == (gradient.shape, np.float32)
    assert np.array_equal(gradient, before)
    for _ in range(2):
        codec.add_decoded(payload, -1.0, total)
    assert np.array_equal(total, -2 * decoded)
    assert set(coded(codec, 0 * gradient, key)) == ({0} if codec.keeps_zero else {1})


@pytest.mark.parametrize("device", DEVICES)
@every_form
@quickly
@given(gradient=gradients(), key=KEYS)
def test_torch_and_numba_write_and_read_the_same_bytes(codec, device, gradient, key):
    payload, theirs = (
        codec.encode(gradient, key),
        codec.encode_flat(torch.tensor(gradient, device=device), key),
    )
    decoded, total = codec.decode(payload, len(gradient)), torch.zeros(len(gradient), device=device)
    codec.add_decoded(payload, 1.0, total)
    assert np.array_equal(total.cpu(), decoded)
    if not isinstance(codec, Hsq):
        assert theirs == payload
    elif np.abs(gradient).max() > 1e-30:  # Two libraries' matrix products agree only to rounding.
        assert energy(codec.decode(theirs, len(gradient)) - decoded) <= 1e-4 * energy(decoded)


@every_form
@quickly
@given(gradient=gradients(), data=st.data())
def test_a_damaged_payload_is_refused_or_decodes_to_finite_values(codec, gradient, data):
    payload = bytearray(codec.encode(gradient))
    for wrong_length in (payload[:-1], payload + b"\0", b""):
        with pytest.raises(BadMessage, match=r"bytes (instead of|do not code)"):
            codec.decode(bytes(wrong_length), len(gradient))
    start, junk = (
        data.draw(st.integers(0, len(payload) - 1)),
        data.draw(st.binary() | st.just(b"\xff" * 9999)),
    )
    junk = junk[: len(payload) - start]
    payload[start : start + len(junk)] = junk
    guarded = np.zeros(len(gradient) + 64, np.float32)
    with suppress(BadMessage), np.errstate(all="ignore"):
        codec.add_decoded(bytes(payload), 1.0, guarded[:-64])
    assert not guarded[-64:].any()
    with suppress(BadMessage):
        assert np.isfinite(codec.decode(bytes(payload), len(gradient))).all()


@every_form
def test_any_array_or_tensor_is_coded_as_its_flat_float32_values(codec):
    matrix = normal(12, 20)
    for same in (
        matrix,
        matrix.astype(float),
        np.asfortranarray(matrix),
        torch.tensor(matrix.T, requires_grad=True).T,
    ):
        assert codec.encode(same, 3) == codec.encode(matrix.ravel(), 3)
    with pytest.raises(NonFiniteGradient):
        codec.encode([1, np.nan])


@every_form
def test_a_codec_that_claims_to_be_contractive_is(codec):
    spike = np.full(512, 0.05, np.float32)
    spike[::128] = 1
    for gradient in (normal(512), spike) if codec.why_not_contractive(512) is None else ():
        assert np.mean([energy(coded(codec, gradient, key) - gradient) for key in range(30)]) < energy(
            gradient
        )


def test_numba_is_imported_only_once_a_codec_is_used():
    script = (
        "import sys; from bitmill.compression.registry import CODECS;"
        "[(CODECS.find(name)().encode([1.0]), print('numba' in sys.modules)) for name in ('none', 'sign')]"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["False", "True"]


def test_kernels_are_cached_and_work_with_a_damaged_or_unwritable_cache():
    script = (
        "from bitmill.compression.kernels import noise;"
        "print(noise.uniform(1, 1)[0], sum(noise.fill_with_noise.stats.cache_hits.values()))"
    )

    def run(folder):
        # As root, every real folder is writable. This leaves numba only the one that is named.
        variables = {"NUMBA_CACHE_DIR": folder, "NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator"}
        return subprocess.check_output(
            [sys.executable, "-c", script], env=os.environ | variables, text=True
        ).split()

    value = str(uniform(1, 1)[0])
    assert [run("cache"), run("cache")] == [[value, "0"], [value, "1"]]
    for file in Path("cache").glob("**/*.nb?"):
        file.write_bytes(b"damaged")
    assert run("cache") == run(f"{os.devnull}/cache") == [value, "0"]
