"""The numba kernels. Those that `on_torch` lacks serve every device, on a codec's small arrays."""
# ruff: noqa: F401

from bitmill.compression.kernels.codewords import add_codewords, choose_codewords
from bitmill.compression.kernels.golomb import decode_gaps, encode_gaps
from bitmill.compression.kernels.levels import add_levels, encode_levels
from bitmill.compression.kernels.noise import uniform
from bitmill.compression.kernels.packing import pack, unpack
from bitmill.compression.kernels.segments import segment_maxima, segment_sums
from bitmill.compression.kernels.selection import add_entries, clear_where_sent, distinct_positions, largest
from bitmill.compression.kernels.signs import add_signs, encode_signs
