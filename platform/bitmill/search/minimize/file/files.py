"""The ONNX files of a search's runs: their costs, and their answers in the engine that will run them."""

import hashlib
import io
import statistics
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from bitmill.costs import DOWNLOAD_BYTES, LATENCY, MODEL_BYTES
from bitmill.data.cache import kept, short_hash
from bitmill.data.images import ImageData, Split
from bitmill.data.loader import make_batch
from bitmill.data.photos.unlabelled_test import UnlabelledTest
from bitmill.data.seeding import borrowed_globals
from bitmill.deployment.card_scores import Scores
from bitmill.deployment.exporting import export_weights
from bitmill.inference.formats.onnx_file import OnnxNetwork, gzipped
from bitmill.inference.onnx_import.content import read_content
from bitmill.inference.timing import time_in_turns
from bitmill.models.forward import outputs_of
from bitmill.runs.errors import ExportFailed
from bitmill.runs.folder import Summary
from bitmill.search.minimize.file.likeness import Logits
from bitmill.search.minimize.file.runs import Run
from bitmill.search.minimize.request import Request
from bitmill.training.image_key import image_key
from bitmill.weights.learners import build_learner
from bitmill.weights.own_onnx import open_classifier
from bitmill.weights.reader import read_weights

FILE_COSTS = MODEL_BYTES.name, DOWNLOAD_BYTES.name, LATENCY.name
_FOLDER = ".files"
_BATCH_SIZE = 64


def why_no_file(request: Request) -> str | None:
    """Known before anything is trained. The traced graph is kept for the exports."""
    from bitmill.inference.onnx_export.tracing import trace  # onnx is slow to import.

    experiment = request.baseline.experiment
    if experiment.recipe.output != "classes":
        return "this model gives features, not classes."
    if experiment.own_onnx:
        return None
    with borrowed_globals(), torch.no_grad():
        learner = build_learner(
            experiment.changed({"low_bit": None}), request.planner.data(experiment)
        ).eval()
        try:
            trace(learner.network, learner.task.example, learner.task.architecture)
        except ExportFailed as error:
            return str(error)
    return None


@dataclass(frozen=True)
class Exported:
    """It is exported once, so that the file which is shipped is the one that was measured and tested."""

    request: Request
    run: Run
    path: Path

    @classmethod
    def of(cls, request: Request, run: Run, summary: Summary) -> "Exported":
        """Raises `ExportFailed` or an `InputError`."""
        request.require_paired(summary["scored_on"])
        if own := run.experiment.own_onnx:
            return cls(request, run, own)
        path = request.home / _FOLDER / f"{run.folder.id}-{summary['weights_sha256'][:12]}.onnx"
        if not path.is_file():
            export_weights(read_weights(run.folder.path), path, run.overrides, warns=False)
        return cls(request, run, path)

    @cached_property
    def content(self) -> bytes:
        if self.run.experiment.own_onnx:  # It may be gzipped, or have its weights in another file.
            return read_content(self.path).graph
        return self.path.read_bytes()

    @cached_property
    def download(self) -> bytes:
        return gzipped(self.content)

    @cached_property
    def sha256(self) -> str:
        return hashlib.sha256(self.content).hexdigest()

    def sizes(self, wanted: Iterable[str]) -> dict[str, float]:
        download = {DOWNLOAD_BYTES.name: len(self.download)} if DOWNLOAD_BYTES.name in wanted else {}
        return {MODEL_BYTES.name: len(self.content), **download}

    def logits(self, split: str) -> Logits:
        data = self.request.planner.data(experiment := self.run.experiment)
        images, state = image_key(experiment, data, chosen := getattr(data, split))
        return self._logits((images, split), state, lambda: _batches(data, chosen))

    def scores(self) -> Scores:
        """For its card."""
        data = self.request.planner.data(self.run.experiment)
        sizes = {"training": len(data.all_images), "validation": len(data.val)}
        doubts = [replace(each, example=None).sentence() for each in data.left_out if each.split == "test"]
        return Scores.of(data, self.logits("test").argmax(1), sizes, False, doubts)

    def unlabelled_logits(self, photos: UnlabelledTest) -> Logits:
        data = self.request.planner.data(self.run.experiment)
        state = short_hash(hashlib.sha256(photos.hashes.tobytes()).hexdigest())
        return self._logits((data.test.framing, data.normalization), state, lambda: photos.batches(data))

    def _logits(self, images: object, state: str, batches: Callable[[], Iterator[Tensor]]) -> Logits:
        def compute() -> bytes:
            with borrowed_globals(self.run.experiment.threads), torch.no_grad():
                network = self.network()
                np.save(stream := io.BytesIO(), torch.cat([outputs_of(network, each) for each in batches()]))
            return stream.getvalue()

        return np.load(io.BytesIO(kept(("a file's outputs", self.sha256, images), state, ".npy", compute)))

    def example(self) -> Tensor:
        data = self.request.planner.data(self.run.experiment)
        return data.normalization(make_batch(data.val, np.arange(1)).images).contiguous()

    def network(self) -> nn.Module:
        if self.run.experiment.own_onnx:
            return open_classifier(self.path)
        return OnnxNetwork(self.path, self.content)


def _batches(data: ImageData, split: Split) -> Iterator[Tensor]:
    for start in range(0, len(split), _BATCH_SIZE):
        yield data.normalization(
            make_batch(split, np.arange(start, min(start + _BATCH_SIZE, len(split)))).images
        )


def time_files(files: list[Exported]) -> tuple[list[float], bool]:
    """The milliseconds of one image on one thread, and whether other programs were in the way."""
    with borrowed_globals(1), torch.no_grad():
        calls = [partial(each.network(), each.example()) for each in files]
        for call in calls:
            call()
        timings, was_busy = time_in_turns(calls)
    return list(map(statistics.median, timings)), was_busy
