"""The user's own recipe: a class with a `loss` method, named as `my.py:MyRecipe`."""

import logging
import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from bitmill.config.errors import InputError
from bitmill.config.settings import PluginComponent
from bitmill.data.images import Batch, Split
from bitmill.recipes.recipe import Learner, MapBatches, Recipe, mean_counts
from bitmill.recipes.supervised import Classifier, Supervised, batch_sums
from bitmill.recipes.task import Task
from bitmill.runs.folder import Metrics

_METRIC_NAME = re.compile(r"[A-Za-z][\w.-]{0,63}", re.ASCII)
# Names with these endings are formatted, and compared, as times.
_TIME_ENDINGS = ("seconds", "_per_s", "_ms")
_TAKEN = {"train": ("loss", "overflows"), "val": ("loss", "top1", "top5", "count")}

log = logging.getLogger(__name__)


def without_extras(weights: Mapping[str, Any]) -> dict[str, Any]:
    """A learner's weights, less a recipe plug-in's own modules and state."""
    return {key: each for key, each in weights.items() if not key.startswith("extras.")}


def _numbers(values: Any, method: str, prefix: str) -> dict[str, Tensor]:
    if not isinstance(values, Mapping):
        raise InputError(f"{method}() gave a {type(values).__name__}, not a dictionary of numbers.", "recipe")
    numbers = {}
    for name, value in values.items():
        if not (isinstance(name, str) and _METRIC_NAME.fullmatch(name)):
            problem = f"{method}() logs {name!r}. A name is a letter, then letters, digits, '_', '-' or '.'."
            raise InputError(problem, "recipe")
        if name in _TAKEN[prefix] or name.endswith(_TIME_ENDINGS):
            problem = f"{method}() logs '{name}', which would pass for bitmill's own {prefix}/{name}."
            raise InputError(f"{problem} Choose another name.", "recipe")
        try:
            exact = value.detach() if isinstance(value, Tensor) else torch.tensor(value, dtype=torch.float64)
            numbers[name] = exact.reshape(()).clone()
        except (TypeError, ValueError, RuntimeError):
            raise InputError(f"{method}() logs '{name}', which is not one number.", "recipe") from None
    return numbers


def _shapes(network: nn.Module) -> dict[str, Any]:
    return {key: getattr(each, "shape", None) for key, each in network.state_dict().items()}


class PluginLearner(Classifier):
    """The plug-in's modules and state are kept in `extras`, to be trained and saved with the network."""

    def __init__(self, network: nn.Module, task: Task, plugin: Any) -> None:
        super().__init__(network, task, Supervised())
        self._plugin: Any
        vars(self)["_plugin"] = plugin  # Not as a submodule, should it be a module.
        self._logged: list[tuple[dict[str, Tensor], int]] = []
        self._trained_names: set[str] = set()
        self._is_checked = False
        if hasattr(plugin, "setup"):
            before = _shapes(network)
            plugin.setup(network, task.example)
            if _shapes(network) != before:
                problem = "setup() changes the network's layers, so an export could not rebuild them."
                raise InputError(f"{problem} Change them in a model plug-in.", "recipe")
        self.extras = plugin if isinstance(plugin, nn.Module) else self._modules_of(plugin)
        self._state_names = self._register_state()
        self.held_in_eval += [
            module
            for child in self.extras.children()
            if not any(each.requires_grad for each in child.parameters())
            for module in child.modules()
            if not module.training
        ]

    def _modules_of(self, plugin: Any) -> nn.Module:
        extras, shared = nn.Module(), {id(each) for each in (*self.network.modules(), *self.parameters())}

        def is_own(value: Any) -> bool:
            return isinstance(value, nn.Module | nn.Parameter) and id(value) not in shared

        for name, value in _attributes(plugin).items():
            if is_own(value):
                setattr(extras, name, value)
            elif isinstance(value, list | tuple | dict) and any(
                map(is_own, value.values() if isinstance(value, dict) else value)
            ):
                problem = f"self.{name} hides modules or parameters in a {type(value).__name__}"
                remedy = "Use nn.ModuleList, nn.ModuleDict or nn.ParameterList."
                raise InputError(
                    f"{problem}, where they would be neither trained nor saved. {remedy}", "recipe"
                )
        return extras

    def _register_state(self) -> tuple[str, ...]:
        state = self._plugin.state() if hasattr(self._plugin, "state") else {}
        for name, value in state.items():
            vars(self.extras).pop(name, None)
            self.extras.register_buffer(name, torch.as_tensor(value).detach().clone())
        return tuple(state)

    @contextmanager
    def _with_state(self) -> Iterator[None]:
        """Lends it the active user's state as attributes, and takes back what it has assigned to them."""
        lent = {name: self.extras.get_buffer(name) for name in self._state_names}
        for name, tensor in lent.items():
            # Copies, so that the loss's graph keeps the values that it saw, and evaluation changes none.
            setattr(self._plugin, name, tensor.clone())
        yield
        for name, before in lent.items():
            after = torch.as_tensor(getattr(self._plugin, name)) if self.training else before
            if after.shape != before.shape or (after.is_floating_point() and not before.is_floating_point()):
                problem = f"self.{name} must keep the shape and type that state() gave it"
                raise InputError(f"{problem}: {tuple(before.shape)}, {before.dtype}.", "recipe")
            setattr(self.extras, name, after.detach().to(before))

    @contextmanager
    def _noticing_unsaved_state(self) -> Iterator[None]:
        def stamps() -> dict[str, Any]:
            return {
                name: (id(each), each._version)
                if isinstance(each, Tensor)
                else (id(each), len(each) if isinstance(each, list | dict | set) else None)
                for name, each in _attributes(self._plugin).items()
                if name not in self._state_names
            }

        before, self._is_checked = None if self._is_checked else stamps(), True
        yield
        if before is not None and (
            names := [key for key, each in stamps().items() if each != before.get(key)]
        ):
            log.warning(
                "The recipe's loss() changes self.%s, which no checkpoint saves. If the loss depends on it, "
                "declare it in state(), or the result changes with a resume and with the number of workers.",
                names[0],
            )

    def start_epoch(self, epoch: int) -> None:
        super().start_epoch(epoch)
        if hasattr(self._plugin, "start_epoch"):
            # It is called again on a resume, so what it does to the state must not last.
            kept = {name: self.extras.get_buffer(name) for name in self._state_names}
            with self._with_state():
                self._plugin.start_epoch(epoch)
                if changed := [
                    name
                    for name, each in kept.items()
                    if not torch.equal(torch.as_tensor(getattr(self._plugin, name)).to(each), each)
                ]:
                    problem = f"start_epoch() changes self.{changed[0]}, and a resume calls it again."
                    raise InputError(f"{problem} Change the state in loss().", "recipe")

    def forward(self, images: Tensor, targets: Tensor) -> Tensor:
        with self._with_state(), self._noticing_unsaved_state():
            result = self._plugin.loss(self.network, images, targets)
        loss, logged = result if isinstance(result, tuple | list) and len(result) == 2 else (result, {})
        if not isinstance(loss, Tensor) or loss.numel() != 1:
            got = f"shape {tuple(loss.shape)}" if isinstance(loss, Tensor) else f"a {type(loss).__name__}"
            expected = "the batch's mean loss as a tensor, or that and a dictionary of numbers"
            raise InputError(f"loss() must return {expected}, and gave {got}.", "recipe")
        self._logged.append((_numbers(logged, "loss", "train"), len(images)))
        self._trained_names.update(logged)
        return loss.reshape(()).float()

    def take_counts(self) -> dict[str, int]:
        logged, self._logged, counts = self._logged, [], Counter[str]()
        for numbers, images in logged:
            for name, number in numbers.items():
                counts.update(mean_counts(name, float(number), images))
        return counts

    def _scores(self, images: Tensor, labels: Tensor) -> dict[str, float]:
        if not hasattr(self._plugin, "evaluate"):
            return {}
        with self._with_state():
            scores = self._plugin.evaluate(self.network, images, labels)
        return {name: float(each) for name, each in _numbers(scores, "evaluate", "val").items()}

    def evaluate(self, split: Split, map_batches: MapBatches) -> Metrics:
        def score(batch: Batch) -> tuple[tuple[float, ...], dict[str, float]]:
            images = self.task.data.normalization(batch.images)
            return batch_sums(self.network(images), batch.labels), self._scores(images, batch.labels)

        batches, own = map_batches(score, split), {}
        for name in dict.fromkeys(name for _, scores in batches for name in scores):
            if pairs := [
                (each[name], sums[0]) for sums, each in batches if math.isfinite(each.get(name, math.nan))
            ]:
                own[name] = math.fsum(value * size for value, size in pairs) / sum(size for _, size in pairs)
        return self.metrics_of([sums for sums, _ in batches]) | own

    def own_metrics(self, batch: Batch) -> list[str]:
        with torch.no_grad():
            scores = self.eval()._scores(self.task.data.normalization(batch.images), batch.labels)
        return [
            *(f"train/{name}" for name in sorted(self._trained_names)),
            *(f"val/{name}" for name in scores),
        ]


def _attributes(plugin: Any) -> dict[str, Any]:
    slots = {name: getattr(plugin, name, None) for name in getattr(plugin, "__slots__", ())}
    return slots | getattr(plugin, "__dict__", {})


class PluginRecipe(PluginComponent, Recipe):
    metric: ClassVar[str] = Supervised.metric
    ranking_metrics: ClassVar[tuple[str, ...]] = Supervised.ranking_metrics
    supplied: ClassVar[tuple[str, ...]] = ("num_classes",)
    declares_files: ClassVar[bool] = True

    def build(self, network: nn.Module, task: Task) -> Learner:
        plugin, name = self.plugin.call(num_classes=len(task.data.classes)), self.plugin.function
        if not callable(getattr(plugin, "loss", None)):
            raise InputError(f"{name} needs a method loss(self, network, images, labels).", "recipe")
        if "files" in _attributes(plugin) and not self.plugin.file_hashes:
            problem = f"{name} sets self.files, too late for the run's id."
            raise InputError(
                f"{problem} Name its arguments that are paths in the class: files = (...)", "recipe"
            )
        return PluginLearner(network, task, plugin)
