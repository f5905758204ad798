"""Layers whose weights and inputs have 1 to 8 bits, and converting a model to them."""

from collections.abc import Iterable, Mapping
from itertools import chain
from typing import Any, get_args

import torch
from torch import Tensor, nn

from bitmill.lowbit.layers import (
    FLOAT_BITS,
    Grid,
    Levels,
    LowBitLayer,
    middle,
    mix_in,
    modes_kept,
    require_convertible,
    warn_of_float_matrices,
    weight_layers,
)
from bitmill.lowbit.quantizer import (
    SMALLEST_STEP,
    SYMMETRIC_STEPS,
    codes,
    fake_quantize,
    fitted_step,
    positive,
    symmetric_step,
    unsigned_step,
)
from bitmill.lowbit.tracing import trace_layers
from bitmill.lowbit.widths import Width, choose_widths

QUANTIZER_KEYS = ("weight_step", "input_step", "input_signed", "quantizer_bits")
"""What a quantized layer adds to a state dict."""
MOST_STEP_CHANGE = 1.05
"""The factor by which one update may raise or lower a step."""


class QuantizedLayer(LowBitLayer):
    """A side that stays float has no step."""

    weight_bits: int
    weight_step: nn.Parameter
    input_step: nn.Parameter
    input_signed: Tensor
    quantizer_bits: Tensor
    grid: Grid = "symmetric"
    has_open_input = False
    is_calibrated = False
    is_calibrating = False
    _earlier_steps: tuple[Tensor, ...] = ()

    def set_up(self, width: Width) -> None:
        self.weight_bits, latent = width.weight_bits, self.latent_weight
        self.reads_image, self.grid, self.has_open_input = width.reads_image, width.grid, width.has_open_input
        # A third entry marks the grid with zero, so that no state loads into a layer of the other grid.
        bits = [self.weight_bits, FLOAT_BITS, *([0] if self.grid == "zero" else [])]
        self.register_buffer("quantizer_bits", torch.tensor(bits, device=latent.device))
        if self.weight_bits != FLOAT_BITS:
            shape = latent.sum(self.within_channel(), keepdim=True).shape if width.per_channel else ()
            self.weight_step = nn.Parameter(torch.zeros(shape, device=latent.device))
        self.set_input_bits(width.input_bits)

    def set_input_bits(self, bits: int) -> None:
        if self.input_bits == FLOAT_BITS != bits:
            self.input_step = nn.Parameter(torch.zeros((), device=self.latent_weight.device))
            self.register_buffer("input_signed", torch.tensor(False, device=self.latent_weight.device))
            if _quantize_input not in self._forward_pre_hooks.values():
                self.register_forward_pre_hook(_quantize_input)
        elif self.input_bits != FLOAT_BITS == bits:
            del self.input_step, self.input_signed
        self.input_bits = self.quantizer_bits[1] = bits

    def steps(self) -> list[nn.Parameter]:
        return [step for name, step in self.named_parameters(recurse=False) if name in QUANTIZER_KEYS]

    def note_steps(self) -> None:
        self._earlier_steps = tuple(step.detach().clone() for step in self.steps())

    @torch.no_grad()
    def limit_steps(self) -> None:
        """To be called after each optimizer step.

        An 8-bit step is about a thousandth, and its gradient grows with every weight that it cuts off.
        One free update can thus throw it through zero, or so far up that the layer is left with one bit.
        """
        for step, earlier in zip(self.steps(), self._earlier_steps, strict=True):
            before = earlier.to(step.device)
            ends = before / MOST_STEP_CHANGE, before * MOST_STEP_CHANGE
            step.clamp_(torch.minimum(*ends), torch.maximum(*ends))  # A checkpoint may hold negative steps.
        self.note_steps()

    def require_calibrated(self) -> None:
        if not self.is_calibrated:
            raise RuntimeError("this quantized model is not calibrated: calibrate it, or load its state")

    @property
    def weight(self) -> Tensor:
        if self.weight_bits == FLOAT_BITS:
            return self.latent_weight
        self.require_calibrated()
        latent = self.latent_weight
        signed = latent.new_ones((), dtype=torch.bool)
        weight = fake_quantize(latent, self.weight_step, self.weight_bits, signed, self.grid).to(latent.dtype)
        # Steps by channel lose a one-channel weight's layout, which picks the kernel, and so its rounding.
        return weight if weight.stride() == latent.stride() else torch.empty_like(latent).copy_(weight)

    @torch.no_grad()
    def levels(self) -> Levels | None:
        if self.weight_bits == FLOAT_BITS:
            return None
        self.require_calibrated()
        bits, step = self.weight_bits, positive(self.weight_step)
        return Levels(
            codes(self.latent_weight, step, bits, middle(bits, self.grid)).byte(), bits, step, self.grid
        )

    def start_calibration(self) -> None:
        self.is_calibrated = self.is_calibrating = True
        if self.weight_bits != FLOAT_BITS:
            dims = self.within_channel() if self.weight_step.ndim else None
            step = symmetric_step(self.latent_weight.float(), self.weight_bits, dims)
            # Weights that start at zero must have room to grow, to about the spread of default ones.
            usual = SYMMETRIC_STEPS[self.weight_bits] / (3 * self.latent_weight[0].numel()) ** 0.5
            self.weight_step.copy_(torch.where(step > SMALLEST_STEP, step, usual))
        if self.input_bits != FLOAT_BITS:
            self.input_step.zero_()
            self.input_signed.fill_(False)

    def observe(self, x: Tensor) -> None:
        """One negative value makes an input signed. The largest step wins, but for the image the last."""
        self.input_signed |= (x < 0).any()
        if self.input_signed and self.reads_image:
            self.input_step.copy_(symmetric_step(x, self.input_bits))
        else:
            bits = self.input_bits
            step = fitted_step(x, bits, self.grid) if self.input_signed else unsigned_step(x, bits)
            self.input_step.copy_(self.input_step.maximum(step))

    def end_calibration(self) -> None:
        if self.input_bits != FLOAT_BITS and self.input_step == SMALLEST_STEP:
            # It saw only zeros, as after a zeroed batch-norm. Allow for unit values of either sign.
            self.input_step.fill_(SYMMETRIC_STEPS[self.input_bits])
            self.input_signed.fill_(True)
        self.is_calibrating = False
        self.is_calibrated = all(bool(((step > 0) & step.isfinite()).all()) for step in self.steps())
        self.note_steps()

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        if (theirs := state.get(f"{prefix}quantizer_bits")) is not None:
            if self.has_open_input:
                self.set_input_bits(int(theirs[1]))
            if theirs.tolist() != self.quantizer_bits.tolist():
                raise RuntimeError(
                    f"the steps of '{prefix[:-1]}' are for {theirs.tolist()[:2]} bits of weights and inputs, "
                    f"on the {'zero' if len(theirs) > 2 else 'symmetric'} grid. "
                    "Load the weights into the float model, and quantize that"
                )
            steps = (
                state.get(prefix + name) for name, _ in self.named_parameters() if name in QUANTIZER_KEYS
            )
            self.is_calibrated = all(step is not None and bool(step.any()) for step in steps)
        super()._load_from_state_dict(state, prefix, *rest)
        self.note_steps()


def _quantize_input(layer: Any, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    if layer.input_bits == FLOAT_BITS:
        return inputs
    layer.require_calibrated()
    x = inputs[0]
    if layer.is_calibrating:
        layer.observe(x.float())
    rounded = fake_quantize(x, layer.input_step, layer.input_bits, layer.input_signed, layer.grid)
    return rounded.to(layer.latent_weight.dtype), *inputs[1:]


def convert(network: nn.Module, widths: Mapping[str, Width]) -> dict[str, QuantizedLayer]:
    """Leaves the layers uncalibrated, and wholly float ones as they are."""
    layers = {name: network.get_submodule(name) for name, width in widths.items() if not width.is_float}
    if layers:
        require_convertible(layers, "layer_bits: {last: 32} if it is the last layer, or else with {NAME: 32}")
    converted = {name: mix_in(QuantizedLayer, layer) for name, layer in layers.items()}
    for name, layer in converted.items():
        layer.set_up(widths[name])
    return converted


@torch.no_grad()
def calibrate(network: nn.Module, batches: Iterable[Tensor]) -> None:
    """Set all steps from forward passes, in which later layers see quantized inputs.

    They are in training mode, so batch-norm statistics follow. No weight changes.
    """
    layers = {name: each for name, each in network.named_modules() if isinstance(each, QuantizedLayer)}
    try:
        for layer in layers.values():
            layer.start_calibration()
        with modes_kept(network):
            for batch in batches:
                (network if network.training else network.train())(batch)
    finally:
        for layer in layers.values():
            layer.end_calibration()
    if lacking := [name for name, layer in layers.items() if not layer.is_calibrated]:
        raise ValueError(f"'{lacking[0]}' saw no finite values in calibration")


def quantize(
    network: nn.Module,
    batches: Iterable[Tensor],
    bits: int = 4,
    activation_bits: int | None = None,
    per_channel: bool = False,
    layer_bits: Mapping[str, int] | None = None,
    grid: Grid = "symmetric",
) -> dict[str, QuantizedLayer]:
    """Convert the convolutions and linear layers in place, keeping their weights, and calibrate on `batches`.

    `layer_bits` has widths by name, pattern or role (`first`, `last`, `shortcuts`), where 32 is float.
    Returns the converted layers by name. Build the optimizer afterwards, since the steps are parameters,
    and call each layer's `limit_steps` after each of its steps.
    """
    if grid not in get_args(Grid):
        raise ValueError(f"grid must be one of {', '.join(get_args(Grid))}")
    rest = iter(batches)
    if not isinstance(first := next(rest, None), Tensor):
        raise ValueError("batches must yield tensors of inputs, without their labels")
    names, trace = weight_layers(network), trace_layers(network, first)
    layers = convert(
        network, choose_widths(names, trace, bits, activation_bits, per_channel, layer_bits or {}, grid)
    )
    warn_of_float_matrices(network)
    calibrate(network, chain([first], rest))
    return layers
