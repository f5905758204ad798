"""A frozen network's features of a data set, computed once and kept on disk."""

import hashlib
import io
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from bitmill.config.errors import InputError
from bitmill.data.cache import cache_entry, data_home
from bitmill.data.images import ImageData, Split
from bitmill.data.keyed import Indices
from bitmill.data.loader import Loader
from bitmill.data.progress import with_progress
from bitmill.data.seeding import borrowed_globals
from bitmill.exchanges.group import WorkerGroup
from bitmill.experiment.schema import Experiment
from bitmill.labels.choice import seeded_typical_order
from bitmill.labels.embedding import Matrix, embed
from bitmill.recipes.feature_probes import FeaturesAlone, FittedClassifier
from bitmill.runs.checkpoints import weights_sha256
from bitmill.runs.files import json_bytes, read_json, replacing
from bitmill.tf32 import without_tf32
from bitmill.training.image_key import image_key
from bitmill.training.job import Job
from bitmill.training.replicas.replica import open_loader
from bitmill.weights.learners import build_learner, place_learner
from bitmill.weights.pretrained import with_low_bit_state
from bitmill.weights.starting import StartingWeights

_REVISION = 2
"""Raise it when what is cached changes."""
_BATCH_SIZE, _PIXEL_SIDE = 64, 16
_HASH_BYTES = 32


@dataclass(frozen=True)
class FeatureCache:
    experiment: Experiment
    data: ImageData
    loader: Loader
    learner: FittedClassifier | None
    """Without one, an image's features are its pixels, averaged down to 16 by 16."""

    @classmethod
    def of_start(
        cls,
        experiment: Experiment,
        data: ImageData,
        loader: Loader,
        start: StartingWeights | None,
        device: torch.device,
    ) -> Self:
        """With the features of any recipe's starting weights."""
        if start is None:
            return cls(experiment, data, loader, None)
        probe = experiment.reset((*FeaturesAlone.ignored_keys, "low_bit")).changed(
            {"recipe": FeaturesAlone()}
        )
        with borrowed_globals():
            learner = place_learner(build_learner(probe, data, with_low_bit_state(start)), probe, device)
        return cls(experiment, data, loader, cast(FittedClassifier, learner))

    def features(self, name: str = "all_images") -> Matrix:
        """Of the split of that name in `data`."""
        split = getattr(self.data, name)
        return self._cached(name, split, lambda: self._batches(split))

    def embedding(self) -> Matrix:
        """Of all training images, as are the neighbours."""
        return self._cached("embedding", self.data.all_images, lambda: [embed(self.features())])

    def neighbours(self, count: int) -> Indices:
        from bitmill.labels.propagation import nearest_neighbours  # SciPy is slow to import.

        return self._cached(
            f"{count} neighbours",
            self.data.all_images,
            lambda: [nearest_neighbours(self.embedding(), count)],
        )

    def _batches(self, split: Split) -> Iterator[Matrix]:
        starts = range(0, len(split), _BATCH_SIZE)
        steps = ([np.arange(start, min(start + _BATCH_SIZE, len(split)))] for start in starts)
        for [batch] in with_progress(
            self.loader.batches(split, steps), len(split), "Taking features of", len(starts)
        ):
            features = self._of(self.data.normalization(batch.images))
            if not features.isfinite().all():
                raise InputError("gives features that are not finite.", "init_from")
            yield features.cpu().numpy()

    def _of(self, images: Tensor) -> Tensor:
        if self.learner:
            with without_tf32():  # Runs on CPUs and on GPUs share the cache.
                return self.learner.features(images)
        height, width = (min(side, _PIXEL_SIDE) for side in images.shape[2:])
        return functional.adaptive_avg_pool2d(images, (height, width)).flatten(1)

    @cached_property
    def _network(self) -> object:
        return self.learner and (
            weights_sha256(self.learner.body_state()),
            self.experiment.model.identity(),
            self.experiment.group_norm,
        )

    def _cached(self, name: str, split: Split, parts: Callable[[], Iterable[NDArray[Any]]]) -> NDArray[Any]:
        """The parts joined, mapped from their file. It is replaced when the data changes."""
        (source, revision, normalization), state = image_key(self.experiment, self.data, split)
        subject = _REVISION, source, revision, self._network, normalization
        try:
            with cache_entry((subject, name), state, ".npy") as file:
                if not _is_whole(file):
                    _write(file, len(split), parts())
                return np.load(file, "c")
        except OSError as error:
            problem = f"cannot keep features in {data_home()}: {error.strerror}."
            raise InputError(f"{problem} BITMILL_DATA names another folder.") from None


def typical_rows(
    job: Job, group: WorkerGroup, data: ImageData, start: StartingWeights | None, count: int
) -> Indices:
    """Another processor might round the features otherwise, so a resume reads the first attempt's choice."""
    experiment, file = job.experiment, job.attempt.folder.path / "labelled.json"
    rows = (read_json(file) or {}).get("rows") if group.leads else None
    if group.leads and rows is None:
        with open_loader(experiment, data, group.device) as loader:
            points = FeatureCache.of_start(experiment, data, loader, start, group.device).embedding()
        rows = seeded_typical_order(points, data.labelled_rows, count, experiment.seed).tolist()
        job.attempt.write(file, json_bytes({"rows": rows}, indent=None))
    return np.array(group.from_leader(rows))


def _write(file: Path, rows: int, parts: Iterable[NDArray[Any]]) -> None:
    """As `np.save` would, without holding all in memory, and followed by a hash."""
    digest = hashlib.sha256()
    with replacing(file) as stream:
        for place, part in enumerate(parts):
            header = io.BytesIO()
            if place == 0:
                layout = {"descr": part.dtype.str, "fortran_order": False, "shape": (rows, part.shape[1])}
                np.lib.format.write_array_header_1_0(header, layout)
            for content in (header.getbuffer(), np.ascontiguousarray(part).data):
                stream.write(content)
                digest.update(content)
        stream.write(digest.digest())


def _is_whole(file: Path) -> bool:
    if not file.exists() or file.stat().st_size <= _HASH_BYTES:
        return False
    content = np.memmap(file, np.uint8, "r")
    return hashlib.sha256(content[:-_HASH_BYTES].data).digest() == content[-_HASH_BYTES:].tobytes()
