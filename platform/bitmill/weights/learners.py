"""Building an experiment's learner, the same on every worker."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib.metadata import version

import numpy as np
import torch
from torch import Tensor, nn

from bitmill.config.errors import InputError, rekeyed
from bitmill.config.settings import Family, PluginComponent
from bitmill.data import keyed
from bitmill.data.cache import short_hash
from bitmill.data.images import CPU, ImageData
from bitmill.data.loader import make_batch
from bitmill.data.seeding import reseed
from bitmill.exchanges.group import WorkerGroup
from bitmill.experiment.failures import brief
from bitmill.experiment.schema import Experiment
from bitmill.inference.onnx_import.model import OnnxModel
from bitmill.models.backbone import classifier_modules
from bitmill.models.group_norm import use_group_norm
from bitmill.models.trimming import cut_tensors
from bitmill.optim.fine_tuning import freeze
from bitmill.optim.optimizers import trainable
from bitmill.recipes.recipe import Learner
from bitmill.recipes.task import Task
from bitmill.weights.starting import StartingWeights

# A plug-in's layers may set themselves up from the first batch that they see.
_PLUGIN_EXAMPLE_IMAGES = 32


def build_learner(
    experiment: Experiment, data: ImageData, start: StartingWeights | None = None, to_train: bool = False
) -> Learner:
    """On the CPU, with weights that depend on the seed and on `start` alone.

    Only one that is `to_train` may start with a classifier of zeros, behind which nothing can be measured.
    """
    count = _PLUGIN_EXAMPLE_IMAGES if isinstance(experiment.model, PluginComponent) else 2
    example = data.normalization(make_batch(data.train, np.arange(count) * len(data.train) // count).images)
    reseed(keyed.derive("weights", experiment.seed), CPU)
    recipe, outputs = experiment.recipe, experiment.recipe.output_count(data)
    network = experiment.model.build(data.image_shape, outputs)
    if experiment.group_norm:
        use_group_norm(network, experiment.group_norm)
    held_in_eval = [module for module in network.modules() if network.training and not module.training]
    with torch.no_grad():
        logits = network.eval()(example)  # This pass also gives lazy layers their weights.
    if not isinstance(logits, Tensor) or (recipe.output == "classes" and logits.shape != (count, outputs)):
        got = f"shape {tuple(logits.shape)}" if isinstance(logits, Tensor) else f"a {type(logits).__name__}"
        raise InputError(f"must return {outputs} logits an image; {count} images gave {got}.", "model")
    for tensor in (*network.parameters(), *network.buffers()):
        # Fused optimizers walk memory, and would update the wrong entries of a sliced weight.
        tensor.data = tensor.data.contiguous()
    if experiment.init == "kaiming" and not isinstance(experiment.model, OnnxModel):
        _kaiming_initialize(network)
    recipe.initialize(network)
    is_named = start or experiment.freeze or experiment.optimizer.lr_factors
    classifier = classifier_modules(network, example) if is_named else []
    new_classifier = []
    if start:
        start = replace(start, needs_classifier=True) if recipe.takes == "classifier" else start
        new_classifier = start.load_into(
            network, classifier, data.classes, experiment.init_partial, experiment.model.fit_weights
        )
    positions, architecture = experiment.model.layer_positions, _architecture(experiment, data, outputs)
    task = Task(data, experiment.data.augment, experiment.epochs, example, positions, architecture)
    learner = recipe.build(network, task)
    learner.held_in_eval += held_in_eval
    learner.classifier_names = classifier
    freeze(learner, experiment.freeze)  # First, so that quantizers' steps are still trained.
    if experiment.low_bit:
        with rekeyed("low_bit", experiment.low_bit_key):
            learner.low_bit = experiment.low_bit.convert(network, task)
    if start and start.heads:
        learner.load_heads(start.heads)
    if start and start.low_bit_state:
        learner.load_low_bit_state(start.low_bit_state)
    # Zeros send no noise back into trained features. But a low-bit layer could find no step for them.
    if to_train and cut_tensors(network) and recipe.output == "classes" and not experiment.low_bit:
        for name, parameter in network.named_parameters():
            if name in new_classifier and parameter.requires_grad:
                nn.init.zeros_(parameter)
    if not trainable(learner):
        raise InputError("has no parameters to train.", "freeze" if experiment.freeze else "model")
    return learner.train()


def _architecture(experiment: Experiment, data: ImageData, outputs: int) -> str:
    model = experiment.model
    seed = experiment.seed if isinstance(model, PluginComponent) else None  # It may draw constants.
    library = version(model.name) if isinstance(model, Family) else None
    return short_hash((model.identity(), library, seed, experiment.group_norm, data.image_shape, outputs))


def new_learner(
    experiment: Experiment, data: ImageData, group: WorkerGroup, start: StartingWeights | None = None
) -> Learner:
    """On this worker's device, and the same on all."""
    learner = build_learner(experiment, data, start, to_train=True)
    if group.size > 1:  # A plug-in may have drawn its weights from a generator of its own.
        learner.load_state_dict(group.from_leader(learner.state_dict()))
    return place_learner(learner, experiment, group.device)


@contextmanager
def model_errors(experiment: Experiment, data: ImageData) -> Iterator[None]:
    """A model that fails on its first images is a mistake in the input, not a failed run."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        size = "x".join(map(str, data.image_shape))
        in_model, in_recipe = (
            any(plugin.place_of(error) for plugin in part.plugins())
            for part in (experiment.model, experiment.recipe)
        )
        key = "recipe" if in_recipe and not in_model else "model"
        raise InputError(f"cannot train on {size} images: {brief(error, experiment)}", key) from error


def place_learner(learner: Learner, experiment: Experiment, device: torch.device) -> Learner:
    learner.to(device)
    if experiment.model.channels_last if experiment.channels_last is None else experiment.channels_last:
        for parameter in (parameter for parameter in learner.parameters() if parameter.ndim == 4):
            parameter.data = parameter.data.to(memory_format=torch.channels_last)
    return learner


def _kaiming_initialize(network: nn.Module) -> None:
    for module in network.modules():
        if isinstance(module, nn.Conv1d | nn.Conv2d | nn.Conv3d | nn.Linear) and module.weight.requires_grad:
            # Fan-out suits convolutions, but would start a narrow classifier with huge logits.
            mode = "fan_in" if isinstance(module, nn.Linear) else "fan_out"
            nn.init.kaiming_normal_(module.weight, mode=mode, nonlinearity="relu")  # type: ignore[arg-type]
            if module.bias is not None:
                nn.init.zeros_(module.bias)
