"""`bitmill export`."""

import os
from typing import Any

from bitmill.config.errors import InputError
from bitmill.config.sources import Overrides, read_source
from bitmill.deployment.exporting import export_target, export_weights
from bitmill.inference.formats.registry import FORMATS, format_named
from bitmill.weights.reader import read_weights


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
    if as_float and "--float" not in format_named(target).options:
        endings = " and ".join(each.ending for each in FORMATS if "--float" in each.options)
        raise InputError(f"is for {endings} files.", "--float")
    typed = read_source({}, overrides).overrides
    if fixed := [each for each in typed if each.target not in (("model",), ("data", "root"))]:
        raise InputError("cannot be changed in an export.", ".".join(fixed[0].path), fixed[0].origin)
    return export_weights(read_weights(run_or_file), target, overrides, "float" if as_float else None)
