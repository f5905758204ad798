"""A low-bit run's source: its starting weights, as the classifier that they were."""

from contextlib import suppress

import torch

from bitmill.config.errors import InputError
from bitmill.data.cache import stamp
from bitmill.data.images import ImageData
from bitmill.experiment.schema import Experiment
from bitmill.recipes.recipe import Learner
from bitmill.recipes.supervised import Supervised
from bitmill.weights.learners import build_learner, model_errors, place_learner
from bitmill.weights.reader import read_file
from bitmill.weights.starting import StartingWeights
from bitmill.weights.trained import Trained


def may_classify(start: StartingWeights, data: ImageData) -> bool:
    """Whether the weights may be a classifier for its classes, as far as shows without building a model."""
    if start.classes is None and start.model_digest:
        return True
    if start.classes is None:
        return any(each.ndim > 1 and len(each) == len(data.classes) for each in start.tensors.values())
    return start.classes == data.classes and not start.heads


def source_identity(experiment: Experiment, start: StartingWeights) -> object:
    """All that decides the outputs of `source_learner`."""
    # The fingerprint leaves out the quantizers' steps.
    steps = stamp([str(start.path)]) if start.is_low_bit else None
    return start.fingerprint, start.about.get("id"), steps, experiment.model.identity(), experiment.group_norm


def source_learner(
    experiment: Experiment, data: ImageData, start: StartingWeights, device: torch.device
) -> Learner | None:
    """For images as `data` has them. None unless the weights are a whole classifier.

    bitmill's own weights get their own model and low-bit layers, which may differ from the experiment's.
    Where that model is unknown, may not be run or takes another size of image, the experiment's stands in.
    """
    if start.about:
        with suppress(InputError):
            weights = read_file(start.path)
            # A run that is still training may have replaced the file.
            if weights.starting_weights().fingerprint == start.fingerprint:
                trained = Trained.of(weights)
                is_classifier = trained.experiment.recipe.output == "classes"
                return trained.learner(data, device, "torch") if is_classifier else None
    if start.is_low_bit:
        return None
    plain = experiment.reset(("low_bit", "freeze", "init_partial")).changed({"recipe": Supervised()})
    if any(key.endswith("running_mean") for key in start.tensors):
        plain = plain.reset(["group_norm"])
    with suppress(InputError), model_errors(plain, data):
        return place_learner(build_learner(plain, data, start.whole()), plain, device)
    return None
