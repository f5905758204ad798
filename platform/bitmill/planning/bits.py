"""`max_bytes`: each layer's bits, chosen before the run starts."""

import logging
from collections import Counter
from collections.abc import Iterator

import numpy as np
from torch import Tensor
from torch.nn.modules.batchnorm import _BatchNorm

from bitmill.config.errors import InputError
from bitmill.data import keyed
from bitmill.data.images import ImageData
from bitmill.data.loader import make_batch
from bitmill.data.seeding import borrowed_globals
from bitmill.experiment.schema import Experiment
from bitmill.lowbit.layers import FLOAT_BITS
from bitmill.lowbit.mixed_precision import least_error_within, output_errors
from bitmill.recipes.quantized import QuantizerSettings
from bitmill.weights.learners import build_learner, model_errors
from bitmill.weights.model_file import model_file
from bitmill.weights.starting import StartingWeights

_BATCHES, _BATCH_SIZE = 16, 8
_HEADER_SLACK = 32
"""For a longer seed in the file's header."""

log = logging.getLogger(__name__)


def choose_bits(experiment: Experiment, data: ImageData, start: StartingWeights | None) -> dict[str, int]:
    """The same for every seed. Empty without `max_bytes`."""
    method = experiment.low_bit_method
    if not (isinstance(method, QuantizerSettings) and method.max_bytes):
        return {}
    widest = experiment.with_chosen_bits({}).model_copy(update={"seed": 0})
    in_float = {"bits": FLOAT_BITS, "activation_bits": FLOAT_BITS, "layer_bits": {}, "max_bytes": None}
    with borrowed_globals(), model_errors(experiment, data):
        unconverted = widest.model_copy(update={method.key: method.model_copy(update=in_float)})
        plain = build_learner(unconverted, data, start).eval()
        network, widths = plain.network, method.open_widths(plain.network, plain.task)
        names = Counter(module for _, module in network.named_modules(remove_duplicate=False))

        def sizes(bits: int) -> list[int]:
            layers = map(network.get_submodule, widths)  # One with two names is stored under both.
            return [names[each] * -(-each.weight.numel() * bits // 8) for each in layers]  # type: ignore[operator]

        rest = _file_bytes(widest, data) + _HEADER_SLACK - sum(sizes(8))
        if (least := rest + sum(sizes(1))) > method.max_bytes:
            problem = f"is too few: even at 1 bit, except for any layer_bits, the file has {least:,} bytes."
            raise InputError(problem, f"{method.key}.max_bytes")
        if not widths:
            return {}
        if start is None:
            log.warning(
                "Without init_from, max_bytes chooses the bits from untrained weights, which says little."
            )
            for module in (each for each in network.modules() if isinstance(each, _BatchNorm)):
                module.train()  # It has no statistics yet.
        # One bit loses far more than its rounding error says, so it is the last resort.
        options = range(2 if rest + sum(sizes(2)) <= method.max_bytes else 1, 9)
        errors = output_errors(network, widths, options, _batches(data))
    table = np.array([sizes(bits) for bits in options]).T.tolist()
    chosen = least_error_within(list(errors.values()), table, method.max_bytes - rest)
    return {name: options[place] for name, place in zip(widths, chosen, strict=True)}


def _file_bytes(experiment: Experiment, data: ImageData) -> int:
    learner = build_learner(experiment, data)
    learner.low_bit.calibrate([learner.task.example])
    about = {"id": experiment.id(""), "experiment": experiment.for_run_folder(), "data": data.description()}
    return len(model_file(learner, experiment, about))


def _batches(data: ImageData) -> Iterator[Tensor]:
    order = keyed.permutation(keyed.derive("sensitivity"), len(data.all_images))
    for samples in np.resize(order, (_BATCHES, _BATCH_SIZE)):
        yield data.normalization(make_batch(data.all_images, samples).images)
