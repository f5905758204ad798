"""Layer-by-layer binarization of weights (Lan, arXiv 2111.07046), and optionally of inputs."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self, get_args

import torch
from pydantic import NonNegativeInt, PositiveInt, field_validator, model_validator
from torch import Tensor, nn

from bitmill.config.errors import InputError, blamed_on
from bitmill.config.settings import Incidental
from bitmill.data import keyed
from bitmill.lowbit.binary import Activations, BinaryLayer, binarize_layers, has_binary_input, layers_to_sign
from bitmill.lowbit.layers import warn_of_float_matrices, weight_layers
from bitmill.lowbit.patterns import ROLES, matching
from bitmill.lowbit.tracing import trace_layers
from bitmill.recipes.low_bit import LowBit, LowBitLayers, ProbeRun
from bitmill.recipes.orders import NamedOrder, listed_layers, read_layers_file
from bitmill.recipes.task import Task
from bitmill.runs.folder import Metrics


class BinaryLayers(LowBitLayers):
    def __init__(self, network: nn.Module, settings: "Binarization", layers: dict[str, BinaryLayer]) -> None:
        self.network, self.settings, self.layers = network, settings, layers
        self.signed = [name for name, layer in layers.items() if has_binary_input(layer)]
        self.first_binary_epoch = {name: place * settings.pace for place, name in enumerate(layers)}
        self.first_whole_epoch = max(self.first_binary_epoch.values()) + 1
        self._negative: dict[BinaryLayer, Tensor] = {}

    def binary_layers(self) -> list[str]:
        return [name for name, layer in self.layers.items() if layer.binary]

    def start_epoch(self, epoch: int) -> None:
        for name, layer in self.layers.items():
            layer.binary = epoch >= self.first_binary_epoch[name]
        self.after_new_weights()

    def after_new_weights(self) -> None:
        self._negative = {layer: layer.latent_weight < 0 for layer in self.layers.values() if layer.binary}

    def after_update(self) -> dict[str, int]:
        flips = []
        for layer, before in self._negative.items():
            if self.settings.clip:
                layer.clip()
            self._negative[layer] = layer.latent_weight < 0
            flips.append(before.bitwise_xor_(self._negative[layer]).count_nonzero())
        return {"binary/flips": int(torch.stack(flips).sum())}

    def is_whole(self) -> bool:
        return len(self.binary_layers()) == len(self.layers)

    def epoch_metrics(self, sums: Mapping[str, float]) -> Metrics:
        chances = sums["steps"] * sum(signs.numel() for signs in self._negative.values())
        return {
            "binary/layers": len(self.binary_layers()),
            "binary/flip_rate": sums["binary/flips"] / chances,
        }

    def description(self) -> dict[str, Any]:
        inputs = [name for name in self.signed if self.layers[name].binary]
        return {"binary_layers": self.binary_layers()} | ({"binary_inputs": inputs} if self.signed else {})

    def probes(self) -> dict[str, ProbeRun]:
        if not self.settings.picks_by_validation:
            return {}
        epochs = self.settings.probe_epochs or self.settings.epochs_per_layer
        names = (name for name in weight_layers(self.network) if name in self.layers)
        return {name: ProbeRun(self.settings.of_one_layer(name), epochs) for name in names}

    def timeline(self) -> list[str]:
        is_known = self.settings.ranking or not self.settings.picks_by_validation
        return [
            f"epoch {epoch + 1}: {name if is_known else f'layer {place} of the ranking'} turns binary"
            + self._note_on_input(name if is_known else None)
            for place, (name, epoch) in enumerate(self.first_binary_epoch.items(), 1)
        ]

    def _note_on_input(self, name: str | None) -> str:
        if self.settings.activations == "float":
            return ""
        if name is None and len(self.signed) < len(self.layers):
            return ", with its input unless that is the image"
        return ", with its input" if name is None or name in self.signed else ", but its input stays float"


class Binarization(LowBit):
    """Weights become +1 or -1, one layer after another."""

    name: ClassVar[str] = "binarized"

    epochs_per_layer: PositiveInt = 1
    """One layer is binary from the start, and another joins after each stretch of this many epochs."""
    order: NamedOrder | Path | tuple[str, ...] = "forward"
    """The order in which layers turn binary: a name, a layers file, or a list. Unlisted layers stay float."""
    reverse: bool = False
    """Read the order from its end."""
    order_seed: NonNegativeInt = 0
    """The seed of the `random` order. The run's `seed` does not change that order."""
    probe_epochs: PositiveInt | None = None
    """The length of each run that measures a layer's sensitivity. The default is `epochs_per_layer`."""
    ranking: Annotated[tuple[str, ...] | None, Incidental] = None
    """The layers, least sensitive first. bitmill fills it in from the probe runs."""
    keep_float: tuple[str, ...] = ()
    """The layers that stay float: names, patterns, or `first`, `last` and `shortcuts`."""
    scale: bool = False
    """Multiply each output channel by the mean magnitude of its latent weights."""
    clip: bool = False
    """After each step, bring the binary layers' latent weights within -1 and 1."""
    activations: Activations = "float"
    """With `binary`, a layer's input turns binary with its weights, unless that input is the image.
    With a named order, `keep_float` then defaults to `first`, `last` and `shortcuts`."""

    @model_validator(mode="before")
    @classmethod
    def _default_keep_float(cls, given: Any) -> Any:
        if not isinstance(given, dict) or given.get("activations") != "binary":
            return given
        return (
            {"keep_float": ROLES} | given if given.get("order", "forward") in get_args(NamedOrder) else given
        )

    @field_validator("order")
    @classmethod
    def _read_file(cls, order: NamedOrder | Path | tuple[str, ...]) -> NamedOrder | tuple[str, ...]:
        if not (listed := read_layers_file(order) if isinstance(order, Path) else order):
            raise InputError("lists no layer.", "order")
        return listed

    @property
    def picks_by_validation(self) -> bool:
        """Its order is then by sensitivity."""
        return self.order in ("ascending", "descending")

    @property
    def pace(self) -> int:
        return 0 if self.order == "all" else self.epochs_per_layer

    def idle_keys(self) -> dict[str, Any]:
        return {
            "epochs_per_layer": not self.pace,
            "reverse": not self.pace,
            "order_seed": self.order != "random",
            "probe_epochs": not self.picks_by_validation,
        }

    def of_one_layer(self, name: str) -> "Binarization":
        """For a probe run, which orders that differ share."""
        return Binarization(order=(name,), scale=self.scale, clip=self.clip, activations=self.activations)

    def with_probe_results(self, results: Mapping[str, Metrics], metric: str) -> Self:
        ranking = sorted(results, key=lambda name: (-results[name][metric], results[name].get("val/loss", 0)))
        return self.model_copy(update={"ranking": tuple(ranking) or None})

    def convert(self, network: nn.Module, task: Task) -> LowBitLayers:
        names = self._ordered_names(network, task)
        with blamed_on("low_bit.activations"):
            signed = layers_to_sign(network, names, task.example) if self.activations == "binary" else []
        with blamed_on("model"):
            layers = binarize_layers(
                {name: network.get_submodule(name) for name in names}, self.scale, signed
            )
        warn_of_float_matrices(network)
        if task.epochs < (needed := (len(layers) - 1) * self.pace + 1):
            raise InputError(
                f"{task.epochs} is too few to binarize {len(layers)} layers with "
                f"epochs_per_layer at {self.epochs_per_layer}. "
                f"That needs at least {needed} epochs.",
                "epochs",
            )
        return BinaryLayers(network, self, layers)

    def _ordered_names(self, network: nn.Module, task: Task) -> list[str]:
        everything = list(weight_layers(network))
        trace = trace_layers(network, task.example) if self.keep_float else None
        with blamed_on("low_bit.keep_float"):
            kept = {name for pattern in self.keep_float for name in matching(pattern, everything, trace)}
        names = everything
        if isinstance(self.order, tuple):
            names = listed_layers(self.order, network, task.layer_positions, "low_bit.order")
        elif self.order == "random":
            names = [
                names[place]
                for place in keyed.permutation(keyed.derive("layers", self.order_seed), len(names))
            ]
        elif self.picks_by_validation and self.ranking:
            names = list(self.ranking)
        names = [name for name in names if name not in kept]
        if everything and not names:
            is_default = self.activations == "binary" and self.keep_float == ROLES
            remedy = " With binary activations it defaults to [first, last, shortcuts]." if is_default else ""
            raise InputError(f"leaves no layer to binarize.{remedy}", "low_bit.keep_float")
        return names[::-1] if self.reverse != (self.order in ("reverse", "descending")) else names
