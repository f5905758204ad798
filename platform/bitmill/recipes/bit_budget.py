"""`max_bytes`: each layer's bits, chosen before the run starts."""

import logging
from collections import Counter

import numpy as np
from torch.nn.modules.batchnorm import _BatchNorm

from bitmill.config.errors import InputError
from bitmill.data import keyed
from bitmill.data.loader import make_batch
from bitmill.lowbit.mixed_precision import least_error_within, output_errors
from bitmill.lowbit.widths import Width
from bitmill.recipes.low_bit import Draft

_BATCHES, _BATCH_SIZE = 16, 8
_HEADER_SLACK = 32
"""For a longer seed in the file's header."""

log = logging.getLogger(__name__)


def bits_within(max_bytes: int, draft: Draft, widths: dict[str, Width], widest_bytes: int) -> dict[str, int]:
    """For the layers in `widths`. `widest_bytes` is the file's length with all of them at 8 bits."""
    network = draft.network
    names = Counter(module for _, module in network.named_modules(remove_duplicate=False))

    def sizes(bits: int) -> list[int]:
        layers = map(network.get_submodule, widths)  # One with two names is stored under both.
        return [names[each] * -(-each.weight.numel() * bits // 8) for each in layers]  # type: ignore[operator]

    rest = widest_bytes + _HEADER_SLACK - sum(sizes(8))
    if (least := rest + sum(sizes(1))) > max_bytes:
        problem = f"is too few: even at 1 bit, except for any layer_bits, the file has {least:,} bytes."
        raise InputError(problem, "low_bit.max_bytes")
    if not widths:
        return {}
    if not draft.is_trained:
        log.warning(
            "Without init_from, max_bytes chooses the bits from untrained weights, which says little."
        )
        for module in (each for each in network.modules() if isinstance(each, _BatchNorm)):
            module.train()  # It has no statistics yet.
    # One bit loses far more than its rounding error says, so it is the last resort.
    options = range(2 if rest + sum(sizes(2)) <= max_bytes else 1, 9)
    data, key = draft.task.data, keyed.derive("sensitivity")
    samples = np.resize(keyed.permutation(key, len(data.all_images)), (_BATCHES, _BATCH_SIZE))
    batches = (data.normalization(make_batch(data.all_images, each).images) for each in samples)
    errors = output_errors(network, widths, options, batches)
    table = np.array([sizes(bits) for bits in options]).T.tolist()
    chosen = least_error_within(list(errors.values()), table, max_bytes - rest)
    return {name: options[place] for name, place in zip(widths, chosen, strict=True)}
