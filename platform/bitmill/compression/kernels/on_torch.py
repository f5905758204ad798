"""The kernels in torch's operations, for a GPU. Their numba namesakes say what each does."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from bitmill.compression.arrays import Payload, Vector, beside
from bitmill.compression.kernels import level_width, packed_bytes
from bitmill.compression.kernels.noise import MULTIPLIERS, halves

_WORD = 0xFFFFFFFF
_SCORES_AT_ONCE = 2**24


def _segments(gradient: Tensor, segment: int) -> Tensor:
    return functional.pad(gradient, (0, -len(gradient) % segment)).view(-1, segment)


def _by_entry(scales: Vector, segment: int, like: Tensor) -> Tensor:
    return beside(like, scales).repeat_interleave(segment)[: len(like)]


def _places(count: int, like: Tensor) -> Tensor:
    return torch.arange(count, dtype=torch.uint8, device=like.device)


def _pack(codes: Tensor, width: int) -> bytes:
    bits = torch.stack([(codes >> place & 1).byte() for place in range(width)], 1).flatten()
    return (_segments(bits, 8) << _places(8, codes)).sum(1, dtype=torch.uint8).cpu().numpy().tobytes()


def _unpack(payload: Payload, width: int, like: Tensor) -> Tensor:
    octets = beside(like, np.frombuffer(payload, np.uint8, packed_bytes(len(like), width)))
    bits = (octets[:, None] >> _places(8, like) & 1).flatten()[: len(like) * width].view(-1, width)
    codes = bits[:, 0].int()
    for place in range(1, width):
        codes |= bits[:, place].int() << place
    return codes


def _noise(key: int, like: Tensor) -> Tensor:
    low_key, high_key = halves(key)
    bits = torch.arange(low_key, low_key + len(like), device=like.device) & _WORD
    bits = (bits ^ bits >> 16) * MULTIPLIERS[0] & _WORD
    bits = (bits ^ bits >> 15 ^ high_key) * (MULTIPLIERS[1] - 2**32) & _WORD  # Within int64.
    return (bits >> 8).float() * 2.0**-24


def segment_maxima(gradient: Tensor, segment: int) -> Vector:
    return _segments(gradient, segment).abs().amax(1).cpu().numpy()


def segment_sums(gradient: Tensor, segment: int, term: str) -> NDArray[np.float64]:
    values = _segments(gradient, segment).double()
    terms = values if term == "value" else values.abs() if term == "magnitude" else values.square()
    return terms.sum(1).cpu().numpy()


def encode_levels(
    gradient: Tensor, scales: Vector, segment: int, intervals: int, threshold: float | None, key: int
) -> bytes:
    divisors = _by_entry(np.where(scales > 0, scales, np.float32(1)), segment, gradient)
    exact = (gradient.abs() / divisors).clamp_(max=1) * intervals
    levels = exact.int() + (exact.frac() > (_noise(key, gradient) if threshold is None else threshold))
    return _pack(levels << 1 | (gradient < 0), level_width(intervals))


def add_levels(payload: Payload, scales: Vector, segment: int, intervals: int, total: Tensor) -> int:
    codes = _unpack(payload, level_width(intervals), total)
    # CUDA would divide by a plain number through its reciprocal, which rounds differently.
    magnitudes = (codes >> 1) / total.new_full((1,), intervals) * _by_entry(scales, segment, total)
    total += torch.where((codes & 1).bool(), -magnitudes, magnitudes)
    return int(codes.max()) >> 1


def encode_signs(gradient: Tensor) -> bytes:
    return _pack((gradient < 0).byte(), 1)


def add_signs(payload: Payload, scales: Vector, segment: int, total: Tensor) -> None:
    total += (1 - 2 * _unpack(payload, 1, total)) * _by_entry(scales, segment, total)


def largest(gradient: Tensor, count: int) -> tuple[NDArray[np.int64], Vector]:
    # These ranks break ties by position. So no shape depends on the values, and one copy is the only wait.
    ranks = gradient.abs().view(torch.int32).long().bitwise_left_shift_(32)
    ranks -= torch.arange(len(gradient), device=gradient.device)
    chosen = ranks.topk(count, sorted=False).indices.sort().values
    positions, bits = torch.stack([chosen, gradient[chosen].view(torch.int32).long()]).cpu().numpy()
    return positions, bits.astype(np.int32).view(np.float32)


def add_entries(positions: NDArray[np.int64], values: Vector, total: Tensor) -> None:
    total[beside(total, positions)] += beside(
        total, values
    )  # CUDA's `index_add_` would drop subnormal values.


def clear_where_sent(values: Tensor, sent: Tensor) -> None:
    values.masked_fill_(sent != 0, 0)


def choose_codewords(
    gradient: Tensor, rows: NDArray[np.float32], draws: Vector | None
) -> tuple[NDArray[np.uint32], Vector]:
    columns, at_once = beside(gradient, rows).T, max(1, _SCORES_AT_ONCE // len(rows))
    indices, coefficients = [], []
    for place, segments in enumerate(_segments(gradient, rows.shape[1]).split(at_once)):
        scores = segments @ columns
        if draws is None:
            chosen = scores.abs().argmax(1, keepdim=True)
            coefficients.append(scores.gather(1, chosen))
        else:
            running = scores.abs().double().cumsum(1)
            total, own_draws = running[:, -1:], beside(gradient, draws[place * at_once :][:at_once, None])
            chosen = (running <= own_draws * total).sum(1, keepdim=True).clamp_(max=len(rows) - 1) * (
                total > 0
            )
            coefficients.append(torch.where(scores.gather(1, chosen) < 0, -total, total).float())
        indices.append(chosen)
    chosen_rows, factors = (torch.cat(each)[:, 0].cpu().numpy() for each in (indices, coefficients))
    return chosen_rows.astype(np.uint32), factors


def add_codewords(
    indices: NDArray[np.uint32], coefficients: Vector, codebook: NDArray[np.float32], total: Tensor
) -> None:
    segments = beside(total, codebook)[beside(total, indices)] * beside(total, coefficients)[:, None]
    total += segments.flatten()[: len(total)]
