"""Hyper-sphere quantization (Dai and others, arXiv 1911.04655)."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, ClassVar, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, field_validator, model_validator

from bitmill.compression.arrays import Array, Payload, Vector, float_bytes, one_blas_thread
from bitmill.compression.codec import BadMessage, Codec, Tables, read_bounds, read_floats
from bitmill.compression.codecs.codebook import generate_codebook
from bitmill.compression.codecs.levels import Rounding
from bitmill.compression.kernels import cpu_kernels, kernels_for, packed_bytes
from bitmill.config.errors import InputError
from bitmill.data import keyed

_FLOAT_BITS = 32
_MOST_CODEBOOK_ENTRIES = 2**24


@dataclass(frozen=True, eq=False)
class _Codebook:
    rows: NDArray[np.float32]

    @cached_property
    def dual_rows(self) -> NDArray[np.float32]:
        """Their products with a segment are the shortest weights that make it up from `rows`."""
        with one_blas_thread():
            return np.linalg.pinv(self.rows.astype(np.float64)).T.astype(np.float32)


class Hsq(Codec):
    """Each short segment as a multiple of one row of a codebook that both ends know.

    The payload holds the segments' packed row numbers, then the least and the greatest
    coefficient as float32, then the coefficients' packed levels between those. Zero is seldom a level, so
    a segment of zeros decodes to a little noise.
    """

    name: ClassVar[str] = "hsq"

    segment: Annotated[int, Field(ge=1, le=4096)] = 16
    """How many entries are coded together by one codebook row. With 256 rows, the greedy search keeps 77, 49
    and 27% of a random segment's energy at 8, 16 and 32."""
    codebook_bits: Annotated[int, Field(ge=0, le=16)] = 8
    """The codebook has 2 ** this rows. With 0 it is an orthonormal basis."""
    coefficient_bits: int = 6
    """The bits of each segment's coefficient. 32 sends plain float32."""
    search: Literal["greedy", "unbiased"] = "greedy"
    """`greedy` takes a segment's nearest row. `unbiased` draws a row, and is much noisier."""
    rounding: Rounding = "stochastic"
    """Whether a coefficient is rounded at random or to the nearest level."""

    @field_validator("coefficient_bits")
    @classmethod
    def _is_a_width(cls, bits: int) -> int:
        if not (1 <= bits <= 24 or bits == _FLOAT_BITS):
            raise ValueError("must be from 1 to 24, or 32 for plain floats")
        return bits

    @model_validator(mode="after")
    def _has_a_usable_codebook(self) -> Self:
        if self.search == "unbiased" and self._rows < self.segment:
            problem = (
                f"gives {self._rows} rows, and unbiased HSQ needs the {self.segment} that span a segment."
            )
            raise InputError(problem, "codebook_bits")
        if self._rows * self.segment > _MOST_CODEBOOK_ENTRIES:
            raise InputError(f"gives a codebook of over {_MOST_CODEBOOK_ENTRIES:,} entries.", "codebook_bits")
        return self

    @property
    def _rows(self) -> int:
        return 2**self.codebook_bits if self.codebook_bits else self.segment

    @property
    def _index_bits(self) -> int:
        return max(1, (self._rows - 1).bit_length())

    @cached_property
    def _codebook(self) -> _Codebook:
        return _Codebook(generate_codebook(self._rows, self.segment))

    def tables(self) -> Tables:
        return {"codebook": self._codebook.rows}

    def with_tables(self, tables: Tables) -> Self:
        if tables["codebook"].shape != (self._rows, self.segment):
            raise ValueError(f"the codebook must have {self._rows} rows of {self.segment}")
        codec = self.model_copy()
        vars(codec)["_codebook"] = _Codebook(np.array(tables["codebook"], np.float32, order="C"))
        return codec

    def payload_bytes(self, size: int) -> int:
        count, bits = -(-size // self.segment), self.coefficient_bits
        return packed_bytes(count, self._index_bits) + packed_bytes(count, bits) + 8 * (bits != _FLOAT_BITS)

    def encode_flat(self, gradient: Array, key: int) -> bytes:
        rows, draws = self._codebook.rows, None
        if self.search == "unbiased":
            rows = self._codebook.dual_rows
            draws = cpu_kernels().uniform(keyed.derive(key, "row"), -(-len(gradient) // self.segment))
        indices, coefficients = kernels_for(gradient).choose_codewords(gradient, rows, draws)
        return cpu_kernels().pack(indices, self._index_bits) + self._encode_coefficients(coefficients, key)

    def _encode_coefficients(self, coefficients: Vector, key: int) -> bytes:
        if self.coefficient_bits == _FLOAT_BITS:
            return float_bytes(coefficients)
        least, greatest = float(coefficients.min()), float(coefficients.max())
        exact = (coefficients.astype(np.float64) - least) / (greatest - least or 1)
        exact *= 2**self.coefficient_bits - 1
        exact += cpu_kernels().uniform(key, len(exact)) if self.rounding == "stochastic" else 0.5
        return float_bytes([least, greatest]) + cpu_kernels().pack(
            exact.astype(np.uint32), self.coefficient_bits
        )

    def add_decoded(self, payload: Payload, weight: float, total: Array) -> None:
        count = -(-len(total) // self.segment)
        indices = cpu_kernels().unpack(payload, count, self._index_bits)
        if indices.max() >= self._rows:
            raise BadMessage("it names a row that the codebook has not")
        rest = memoryview(payload)[packed_bytes(count, self._index_bits) :]
        coefficients = self._decode_coefficients(rest, count) * weight
        kernels_for(total).add_codewords(indices, coefficients, self._codebook.rows, total)

    def _decode_coefficients(self, payload: Payload, count: int) -> Vector:
        if self.coefficient_bits == _FLOAT_BITS:
            return read_floats(payload, count, "coefficients")
        least, greatest = read_bounds(payload)
        levels = cpu_kernels().unpack(payload[8:], count, self.coefficient_bits)
        return (least + levels * ((greatest - least) / (2**self.coefficient_bits - 1))).astype(np.float32)

    def why_not_contractive(self, size: int) -> str | None:
        if self.search == "unbiased":
            return "unbiased HSQ's error is several times its input. Use search: greedy"
        if self.coefficient_bits < 3:
            return "rounding the coefficients adds more than they hold. Use at least 3 coefficient_bits"
        return None
