"""What each layer stores and computes."""

from typing import Any

from torch import Tensor, nn

from bitmill.lowbit.layers import FLOAT_BITS, LowBitLayer, weight_layers
from bitmill.lowbit.tracing import trace_layers


def layer_costs(network: nn.Module, example: Tensor) -> list[dict[str, Any]]:
    """Bytes are the weight's and its steps'. Bit-operations are an image's products times both widths."""
    multiplications, rows = trace_layers(network, example).multiplications, []
    for name, layer in weight_layers(network).items():
        levels = layer.levels() if isinstance(layer, LowBitLayer) else None
        count, bits = layer.weight.numel(), levels.bits if levels else FLOAT_BITS  # type: ignore[operator]
        input_bits = layer.input_bits if isinstance(layer, LowBitLayer) else FLOAT_BITS
        rows.append(
            {
                "name": name,
                "weights": count,
                "weight_bits": bits,
                "input_bits": input_bits,
                "bytes": (count * bits + 7) // 8 + (4 * levels.step.numel() if levels else 0),
                "bit_operations": multiplications.get(name, 0) * bits * input_bits,
            }
        )
    return rows
