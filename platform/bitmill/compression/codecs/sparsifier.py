"""What the codecs that keep the largest entries share."""

from bitmill.compression.codec import Codec


class Sparsifier(Codec):
    """Keeps about one entry in `ratio`: those of largest magnitude."""

    ratio: float
