"""Quantization-aware training with UniQ (Pham, Abraham and Chung, arXiv 2104.00210)."""

import logging
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, Field, PositiveInt
from torch import Tensor, nn

from bitmill.config.errors import blamed_on
from bitmill.config.settings import Incidental
from bitmill.config.sizes import Size
from bitmill.lowbit.layers import Grid, warn_of_float_matrices, weight_layers
from bitmill.lowbit.quantized import QuantizedLayer, calibrate, convert
from bitmill.lowbit.tracing import Trace, trace_layers
from bitmill.lowbit.widths import Width, choose_widths, named_widths, require_width
from bitmill.recipes.bit_budget import bits_within, sampled_errors
from bitmill.recipes.low_bit import Draft, LowBit, LowBitLayers
from bitmill.recipes.task import Task

Bits = Annotated[int, AfterValidator(require_width)]

log = logging.getLogger(__name__)


class QuantizedLayers(LowBitLayers):
    def __init__(
        self, network: nn.Module, layers: dict[str, QuantizedLayer], calibration_batches: int
    ) -> None:
        self.network, self.layers = network, layers
        self.calibration_batches = calibration_batches if layers else 0

    def calibrate(self, batches: Iterable[Tensor]) -> None:
        calibrate(self.network, batches)

    def after_new_weights(self) -> None:
        for layer in self.layers.values():
            layer.note_steps()

    def after_update(self) -> dict[str, int]:
        for layer in self.layers.values():
            layer.limit_steps()
        return {}

    def undecayed_parameters(self) -> list[nn.Parameter]:
        return [step for layer in self.layers.values() for step in layer.steps()]

    def layer_schedule(self) -> list[str]:
        return [
            f"{name}: {layer.weight_bits}-bit weights, {layer.input_bits}-bit inputs"
            for name, layer in self.layers.items()
        ]

    def description(self) -> dict[str, Any]:
        return {"bits": {name: [layer.weight_bits, layer.input_bits] for name, layer in self.layers.items()}}


class QuantizerSettings(LowBit):
    """What quantizing has, during training or after it."""

    bits: Bits = 4
    """The bits of the weights: 1 to 8, or 32 for float. The first and last layer keep more."""
    activation_bits: Bits | None = None
    """The bits of the layers' inputs. The default is `bits`, and 32 keeps them all float."""
    per_channel: bool = False
    """A weight step for each output channel, in all but the first and last layer."""
    layer_bits: dict[str, Bits] = Field(default={})
    """Other bits for some layers, by name, pattern or role, as `{last: 4, layer1: 8}`."""
    grid: Grid = "symmetric"
    """With `zero`, 0 is one of the signed levels, and 8 bits fit an int8. `symmetric` has no level at 0."""
    max_bytes: Size | None = None
    """Choose each layer's bits, so that the exported files have at most this length, such as `1.5MB`."""
    max_bytes_of: Literal["all", "onnx"] = "all"
    """With `onnx`, only the ONNX file must fit `max_bytes`. It is the shorter one, and so gets more bits."""
    chosen_bits: Annotated[dict[str, Bits], Incidental] = Field(default={})
    """The bits chosen for `max_bytes`. bitmill fills it in, and a run that has started keeps its own."""

    @property
    def chooses_weight_bits(self) -> bool:
        return bool(self.max_bytes)

    def _widths(self, network: nn.Module, task: Task, trace: Trace) -> dict[str, Width]:
        names = weight_layers(network)
        with blamed_on("low_bit.layer_bits" if names else "model"):
            return choose_widths(
                names, trace, self.bits, self.activation_bits, self.per_channel, self.layer_bits, self.grid
            )

    def open_widths(self, network: nn.Module, task: Task) -> dict[str, Width]:
        """Of the layers whose weights' bits `max_bytes` chooses."""
        trace = trace_layers(network, task.example)
        widths = self._widths(network, task, trace)
        fixed = named_widths(widths, trace, self.layer_bits)
        return {name: each for name, each in widths.items() if name not in fixed}

    def structure(self) -> object:
        """From 2 to 7 bits, only the number of levels differs."""
        return (self if self.max_bytes or not 1 < self.bits < 8 else self.changed({"bits": 2})).identity()

    def choose_bits(self, draft: Callable[[], Draft]) -> dict[str, int]:
        if not self.max_bytes:
            return {}
        plain = draft()
        widths = self.open_widths(plain.network, plain.task)
        errors = partial(self.rounding_errors, plain, widths)
        widest, is_for_onnx = plain.packed(self.with_bits({})), self.max_bytes_of == "onnx"
        return bits_within(self.max_bytes, plain, widest, list(widths), errors, is_for_onnx)

    def rounding_errors(
        self, draft: Draft, widths: dict[str, Width], options: range
    ) -> dict[str, list[float]]:
        """By layer and number of bits, how much rounding would change the network's outputs."""
        return sampled_errors(draft, widths, options)

    def with_bits(self, chosen: Mapping[str, int]) -> Self:
        return self.changed({"chosen_bits": dict(chosen)})

    def bits_by_layer(self) -> dict[str, int]:
        return self.chosen_bits

    def convert_layers(self, network: nn.Module, task: Task) -> dict[str, QuantizedLayer]:
        widths = self._widths(network, task, trace_layers(network, task.example))
        if self.max_bytes:
            for name, width in self.open_widths(network, task).items():
                widths[name] = replace(width, weight_bits=self.chosen_bits.get(name, 8))
        is_used = any(self.bits == each.weight_bits for each in widths.values())
        if not (is_used or self.layer_bits or self.chooses_weight_bits):
            log.warning("No layer has %d bits: the first and last are exceptions. See layer_bits.", self.bits)
        with blamed_on("model"):
            layers = convert(network, widths)
        warn_of_float_matrices(network)
        return layers


class Quantization(QuantizerSettings):
    """Weights and activations of 1 to 8 bits, with learned steps."""

    name: ClassVar[str] = "quantized"
    revision: ClassVar[int] = 2

    calibration_batches: PositiveInt = 100
    """How many batches are used to set the quantizers' steps before training."""

    @property
    def why_no_decay(self) -> str | None:
        reason = "at 1 bit, decay only drives the latent weights to where their signs flip"
        return reason if self.bits == 1 else None

    def identity(self) -> dict[str, Any]:
        """The choice of bits has a revision of its own."""
        return super().identity() | ({"budget_revision": 2} if self.max_bytes else {})

    def convert(self, network: nn.Module, task: Task) -> LowBitLayers:
        return QuantizedLayers(network, self.convert_layers(network, task), self.calibration_batches)
