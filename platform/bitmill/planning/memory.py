"""What one training step holds, measured on tensors without content."""

import math
from contextlib import suppress

import torch
from torch import Tensor

from bitmill.data.images import ImageData
from bitmill.data.seeding import borrowed_globals
from bitmill.experiment.schema import Experiment

# Below this, a step fits wherever its model does, and measuring would only cost a second.
_FEWEST_VALUES_MEASURED = 3 * 400 * 400


def step_bytes(experiment: Experiment, data: ImageData) -> tuple[int, int]:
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
            experiment.recipe.trains and not experiment.freeze and experiment.recipe.why_no_low_bit is None
        )
        return 2 * sum(each.nbytes for each in network.parameters()), for_each if is_trained_whole else 0
    return 0, 0
