"""`bitmill export`."""

import logging
import os
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from bitmill.config.errors import InputError, located
from bitmill.config.sources import Overrides, expand_path, read_source
from bitmill.data import keyed
from bitmill.data.images import CPU, ImageData
from bitmill.data.loader import make_batch
from bitmill.data.seeding import borrowed_globals
from bitmill.inference.agreement import Tolerance, comparison, is_identical
from bitmill.inference.onnx_session import OnnxNetwork, is_onnx, require_packages
from bitmill.lowbit.packed import Packed, is_quantizer_state, pack
from bitmill.recipes.recipe import Learner
from bitmill.runs.errors import ExportFailed
from bitmill.runs.files import replacing
from bitmill.weights.learners import place_learner
from bitmill.weights.model_file import about_model
from bitmill.weights.scored_images import data_for, training_images
from bitmill.weights.seen_images import note_export
from bitmill.weights.trained import Trained, open_trained

_MOST_IMAGES, _MOST_PIXELS = 256, 5_000_000
_CALIBRATION_IMAGES, _CALIBRATION_BATCHES = 256, 16
_USUAL_AGREEMENT = 0.98

log = logging.getLogger(__name__)


def export_target(output: str | os.PathLike[str], option: str) -> Path:
    target = expand_path(os.fspath(output), Path()).absolute()
    if target.suffix.lower() not in (".safetensors", ".onnx"):
        raise InputError(f"'{output}' must end in .safetensors or .onnx.", option)
    if is_onnx(target):
        require_packages("onnx", "onnxscript", "onnxruntime", key=option)
    return target


def export(
    run_or_file: str | os.PathLike[str],
    output: str | os.PathLike[str],
    overrides: Overrides = (),
    *,
    as_float: bool = False,
) -> dict[str, Any]:
    """Write a trained model to one file, in which a 4-bit weight takes 4 bits and a binary weight one.

    The file is read back, and is kept only if it gives the same answers as the checkpoint.

    Args:
        run_or_file: A run folder or a checkpoint. For ONNX, an exported file will do too.
        output: A file that ends in `.safetensors` or `.onnx`.
        overrides: `model=file.py:function`, if a file outside its run folder needs a plug-in, and
            `data.root=...`, if the run's images are elsewhere now.
        as_float: Let an ONNX file store and compute everything in float32, as the checkpoint does.

    Returns:
        The `file`, its `bytes`, the `float_bytes` of the same weights, and the result of the `check`.
        For ONNX, `integer_layers` lists the layers that run on integers, `float_layers` says why each other
        layer of a low-bit model does not, and `is_fallback` is true if a faster graph failed the check.

    Raises:
        InputError: The weights cannot be read, or the file cannot be written.
        ExportFailed: The file did not behave like the model, and was not kept.

    Example:
        >>> run = bitmill.run("quickstart", {"epochs": 1}, local=True)["run_dir"]
        >>> bitmill.export(run, "model.safetensors")["check"]["largest_difference"]
        0.0
    """
    target = export_target(output, "-o")
    if as_float and not is_onnx(target):
        raise InputError("is for .onnx files.", "--float")
    typed = read_source({}, overrides).overrides
    if fixed := [each for each in typed if each.target not in (("model",), ("data", "root"))]:
        raise InputError("cannot be changed in an export.", ".".join(fixed[0].path), fixed[0].origin)
    names_data = any(each.target[0] == "data" for each in typed)
    trained = open_trained(run_or_file, overrides, needs_data=names_data)
    if trained.checkpoint is None or trained.onnx or (trained.packed and not is_onnx(target)):
        raise InputError(f"{trained.file} is no run or checkpoint of bitmill's, so it cannot be packed.")
    with borrowed_globals(), torch.no_grad(), located(trained.origins):
        learner = _learner(trained, trained)
        if not learner.low_bit.is_whole():
            log.warning("These weights are from before the recipe had converted all of its layers.")
        data = _own_data(run_or_file, overrides, is_needed=names_data)
        images = _images_to_check(data or trained.noise_data())
        expected = learner.network(images)
        about = trained.checkpoint if trained.packed else about_model(trained.experiment, trained.checkpoint)
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(prefix=".export-", dir=target.parent) as scratch:
                draft = Path(scratch, "model.safetensors")
                draft.write_bytes(
                    trained.file.read_bytes() if trained.packed else pack(learner.network, about)
                )
                # By way of the file's own header, as a reader would. Only a plug-in's code is the run's.
                plugins = {plugin.role: plugin.reference for plugin in trained.experiment.model.plugins()}
                reopened = open_trained(draft, plugins, needs_data=False)
                if not is_identical(expected, got := _learner(reopened, trained).network(images)):
                    raise _differing("the packed file", expected, got)
                layers: dict[str, Any] = {}
                if is_onnx(target):
                    draft = draft.with_suffix(".onnx")
                    got, layers = _write_onnx(reopened, draft, images, expected, data, as_float)
                with replacing(target) as file:
                    file.write(draft.read_bytes())
        except OSError as error:
            raise InputError(f"cannot write {target}: {error.strerror}.", "-o") from None
    note_export(trained.file, trained.checkpoint)
    floats = sum(
        each.numel()
        for key, each in learner.network.state_dict().items()
        if torch.is_tensor(each) and each.is_floating_point() and not is_quantizer_state(key)
    )
    check: dict[str, Any] = comparison(expected, got) | {"source": "validation" if data else "noise"}
    if check["agreeing"] < _USUAL_AGREEMENT * check["images"]:
        changed = f"{check['images'] - check['agreeing']} of {check['images']} images"
        log.warning(
            "The file changes the answer for %s. Score it with bitmill eval before you publish.", changed
        )
    return {
        "file": str(target),
        "bytes": target.stat().st_size,
        "float_bytes": 4 * floats,
        "check": check,
    } | layers


def _learner(weights: Trained, run: Trained) -> Learner:
    """In the run's memory layout, which picks the convolutions' kernels, and so their rounding."""
    return place_learner(weights.learner(weights.noise_data()), run.experiment, CPU)


def _write_onnx(
    trained: Trained, file: Path, images: Tensor, expected: Tensor, data: ImageData | None, as_float: bool
) -> tuple[Tensor, dict[str, Any]]:
    """The fastest graph that passes the check. Returns its outputs, and how its layers compute."""
    from bitmill.inference.onnx_export.candidates import float_candidate, packed_candidates

    packed, network = cast(Packed, trained.packed), _learner(trained, trained).network
    tolerance = Tolerance.of_rounding(network, images, expected) if packed.input_bits else Tolerance()
    if as_float or not packed.levels:
        candidates = iter([float_candidate(network, images, packed.about)])
    else:
        plain = _learner(replace(trained, packed=packed.with_float_inputs()), trained).network
        candidates = packed_candidates(plain, packed, images, _calibration_batches(data) if data else None)
    for candidate in candidates:
        file.write_bytes(candidate.content)
        try:
            got = OnnxNetwork(file)(images)
        except InputError as error:
            raise ExportFailed(error.problem.replace(str(file), "this model")) from None
        if tolerance.accepts(expected, got, candidate.rounds_more):
            return got, {
                key: getattr(candidate, key) for key in ("integer_layers", "float_layers", "is_fallback")
            }
    raise _differing("onnxruntime", expected, got)


def _own_data(run_or_file: str | os.PathLike[str], overrides: Overrides, is_needed: bool) -> ImageData | None:
    """Its training images, if they are at hand, and its validation images."""
    try:
        trained = open_trained(run_or_file, overrides, needs_data=True)
        with located(trained.origins):
            return replace(data_for(trained, "val"), train=training_images(trained))
    except InputError as error:
        if is_needed:
            raise
        cause = str(InputError(error.problem, error.key)).partition("\n")[0]
        log.info("The file is checked on noise, since the run's data is not at hand. %s", cause)
        return None


def _images_to_check(data: ImageData) -> Tensor:
    count = min(len(data.val), _MOST_IMAGES, max(2, _MOST_PIXELS // int(np.prod(data.image_shape))))
    return data.normalization(make_batch(data.val, np.arange(count) * len(data.val) // count).images)


def _calibration_batches(data: ImageData) -> Iterator[Tensor]:
    """Never of the images that the file is then checked or scored on."""
    order = keyed.permutation(keyed.derive("ranges"), len(data.train))[:_CALIBRATION_IMAGES]
    for samples in np.array_split(order, min(len(order), _CALIBRATION_BATCHES)):
        yield data.normalization(make_batch(data.train, samples).images)


def _differing(what: str, expected: Tensor, got: Tensor) -> ExportFailed:
    is_alike = got.shape == expected.shape
    how = f"by up to {float((got - expected).abs().max()):.3g}" if is_alike else "in shape"
    return ExportFailed(f"the outputs of {what} differ from the checkpoint's {how}, so nothing was written.")
