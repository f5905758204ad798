"""`bitmill export`."""

import logging
import os
from typing import Any, Literal

from bitmill.config.errors import InputError
from bitmill.config.sources import Overrides, read_source
from bitmill.deployment.card import card_place, outdated_card, write_card
from bitmill.deployment.exporting import export_target, export_weights
from bitmill.inference.formats.registry import FORMATS, format_named
from bitmill.weights.reader import read_weights

log = logging.getLogger(__name__)


def export(
    run_or_file: str | os.PathLike[str],
    output: str | os.PathLike[str],
    overrides: Overrides = (),
    *,
    as_float: bool = False,
    qdq: bool = False,
    input: Literal["floats", "pixels"] = "floats",
    card: bool = False,
) -> dict[str, Any]:
    """Write a trained model to one file, in which a 4-bit weight takes 4 bits and a binary weight one.

    The file is read back, and is kept only if it gives the same answers as the checkpoint.

    Args:
        run_or_file: A run folder or a checkpoint. For ONNX, an exported file will do too.
        output: A file that ends in `.safetensors`, `.onnx` or `.onnx.gz`.
        overrides: `model=file.py:function`, if a file outside its run folder needs a plug-in, and
            `data.root=...`, if the run's images are elsewhere now.
        as_float: Let an ONNX file store and compute everything in float32, as the checkpoint does.
        qdq: Write a low-bit model's ONNX file in the plain int8 form that other runtimes read.
        input: What an ONNX file takes. `floats` is a batch of prepared images. With `pixels` it takes one
            uint8 RGB picture of any size, prepares it itself, and gives probabilities.
        card: Also write a model card in Hugging Face's format, with the file's scores on the test images.

    Returns:
        The `file`, its `bytes`, the `float_bytes` of the same weights, and the result of the `check`.
        For ONNX, `integer_layers` lists the layers that run on integers, `float_layers` says why each other
        layer of a low-bit model does not, and `is_fallback` is true if a faster graph failed the check.
        If only the weights are low-bit, both are empty, and `notices` says so. `card` is a card's path.

    Raises:
        InputError: The weights cannot be read, or the file cannot be written.
        ExportFailed: The file did not behave like the model, and was not kept.

    Example:
        >>> run = bitmill.run("quickstart", {"epochs": 1}, local=True)["run_dir"]
        >>> bitmill.export(run, "model.safetensors")["check"]["largest_difference"]
        0.0
    """
    target = export_target(output, "-o")
    if input not in ("floats", "pixels"):
        raise InputError(f"cannot be '{input}'. Valid: floats, pixels.", "--input")
    for option, is_given in (("--float", as_float), ("--qdq", qdq), ("--input", input == "pixels")):
        if is_given and option not in format_named(target).options:
            endings = " and ".join(each.ending for each in FORMATS if option in each.options)
            raise InputError(f"is for {endings} files.", option)
    if as_float and qdq:
        raise InputError("stores the weights as int8, and --float as float32. Keep one.", "--qdq")
    typed = read_source({}, overrides).overrides
    allowed = ("model",), ("data", "root"), ("data", "unlabelled_test")
    if fixed := [each for each in typed if each.target not in allowed]:
        raise InputError("cannot be changed in an export.", ".".join(fixed[0].path), fixed[0].origin)
    if card:
        card_place(target)  # It may refuse, and should do so before the work.
    weights = read_weights(run_or_file)
    form: Literal["float", "qdq"] | None = "float" if as_float else "qdq" if qdq else None
    result = export_weights(weights, target, overrides, form, takes_pixels=input == "pixels")
    if card:
        result["card"] = str(write_card(target, weights, overrides))
    elif earlier := outdated_card(target):
        log.warning("%s is the card of the file that this one replaced. --card writes it anew.", earlier)
    return result
