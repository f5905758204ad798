"""What one training step holds, measured on tensors without content."""

import math
from contextlib import suppress

import torch
from torch import Tensor

from bitmill.cluster.capacity import this_machine
from bitmill.config.errors import InputError
from bitmill.data.images import ImageData
from bitmill.data.seeding import borrowed_globals
from bitmill.experiment.schema import Experiment

# Below this, a step fits wherever its model does, and measuring would only cost a second.
_FEWEST_VALUES_MEASURED = 3 * 400 * 400


def check_memory(experiment: Experiment, data: ImageData) -> None:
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
