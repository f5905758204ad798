"""The packed model file: safetensors, with each low-bit weight at its own width.

A layer's b-bit weight is stored as two tensors. LAYER.weight.codes has its levels, from 0 to 2 ** b - 1, in
row-major order, lowest bit first. LAYER.weight.step has one step, or one for each channel. The weight is
(level - (2 ** b - 1) / 2) * step or, on the grid with zero and above 1 bit, (level - 2 ** (b - 1)) * step.
LAYER.input_step and LAYER.input_signed are its input's quantizer. All else is as in the state dict.

The metadata key `bitmill` holds the header as JSON:
    format: 1 or 2, as `FORMAT` says.
    weights: each packed weight's `bits`, `shape` and any `grid`.
    inputs: the bits of each low-bit input.
    input_grids: `zero` or `sign`, for the inputs that are not on the symmetric grid.
    about: the run's `id` and `settings`, its classes and preparation under `data`, and any `origin`.
    sha256: over the tensors and the rest of the header.
"""

import copy
import hashlib
import json
import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from bitmill.config.errors import InputError
from bitmill.lowbit.binary import has_binary_input, sign_inputs
from bitmill.lowbit.layers import FLOAT_BITS, Grid, Levels, LowBitLayer
from bitmill.lowbit.quantized import QUANTIZER_KEYS, QuantizedLayer, convert
from bitmill.lowbit.widths import Width
from bitmill.runs.checkpoints import weights_sha256

FORMAT = 2
"""It adds the grid with zero, and binary inputs. A file that has neither is written as format 1."""
HEADER_KEY = "bitmill"


def _joined(layer: str, key: str) -> str:
    return f"{layer}.{key}" if layer else key


def _checksum(header: dict[str, Any], tensors: dict[str, Tensor]) -> str:
    return hashlib.sha256((json.dumps(header, sort_keys=True) + weights_sha256(tensors)).encode()).hexdigest()


@dataclass(frozen=True)
class Packed:
    about: dict[str, Any]
    state: dict[str, Tensor]
    """A state dict in which packed weights are floats again, on their levels."""
    input_bits: dict[str, int]
    levels: dict[str, Levels]
    """Of the packed weights, by their keys in `state`."""
    input_grids: dict[str, Any]
    """`zero` or `sign`, for the layers whose low-bit input is not on the symmetric grid."""

    @classmethod
    def of(cls, network: nn.Module, about: dict[str, Any]) -> Self:
        """As it would be read from its file."""
        state = {name: each for name, each in network.state_dict().items() if isinstance(each, Tensor)}
        levels, inputs, input_grids = dict[str, Levels](), dict[str, int](), dict[str, str]()
        for name, layer in network.named_modules(remove_duplicate=False):
            if isinstance(layer, QuantizedLayer):
                for key in ("weight_step", "quantizer_bits"):
                    state.pop(_joined(name, key), None)
                if layer.input_bits != FLOAT_BITS:
                    inputs[name] = layer.input_bits
                    input_grids |= {name: "zero"} if layer.grid == "zero" else {}
            if has_binary_input(layer):
                inputs[name], input_grids[name] = 1, "sign"
            if isinstance(layer, LowBitLayer) and (own := layer.levels()):
                levels[_joined(name, "weight")] = replace(own, codes=_copy(own.codes), step=_copy(own.step))
        state = {key: levels[key].values() if key in levels else _copy(each) for key, each in state.items()}
        return cls(json.loads(json.dumps(about)), state, inputs, levels, input_grids)

    def content(self) -> bytes:
        tensors, weights = dict(self.state), dict[str, dict[str, Any]]()
        for key, levels in self.levels.items():
            weights[key] = {"bits": levels.bits, "shape": list(tensors.pop(key).shape)}
            weights[key] |= {"grid": "zero"} if levels.grid == "zero" else {}
            bits = np.unpackbits(levels.codes.numpy().reshape(-1, 1), 1, levels.bits, "little")
            tensors[f"{key}.codes"] = torch.from_numpy(np.packbits(bits, bitorder="little"))
            tensors[f"{key}.step"] = levels.step
        header = {"format": 1, "weights": weights, "inputs": self.input_bits, "about": self.about}
        if self.input_grids or any("grid" in layout for layout in weights.values()):
            header |= {"format": FORMAT, "input_grids": self.input_grids}
        header["sha256"] = _checksum(header, tensors)
        return safetensors.torch.save(tensors, {HEADER_KEY: json.dumps(header, separators=(",", ":"))})

    def with_float_inputs(self) -> "Packed":
        state = {key: each for key, each in self.state.items() if not is_quantizer_state(key)}
        return replace(self, state=state, input_bits={}, input_grids={})

    def load_into(self, network: nn.Module) -> None:
        """Make a plain, unconverted network compute as the packed one did."""
        modules, state = dict(network.named_modules(remove_duplicate=False)), dict(self.state)
        layers = [key.rpartition(".")[0] for key in self.levels]
        if absent := [name for name in (*layers, *self.input_bits) if name not in modules]:
            raise RuntimeError(f"it has no layer '{absent[0]}'")
        for name in layers:  # Layers that shared a latent weight may each have rounded it in their own way.
            modules[name].weight = nn.Parameter(modules[name].get_parameter("weight").detach().clone())
        for name, bits in self.input_bits.items():
            if (grid := self.input_grids.get(name, "symmetric")) == "sign":
                sign_inputs(modules[name])
                continue
            if not isinstance(modules[name], QuantizedLayer):  # A layer may have two names.
                convert(network, {name: Width(FLOAT_BITS, bits, grid=grid)})
            state[_joined(name, "quantizer_bits")] = modules[name].get_buffer("quantizer_bits")
        extra = {name: each for name, each in network.state_dict().items() if not isinstance(each, Tensor)}
        network.load_state_dict(extra | state)


def plain_copy(original: nn.Module, packed: Packed) -> nn.Module:
    """Of the unconverted network, on the CPU, with the packed weights and float inputs."""
    packed.with_float_inputs().load_into(plain := copy.deepcopy(original).cpu().eval())
    return plain


def pack(network: nn.Module, about: dict[str, Any] | None = None) -> bytes:
    """The file's content. `about` is plain values that a reader needs, such as the architecture's name."""
    return Packed.of(network, about or {}).content()


def _copy(tensor: Tensor) -> Tensor:
    """Since safetensors refuses tied tensors."""
    return tensor.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)


def is_quantizer_state(key: str) -> bool:
    return key.rpartition(".")[2] in QUANTIZER_KEYS


def is_safetensors(file: str | Path) -> bool:
    with Path(file).open("rb") as stream:
        return stream.read(9)[8:] == b"{"


def read_packed(file: str | Path) -> Packed | None:
    """None if it is a whole safetensors file of another program's, or none at all. Nothing in it is run."""
    try:
        if not is_safetensors(file):
            return None
        with safetensors.safe_open(file, "pt") as content:
            metadata, names = content.metadata() or {}, content.keys()
            if HEADER_KEY not in metadata and not any(name.endswith("weight.codes") for name in names):
                return None
            header = json.loads(metadata[HEADER_KEY])
            if isinstance(header["format"], int) and header["format"] > FORMAT:
                raise InputError(
                    f"{file} has format {header['format']}, and this bitmill reads up to format {FORMAT}. "
                    "Upgrade bitmill."
                )
            tensors = {name: content.get_tensor(name) for name in names}
        if header.pop("sha256") != _checksum(header, tensors):
            raise ValueError("its checksum is wrong")
        levels = {
            key: _unpacked(tensors.pop(f"{key}.codes"), tensors.pop(f"{key}.step"), **layout)
            for key, layout in header["weights"].items()
        }
        tensors |= {key: each.values() for key, each in levels.items()}
        return Packed(header["about"], tensors, header["inputs"], levels, header.get("input_grids", {}))
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{file} is damaged ({type(error).__name__}: {error}).") from None


def _unpacked(octets: Tensor, step: Tensor, bits: int, shape: list[int], grid: Grid = "symmetric") -> Levels:
    count = math.prod(shape)
    if len(octets) != (count * bits + 7) // 8:
        raise ValueError("a weight has the wrong number of bytes")
    rows = np.unpackbits(octets.numpy(), count=count * bits, bitorder="little").reshape(count, bits)
    return Levels(torch.from_numpy(np.packbits(rows, 1, "little")).view(shape), bits, step, grid)
