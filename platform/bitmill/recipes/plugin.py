"""The user's own recipe: a class with a `loss` method, named as `my.py:MyRecipe`."""

import logging
import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from bitmill.config.errors import InputError
from bitmill.config.settings import PluginComponent
from bitmill.data import keyed
from bitmill.data.images import CPU, Batch, Split
from bitmill.data.seeding import borrowed_globals, reseed
from bitmill.recipes.changes import noting_changes, refusing_changes
from bitmill.recipes.recipe import Learner, MapBatches, Recipe, mean_counts
from bitmill.recipes.supervised import BatchScore, Classifier, Supervised, score_batch
from bitmill.recipes.task import Task
from bitmill.runs.folder import Metrics

_METRIC_NAME = re.compile(r"[A-Za-z][\w.-]{0,63}", re.ASCII)
# Names with these endings are formatted, and compared, as times.
_TIME_ENDINGS = ("seconds", "_per_s", "_ms")
_MODULE_PARTS = frozenset(vars(nn.Module()))
_TAKEN = {"train": ("loss", "overflows"), "val": ("loss", "top1", "top5", "balanced_top1", "count")}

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
        self._is_first_step = True
        self._is_due_a_check, self._epochs_started, self._key = True, 0, torch.initial_seed()
        if hasattr(plugin, "setup"):
            self._set_up()
        self.extras = plugin if isinstance(plugin, nn.Module) else self._modules_of(plugin)
        self._state_names = self._register_state()
        self.held_in_eval += [module for module in self._own_modules() if not module.training]

    def _own_modules(self) -> list[nn.Module]:
        shared = {self.extras, *self.network.modules()}
        return [module for module in self.extras.modules() if module not in shared]

    def _set_up(self) -> None:
        """In training mode, as a copy of the network then expects. Its batch-norm statistics are kept."""
        network, before = self.network, _shapes(self.network)
        buffers = {name: each.clone() for name, each in network.named_buffers()}
        self._plugin.setup(network.train(), self.task.example)
        if _shapes(network.eval()) != before:
            problem = "setup() changes the network's layers, so an export could not rebuild them."
            raise InputError(f"{problem} Change them in a model plug-in.", "recipe")
        for name, each in network.named_buffers():
            each.copy_(buffers[name])

    def _apply(self, function: Any, recurse: bool = True) -> Self:
        """Its constant tensors go to the device too."""
        for name, value in _attributes(self._plugin).items():
            if isinstance(value, Tensor) and not isinstance(value, nn.Parameter):
                setattr(self._plugin, name, function(value))
        return super()._apply(function, recurse)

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

    def _unsaved(self) -> dict[str, object]:
        return {
            name: each
            for name, each in _attributes(self._plugin).items()
            if name not in self._state_names
            and name not in _MODULE_PARTS
            and not isinstance(each, nn.Module | nn.Parameter)
        }

    def _not_parameters(self) -> dict[str, object]:
        return self._unsaved() | dict(self.named_buffers())

    @contextmanager
    def _checking_loss(self) -> Iterator[None]:
        """Once an epoch, for what would make the result depend on a resume or on the number of workers."""
        if not self._is_due_a_check:
            yield
            return
        self._is_due_a_check = False
        remedy = "and so once for each user of a worker. Change parameters in after_step()."
        with (
            refusing_changes(lambda: dict(self.named_parameters()), "loss", remedy),
            noting_changes(self._unsaved) as names,
        ):
            yield
        for name in names:
            warning = (
                f"The recipe's loss() changes self.{name}, which no checkpoint saves. If the loss depends on "
                "it, declare it in state(), or the result changes with a resume and with the workers."
            )
            if warning not in self.warnings:
                self.warnings.append(warning)
                log.warning("%s", warning)

    def start_epoch(self, epoch: int) -> None:
        """The plug-in hears of every epoch once, in order, so that a resume leaves it as it was."""
        super().start_epoch(epoch)
        self._is_due_a_check = True
        if not hasattr(self._plugin, "start_epoch") or epoch < self._epochs_started:
            return
        remedy = (
            "which a checkpoint saves, and a resume calls it again. Change that in loss() or after_step()."
        )
        with borrowed_globals(), refusing_changes(self.state_dict, "start_epoch", remedy), self._with_state():
            for number in range(self._epochs_started, epoch + 1):
                reseed(keyed.derive(self._key, number), CPU)
                self._plugin.start_epoch(number)
        self._epochs_started = epoch + 1

    def averaged_parameters(self) -> list[nn.Parameter]:
        """`after_step` may change frozen ones, as of a mean teacher."""
        frozen = [each for each in self.parameters() if not each.requires_grad]
        return super().averaged_parameters() + (frozen if hasattr(self._plugin, "after_step") else [])

    def after_update(self) -> dict[str, int]:
        if hasattr(self._plugin, "after_step"):
            remedy = "which differs between users or is not saved. It may change only parameters."
            is_first, self._is_first_step = self._is_first_step, False
            with (
                torch.no_grad(),
                refusing_changes(self._not_parameters if is_first else dict, "after_step", remedy),
                self._with_state(),
            ):
                self._plugin.after_step(self.network)
        return super().after_update()

    def forward(self, images: Tensor, targets: Tensor) -> Tensor:
        with self._with_state(), self._checking_loss(), self._noting_calls() as calls:
            result = self._plugin.loss(self.network, images, targets)
        loss, logged = result if isinstance(result, tuple | list) and len(result) == 2 else (result, {})
        if not isinstance(loss, Tensor) or loss.numel() != 1:
            got = f"shape {tuple(loss.shape)}" if isinstance(loss, Tensor) else f"a {type(loss).__name__}"
            expected = "the batch's mean loss as a tensor, or that and a dictionary of numbers"
            raise InputError(f"loss() must return {expected}, and gave {got}.", "recipe")
        self._logged.append((_numbers(logged, "loss", "train"), len(images)))
        self._trained_names.update(logged)
        loss = loss.reshape(()).float()
        if self.teacher and not calls:
            raise InputError(
                "needs logits, and the recipe's loss() never calls the whole network.", "teacher"
            )
        return self.teacher.loss(loss, *calls[0]) if self.teacher else loss

    @contextmanager
    def _noting_calls(self) -> Iterator[list[tuple[Tensor, Tensor]]]:
        """For a teacher: the images and logits of the network's calls that have gradients."""
        calls: list[tuple[Tensor, Tensor]] = []

        def note(network: nn.Module, inputs: tuple[Any, ...], logits: Any) -> None:
            if inputs and isinstance(logits, Tensor) and logits.requires_grad:
                calls.append((inputs[0], logits.clone()))  # The loss may go on to change them in place.

        with self.network.register_forward_hook(note) if self.teacher else nullcontext():
            yield calls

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
        def score(batch: Batch) -> tuple[BatchScore, dict[str, float]]:
            images = self.task.data.normalization(batch.images)
            return score_batch(self.network(images), batch.labels), self._scores(images, batch.labels)

        batches, own = map_batches(score, split), {}
        for name in dict.fromkeys(name for _, scores in batches for name in scores):
            if pairs := [
                (each[name], sums.images) for sums, each in batches if math.isfinite(each.get(name, math.nan))
            ]:
                own[name] = math.fsum(value * size for value, size in pairs) / sum(size for _, size in pairs)
        return self.metrics_of([sums for sums, _ in batches]) | own

    def after_dry_run(self, batch: Batch, is_federated: bool) -> list[str]:
        for name in self._state_names:
            if is_federated and not self.extras.get_buffer(name).is_floating_point():
                reason = f"only floats can be averaged over users, and self.{name} is none"
                raise InputError(f"cannot go with federated rounds: {reason}.", "recipe")
        for name, module in self.extras.named_modules():
            if module in self.held_in_eval and any(
                each.requires_grad and each.grad is None for each in module.parameters(False)
            ):
                problem = (
                    f"self.{name} is in eval mode and gets no gradient, but weight decay would wear it away."
                )
                raise InputError(f"{problem} Freeze it with requires_grad_(False).", "recipe")
        if idle := [
            name for name, each in self.extras.named_parameters() if each.requires_grad and each.grad is None
        ]:
            log.warning(
                "The recipe's self.%s gets no gradient at first. If it is not to be trained, freeze it.",
                idle[0],
            )
        self.after_update()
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
