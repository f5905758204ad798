"""Which training images each user sees."""

from abc import ABC, abstractmethod
from dataclasses import replace
from functools import lru_cache
from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field, PositiveInt

from bitmill.config.errors import InputError
from bitmill.config.settings import Component, Registry
from bitmill.data import keyed
from bitmill.data.images import Owners, Split
from bitmill.training.users import Users

_MOST_DRAWS = 200


class ShardSampler(ABC):
    users: Users

    @abstractmethod
    def samples(self, step: int, user: int) -> keyed.Indices:
        """The user's shard of a step, counted over the whole run."""


class _IidSampler(ShardSampler):
    def __init__(self, users: Users, images: int, steps_per_epoch: int, seed: int) -> None:
        self.users, self._steps_per_epoch = users, steps_per_epoch
        self._order = lru_cache(1)(
            lambda epoch: keyed.permutation(keyed.derive("order", seed, epoch), images)
        )

    def samples(self, step: int, user: int) -> keyed.Indices:
        epoch, place = divmod(step, self._steps_per_epoch)
        return self._order(epoch)[place * self.users.batch_size :][self.users.shard(user)]


class _PartitionSampler(ShardSampler):
    """Each user goes round its own images, in a new order each time, whatever the epoch."""

    def __init__(self, users: Users, owned: list[keyed.Indices], seed: int) -> None:
        self.users, self.owned, self._seed = replace(users, images=tuple(map(len, owned))), owned, seed
        self._order = lru_cache(2 * users.count)(self._shuffled)

    def _shuffled(self, user: int, lap: int) -> keyed.Indices:
        own = self.owned[user]
        return own[keyed.permutation(keyed.derive("own order", self._seed, user, lap), len(own))]

    def samples(self, step: int, user: int) -> keyed.Indices:
        size, count = self.users.size(user), len(self.owned[user])
        start, stop = step * size, (step + 1) * size
        laps = range(start // count, (stop - 1) // count + 1)
        return np.concatenate(
            [self._order(user, lap)[max(0, start - lap * count) : stop - lap * count] for lap in laps]
        )


class Partition(Component):
    @abstractmethod
    def owned(self, train: Split, users: int, seed: int) -> list[keyed.Indices]:
        """Each user's images."""

    def sampler(self, users: Users, train: Split, steps_per_epoch: int, seed: int) -> ShardSampler:
        return _PartitionSampler(users, self.owned(train, users.count, seed), seed)


def _require_images(train: Split, needed: int, what: str) -> None:
    if needed > len(train):
        raise InputError(
            f"{len(train):,} training images cannot be cut into {needed:,} {what}.", "exchange.users"
        )


class Iid(Partition):
    """Every batch is cut into the users' shards. In federated rounds, each user owns an equal random part."""

    name: ClassVar[str] = "iid"

    def owned(self, train: Split, users: int, seed: int) -> list[keyed.Indices]:
        _require_images(train, users, "parts")
        return np.array_split(keyed.permutation(keyed.derive("owners", seed), len(train)), users)

    def sampler(self, users: Users, train: Split, steps_per_epoch: int, seed: int) -> ShardSampler:
        return _IidSampler(users, len(train), steps_per_epoch, seed)


class Shards(Partition):
    """The images are sorted by class and cut into equal shards, and each user gets a few at random."""

    name: ClassVar[str] = "shards"

    per_user: PositiveInt = 2

    def owned(self, train: Split, users: int, seed: int) -> list[keyed.Indices]:
        _require_images(train, users * self.per_user, "shards")
        shards = np.array_split(_by_class(train.labels.numpy(), seed), users * self.per_user)
        dealt = keyed.permutation(keyed.derive("shards", seed), len(shards)).reshape(users, -1)
        return [np.concatenate([shards[place] for place in places]) for places in dealt]


class Natural(Partition):
    """The users that the data names, by `data.user_column` or `data.user_folder`."""

    name: ClassVar[str] = "natural"

    def owners(self, train: Split) -> Owners:
        if (owners := train.owners) is None:
            problem = "is natural, and the data names no users."
            raise InputError(f"{problem} Set data.user_column or data.user_folder.", "exchange.partition")
        return owners

    def owned(self, train: Split, users: int, seed: int) -> list[keyed.Indices]:
        owners = self.owners(train)
        if len(owners.names) != users:
            problem = f"is {users:,}, and the training images belong to {len(owners.names):,}."
            raise InputError(f"{problem} Leave it out.", "exchange.users")
        return np.split(
            np.argsort(owners.of_image, kind="stable"), np.cumsum(np.bincount(owners.of_image))[:-1]
        )


def _by_class(labels: keyed.Indices, seed: int) -> keyed.Indices:
    shuffled = keyed.permutation(keyed.derive("owners", seed), len(labels))
    return shuffled[np.argsort(labels[shuffled], kind="stable")]


class Dirichlet(Partition):
    """Each user owns some of the images, with its own mix of classes."""

    name: ClassVar[str] = "dirichlet"

    alpha: Annotated[float, Field(ge=0.001, le=1e6)] = 0.5
    """0.1 is a severe skew, and 100 is nearly none."""
    min_images: PositiveInt = 2
    """The shares are drawn again while a user has fewer."""

    def owned(self, train: Split, users: int, seed: int) -> list[keyed.Indices]:
        return self.divide(train.labels.numpy(), users, seed)

    def divide(self, labels: keyed.Indices, users: int, seed: int) -> list[keyed.Indices]:
        counts = self._draw_counts(np.bincount(labels), users, seed)
        owners = np.repeat(np.tile(np.arange(users), len(counts)), counts.ravel())
        return np.split(
            _by_class(labels, seed)[np.argsort(owners, kind="stable")], np.cumsum(counts.sum(0))[:-1]
        )

    def _draw_counts(self, class_sizes: keyed.Indices, users: int, seed: int) -> keyed.Indices:
        """By class, then by user."""
        random = np.random.RandomState(keyed.derive("dirichlet", seed) % 2**32)  # Its stream is frozen.
        for _ in range(_MOST_DRAWS):
            # Gamma variates through their logarithms: at a small alpha they underflow to zero.
            shape = len(class_sizes), users
            logs = (
                np.log(random.gamma(self.alpha + 1, size=shape)) - random.exponential(size=shape) / self.alpha
            )
            running = np.cumsum(np.exp(logs - logs.max(1, keepdims=True)), 1)
            cuts = np.round(running / running[:, -1:] * class_sizes[:, None]).astype(np.int64)
            counts = np.diff(cuts, prepend=0)
            if counts.sum(0).min() >= self.min_images:
                return counts
        raise InputError(
            f"in {_MOST_DRAWS} draws, one of the {users:,} users always had fewer than {self.min_images} "
            f"of the {class_sizes.sum():,} images. Use a larger alpha, fewer users or a smaller min_images.",
            "exchange.partition",
        )


PARTITIONS: Registry[Partition] = Registry("partition", [Iid, Dirichlet, Shards, Natural])
