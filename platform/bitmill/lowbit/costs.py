"""What each layer stores and computes."""

from typing import Any, cast

from torch import Tensor, nn

from bitmill.lowbit.layers import FLOAT_BITS, Levels, LowBitLayer, other_matrices, weight_layers
from bitmill.lowbit.tracing import trace_layers


def layer_costs(network: nn.Module, example: Tensor) -> list[dict[str, Any]]:
    """Bytes are the weight's and its steps'. Bit-operations are an image's products times both widths.

    Those are None for a weight that is not used by calling its layer, as in attention.
    """
    products, rows = trace_layers(network, example).multiplications, []
    for name, layer in weight_layers(network).items():
        levels = layer.levels() if isinstance(layer, LowBitLayer) else None
        input_bits = layer.input_bits if isinstance(layer, LowBitLayer) else FLOAT_BITS
        rows.append(_row(name, cast(Tensor, layer.weight), levels, input_bits, products.get(name)))
    others = other_matrices(network)
    return rows + [_row(name, network.get_parameter(name), None, FLOAT_BITS, None) for name in others]


def _row(
    name: str, weight: Tensor, levels: Levels | None, input_bits: int, products: int | None
) -> dict[str, Any]:
    bits = levels.bits if levels else FLOAT_BITS
    return {
        "name": name,
        "weights": weight.numel(),
        "weight_bits": bits,
        "input_bits": input_bits,
        "bytes": (weight.numel() * bits + 7) // 8 + (4 * levels.step.numel() if levels else 0),
        "bit_operations": products and products * bits * input_bits,
    }
