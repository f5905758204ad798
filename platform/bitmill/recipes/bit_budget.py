"""`max_bytes`: each layer's bits, chosen before the run starts."""

import logging
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np
from torch.nn.modules.batchnorm import _BatchNorm

from bitmill.config.errors import InputError
from bitmill.data import keyed
from bitmill.data.loader import make_batch
from bitmill.lowbit.layers import first_names
from bitmill.lowbit.mixed_precision import least_error_within, output_errors
from bitmill.lowbit.packed import Packed, plain_copy
from bitmill.lowbit.widths import Width
from bitmill.recipes.low_bit import Draft
from bitmill.runs.errors import ExportFailed

_BATCHES, _BATCH_SIZE = 16, 8
_HEADER_SLACK = 32
"""For a longer seed in the file's header."""

log = logging.getLogger(__name__)


def bits_within(
    max_bytes: int,
    draft: Draft,
    widest: Packed,
    layers: list[str],
    errors_of: Callable[[range], dict[str, list[float]]],
    is_for_onnx: bool,
) -> dict[str, int]:
    """For those layers, so that the ONNX file fits, or also the packed one. `widest` has them at 8 bits."""
    network, longest = draft.network, _longest_file(draft, widest, is_for_onnx)
    names = Counter(module for _, module in network.named_modules(remove_duplicate=False))

    def sizes(bits: int) -> list[int]:
        modules = map(network.get_submodule, layers)  # One with two names is stored under both.
        return [names[each] * -(-each.weight.numel() * bits // 8) for each in modules]  # type: ignore[operator]

    if (least := longest(dict.fromkeys(layers, 1))) > max_bytes:
        problem = f"is too few: even at 1 bit, except for any layer_bits, the file has {least:,} bytes."
        raise InputError(problem, "low_bit.max_bytes")
    if not layers:
        return {}
    # One bit loses far more than its rounding error says, so it is the last resort.
    if (at_two := longest(dict.fromkeys(layers, 2))) <= max_bytes:
        options, spare = range(2, 9), max_bytes - at_two
    else:
        options, spare = range(1, 9), max_bytes - least
    errors, table = list(errors_of(options).values()), np.array([sizes(bits) for bits in options]).T
    # The operators that unpack the weights depend a little on the choice.
    while True:
        places = least_error_within(errors, table.tolist(), int(table[:, 0].sum()) + max(0, spare))
        chosen = {name: options[place] for name, place in zip(layers, places, strict=True)}
        if (excess := longest(chosen) - max_bytes) <= 0:
            return chosen
        spare = int(sum(row[place] - row[0] for row, place in zip(table, places, strict=True))) - excess
        if spare <= 0:
            return dict.fromkeys(layers, options[0])


def _longest_file(draft: Draft, widest: Packed, is_for_onnx: bool) -> Callable[[dict[str, int]], int]:
    """Given bits by layer. A model that torch cannot write as ONNX has only its packed file."""
    from bitmill.inference.onnx_export import lengths  # onnx is slow to import.
    from bitmill.inference.onnx_export.candidates import Traced

    traced, first = None, first_names(draft.network)
    with suppress(ExportFailed):
        traced = Traced(plain_copy(draft.network, widest), draft.task.example, draft.task.architecture)

    def longest(bits: dict[str, int]) -> int:
        levels = {
            key: replace(each, bits=bits.get(first[key.rpartition(".")[0]], each.bits))
            for key, each in widest.levels.items()
        }
        packed = replace(widest, levels=levels)
        own = 0 if is_for_onnx and traced else len(packed.content())
        return max(own, lengths.most_bytes(traced, packed) if traced else 0) + _HEADER_SLACK

    return longest


def sampled_errors(draft: Draft, widths: dict[str, Width], options: range) -> dict[str, list[float]]:
    if not draft.is_trained:
        log.warning(
            "Without init_from, max_bytes chooses the bits from untrained weights, which says little."
        )
        for module in (each for each in draft.network.modules() if isinstance(each, _BatchNorm)):
            module.train()  # It has no statistics yet.
    data, key = draft.task.data, keyed.derive("sensitivity")
    samples = np.resize(keyed.permutation(key, len(data.all_images)), (_BATCHES, _BATCH_SIZE))
    batches = (data.normalization(make_batch(data.all_images, each).images) for each in samples)
    return output_errors(draft.network, widths, options, batches)
