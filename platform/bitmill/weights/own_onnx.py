"""The weights of `model: mine.onnx`."""

from dataclasses import replace
from pathlib import Path

from torch import nn

from bitmill.inference.onnx_import.content import read_content
from bitmill.inference.onnx_import.model import OnnxModel
from bitmill.weights.reader import names_architecture
from bitmill.weights.starting import StartingWeights, own_weights


def open_classifier(file: Path) -> nn.Module:
    """That very file in onnxruntime. It takes any number of normalised NCHW images, and returns logits."""
    from bitmill.inference.onnx_import.classifier import classifier_of  # onnx is slow to import.

    return classifier_of(read_content(file))


def weights_within(model: OnnxModel) -> StartingWeights:
    """bitmill's own exports also know their classes, their images' preparation and their origin."""
    about = model.classifier().about
    start = own_weights(model.file, {}, about if names_architecture(about) else {})
    return replace(start, model_digest=model.digest)
