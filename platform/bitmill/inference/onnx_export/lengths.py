"""How long a model's ONNX file will be, for a budget."""

from dataclasses import replace

import torch
from torch import Tensor

from bitmill.inference.formats.onnx_file import gzipped
from bitmill.inference.onnx_export.candidates import Traced
from bitmill.lowbit.packed import Packed

_SPARE_BYTES, _SPARE_DOWNLOAD_BYTES = 1500, 1000
"""For what `--input pixels` adds, and for a few more words in the header."""


def most_bytes(traced: Traced, packed: Packed) -> int:
    """Whatever its weights and ranges turn out to be, and whichever graph passes the check."""
    generator = torch.Generator().manual_seed(0)

    def any_like(values: Tensor) -> Tensor:
        """Numbers that are neither short nor equal to others."""
        return torch.rand(values.shape, generator=generator) + 0.5 if values.is_floating_point() else values

    levels = {
        key: replace(each, codes=torch.zeros_like(each.codes), step=any_like(each.step))
        for key, each in packed.levels.items()
    }
    state = {key: each if key in levels else any_like(each) for key, each in packed.state.items()}

    def any_range(term: object) -> tuple[float, float]:
        low, high = any_like(torch.empty(2)).tolist()
        return -low, high

    files = traced.candidates(replace(packed, state=state, levels=levels), lambda graph: any_range)
    return max(len(each.content) for each in files) + _SPARE_BYTES


def download_bytes(traced: Traced, packed: Packed) -> int:
    """Of a model whose inputs are float, which has one graph."""
    [file] = traced.candidates(packed, None)
    return len(gzipped(file.content)) + _SPARE_DOWNLOAD_BYTES
