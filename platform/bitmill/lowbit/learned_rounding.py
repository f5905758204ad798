"""Learning whether to round each weight up or down, so that a block gives its float outputs.

After AdaRound (Nagel et al., arXiv 2004.10568) and BRECQ (Li et al., arXiv 2102.05426). Here the error
counts relative to that of nearest rounding, and the rate follows the number of steps, so that a few hundred
steps do. Input steps are learned at the same time.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from bitmill.lowbit.blocks import Block, values_at
from bitmill.lowbit.layers import FLOAT_BITS, hooked, middle
from bitmill.lowbit.post_training import Batches
from bitmill.lowbit.quantized import QuantizedLayer
from bitmill.lowbit.quantizer import fake_quantize, positive

BATCH_SIZE = 16
_MOST_CACHED_BYTES = 2**31
_RATE_TIMES_STEPS = 60.0
_INPUT_RATE_TIMES_STEPS = 1.0
_PENALTY = 5.0
_FREE_SHARE = 0.2
"""Of the steps, before the penalty starts to push each choice to 0 or 1."""


class _Choices:
    """For each of a layer's weights, a share from 0 to 1 of the way to the level above."""

    def __init__(self, layer: QuantizedLayer) -> None:
        self._step, self._offset = positive(layer.weight_step.detach()), middle(layer.weight_bits, layer.grid)
        highest = 2**layer.weight_bits - 1
        position = (layer.latent_weight.detach() / self._step + self._offset).clamp(0, highest)
        below = position.floor().clamp_max(highest - 1)
        self._lower = (below - self._offset) * self._step
        self.logits = ((position - below + 0.1) / 1.2).logit().requires_grad_()

    def shares(self) -> Tensor:
        return nn.functional.hardtanh(self.logits.sigmoid() * 1.2 - 0.1, 0, 1)

    def weight(self, shares: Tensor) -> Tensor:
        return torch.addcmul(self._lower, shares, self._step)

    def decided_weight(self) -> Tensor:
        return self.weight((self.logits.detach() >= 0).float())


class _Reconstruction:
    """The float block, run on its examples with other weights and rounded inputs."""

    def __init__(self, network: nn.Module, original: nn.Module, block: Block, batches: Batches) -> None:
        self._block, self._module = block, original.get_submodule(block.name)
        converted = network.get_submodule(block.name).named_modules()
        self.layers = {name: layer for name, layer in converted if isinstance(layer, QuantizedLayer)}
        with torch.no_grad():
            self._nearest = {name: layer.weight for name, layer in self.layers.items()}
        self.inputs, self.targets = _examples(network, original, block, batches)
        # At 8 bits an input's rounding is too fine to matter, and costs a fifth of the time.
        self.log_factors = {
            name: torch.zeros_like(layer.input_step, requires_grad=True)
            for name, layer in self.layers.items()
            if layer.input_bits < 8
        }

    def input_step(self, name: str) -> Tensor:
        return self.layers[name].input_step.detach() * self.log_factors[name].exp()

    def _round_input(self, name: str, module: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
        layer = self.layers[name]
        x = fake_quantize(inputs[0], self.input_step(name), layer.input_bits, layer.input_signed, layer.grid)
        return x, *inputs[1:]

    def error(self, weights: dict[str, Tensor], x: Tensor, target: Tensor) -> Tensor:
        """A layer that is not among the `weights` is rounded to the nearest levels."""
        named = {f"{name}.weight".lstrip("."): each for name, each in (self._nearest | weights).items()}
        rounded = {name: self._module.get_submodule(name) for name in self.log_factors}
        with hooked(rounded, self._round_input, before=True):
            output = torch.func.functional_call(
                self._module, named, (x, *self._block.arguments), self._block.keywords, tie_weights=False
            )
        return nn.functional.mse_loss(output, target)

    @torch.no_grad()
    def mean_error(self, weights: dict[str, Tensor]) -> float:
        parts = zip(self.inputs.split(BATCH_SIZE), self.targets.split(BATCH_SIZE), strict=True)
        return sum(float(self.error(weights, x.clone(), y)) * len(x) for x, y in parts) / len(self.inputs)


def _examples(
    network: nn.Module, original: nn.Module, block: Block, batches: Batches
) -> tuple[Tensor, Tensor]:
    """The block's inputs after the quantized layers before it, and its outputs in the float network."""
    inputs, targets = [], []
    pairs = zip(
        values_at(network, block, batches(), False), values_at(original, block, batches(), True), strict=True
    )
    for x, target in pairs:
        inputs.append(x)
        targets.append(target)
        if len(inputs) * (x.nbytes + target.nbytes) > _MOST_CACHED_BYTES:
            break
    return torch.cat(inputs), torch.cat(targets)


def learn_rounding(
    network: nn.Module, original: nn.Module, block: Block, batches: Batches, steps: int, seed: int
) -> float:
    """Moves the block's latent weights onto the chosen levels, unless the nearest ones are better.

    Both networks are in eval mode, and `original` is frozen. Returns the squared error that is left, as a
    share of the outputs' mean square.
    """
    reconstruction = _Reconstruction(network, original, block, batches)
    layers = reconstruction.layers
    owners = [each.latent_weight for each in network.modules() if isinstance(each, QuantizedLayer)]
    choices = {
        name: _Choices(layer)
        for name, layer in layers.items()  # Layers that share a weight could not each have their own choice.
        if layer.weight_bits != FLOAT_BITS and sum(each is layer.latent_weight for each in owners) == 1
    }
    error = reconstruction.mean_error({})
    if choices and error > 0:
        _descend(reconstruction, choices, error, steps, seed)
        decided = {name: each.decided_weight() for name, each in choices.items()}
        if (learned_error := reconstruction.mean_error(decided)) < error:
            error = learned_error
            with torch.no_grad():
                for name, weight in decided.items():
                    layers[name].latent_weight.copy_(weight)
                for name in reconstruction.log_factors:
                    layers[name].input_step.copy_(reconstruction.input_step(name))
    return error / (float(reconstruction.targets.square().mean()) or 1.0)


def _descend(
    reconstruction: _Reconstruction, choices: dict[str, _Choices], unit: float, steps: int, seed: int
) -> None:
    inputs, targets = reconstruction.inputs, reconstruction.targets
    logits, generator = [each.logits for each in choices.values()], np.random.default_rng(seed)
    groups: list[dict[str, Any]] = [
        {"params": logits, "lr": _RATE_TIMES_STEPS / steps},
        {"params": list(reconstruction.log_factors.values()), "lr": _INPUT_RATE_TIMES_STEPS / steps},
    ]
    optimizer, count = torch.optim.Adam(groups, fused=True), sum(each.numel() for each in logits)
    for step in range(steps):
        rows = torch.from_numpy(generator.permutation(len(inputs))[:BATCH_SIZE])
        shares = {name: each.shares() for name, each in choices.items()}
        weights = {name: each.weight(shares[name]) for name, each in choices.items()}
        # Times the count, so that each choice's gradient is about 1, far above Adam's epsilon.
        loss = reconstruction.error(weights, inputs[rows], targets[rows]) * (count / unit)
        if (progress := (step / steps - _FREE_SHARE) / (1 - _FREE_SHARE)) >= 0:
            exponent = 20 - 18 * progress
            loss = loss - _PENALTY * sum(_decidedness(each, exponent) for each in shares.values())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()


def _decidedness(shares: Tensor, exponent: float) -> Tensor:
    # The floor keeps the powers from becoming denormal numbers, which are a hundred times slower.
    return (2 * shares - 1).abs().clamp_min(0.1).pow(exponent).sum()
