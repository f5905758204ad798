"""Smaller models for the same weights: the first stages alone, or one linear layer for a wide head.

What is kept keeps its names. Each function takes the number of `stages`, or None for all of them.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import nn

from bitmill.config.errors import InputError
from bitmill.models.model import ImageShape

_MARK = "cut_tensors"
_TIMM_LAST_NORMS = ("norm", "norm_pre", "fc_norm", "head.norm")


def cut_tensors(network: nn.Module) -> frozenset[str]:
    """The names of those that the whole model has, and this one has lost."""
    return getattr(network, _MARK, frozenset())


@contextmanager
def _noting_cuts(network: nn.Module) -> Iterator[None]:
    whole = frozenset(network.state_dict())
    yield
    setattr(network, _MARK, whole.difference(network.state_dict()))


def _is_cut(stages: int | None, count: int) -> bool:
    if stages and stages > count:
        raise InputError(f"is {stages}, and this model has only {count} stages.", "model.stages")
    return stages is not None and stages < count


def _linear_layers(module: nn.Module) -> list[nn.Linear]:
    return [each for each in module.modules() if isinstance(each, nn.Linear)]


def _fit_norm(norm: nn.LayerNorm, width: int) -> nn.LayerNorm:
    """The linear layer can learn its scale and shift. But without it, ConvNeXt's features would be huge."""
    norm.register_parameter("weight", None)
    norm.register_parameter("bias", None)
    norm.normalized_shape, norm.elementwise_affine = (width,), False
    return norm


def trim_timm(network: Any, stages: int | None, image_shape: ImageShape, classes: int) -> None:
    """Its stages are those of its `feature_info`."""
    features, layers = _timm_head(network, image_shape)
    count, is_wide = len(getattr(network, "feature_info", ())), layers > 1
    key = "model.stages" if stages else "model.head"
    if (stages or is_wide) and not (count and hasattr(network, "prune_intermediate_layers")):
        raise InputError("cannot be set for this model: timm has no way to cut it.", key)
    if not ((is_cut := _is_cut(stages, count)) or is_wide):
        return
    pooling = "token" if getattr(network, "global_pool", None) == "token" else "avg"
    before = dict(network.named_modules())
    with _noting_cuts(network):
        network.prune_intermediate_layers([(stages or count) - 1], prune_head=is_wide)
        network.reset_classifier(classes, pooling)
        after = dict(network.named_modules())
        for name in _TIMM_LAST_NORMS:
            if isinstance(before.get(name), nn.LayerNorm) and isinstance(after.get(name), nn.Identity):
                network.set_submodule(name, _fit_norm(before[name], network.num_features))
    left, layers = _timm_head(network, image_shape)
    if layers > 1 or (left != features and not is_cut):  # GhostNet would lose its last blocks with its head.
        raise InputError("cannot be set for this model: timm cannot make its head one layer.", key)


@torch.no_grad()
def _timm_head(network: Any, image_shape: ImageShape) -> tuple[object, int]:
    """The shape of its input, and its layers. They are counted as they run, since it need not be a module."""
    calls: list[nn.Module] = []
    features = network.eval().forward_features(torch.zeros(1, *image_shape))
    with ExitStack() as hooks:
        for layer in (each for each in network.modules() if isinstance(each, nn.Conv2d | nn.Linear)):
            hooks.enter_context(layer.register_forward_pre_hook(lambda module, _: calls.append(module)))
        network.forward_head(features)
    network.train()
    return getattr(features, "shape", None), len(calls)


def trim_torchvision(network: Any, stages: int | None, classes: int) -> None:
    """As in timm, a stage ends where the image next shrinks, and each block of a ViT is one."""
    kind = type(network).__name__
    with _noting_cuts(network):
        if stages is None:
            width = None
        elif kind == "ResNet":
            width = _cut_resnet(network, stages)
        elif kind in ("MobileNetV2", "MobileNetV3", "EfficientNet", "ConvNeXt", "VGG", "AlexNet"):
            width = _cut_features(network, stages)
        elif kind == "VisionTransformer":
            return _cut_blocks(network.encoder.layers, stages)
        else:
            raise InputError(f"cannot be set for torchvision's {kind}. Try timm's.", "model.stages")
        if kind == "ResNet" and width:
            network.fc = nn.Linear(width, classes)
        elif width or len(_linear_layers(getattr(network, "classifier", nn.Identity()))) > 1:
            _make_linear(network, width or _pooled_width(network), classes)


def _last_width(body: nn.Module) -> int:
    return [each for each in body.modules() if isinstance(each, nn.Conv2d)][-1].out_channels


def _pooled_width(network: Any) -> int:
    if hasattr(network, "features"):
        return _last_width(network.features)
    return _linear_layers(network.classifier)[0].in_features


def _cut_resnet(network: Any, stages: int) -> int | None:
    """This and the next return the width of the features, or None if they cut nothing."""
    if not _is_cut(stages, 5):
        return None
    for name in (f"layer{number}" for number in range(stages, 5)):
        network.set_submodule(name, nn.Identity())
    if stages == 1:
        network.maxpool = nn.Identity()
    return _last_width(network)


def _cut_features(network: Any, stages: int) -> int | None:
    def shrinks(block: nn.Module) -> bool:
        layers = (each for each in block.modules() if isinstance(each, nn.Conv2d | nn.MaxPool2d))
        return any(each.stride not in (1, (1, 1)) for each in layers)

    starts = [place for place, block in enumerate(network.features) if place == 0 or shrinks(block)]
    if not _is_cut(stages, len(starts)):
        return None
    del network.features[starts[stages] :]
    return _last_width(network.features)


def _cut_blocks(blocks: nn.Sequential | nn.ModuleList, stages: int) -> None:
    if _is_cut(stages, len(blocks)):
        for name in list(blocks._modules)[stages:]:  # `del` would rename the others by their places.
            delattr(blocks, name)


def _make_linear(network: Any, width: int, classes: int) -> None:
    head = network.classifier
    for place, layer in enumerate(list(head)):
        if isinstance(layer, nn.LayerNorm):
            head[place] = layer if layer.normalized_shape == (width,) else _fit_norm(layer, width)
        elif not isinstance(layer, nn.AdaptiveAvgPool2d | nn.Flatten):
            head[place] = nn.Identity()
    head[-1] = nn.Linear(width, classes)
    if hasattr(network, "avgpool"):
        network.avgpool = nn.AdaptiveAvgPool2d(1)


def trim_transformers(network: Any, stages: int | None) -> None:
    """Only one whose blocks are all alike, as a ViT's are, has stages."""
    model = network.model
    if len(_linear_layers(getattr(model, "classifier", nn.Identity()))) != 1:
        key = "model.stages" if stages else "model.head"
        raise InputError("cannot be set for this model from transformers. Try timm's.", key)
    if stages is None:
        return
    config = getattr(model.config, "vision_config", model.config)
    depth = getattr(config, "num_hidden_layers", None)
    lists = [each for each in model.modules() if isinstance(each, nn.ModuleList) and len(each) == depth]
    if len(lists) != 1 or len({repr([each.shape for each in block.parameters()]) for block in lists[0]}) > 1:
        problem = "is only for those of transformers' models whose blocks are all alike, as a ViT's are."
        raise InputError(f"{problem} Try timm's.", "model.stages")
    with _noting_cuts(network):
        _cut_blocks(lists[0], stages)
