"""The schema of an experiment file."""

import re
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, field_validator, model_validator

from bitmill.compression.codecs.hsq import Hsq
from bitmill.config.errors import InputError
from bitmill.config.settings import Incidental, Settings
from bitmill.config.sizes import Size
from bitmill.data.images import ImageData, Split
from bitmill.data.keyed import Indices
from bitmill.data.registry import SOURCES
from bitmill.data.source import DataSource
from bitmill.exchanges.allreduce import AllReduce
from bitmill.exchanges.compressed import CompressedExchange
from bitmill.exchanges.exchange import Exchange
from bitmill.exchanges.federated import Federated
from bitmill.exchanges.partitions import Iid, Natural, ShardSampler
from bitmill.exchanges.registry import EXCHANGES
from bitmill.exchanges.users import Users
from bitmill.inference.onnx_import.model import OnnxModel
from bitmill.labels.budget import LabelBudget
from bitmill.models.model import Model
from bitmill.models.origin import WeightsOrigin
from bitmill.models.registry import MODELS
from bitmill.optim.optimizers import OPTIMIZERS, Optimizer, Sgd
from bitmill.optim.precision import Precision
from bitmill.optim.schedules import SCHEDULES, Cosine, Schedule
from bitmill.recipes.conversion import Conversion
from bitmill.recipes.distillation import Distillation
from bitmill.recipes.low_bit import LowBit
from bitmill.recipes.quantized import Quantization
from bitmill.recipes.recipe import Recipe
from bitmill.recipes.registry import LOW_BITS, RECIPES
from bitmill.recipes.shorthand import Shorthand
from bitmill.recipes.supervised import Supervised
from bitmill.recipes.unchanged import Unchanged
from bitmill.runs.folder import Metrics, of_average, run_id
from bitmill.runs.image_record import NOTHING, ImageRecord

LOOP_REVISION = 1
"""Raise it when the loop's results change, or a top-level default does."""

_FOLDER_NAME = re.compile(r"[^./\\\x00-\x1f][^/\\\x00-\x1f]*")


class Validation(Settings):
    per_epoch: NonNegativeInt = 1
    """How many evenly spaced validations an epoch has. With 0, the last weights are tested."""
    keep: Literal["best", "last"] = "best"
    """Which epoch's weights are tested and kept. A few validation images pick the best one by luck."""
    batch_size: Annotated[PositiveInt, Incidental] = 256
    """How many images each worker scores at once."""


class Checkpoints(Settings):
    enabled: bool = True
    """Without checkpoints a run cannot be resumed, and keeps no weights."""
    minutes: PositiveFloat = 5.0
    """The longest time between checkpoints within an epoch, in minutes."""
    every_epochs: PositiveInt | None = None
    """Also keep the checkpoint of every so many epochs."""


class Experiment(Settings):
    _is_shorthand: bool = False
    """Whether its low-bit method was typed under `recipe`."""
    _weights_origin: WeightsOrigin | None = None

    name: Annotated[str, Incidental]
    """Runs go to `<out>/<name>/<id>/`. The default is the file's name without its ending."""
    recipe: Annotated[Recipe, RECIPES] = Supervised()
    """What is learned, and by which loss."""
    low_bit: Annotated[LowBit | None, LOW_BITS] = None
    """Binary or quantized layers, under any recipe's loss."""
    data: Annotated[DataSource, SOURCES]
    """The images: a built-in set, `folder` for your own photos, or a plug-in."""
    model: Annotated[Model, MODELS.with_file(OnnxModel)]
    """The network: a built-in one, a library's such as `timm/resnet18`, an ONNX file, or a plug-in."""
    optimizer: Annotated[Optimizer, OPTIMIZERS] = Sgd()
    """How the weights are updated. In federated training, this is each user's optimizer."""
    schedule: Annotated[Schedule, SCHEDULES] = Cosine()
    """How the learning rate changes over the run."""
    exchange: Annotated[Exchange, EXCHANGES] = AllReduce()
    """How many users are simulated, and how their gradients or updates are combined."""
    epochs: Annotated[int, Field(ge=0, le=1_000_000)] = 10
    """How many epochs to train. Another number gives another run. 0 only scores the starting weights."""
    steps_per_epoch: Annotated[int, Field(ge=1, le=1_000_000)] | None = None
    """Give every epoch exactly this many steps. By default it goes through the images once."""
    batch_size: PositiveInt = 128
    """The images of one optimizer step, over all users. In federated training, of each user's step."""
    seed: NonNegativeInt = 0
    """Decides the starting weights, the order of images, augmentation, dropout and which labels are kept."""
    workers: Annotated[PositiveInt, Incidental] = 1
    """The number of training processes. Unless `exchange.users` is set, it is the number of users too."""
    threads: Annotated[PositiveInt | None, Incidental] = None
    """The threads of each worker. By default the workers share out the cores."""
    device: Annotated[Literal["auto", "cpu", "cuda"], Incidental] = "auto"
    """Where to train. `auto` takes CUDA if there is a GPU."""
    gpu_share: Annotated[float, Field(ge=0.01, le=1), Incidental] = 1.0
    """How much of a GPU the run reserves. Trials with 0.25 train four to a card."""
    max_restarts: Annotated[int, Field(ge=0, le=1000), Incidental] = 3
    """How often a run restarts after losing a process or a node, in a row and without progress."""
    precision: Precision = "fp32"
    """`bf16` and `fp16` use autocast. Weights and exchanged gradients stay float32."""
    loss_scale: PositiveFloat | None = None
    """Under fp16, start from this loss scale and never raise it. By default the scale is dynamic."""
    channels_last: Annotated[bool | None, Incidental] = None
    """Use torch's channels-last memory format. By default convolutional models do, but not plug-ins."""
    compile: bool = False
    """Use `torch.compile`. On a CPU it needs a C++ compiler."""
    accumulate: PositiveInt = 1
    """Put each user's share of a batch through the model in this many parts, to save memory."""
    sync_batch_norm: bool = False
    """Compute batch-norm statistics over the whole batch, not per user. It needs one user per worker."""
    group_norm: PositiveInt | None = None
    """GroupNorm with at most this many groups takes the place of each of the model's batch-norms."""
    ema: Annotated[float, Field(gt=0, lt=1)] | None = None
    """Keep a moving average of the weights with this decay. The average is then what is tested and kept."""
    patience: PositiveInt | None = None
    """Finish after this many epochs in a row without a new best."""
    target: dict[str, float] = Field(default={})
    """Scores to reach, as `{val/top1: 97}`. The run records the steps and bytes that it took to get there."""
    stop_at_target: bool = False
    """Finish as soon as a validation meets `target`."""
    max_bytes: Size | None = None
    """Finish once the bytes sent, up and down together, reach this."""
    validation: Validation = Validation()
    """How often to validate, and which epoch's weights to keep."""
    init: Literal["default", "kaiming"] = "default"
    """How untrained weights are drawn: as the model does it, or from Kaiming's normal distribution."""
    init_from: Annotated[Path | None, Incidental] = None
    """A run folder, a weights file, or an experiment file, whose run is then trained first.

    Its weights count in the id, not its path.
    """
    init_partial: Annotated[bool, Incidental] = False
    """Go on even if `init_from` lacks more than the classifier."""
    teacher: Annotated[Path | None, Incidental] = None
    """A run folder, an exported file or an experiment file, whose outputs are learned beside the labels.

    Its weights count in the id, not its path.
    """
    distillation: Distillation = Distillation()
    """How the loss uses the outputs of `teacher`."""
    freeze: tuple[str, ...] = ()
    """Patterns of the parts that are not trained, or `backbone` for all but the classifier."""
    checkpoints: Annotated[Checkpoints, Incidental] = Checkpoints()
    """When checkpoints are written."""
    max_steps_per_epoch: PositiveInt | None = None
    """Cut every epoch short at this many steps, for a quick try."""
    stop_after_steps: Annotated[PositiveInt | None, Incidental] = None
    """Checkpoint and stop after this many more steps. The schedule still spans all epochs."""
    stop_after_epochs: Annotated[PositiveInt | None, Incidental] = None
    """Checkpoint and stop after this many more epochs. The same command continues."""
    profile_steps: Annotated[PositiveInt | None, Incidental] = None
    """Write a profiler trace of this many steps."""

    @field_validator("name")
    @classmethod
    def _is_folder_name(cls, name: str) -> str:
        if not _FOLDER_NAME.fullmatch(name) or name != name.strip() or len(name.encode()) > 200:
            raise ValueError("must be a folder name of at most 200 bytes, without slashes or a leading dot")
        return name

    @model_validator(mode="wrap")
    @classmethod
    def _in_one_form(cls, given: Any, build: Callable[[Any], Self]) -> Self:
        if not (isinstance(given, dict) and isinstance(short := given.get("recipe"), Shorthand)):
            return build(given)
        if given.get("low_bit"):
            problem = f"cannot go with the recipe {short.name}, which has low-bit layers of its own."
            raise InputError(f"{problem} Use recipe: supervised.", "low_bit")
        experiment = build(given | dict(zip(("recipe", "low_bit"), short.parts(), strict=True)))
        experiment._is_shorthand = True
        return experiment

    def _as_typed(self) -> Self:
        """To be written out, so that overrides and comparisons find each key where the user put it."""
        if not self.is_trained:
            return self.changed({"recipe": Supervised(), "epochs": 0})
        if not (self._is_shorthand and self.low_bit):
            return self
        short = RECIPES.components[self.low_bit.name].model_construct(
            **dict(self.recipe), **dict(self.low_bit)
        )
        return self.changed({"recipe": short, "low_bit": None})

    def resolved(self) -> dict[str, Any]:
        return Settings.resolved(self._as_typed())

    def counted(self, prefix: str = "") -> dict[str, Any]:
        return Settings.counted(self._as_typed(), prefix)

    @property
    def is_trained(self) -> bool:
        """False if it scores its starting weights as they are. The loop takes that for one idle epoch."""
        return not isinstance(self.recipe, Unchanged)

    @property
    def own_onnx(self) -> Path | None:
        """The user's ONNX file, if it scores that as it is."""
        is_as_given = not (self.is_trained or self.init_from)
        return self.model.file if is_as_given and isinstance(self.model, OnnxModel) else None

    @property
    def low_bit_key(self) -> str:
        """The key under which an override sets its low-bit method."""
        is_short = self._is_shorthand if self.low_bit else self.recipe in (Supervised(), Unchanged())
        return "recipe" if is_short else "low_bit"

    @property
    def weights_origin(self) -> WeightsOrigin | None:
        """Of the published weights that it descends from. It is no setting, and is known once resolved."""
        return self._weights_origin

    def with_weights_origin(self, origin: WeightsOrigin | None) -> Self:
        known = self.model_copy()
        known._weights_origin = origin
        return known

    def uses(self, key: str) -> bool:
        """Whether its recipe has any use for that setting."""
        return key not in self.recipe.ignored_keys

    def unused_keys(self) -> list[str]:
        """The settings and blocks that have no part in its result, as `counted` spells them."""
        keys = [*self.recipe.ignored_keys, *self.all_idle_keys()]
        if type(self.recipe) is Supervised and not self.data.augment.strong_share:
            keys.append("data.augment.strong_views")
        if not self.is_trained:  # Only `epochs: 0` says what it is.
            return ["recipe", *(key for key in keys if key != "epochs")]
        return [re.sub(r"^low_bit\.", f"{self.low_bit_key}.", key) for key in keys]

    @property
    def why_no_decay(self) -> str | None:
        return self.low_bit.why_no_decay if self.low_bit else None

    @property
    def users(self) -> Users:
        count = self.exchange.users or self.workers
        return Users(count, self.batch_size * (count if self.is_federated else 1), self.accumulate)

    @property
    def is_federated(self) -> bool:
        return isinstance(self.exchange, Federated)

    @property
    def has_given_weights(self) -> bool:
        is_pretrained = getattr(self.model, "pretrained", False)
        return bool(self.init_from or isinstance(self.model, OnnxModel) or is_pretrained)

    @property
    def starts_from_seed(self) -> bool:
        """Whether its settings alone give its starting weights. A plug-in may read files or images."""
        return not (self.has_given_weights or any(self.model.plugins()) or any(self.recipe.plugins()))

    @property
    def has_natural_users(self) -> bool:
        return isinstance(self.exchange.partition, Natural)

    @property
    def picks_by_validation(self) -> bool:
        """Whether validation scores have a say in its final weights."""
        stops = self.stop_at_target and any(name.startswith("val") for name in self.target)
        picks = self.validation.keep == "best" and self.epochs * self.validation.per_epoch > 1
        return bool(stops or picks or (self.low_bit and self.low_bit.picks_by_validation))

    @property
    def selection_metric(self) -> str:
        return of_average(self.recipe.metric) if self.ema else self.recipe.metric

    def epoch_steps(self, data: ImageData) -> int:
        if not self.uses("batch_size"):
            return 1
        if isinstance(self.exchange, Federated):
            steps = self.exchange.rounds_per_epoch
        else:
            steps = self.recipe.epoch_images(data) // self.batch_size
        return self.steps_per_epoch or min(steps, self.max_steps_per_epoch or steps)

    def owned_images(self, train: Split) -> list[Indices] | None:
        """Each user's, unless they share the training set."""
        if self.exchange.partition == Iid() and not self.is_federated:
            return None
        return self.exchange.partition.owned(train, self.users.count, self.seed)

    def sampler(self, data: ImageData) -> ShardSampler:
        repeats = bool(self.steps_per_epoch) or self.recipe.draws_unlabelled
        return self.exchange.partition.sampler(
            self.users, data.train, self.epoch_steps(data), self.seed, repeats
        )

    def load_data(self, seen: ImageRecord = NOTHING) -> ImageData:
        """With only the labels that its budget and seed give it. See `seen_by` for `seen`."""
        return self.within_budget(self.recipe.load_data(self.data, seen))

    def within_budget(self, data: ImageData, typical: Callable[[int], Indices] | None = None) -> ImageData:
        if not (total := self.data.label_budget):
            return data
        budget = LabelBudget(total, self.data.label_choice, self.seed, self.picks_by_validation, typical)
        kept = self.recipe.keep_labels(data, partial(budget.rows, data))
        if self.has_natural_users:
            budget.check_users(data.train, kept.train)
        return kept

    @property
    def base_rate(self) -> float:
        meant_for = self.optimizer.lr_batch_size
        return self.optimizer.lr * self.batch_size / meant_for if meant_for else self.optimizer.lr

    def rate(self, epoch: int, step: int = 0, steps: int = 1) -> float:
        """At one of the epoch's `steps`. All count from 0."""
        return self.schedule.rate(self.base_rate, epoch, self.epochs, step, steps)

    def idle_keys(self) -> dict[str, Any]:
        return {"distillation": not self.teacher}

    def identity(self) -> dict[str, Any]:
        identity = super().identity()
        if self.low_bit and (self._is_shorthand or type(self.recipe) is Supervised):  # Both spell one run.
            identity["recipe"] |= identity.pop("low_bit")
        return identity

    def id(self, data_fingerprint: str, start: str | None = None, teacher: str | None = None) -> str:
        """From the fingerprints of its data, its starting weights and its teacher."""
        weights = {"start": start, "teacher": teacher}
        given = {key: each for key, each in weights.items() if each}
        if isinstance(self.recipe, Conversion) and "&" in data_fingerprint:
            given["calibration"] = "unlabelled images too"  # Earlier runs took only the labelled ones.
        if isinstance(self.exchange, CompressedExchange):  # Earlier runs counted less of it, or none.
            needs_setup = isinstance(self.exchange.compressor, Hsq) or isinstance(self.low_bit, Quantization)
            if self.has_given_weights:
                given["first download"] = "all that is saved"
            elif needs_setup or (self.is_federated and self.starts_from_seed):
                given["first download"] = "seed and setup"
        return run_id({"loop": LOOP_REVISION, "data": data_fingerprint, "settings": self.identity()} | given)

    def group(self, data_fingerprint: str, *weights: str | None) -> str:
        """What runs share that differ only by their seed."""
        return self.changed({"seed": 0}).id(data_fingerprint, *weights)

    @property
    def chosen_bits(self) -> dict[str, int]:
        return self.low_bit.bits_by_layer() if self.low_bit else {}

    def with_chosen_bits(self, bits: Mapping[str, int]) -> Self:
        return self.changed({"low_bit": self.low_bit and self.low_bit.with_bits(bits)})

    def with_probe_results(self, results: Mapping[str, Metrics]) -> Self:
        method = self.low_bit and self.low_bit.with_probe_results(results, self.recipe.metric)
        return self.changed({"low_bit": method})

    def for_run_folder(self, folder: str = "") -> dict[str, Any]:
        """Settings that carry the run on to its end, from copies of its plug-ins and its ONNX file.

        `folder` is the way to there from where they are written, with a closing slash.
        """
        settings = self.resolved()
        del settings["stop_after_steps"], settings["stop_after_epochs"], settings["profile_steps"]
        for plugin in self.plugins():
            block = settings
            for part in plugin.role.split("."):
                block = block[part]
            block["name"] = f"{folder}plugins/{plugin.role}/{plugin.path.name}:{plugin.function}"
        if isinstance(self.model, OnnxModel):
            settings["model"]["name"] = folder + OnnxModel.copy_name
        return settings
