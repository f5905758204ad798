"""Cutting a model's flat vector into buckets, which are exchanged one by one and on several servers.

Each tensor is coded alone, with noise that follows from its place, and a message has no header. So the
buckets' messages, one after another, are the whole model's, wherever the cuts are.
"""

import math
from dataclasses import dataclass, replace
from itertools import pairwise

from bitmill.compression.scheme import Scheme

_USUAL_ENTRIES = 2**20
# With fewer, the shards' loads would be uneven. Each one more costs every worker a call.
_BUCKETS_PER_SHARD = 8


@dataclass(frozen=True, eq=False)
class Bucket:
    scheme: Scheme
    """As if it were a model of its own."""
    span: slice
    """Its entries in the whole flat vector."""
    places: range
    """The tensors that those belong to."""
    number: int = 0
    shard: int = 0


def whole_bucket(scheme: Scheme) -> Bucket:
    return Bucket(scheme, slice(0, scheme.size), range(len(scheme.shapes)))


def cut_into_buckets(scheme: Scheme, shards: int) -> list[Bucket]:
    """In the model's order. The largest are dealt out first, each to the shard that has the least."""
    is_plain = scheme.codec.lossless and not scheme.compressed_sizes
    buckets, loads = (_cut_evenly if is_plain else _cut_between_tensors)(scheme, shards), [0] * shards
    for number, bucket in sorted(enumerate(buckets), key=lambda each: -each[1].scheme.size):
        shard = loads.index(min(loads))
        loads[shard] += bucket.scheme.size
        buckets[number] = replace(bucket, number=number, shard=shard)
    return buckets


def _cut_evenly(scheme: Scheme, shards: int) -> list[Bucket]:
    """Plain floats can be cut within a tensor too."""
    count, buckets = shards * math.ceil(scheme.size / (shards * _USUAL_ENTRIES)), []
    for start, stop in pairwise(sorted({number * scheme.size // count for number in range(count + 1)})):
        places = [place for place, span in enumerate(scheme.spans) if span.start < stop and span.stop > start]
        own = replace(scheme, shapes=((stop - start,),))
        buckets.append(Bucket(own, slice(start, stop), range(places[0], places[-1] + 1)))
    return buckets


def _cut_between_tensors(scheme: Scheme, shards: int) -> list[Bucket]:
    """From the end, where the backward pass starts, so that the smallest bucket is the last to be sent."""
    enough = min(_USUAL_ENTRIES, scheme.size / (_BUCKETS_PER_SHARD * shards) if shards > 1 else math.inf)
    buckets, stop = list[Bucket](), len(scheme.shapes)
    for start in reversed(range(stop)):
        span = slice(scheme.spans[start].start, scheme.spans[stop - 1].stop)
        if span.stop - span.start >= enough or not start:
            own = replace(scheme, shapes=scheme.shapes[start:stop], places=tuple(range(start, stop)))
            buckets.insert(0, Bucket(own, span, range(start, stop)))
            stop = start
    return buckets
