"""Which training images each user sees."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial
from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field, PositiveInt

from bitmill.config.errors import InputError
from bitmill.config.settings import Component, Registry
from bitmill.data import keyed
from bitmill.data.images import ImageData, Owners, Split
from bitmill.exchanges.users import Users

_MOST_DRAWS = 200


class ShardSampler(ABC):
    users: Users
    owned: list[keyed.Indices]
    """Each user's images. Empty if they share them."""

    @abstractmethod
    def samples(self, step: int, user: int) -> keyed.Indices:
        """The user's shard of a step, counted over the whole run."""


def _stretch(
    order_of_lap: Callable[[int], keyed.Indices], count: int, start: int, stop: int
) -> keyed.Indices:
    """A part of the endless sequence of laps through `count` images."""
    laps = range(start // count, (stop - 1) // count + 1)
    return np.concatenate(
        [order_of_lap(lap)[max(0, start - lap * count) : stop - lap * count] for lap in laps]
    )


class _IidSampler(ShardSampler):
    """An epoch that is longer than the training set goes round it, in a new order each time."""

    def __init__(self, users: Users, images: int, steps_per_epoch: int, seed: int) -> None:
        self.users, self._images, self._steps_per_epoch, self._seed = users, images, steps_per_epoch, seed
        self.owned, self._order = [], lru_cache(2)(self._shuffled)

    def _shuffled(self, epoch: int, lap: int) -> keyed.Indices:
        key = keyed.derive("order", self._seed, epoch, *([lap] if lap else []))
        return keyed.permutation(key, self._images) + lap * self._images

    def samples(self, step: int, user: int) -> keyed.Indices:
        epoch, place = divmod(step, self._steps_per_epoch)
        first, shard = place * self.users.batch_size, self.users.shard(user)
        return _stretch(partial(self._order, epoch), self._images, first + shard.start, first + shard.stop)


class _PartitionSampler(ShardSampler):
    """Each user goes round its own images, in a new order each time, whatever the epoch."""

    def __init__(self, users: Users, owned: list[keyed.Indices], seed: int, lap_length: int) -> None:
        """With a `lap_length`, an image has other views in each lap. Without, only in each epoch."""
        self._lap_length = lap_length
        self.users, self.owned, self._seed = replace(users, images=tuple(map(len, owned))), owned, seed
        self._order = lru_cache(2 * users.count)(self._shuffled)

    def _shuffled(self, user: int, lap: int) -> keyed.Indices:
        own = self.owned[user]
        return (
            own[keyed.permutation(keyed.derive("own order", self._seed, user, lap), len(own))]
            + lap * self._lap_length
        )

    def samples(self, step: int, user: int) -> keyed.Indices:
        size, count = self.users.size(user), len(self.owned[user])
        return _stretch(partial(self._order, user), count, step * size, (step + 1) * size)


class Partition(Component):
    @abstractmethod
    def owned(self, train: Split, users: int, seed: int) -> list[keyed.Indices]:
        """Each user's images."""

    def with_unlabelled(self, data: ImageData, owned: list[keyed.Indices], seed: int) -> list[keyed.Indices]:
        """Each user's rows of `all_images`. Unlabelled ones have no class, and are dealt at random."""
        rest = np.setdiff1d(np.arange(len(data.all_images)), data.labelled_rows)
        dealt = np.array_split(
            rest[keyed.permutation(keyed.derive("unlabelled owners", seed), len(rest))], len(owned)
        )
        return [
            np.concatenate([data.labelled_rows[own], more]) for own, more in zip(owned, dealt, strict=True)
        ]

    def sampler(
        self, users: Users, train: Split, steps_per_epoch: int, seed: int, repeats: bool = False
    ) -> ShardSampler:
        """`repeats` says that an epoch may go round the images many times."""
        return _PartitionSampler(users, self.owned(train, users.count, seed), seed, len(train) * repeats)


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

    def sampler(
        self, users: Users, train: Split, steps_per_epoch: int, seed: int, repeats: bool = False
    ) -> ShardSampler:
        return _IidSampler(users, len(train), steps_per_epoch, seed)


class Shards(Partition):
    """The images are sorted by class and cut into equal shards, and each user gets a few at random."""

    name: ClassVar[str] = "shards"

    per_user: PositiveInt = 2
    """How many shards each user gets. With 2, most users hold two classes."""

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

    def with_unlabelled(self, data: ImageData, owned: list[keyed.Indices], seed: int) -> list[keyed.Indices]:
        if (owners := data.all_images.owners) is None or owners.names != self.owners(data.train).names:
            problem = "is natural, and some unlabelled images belong to no user who has labels."
            raise InputError(f"{problem} Use iid.", "exchange.partition")
        return self.owned(data.all_images, len(owned), seed)


def _by_class(labels: keyed.Indices, seed: int) -> keyed.Indices:
    shuffled = keyed.permutation(keyed.derive("owners", seed), len(labels))
    return shuffled[np.argsort(labels[shuffled], kind="stable")]


class Dirichlet(Partition):
    """Each user owns some of the images, with its own mix of classes."""

    name: ClassVar[str] = "dirichlet"

    alpha: Annotated[float, Field(ge=0.001, le=1e6)] = 0.5
    """How alike the users' mixes of classes are. 0.1 is a severe skew, and 100 is nearly none."""
    min_images: PositiveInt = 2
    """The fewest images that a user may own. The shares are drawn again until all have this many."""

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
