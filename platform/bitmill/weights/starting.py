"""`init_from`: weights from a run, or from another program's checkpoint."""

import logging
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from bitmill.config.errors import InputError
from bitmill.data.images import Normalization
from bitmill.lowbit.layers import Levels
from bitmill.lowbit.packed import is_quantizer_state
from bitmill.models.origin import WeightsOrigin, read_origin
from bitmill.models.trimming import cut_tensors
from bitmill.recipes.recipe import STATE
from bitmill.runs.checkpoints import weights_sha256

# The published scripts put SimSiam's projector in the place of the encoder's classifier.
_PROJECTOR = re.compile(r"(?:projector|encoder\.(?:fc|classifier|head|linear))\.(\d+\.\w+)")
# Where training scripts keep the weights. An average of them, if there is one, is what they judged.
_CONTAINERS = ("state_dict_ema", "state_dict", "model_state_dict", "net", "model", "weights")
_WRAPPERS = ("module", "_orig_mod")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class StartingWeights:
    path: Path
    container: str
    tensors: dict[str, Tensor]
    classes: tuple[str, ...] | None = None
    needs_classifier: bool = False
    normalization: Normalization | None = None
    """What the weights' training images had, if that is known."""
    heads: dict[str, Tensor] = field(default_factory=dict)
    """SimSiam's projector and predictor, under our names."""
    low_bit_state: dict[str, Tensor] = field(default_factory=dict)
    """For a frozen network, the low-bit layers as they were run."""
    is_low_bit: bool = False
    """Whether they are latent weights, which were never run as they are."""
    levels: Mapping[str, Levels] = field(default_factory=dict)
    """Of those that a packed file has rounded."""
    is_placeholder: bool = False
    """Whether they only have the shapes of weights that are yet to be trained."""
    is_published: bool = False
    """Whether they are a library's, and so are fitted to other channels."""
    interpolation: str | None = None
    crop_pct: float | None = None
    """The share of a picture's shorter side on which they were scored, if they say."""
    origin: WeightsOrigin | None = None
    """Of the published weights that they are, or descend from."""
    model_settings: dict[str, Any] | None = None
    """This and the next three are known of bitmill's own weights."""
    data_settings: dict[str, Any] = field(default_factory=dict)
    about: dict[str, Any] = field(default_factory=dict)
    """Its run's `id`, `settings` and `data`."""
    image_shape: tuple[int, ...] | None = None
    model_digest: str | None = None
    """Of the model's own file, if the model is built with these weights. There are no `tensors` then."""

    @property
    def is_rounded(self) -> bool:
        return bool(self.levels)

    def whole(self) -> "StartingWeights":
        """For scoring, where a new classifier would give a meaningless result."""
        if any(is_quantizer_state(key) or ".quan_w." in key for key in self.tensors):
            raise InputError(f"{self.path} is from a quantized model, and would be scored as a float one.")
        return replace(self, needs_classifier=True)

    @cached_property
    def fingerprint(self) -> str:
        if self.model_digest:
            return self.model_digest[:16]
        return weights_sha256(self.tensors | self.heads | self.low_bit_state)[:16] + repr(self.classes or "")

    def load_into(
        self,
        network: nn.Module,
        classifier: list[str],
        classes: tuple[str, ...],
        partial: bool,
        fit: Callable[[dict[str, Tensor], nn.Module], dict[str, Tensor]] = lambda tensors, _: tensors,
    ) -> list[str]:
        """Only the `classifier` modules may stay as they are, unless `partial`. Says what it did.

        Returns the names of the classifier's tensors, if it is new.
        """
        if self.model_digest:
            return []
        wanted = {key: value for key, value in network.state_dict().items() if isinstance(value, Tensor)}
        cut = cut_tensors(network)
        whole = self._renamed(wanted, cut)
        other_features = not cut.isdisjoint(whole)
        if other_features and self.needs_classifier:
            problem = f"{self.path} has a classifier that needs layers which model.head or model.stages cut."
            raise InputError(f"{problem} Fine-tune the smaller model first.", "model")
        offered = fit({key: each for key, each in whole.items() if key not in cut}, network)
        if self.is_published:
            offered, classifier = _for_other_data(offered, wanted, classifier, len(classes))
        fitting = {
            key: offered[key] for key in wanted if key in offered and offered[key].shape == wanted[key].shape
        }
        # Checkpoints from before torch 0.4.1 have no batch counters.
        needed = [key for key in wanted if not key.endswith("num_batches_tracked")]
        prefixes = () if self.needs_classifier else tuple(f"{name}." for name in classifier)
        head = [key for key in needed if key.startswith(prefixes)]
        other_classes = self.classes is not None and self.classes != classes
        new_head = head if other_classes or other_features or any(key not in fitting for key in head) else []
        taken = {key: value for key, value in fitting.items() if key not in new_head}
        loaded = [key for key in needed if key in taken]
        lacking = [key for key in needed if key not in fitting and key not in new_head]
        key_at_fault = "model" if self.needs_classifier or self.is_published else "init_from"
        if not loaded:
            problem = f"{self.path} has nothing for this model. It has {_some(self.tensors)}; "
            problem += f"the model has {_some(wanted)}."
            raise InputError(problem, key_at_fault)
        if lacking and not partial:
            key, how = lacking[0], "is absent"
            if key in offered:
                how = f"is {tuple(offered[key].shape)} there, {tuple(wanted[key].shape)} here"
            problem = (
                f"{self.path} does not fit {len(lacking)} of the model's {len(needed)} tensors: {key} {how}."
            )
            remedy = "" if self.needs_classifier else " To train with the rest, set init_partial=true."
            raise InputError(problem + self._how_trimmed() + remedy, key_at_fault)
        unused = [key for key in offered if key not in wanted]
        heads = () if self.needs_classifier else tuple(name.partition(".")[0] + "." for name in classifier)
        deeper = [key for key in unused if _is_in_an_absent_layer(key, network) and not key.startswith(heads)]
        if deeper and not partial:
            remedy = "" if self.needs_classifier else " To train without them, set init_partial=true."
            raise InputError(
                f"{self.path} has layers that this model has not: {_some(deeper)}.{remedy}", key_at_fault
            )
        network.load_state_dict(taken, strict=False)

        report = f"Loaded {len(loaded)} of {len(needed)} tensors from {self.path}{self.container}."
        for label, keys in (
            ("New classifier", new_head),
            ("Not loaded", lacking),
            ("Unused in the file", unused),
        ):
            report += f" {label}: {_some(keys)}." if keys else ""
        if self.origin and self.origin["licence"]:
            report += f" Licence: {self.origin['licence']}."
        if not self.is_placeholder:
            is_doubtful = lacking or (unused and not self.is_published)
            log.log(logging.WARNING if is_doubtful else logging.INFO, "%s", report)
        return new_head

    def _how_trimmed(self) -> str:
        settings = self.model_settings or {}
        given = [f"model.{key}={settings[key]}" for key in ("head", "stages") if settings.get(key)]
        return f" It was trained with {' and '.join(given)}." if given else ""

    def _renamed(self, wanted: dict[str, Tensor], others: Iterable[str]) -> dict[str, Tensor]:
        """The tensors under the model's names, or `others`: without wrappers, and the likeliest prefix."""
        by_bare_name = {_unwrapped(key): key for key in wanted}
        bare = {_unwrapped(key): tensor for key, tensor in self.tensors.items()}
        votes: Counter[str] = Counter()
        for key, tensor in bare.items():
            for cut in (0, *(place + 1 for place, letter in enumerate(key) if letter == ".")):
                if key[cut:] in by_bare_name and wanted[by_bare_name[key[cut:]]].shape == tensor.shape:
                    votes[key[:cut]] += 1
        # Of equals, the first in the file: an online encoder comes before its momentum copy.
        prefix = votes.most_common(1)[0][0] if votes else ""
        by_bare_name |= {_unwrapped(key): key for key in others}
        return {
            by_bare_name.get(key.removeprefix(prefix), key) if key.startswith(prefix) else f"({key})": tensor
            for key, tensor in bare.items()
        }


def _for_other_data(
    offered: dict[str, Tensor], wanted: dict[str, Tensor], classifier: list[str], classes: int
) -> tuple[dict[str, Tensor], list[str]]:
    """With the first convolution fitted to the channels, and with any second classifier, as DeiT has."""
    misfits = [key for key in wanted if key in offered and offered[key].shape != wanted[key].shape]
    first = next((key for key, each in wanted.items() if each.ndim == 4 and key.endswith("weight")), None)
    if first in misfits and offered[first].shape[2:] == wanted[first].shape[2:]:
        offered = offered | {first: _fit_channels(offered[first], wanted[first].shape[1])}
    heads = [
        key.rpartition(".")[0]
        for key in misfits
        if key != first and wanted[key].ndim == 2 and len(wanted[key]) == classes
    ]
    return offered, classifier + heads


def _fit_channels(weight: Tensor, channels: int) -> Tensor:
    """A first convolution's weight for other inputs, such that a grey image gives about the same response."""
    if channels == 1:
        return weight.sum(1, keepdim=True)
    own = weight.shape[1]
    return weight.repeat(1, -(-channels // own), 1, 1)[:, :channels] * (own / channels)


def _is_in_an_absent_layer(key: str, network: nn.Module) -> bool:
    """As `layer1.2.weight` is if `layer1` has two blocks. Extra heads, and a layer's extra state, are not."""
    module = network
    for part in key.split(".")[:-1]:
        if part not in module._modules:
            return module is not network and bool(module._modules)
        module = module.get_submodule(part)
    return False


def _unwrapped(key: str) -> str:
    return ".".join(part for part in key.split(".") if part not in _WRAPPERS)


def _some(keys: Any) -> str:
    names = list(keys)
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")


def foreign_weights(file: Path, content: Mapping[str, Any]) -> StartingWeights:
    for name in _CONTAINERS:
        if tensors := _tensors(content.get(name)):
            return _with_heads_apart(StartingWeights(file, f" ['{name}']", tensors))
    if not (tensors := _tensors(content)):
        problem = f"{file} has no weights at its top or under {', '.join(_CONTAINERS)}."
        raise InputError(f"{problem} It has {_some(map(str, content))}.")
    return _with_heads_apart(StartingWeights(file, "", tensors))


def own_weights(file: Path, weights: Mapping[str, Any], about: Mapping[str, Any]) -> StartingWeights:
    """Quantizers are calibrated anew, since their steps suit only their own width."""
    is_learners = any(key.startswith("network.") for key in weights)  # Else `state` is the model's own name.
    tensors = {
        key: each
        for key, each in _tensors(weights).items()
        if not (is_quantizer_state(key) or (is_learners and key.startswith(STATE)))
    }
    if (data := about.get("data")) is None:
        return StartingWeights(file, "", tensors)
    normalization = None if data["prepared"] else Normalization(tuple(data["mean"]), tuple(data["std"]))
    is_low_bit = any(map(is_quantizer_state, weights)) or bool(about.get("recipe", {}).get("binary_layers"))
    settings = about.get("experiment") or about.get("settings") or {}
    source = dict(settings.get("data", {}))
    start = StartingWeights(
        file,
        "",
        tensors,
        tuple(data["classes"]),
        normalization=normalization,
        is_low_bit=is_low_bit,
        interpolation=data["interpolation"],
        crop_pct=None if source.get("val_resize") else source.get("crop_pct"),
        origin=read_origin(about.get("origin")),
        model_settings=dict(settings.get("model", {})),
        data_settings=source,
        about={"id": about.get("id"), "settings": settings, "data": data},
        image_shape=tuple(data["shape"]),
    )
    return _with_heads_apart(start)


def _with_heads_apart(start: StartingWeights) -> StartingWeights:
    """SimSiam's projector and predictor, if it has those, are told from its backbone."""
    tensors = {_unwrapped(key): each for key, each in start.tensors.items()}
    if "predictor.0.weight" not in tensors or not any(map(_PROJECTOR.fullmatch, tensors)):
        return start
    backbone, heads = {}, {}
    for key, tensor in tensors.items():
        if found := _PROJECTOR.fullmatch(key):
            heads[f"projector.{found[1]}"] = tensor
        elif key.startswith("predictor."):
            heads[key] = tensor
        else:
            backbone[key] = tensor
    # Their last linear layer has a frozen bias, which the batch-norm after it takes away again.
    for key in [key for key in heads if re.fullmatch(r"projector\.\d+\.bias", key)]:
        mean = f"projector.{int(key.split('.')[1]) + 1}.running_mean"
        if mean in heads and heads[mean].shape == heads[key].shape:
            heads[mean] = heads[mean] - heads.pop(key)
    return replace(start, tensors=backbone, heads=heads)


def _tensors(content: Any) -> dict[str, Tensor]:
    items = content.items() if isinstance(content, Mapping) else ()
    return {key: value for key, value in items if isinstance(key, str) and isinstance(value, Tensor)}
