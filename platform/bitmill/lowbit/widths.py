"""Which layer gets how many bits."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from bitmill.config.errors import fold
from bitmill.lowbit.layers import FLOAT_BITS, Grid
from bitmill.lowbit.patterns import ROLES, matching
from bitmill.lowbit.tracing import Trace

_EDGE_BITS = 8


@dataclass(frozen=True)
class Width:
    weight_bits: int
    input_bits: int
    per_channel: bool = False
    reads_image: bool = False
    grid: Grid = "symmetric"
    has_open_input: bool = False
    """Whether calibration decides its input's bits, so that a state dict may bring others."""

    @property
    def is_float(self) -> bool:
        return self.weight_bits == self.input_bits == FLOAT_BITS


def require_width(bits: int) -> int:
    if bits not in (*range(1, 9), FLOAT_BITS):
        raise ValueError("must be from 1 to 8, or 32 for float")
    return bits


def choose_widths(
    names: Collection[str],
    trace: Trace,
    bits: int,
    activation_bits: int | None,
    per_channel: bool,
    layer_bits: Mapping[str, int],
    grid: Grid = "symmetric",
) -> dict[str, Width]:
    """As in UniQ, the first and last layer have 8 bits. At 1 bit, they and the shortcuts stay float."""
    if not names:
        raise ValueError("it has no convolution or linear layer to convert")
    weights_only = activation_bits == FLOAT_BITS
    activation_bits = bits if activation_bits is None else activation_bits
    for each in (bits, activation_bits, *layer_bits.values()):
        require_width(each)
    edges = {*trace.calls[:1], *trace.calls[-1:]}
    exceptions = dict.fromkeys(edges, FLOAT_BITS if bits in (1, FLOAT_BITS) else _EDGE_BITS)
    exceptions |= dict.fromkeys(trace.shortcuts if bits == 1 else (), FLOAT_BITS)
    exceptions |= named_widths(names, trace, layer_bits)

    def width(name: str) -> Width:
        weight_bits = exceptions.get(name, bits)
        input_bits = exceptions.get(name, activation_bits)
        # A layer whose weight is read without calling it, as in attention, has no input to quantize.
        stays_float = weights_only or name not in trace.multiplications
        return Width(
            weight_bits,
            FLOAT_BITS if stays_float else input_bits,
            per_channel and name not in edges,
            name in trace.calls[:1],
            grid,
        )

    return {name: width(name) for name in names}


def named_widths(names: Collection[str], trace: Trace, layer_bits: Mapping[str, int]) -> dict[str, int]:
    """A layer's own name wins, then its role, then the pattern that names the fewest layers."""
    claims: dict[str, list[tuple[tuple[bool, bool, int], str]]] = {}
    for pattern in layer_bits:
        found = matching(pattern, names, trace)
        for name in found:
            claims.setdefault(name, []).append(
                ((pattern != name, fold(pattern) not in ROLES, len(found)), pattern)
            )
    chosen = {}
    for name, rivals in claims.items():
        precedence, best = min(rivals)
        for other in (pattern for each, pattern in rivals if each == precedence):
            if layer_bits[other] != layer_bits[best]:
                raise ValueError(f"'{best}' and '{other}' give '{name}' different widths. Name it itself")
        chosen[name] = layer_bits[best]
    return chosen
