"""The settings of post-training quantization, and the widths that they give each layer."""

import copy
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, model_validator
from torch import nn

from bitmill.config.errors import InputError
from bitmill.config.sizes import Size
from bitmill.data.loader import Loader
from bitmill.lowbit.blocks import find_blocks
from bitmill.lowbit.compensation import rounding_harm
from bitmill.lowbit.input_choice import INPUT_BITS, faster_on_integers
from bitmill.lowbit.layers import FLOAT_BITS, Grid
from bitmill.lowbit.quantized import QuantizedLayer
from bitmill.lowbit.tracing import Trace
from bitmill.lowbit.widths import Width, named_widths
from bitmill.lowbit.wiring import wiring_of
from bitmill.recipes.calibration import Calibration
from bitmill.recipes.low_bit import Draft, LowBitLayers
from bitmill.recipes.quantized import Bits, QuantizedLayers, QuantizerSettings
from bitmill.recipes.task import Task

_FEW_WEIGHTS, _SMALL_SHARE = 4096, 0.01


def _frozen_copy(network: nn.Module) -> nn.Module:
    return copy.deepcopy(network).eval().requires_grad_(False)


class PostTrainingLayers(QuantizedLayers):
    def __init__(self, network: nn.Module, task: Task, settings: "PostTraining") -> None:
        self.settings, self.original = settings, _frozen_copy(network)
        """The float network, which is neither saved nor exported."""
        super().__init__(network, settings.convert_layers(network, task), calibration_batches=1)
        blocks = find_blocks(self.original, task.example) if settings.rounding == "learned" else []
        self.blocks = [
            block
            for block in blocks
            if any(isinstance(each, QuantizedLayer) for each in network.get_submodule(block.name).modules())
        ]


class PostTraining(QuantizerSettings):
    """Its weights are rounded to 1 to 8 bits, and its activations where that is safe and faster."""

    name: ClassVar[str] = "post-training"
    revision: ClassVar[int] = 2

    activation_bits: Literal["auto"] | Bits | None = "auto"  # type: ignore[assignment]
    """The bits of the layers' inputs. `auto` rounds them where that is safe and faster, and 32 nowhere."""
    per_channel: bool = True
    """A weight step for each output channel."""
    grid: Grid = "zero"
    calibration_images: Annotated[int, Field(ge=1, le=100_000)] = 1024
    """The most training images, labelled or not, that are used to choose the steps and the rounding."""
    rounding: Literal["gptq", "nearest", "learned"] = "gptq"
    """With `gptq`, weights make up for one another's rounding. `learned` finds that by gradient descent."""
    rounding_steps: Annotated[int, Field(ge=1, le=1_000_000)] = 500
    """The optimizer steps that learned rounding takes for each block of layers."""
    max_download_bytes: Size | None = None
    """Choose each channel's step, so that the `.onnx.gz` file has at most this length, such as `300kB`."""

    @model_validator(mode="after")
    def _suits_its_download(self) -> Self:
        needs: dict[str, list[object]] = {
            "rounding": ["gptq"],
            "activation_bits": [FLOAT_BITS, "auto"],
            "per_channel": [True],
            "grid": ["zero"],
        }
        for key, allowed in needs.items():
            if self.max_download_bytes and getattr(self, key) not in allowed:
                raise InputError(
                    f"must be {str(allowed[0]).lower()} with max_download_bytes, or left out.", key
                )
        return self

    @property
    def chooses_inputs(self) -> bool:
        return self.activation_bits == "auto" and not self.max_download_bytes

    @property
    def chooses_weight_bits(self) -> bool:
        return bool(self.max_bytes or self.max_download_bytes)

    def _widths(self, network: nn.Module, task: Task, trace: Trace) -> dict[str, Width]:
        """All layers have steps by channel, and `layer_bits` sets only weights, unless it says float."""
        plain = self.changed({"activation_bits": FLOAT_BITS} if self.activation_bits == "auto" else {})
        plain = plain.changed({"bits": 8} if self.max_download_bytes else {})
        usual = QuantizerSettings._widths(plain.changed({"layer_bits": {}}), network, task, trace)
        widths = {
            name: each
            if each.is_float
            else replace(each, per_channel=self.per_channel, input_bits=usual[name].input_bits)
            for name, each in QuantizerSettings._widths(plain, network, task, trace).items()
        }
        if self.rounding == "gptq" and self.bits < 8:
            for name in _cheap_to_keep(network, widths) - named_widths(widths, trace, self.layer_bits).keys():
                widths[name] = replace(widths[name], weight_bits=max(8, widths[name].weight_bits))
        if self.chooses_inputs and self.grid == "zero":  # The other has no integer kernels for 8 bits.
            faster = faster_on_integers(network, trace.multiplications, wiring_of(network, task.example))
            for name, each in widths.items():
                bits = INPUT_BITS if name in faster and not each.is_float else FLOAT_BITS
                widths[name] = replace(each, input_bits=bits, has_open_input=True)
        return widths

    def idle_keys(self) -> dict[str, Any]:
        is_chosen = self.max_bytes and self.activation_bits and 1 < self.bits <= 8
        return {
            "rounding_steps": self.rounding != "learned",
            "bits": is_chosen or self.max_download_bytes,
            "activation_bits": self.max_download_bytes,
        }

    def rounding_errors(
        self, draft: Draft, widths: dict[str, Width], options: range
    ) -> dict[str, list[float]]:
        if self.rounding != "gptq" or draft.is_placeholder:
            return super().rounding_errors(draft, widths, options)
        original, task = _frozen_copy(draft.network), draft.task
        found = Calibration(
            original, task, Loader([task.data.all_images], 0), 0, self.calibration_images
        ).statistics()
        if not widths.keys() <= found.keys():  # Errors of two kinds could not be compared.
            return super().rounding_errors(draft, widths, options)
        return {
            name: rounding_harm(
                original.get_parameter(f"{name}.weight".lstrip(".")), found[name], width, options
            )
            for name, width in widths.items()
        }

    def convert(self, network: nn.Module, task: Task) -> LowBitLayers:
        return PostTrainingLayers(network, task, self)


def _cheap_to_keep(network: nn.Module, widths: dict[str, Width]) -> set[str]:
    """Depthwise layers and small ones have too few weights to make up for one another."""
    layers: dict[str, Any] = {name: network.get_submodule(name) for name in widths}
    most = min(_FEW_WEIGHTS, _SMALL_SHARE * sum(each.weight.numel() for each in layers.values()))
    return {
        name
        for name, each in layers.items()
        if each.weight.numel() < most or getattr(each, "groups", 1) == getattr(each, "in_channels", 0) > 1
    }
