"""`.safetensors`: the packed file, which any model can have."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar

import safetensors.torch
from torch import nn

from bitmill.inference.formats.format import Draft, Format, Original
from bitmill.lowbit.packed import Packed, is_safetensors, read_packed


class PackedFile(Format):
    ending: ClassVar[str] = ".safetensors"
    called: ClassVar[str] = "a packed file"

    def recognises(self, file: Path) -> bool:
        """By its content, since other programs give such files any name."""
        return is_safetensors(file)

    def open(self, file: Path) -> Packed | Mapping[str, Any]:
        return read_packed(file) or safetensors.torch.load_file(file)

    def drafts(self, original: Original) -> Iterator[Draft]:
        yield Draft(original.packed.content())

    def timed_in(self, network: nn.Module) -> str:
        from bitmill.inference.xnor import suits_xnor  # It imports numba, which is slow.

        return "xnor" if suits_xnor(network) else "torch"
