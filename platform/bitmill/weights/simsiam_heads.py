"""Telling SimSiam's projector and predictor from the backbone in a checkpoint."""

import re

from torch import Tensor

# The published scripts put the projector in the place of the encoder's classifier.
_PROJECTOR = re.compile(r"(?:projector|encoder\.(?:fc|classifier|head|linear))\.(\d+\.\w+)")


def split_off_heads(tensors: dict[str, Tensor]) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """The backbone's tensors, and the heads' under our names. Other checkpoints have no heads."""
    if "predictor.0.weight" not in tensors or not any(map(_PROJECTOR.fullmatch, tensors)):
        return tensors, {}
    backbone, heads = {}, {}
    for key, tensor in tensors.items():
        if found := _PROJECTOR.fullmatch(key):
            heads[f"projector.{found[1]}"] = tensor
        elif key.startswith("predictor."):
            heads[key] = tensor
        else:
            backbone[key] = tensor
    _fold_biases(heads)
    return backbone, heads


def _fold_biases(heads: dict[str, Tensor]) -> None:
    """Their last linear layer has a frozen bias, which the batch-norm after it takes away again."""
    for key in [key for key in heads if re.fullmatch(r"projector\.\d+\.bias", key)]:
        mean = f"projector.{int(key.split('.')[1]) + 1}.running_mean"
        if mean in heads and heads[mean].shape == heads[key].shape:
            heads[mean] = heads[mean] - heads.pop(key)
