"""HSQ's search against its plain definition, to the bit."""

import numpy as np
import pytest
from hypothesis import given, seed
from hypothesis import strategies as st

from bitmill.compression.arrays import one_blas_thread
from bitmill.compression.codecs.codebook import generate_codebook
from bitmill.compression.kernels.codewords import choose_codewords
from support.codecs import gradients, normal

SHAPES = [(256, 16), (256, 1), (512, 3), (2048, 2), (32, 8), (300, 5), (1, 1)]


def assert_is_the_first_largest_product(gradient, rows):
    segments = np.pad(gradient, (0, -len(gradient) % rows.shape[1])).reshape(-1, rows.shape[1])
    # BLAS rounds a product by its place in the matrix. These are the chunks that stored runs were coded in.
    at_once = 65536 // len(rows)
    with one_blas_thread():
        chunks = np.split(segments, range(at_once, len(segments), at_once))
        scores = np.concatenate([chunk @ rows.T.copy() for chunk in chunks])
    best = np.abs(scores).argmax(1)
    indices, coefficients = choose_codewords(gradient, rows, None)
    assert indices.tolist() == best.tolist()
    assert coefficients.tobytes() == scores[np.arange(len(best)), best].tobytes()


@seed(0)
@given(gradients(), st.sampled_from(SHAPES), st.booleans())
def test_a_segment_gets_the_first_row_with_the_largest_product(gradient, shape, is_coarse):
    rows = generate_codebook(*shape)
    assert_is_the_first_largest_product(gradient, (2 * rows).round() if is_coarse else rows)  # Many tie.


@pytest.mark.parametrize("count", [256, 512])
@pytest.mark.parametrize("rival", [-1, 1, np.nextafter(np.float32(1), 2), np.nextafter(np.float32(-1), 0)])
def test_any_two_rows_may_tie_or_differ_in_the_last_bit(count, rival):
    segments = np.tile(np.eye(count, dtype=np.float32), (5, 1))
    for part, distance in zip(np.split(segments, 5), [1, 31, 32, 224, count // 2], strict=True):
        part += np.float32(rival) * np.roll(part, distance, 1)
    assert_is_the_first_largest_product(segments.ravel(), np.eye(count, dtype=np.float32))


@pytest.mark.parametrize("size", [4095, 4096, 4097, 3 * 4096, 50_001])
def test_long_gradients_are_searched_to_their_end(size):
    assert_is_the_first_largest_product(normal(size), generate_codebook(256, 16))
