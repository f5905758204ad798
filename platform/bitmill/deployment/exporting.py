"""Exporting trained weights in any format, and checking the file as it is read back."""

import logging
import os
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from bitmill.config.errors import InputError, located
from bitmill.config.sources import Overrides, expand_path, read_source
from bitmill.data import keyed
from bitmill.data.images import ImageData
from bitmill.data.keyed import Indices
from bitmill.data.loader import make_batch
from bitmill.data.seeding import borrowed_globals
from bitmill.deployment.pixel_input import agreement_on_photos, check_preparation, preparation_for
from bitmill.inference.formats.format import Draft, Format, Original, is_identical
from bitmill.inference.formats.onnx_file import GzippedOnnxFile, OnnxNetwork
from bitmill.inference.formats.registry import PACKED, format_named
from bitmill.lowbit.packed import Packed
from bitmill.models.forward import outputs_of
from bitmill.runs.errors import ExportFailed
from bitmill.runs.files import replacing
from bitmill.weights.model_file import about_model
from bitmill.weights.reader import Checkpoint, PackedWeights, Weights, read_file
from bitmill.weights.scored_images import data_for, training_images
from bitmill.weights.seen_images import note_export
from bitmill.weights.trained import Trained

_MOST_IMAGES, _MOST_PIXELS = 256, 5_000_000
_CALIBRATION_IMAGES, _CALIBRATION_BATCHES = 256, 16
_USUAL_AGREEMENT = 0.98
_WEIGHTS_ONLY = "Only its weights are low-bit, so the file is small, but computes in float."

log = logging.getLogger(__name__)


def export_target(output: str | os.PathLike[str], option: str) -> Path:
    format_named(target := expand_path(os.fspath(output), Path()), option)
    return target.absolute()


def names_data(overrides: Overrides) -> bool:
    return any(each.target[0] == "data" for each in read_source({}, overrides).overrides)


def export_weights(
    weights: Weights,
    target: Path,
    overrides: Overrides = (),
    form: Literal["float", "qdq"] | None = None,
    takes_pixels: bool = False,
    warns: bool = True,
) -> dict[str, Any]:
    """Returns what `bitmill.export` does. Without `warns`, the caller measures and scores the file itself."""
    run = Trained.of(weights, overrides, needs_data=names_data(overrides))
    if not isinstance(weights, Checkpoint | PackedWeights) or weights.format is format_named(target):
        raise InputError(f"{weights.file} is no run or checkpoint of bitmill's, so it cannot be packed.")

    def network_of(packed: Packed) -> nn.Module:
        return _as_read(PackedWeights(weights.file, PACKED, packed.about, packed), run)

    with borrowed_globals(), torch.no_grad(), located(run.origins):
        run.experiment.model.require_torch(run.framing.shape, len(run.classes))
        learner = run.cpu_learner()
        if not learner.low_bit.is_whole():
            log.warning("These weights are from before the recipe had converted all of its layers.")
        if isinstance(weights, PackedWeights):
            packed = weights.packed
        else:
            packed = Packed.of(learner.network, about_model(run.experiment, run.about))
        if form == "qdq" and not packed.levels:
            first = "bitmill run EXPERIMENT recipe=post-training recipe.bits=8 init_from=THIS_RUN"
            raise InputError(f"needs low-bit layers, and this model has none. First run: {first}", "--qdq")
        data = _own_data(weights, overrides, is_needed=names_data(overrides))
        preparation = preparation_for(run, data) if takes_pixels else None
        checked = data or run.example_data()
        images = checked.normalization(make_batch(checked.val, samples := _samples_to_check(checked)).images)
        expected = outputs_of(learner.network, images)
        calibration = _calibration_batches(data) if data else None
        original = Original(
            packed, network_of, images, expected, calibration, learner.task.architecture, form, preparation
        )
        try:
            draft, network, got = _write(original, run, target)
        except OSError as error:
            raise InputError(f"cannot write {target}: {error.strerror}.", "-o") from None
    note_export(weights.file, run.about)
    state = packed.with_float_inputs().state
    floats = sum(each.numel() for each in state.values() if each.is_floating_point())
    agreeing = int((got.argmax(1) == expected.argmax(1)).sum())
    if warns and agreeing < _USUAL_AGREEMENT * len(images):
        changed = f"The file changes the answer for {len(images) - agreeing} of {len(images)} images."
        log.warning("%s Score it with bitmill eval before you publish.", changed)
    check: dict[str, Any] = {
        "images": len(images),
        "agreeing": agreeing,
        "largest_difference": float((got - expected).abs().max()),
        "source": "validation" if data else "noise",
    }
    if preparation and isinstance(network, OnnxNetwork) and (files := checked.val.subset(samples).files):
        check["pixels"] = agreement_on_photos(network, preparation.framing, files, got)
    if warns:
        _warn_of_budgets(run, target, len(draft.content))
    sizes = {"bytes": len(draft.content), "float_bytes": 4 * floats}
    result = {"file": str(target), **sizes, "check": check, **draft.report}
    if result.get("float_layers") and not packed.input_bits:
        result |= {"float_layers": {}, "notices": [_WEIGHTS_ONLY]}
    return result


def _warn_of_budgets(run: Trained, target: Path, length: int) -> None:
    is_for_onnx = getattr(run.experiment.low_bit, "max_bytes_of", None) == "onnx"
    for key in () if is_for_onnx and format_named(target) is PACKED else ("max_bytes", "max_download_bytes"):
        if length > (budget := getattr(run.experiment.low_bit, key, None) or length):
            is_misplaced = key != "max_bytes" and not isinstance(format_named(target), GzippedOnnxFile)
            remedy = f" That budget is for a {GzippedOnnxFile.ending} file." if is_misplaced else ""
            log.warning("%s", f"The file has {length:,} bytes, and its run's {key} is {budget:,}.{remedy}")


def _as_read(weights: Weights, run: Trained) -> nn.Module:
    """By way of the file's own header, as a reader would. Only a plug-in's code is the run's."""
    return Trained.of(weights, run.named_plugins() if weights.needs_model else ()).cpu_learner().network


def _write(original: Original, run: Trained, target: Path) -> tuple[Draft, nn.Module, Tensor]:
    """The first draft that passes its check, its network as it is read back, and that one's outputs."""
    kind, images, expected = format_named(target), original.images, original.outputs
    # Another engine's check is loose, so what it starts from gets an exact one.
    if kind.is_standalone:
        got = outputs_of(original.network_of(original.packed), images)
        if not is_identical(expected, got):
            raise _differing(PACKED, expected, got)
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".export-", dir=target.parent) as scratch:
        file = Path(scratch, f"model{kind.ending}")
        for draft in kind.drafts(original):
            file.write_bytes(draft.content)
            try:
                got = outputs_of(network := _as_read(read_file(file), run), images)
                is_accepted = draft.accepts(expected, got)
                if is_accepted and original.preparation and isinstance(network, OnnxNetwork):
                    check_preparation(network, original.preparation)
            except InputError as error:
                raise ExportFailed(error.problem.replace(str(file), "this model")) from None
            if is_accepted:
                with replacing(target) as stream:
                    stream.write(draft.content)
                return draft, network, got
    raise _differing(kind, expected, got)


def _own_data(weights: Weights, overrides: Overrides, is_needed: bool) -> ImageData | None:
    """Its training images, if they are at hand, and its validation images."""
    try:
        trained = Trained.of(weights, overrides, needs_data=True)
        with located(trained.origins):
            return replace(data_for(trained, "val"), train=training_images(trained))
    except InputError as error:
        if is_needed:
            raise
        cause = str(InputError(error.problem, error.key)).partition("\n")[0]
        log.info("The file is checked on noise, since the run's data is not at hand. %s", cause)
        return None


def _samples_to_check(data: ImageData) -> Indices:
    count = min(len(data.val), _MOST_IMAGES, max(2, _MOST_PIXELS // int(np.prod(data.image_shape))))
    return np.arange(count) * len(data.val) // count


def _calibration_batches(data: ImageData) -> Iterator[Tensor]:
    """Never of the images that the file is then checked or scored on."""
    order = keyed.permutation(keyed.derive("ranges"), len(data.train))[:_CALIBRATION_IMAGES]
    for samples in np.array_split(order, min(len(order), _CALIBRATION_BATCHES)):
        yield data.normalization(make_batch(data.train, samples).images)


def _differing(kind: Format, expected: Tensor, got: Tensor) -> ExportFailed:
    is_alike = got.shape == expected.shape
    how = f"by up to {float((got - expected).abs().max()):.3g}" if is_alike else "in shape"
    return ExportFailed(
        f"as {kind.called}, its outputs differ from the checkpoint's {how}, so nothing was written."
    )
