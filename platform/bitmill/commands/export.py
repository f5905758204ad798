"""`bitmill export`."""

import logging
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bitmill.commands.evaluate import data_for
from bitmill.config.errors import InputError, located
from bitmill.config.sources import Overrides, expand_path
from bitmill.data.images import CPU
from bitmill.data.loader import make_batch
from bitmill.data.seeding import borrowed_globals
from bitmill.inference import onnx_file
from bitmill.inference.trained import Trained, open_trained
from bitmill.lowbit.packed import is_quantizer_state, pack
from bitmill.runs.errors import ExportFailed
from bitmill.runs.files import replacing
from bitmill.training.learners import place_learner
from bitmill.training.model_file import about_model

_MOST_IMAGES, _MOST_PIXELS = 256, 5_000_000

log = logging.getLogger(__name__)


def export_target(output: str | os.PathLike[str], option: str) -> Path:
    target = expand_path(os.fspath(output), Path()).absolute()
    if target.suffix.lower() not in (".safetensors", ".onnx"):
        raise InputError(f"'{output}' must end in .safetensors or .onnx.", option)
    if target.suffix.lower() == ".onnx":
        onnx_file.require_packages()
    return target


def export(
    run_or_file: str | os.PathLike[str], output: str | os.PathLike[str], overrides: Overrides = ()
) -> dict[str, Any]:
    """Write a run's best weights with each at its own width, or as ONNX.

    The file takes its place only after it has been read back and has given the checkpoint's answers.

    Args:
        run_or_file: A run folder or a checkpoint. For ONNX, an exported file will do too.
        output: A file that ends in `.safetensors` or `.onnx`.
        overrides: `model=file.py:function`, if a file outside its run folder needs a plug-in.

    Returns:
        The `file`, its `bytes`, the `float_bytes` of the same weights, and the result of the `check`.

    Raises:
        InputError: The weights cannot be read, or the file cannot be written.
        ExportFailed: The file did not behave like the model, and was not kept.

    Example:
        >>> run = bitmill.run("quickstart", {"epochs": 1}, local=True)["run_dir"]
        >>> bitmill.export(run, "model.safetensors")["check"]["largest_difference"]
        0.0
    """
    target = export_target(output, "-o")
    kind = target.suffix.lower()
    trained = open_trained(run_or_file, overrides, needs_data=False)
    if typed := [each for each in trained.source.overrides if each.target != ("model",)]:
        raise InputError("cannot be changed in an export.", ".".join(typed[0].path), typed[0].origin)
    if trained.checkpoint is None or (trained.packed and kind != ".onnx"):
        raise InputError(f"{trained.file} is no run or checkpoint of bitmill's, so it cannot be packed.")
    with borrowed_globals(), torch.no_grad(), located(trained.origins):
        learner = place_learner(trained.learner(trained.noise_data()), trained.experiment, CPU)
        if not learner.low_bit.is_whole():
            log.warning("These weights are from before the recipe had converted all of its layers.")
        images, source = _images_to_check(run_or_file, overrides, trained)
        expected = learner.network(images)
        about = trained.checkpoint if trained.packed else about_model(trained.experiment, trained.checkpoint)
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(prefix=".export-", dir=target.parent) as scratch:
                draft = Path(scratch, "model.safetensors")
                draft.write_bytes(
                    trained.file.read_bytes() if trained.packed else pack(learner.network, about)
                )
                reloaded = _reload(trained, draft)
                check = _compare(expected, reloaded(images), _is_identical, "the packed file")
                if kind == ".onnx":
                    draft = draft.with_suffix(kind)
                    onnx_file.write(reloaded, images, about, draft)
                    is_close = onnx_file.tolerance(reloaded)
                    check = _compare(expected, onnx_file.run(draft, images), is_close, "onnxruntime")
                with replacing(target) as file:
                    file.write(draft.read_bytes())
        except OSError as error:
            raise InputError(f"cannot write {target}: {error.strerror}.", "-o") from None
    state = learner.network.state_dict().items()
    floats = sum(
        each.numel()
        for key, each in state
        if torch.is_tensor(each) and each.is_floating_point() and not is_quantizer_state(key)
    )
    return {
        "file": str(target),
        "bytes": target.stat().st_size,
        "float_bytes": 4 * floats,
        "check": check | {"source": source},
    }


def _reload(trained: Trained, file: Path) -> torch.nn.Module:
    """By way of the file's own header, as a reader would. Only a plug-in's code is taken from the run."""
    named = {plugin.role: plugin.reference for plugin in trained.experiment.model.plugins()}
    again = open_trained(file, named, needs_data=False)
    return place_learner(again.learner(again.noise_data()), trained.experiment, CPU).network


def _images_to_check(
    run_or_file: str | os.PathLike[str], overrides: Overrides, trained: Trained
) -> tuple[Tensor, str]:
    try:
        data, source = data_for(open_trained(run_or_file, overrides, needs_data=True), "val"), "validation"
    except InputError as error:
        log.info(
            "The check uses noise, since the run's data is not at hand: %s", error.problem.partition("\n")[0]
        )
        data, source = trained.noise_data(), "noise"
    count = min(len(data.val), _MOST_IMAGES, max(2, _MOST_PIXELS // int(np.prod(data.image_shape))))
    return data.normalization(make_batch(data.val, np.arange(count) * len(data.val) // count).images), source


def _is_identical(expected: Tensor, got: Tensor) -> bool:
    return torch.allclose(got, expected, rtol=0, atol=1e-5 * float(expected.abs().max()))


def _compare(
    expected: Tensor, got: Tensor, is_close: Callable[[Tensor, Tensor], bool], what: str
) -> dict[str, Any]:
    if got.shape != expected.shape or not is_close(expected, got):
        how = (
            f"by up to {float((got - expected).abs().max()):.3g}"
            if got.shape == expected.shape
            else "in shape"
        )
        raise ExportFailed(
            f"the outputs of {what} differ from the checkpoint's {how}, so nothing was written."
        )
    return {
        "images": len(expected),
        "agreeing": int((got.argmax(1) == expected.argmax(1)).sum()),
        "largest_difference": float((got - expected).abs().max()),
    }
