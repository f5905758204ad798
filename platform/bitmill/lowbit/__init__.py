"""Low-bit layers for any torch model, and the file that stores them in that few bits."""

from bitmill.lowbit.binary import binarize
from bitmill.lowbit.quantized import quantize

__all__ = ["binarize", "quantize"]
