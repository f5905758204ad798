"""One forward and backward pass, so that a model that cannot train is refused before Ray starts."""

import math
from contextlib import suppress
from dataclasses import dataclass
from operator import attrgetter

import numpy as np
import torch
from torch import Tensor

from bitmill.cluster.capacity import this_machine
from bitmill.compression.scheme import Shape
from bitmill.config.errors import InputError, rekeyed
from bitmill.data.images import CPU, ImageData
from bitmill.data.loader import make_batch
from bitmill.data.plugin import refuse_augmented_scoring
from bitmill.data.seeding import borrowed_globals
from bitmill.experiment.schema import Experiment
from bitmill.lowbit.packed import Packed
from bitmill.optim.optimizers import trainable
from bitmill.recipes.low_bit import Draft, LowBit, ProbeRun
from bitmill.training.replicas.sync_batch_norm import unsynchronizable
from bitmill.weights.learners import build_learner, model_errors
from bitmill.weights.model_file import about_coming_model
from bitmill.weights.starting import StartingWeights
from bitmill.weights.teacher import TeacherFile

_OTHERS = attrgetter(
    *("epochs", "sync_batch_norm", "init_partial", "freeze", "group_norm", "is_federated"),
    *("optimizer.no_decay", "optimizer.lr_factors"),
)

# Below this, a step fits wherever its model does, and measuring would only cost a second.
_FEWEST_VALUES_MEASURED = 3 * 400 * 400


@dataclass(frozen=True)
class DryRun:
    shapes: tuple[Shape, ...]
    """The shape of each trainable parameter."""
    probes: dict[str, ProbeRun]
    first_whole_epoch: int
    ranking_metrics: tuple[str, ...]
    """The metrics by which a sweep may rank this run."""
    chosen_bits: dict[str, int]


def _image_count(experiment: Experiment) -> int:
    return 2 if experiment.sync_batch_norm else min(2, experiment.users.smallest_part)


def dry_run_key(experiment: Experiment) -> str:
    """Experiments with the same key, data, starting weights and teacher have the same dry run."""
    parts = [each.identity() for each in (experiment.recipe, experiment.model, experiment.data)]
    method = experiment.low_bit and experiment.low_bit.structure()
    return repr((parts, method, _OTHERS(experiment), _image_count(experiment)))


def _choose_bits(experiment: Experiment, data: ImageData, start: StartingWeights | None) -> dict[str, int]:
    """The same for every seed."""
    first = experiment.changed({"seed": 0})

    def packed(method: LowBit) -> Packed:
        learner = build_learner(settings := first.changed({"low_bit": method}), data, start)
        learner.low_bit.calibrate([learner.task.example])
        return Packed.of(learner.network, about_coming_model(settings, data))

    def draft() -> Draft:
        plain = build_learner(first.changed({"low_bit": None}), data, start).eval()
        return Draft(
            plain.network, plain.task, start is not None, bool(start and start.is_placeholder), packed
        )

    with rekeyed("low_bit", experiment.low_bit_key):
        return experiment.low_bit.choose_bits(draft) if experiment.low_bit else {}


def dry_run(
    experiment: Experiment, data: ImageData, start: StartingWeights | None, teacher: TeacherFile | None
) -> DryRun:
    _check_memory(experiment, data)
    images = _image_count(experiment)
    with borrowed_globals(), model_errors(experiment, data):
        refuse_augmented_scoring(data)
        bits = _choose_bits(experiment, data, start)
        learner = build_learner(experiment.with_chosen_bits(bits), data, start)
        learner.teacher = teacher.for_student(data, experiment.distillation, CPU) if teacher else None
        experiment.optimizer.parameter_groups(learner)
        if experiment.sync_batch_norm and (own := unsynchronizable(learner.network)):
            raise InputError(
                f"cannot apply to '{own[0]}', a batch-norm with its own forward.", "sync_batch_norm"
            )
        learner.low_bit.calibrate([learner.task.example])
        learner.start_epoch(0)
        batch = make_batch(learner.training_split, learner.draw(np.arange(images), 0), learner.sampling(0))
        try:
            loss = learner(*learner.inputs(batch, 0))
            if experiment.uses("optimizer"):
                loss.backward()
        except ValueError as error:
            if images > 1 or "more than 1 value per channel" not in str(error):
                raise
            least = 2 * (1 if experiment.is_federated else experiment.users.count) * experiment.accumulate
            problem = (
                f"leaves a user a single image at a time, and batch-norm needs two. Use at least {least}."
            )
            raise InputError(problem, "batch_size") from None
        metrics = (*experiment.recipe.ranking_metrics, *learner.after_dry_run(batch, experiment.is_federated))
    shapes = tuple(tuple(each.shape) for each in trainable(learner))
    return DryRun(shapes, learner.low_bit.probes(), learner.low_bit.first_whole_epoch, metrics, bits)


def _check_memory(experiment: Experiment, data: ImageData) -> None:
    """Against this machine, which makes the dry run. A cluster's GPUs are rarely larger than its memory."""
    (weights, for_each), images = _step_bytes(experiment, data), experiment.users.smallest_part
    if not weights:
        return
    [node], needed = this_machine().nodes, weights + images * for_each
    if needed > (has := max(node.memory, node.memory_per_gpu if node.gpus else 0)):
        step = f"a step on {images} images of {data.image_shape[1]} pixels"
        problem = f"{step} needs over {needed / 1e9:,.0f} GB, and this machine has {has / 1e9:,.0f} GB."
        raise InputError(f"{problem} Use a smaller size or batch_size, or set accumulate.", "data.image_size")


def _step_bytes(experiment: Experiment, data: ImageData) -> tuple[int, int]:
    """A lower bound for the weights with their gradients, and for each image. Zeros if it is not known."""
    if math.prod(data.image_shape) < _FEWEST_VALUES_MEASURED:
        return 0, 0
    saved: dict[int, Tensor] = {}

    def note(tensor: Tensor) -> Tensor:
        if tensor.grad_fn and tensor._base is None:
            saved[id(tensor)] = tensor
        return tensor

    # Some models need their values, and then only the dry run can tell.
    with suppress(Exception), borrowed_globals(), torch.device("meta"):
        network = experiment.model.build(data.image_shape, max(2, len(data.classes)))
        with torch.autograd.graph.saved_tensors_hooks(note, lambda each: each):
            network(torch.empty(2, *data.image_shape))
        for_each = sum(each.nbytes for each in saved.values()) // (2 if experiment.precision == "fp32" else 4)
        is_trained_whole = (
            experiment.uses("optimizer")
            and not experiment.freeze
            and experiment.recipe.why_no_low_bit is None
        )
        return 2 * sum(each.nbytes for each in network.parameters()), for_each if is_trained_whole else 0
    return 0, 0
