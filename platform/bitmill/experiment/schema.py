"""The schema of an experiment file."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, field_validator, model_validator

from bitmill.config.binding import bind
from bitmill.config.errors import InputError, Origin
from bitmill.config.nodes import Scalar, nest
from bitmill.config.settings import Incidental, Settings
from bitmill.config.sources import Assignment, ExperimentSource
from bitmill.data.images import ImageData, Split
from bitmill.data.keyed import Indices
from bitmill.data.registry import SOURCES
from bitmill.data.source import DataSource
from bitmill.exchanges.allreduce import AllReduce
from bitmill.exchanges.exchange import Exchange
from bitmill.exchanges.federated import Federated
from bitmill.exchanges.partitions import Iid, Natural, ShardSampler
from bitmill.exchanges.registry import EXCHANGES
from bitmill.exchanges.users import Users
from bitmill.experiment.conflicts import refuse_ignored, refuse_impossible
from bitmill.experiment.label_budget import within_budget
from bitmill.experiment.options import Checkpoints, Validation
from bitmill.models.model import Model
from bitmill.models.registry import MODELS
from bitmill.optim.optimizers import OPTIMIZERS, Optimizer, Sgd
from bitmill.optim.precision import LossScale, Precision
from bitmill.optim.schedules import SCHEDULES, Constant, Cosine, Schedule
from bitmill.recipes.distillation import Distillation
from bitmill.recipes.low_bit import LowBit, ProbeRun
from bitmill.recipes.quantized import QuantizerSettings
from bitmill.recipes.recipe import Recipe
from bitmill.recipes.registry import LOW_BITS, RECIPES
from bitmill.recipes.supervised import Supervised
from bitmill.runs.folder import Metrics, of_average, run_id
from bitmill.runs.image_record import NOTHING, ImageRecord

LOOP_REVISION = 1
"""Raise it when the loop's results change, or a top-level default does."""

_FOLDER_NAME = re.compile(r"[^./\\\x00-\x1f][^/\\\x00-\x1f]*")
_TRAINING_KEYS = (
    *("optimizer", "schedule", "exchange", "batch_size", "workers", "accumulate", "max_steps_per_epoch"),
    *(
        "steps_per_epoch",
        "precision",
        "loss_scale",
        "compile",
        "sync_batch_norm",
        "ema",
        "patience",
        "init",
        "freeze",
        "stop_at_target",
    ),
)


class Experiment(Settings):
    name: Annotated[str, Incidental]
    """Runs go to `<out>/<name>/<id>/`. The default is the file's name without its ending."""
    recipe: Annotated[Recipe, RECIPES] = Supervised()
    """What is learned, and by which loss."""
    low_bit: Annotated[LowBit | None, LOW_BITS] = None
    """Binary or quantized layers, under any recipe's loss."""
    data: Annotated[DataSource, SOURCES]
    """The images: a built-in set, `folder` for your own photos, or a plug-in."""
    model: Annotated[Model, MODELS]
    """The network: a built-in one, a library's such as `timm/resnet18`, or a plug-in."""
    optimizer: Annotated[Optimizer, OPTIMIZERS] = Sgd()
    """How the weights are updated. In federated training, this is each user's optimizer."""
    schedule: Annotated[Schedule, SCHEDULES] = Cosine()
    """How the learning rate changes over the run."""
    exchange: Annotated[Exchange, EXCHANGES] = AllReduce()
    """How many users are simulated, and how their gradients or updates are combined."""
    epochs: Annotated[int, Field(ge=1, le=1_000_000)] = 10
    """How many epochs to train. Another number gives another run."""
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
    max_bytes: PositiveInt | None = None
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

    def check_users(self) -> None:
        if self.is_federated and not self.exchange.users:
            raise InputError("is required: how many users own the training images.", "exchange.users")
        users = self.users.count
        if users < self.workers:
            problem = f"is {users}, but each of the {self.workers} workers must host at least one user."
            raise InputError(problem, "exchange.users")
        if users > self.users.batch_size:
            key = "exchange.users" if self.exchange.users else "workers"
            raise InputError(f"a batch_size of {self.batch_size} cannot be cut into {users:,} shards.", key)
        if not self.users.smallest_part:
            images = self.users.batch_size // users
            problem = f"a user's {images} images cannot be cut into {self.accumulate:,} parts."
            raise InputError(problem, "accumulate")

    @model_validator(mode="after")
    def _has_no_conflicts(self) -> Self:
        refuse_impossible(self)
        refuse_ignored(self)
        return self

    @property
    def low_bit_method(self) -> LowBit | None:
        """Under whichever key it was written."""
        return self.recipe if isinstance(self.recipe, LowBit) else self.low_bit

    @property
    def low_bit_key(self) -> str:
        """The key under which an override sets its low-bit method."""
        is_short = isinstance(self.recipe, LowBit) or self.recipe == Supervised()
        return "recipe" if is_short and not self.low_bit else "low_bit"

    def uses(self, key: str) -> bool:
        """Whether its recipe has any use for that setting."""
        return self.recipe.trains or key not in (*_TRAINING_KEYS, "epochs")

    def within_budget(self, data: ImageData) -> ImageData:
        return within_budget(self, data)

    @property
    def why_no_decay(self) -> str | None:
        return self.low_bit_method.why_no_decay if self.low_bit_method else None

    @property
    def may_skip_parameters(self) -> bool:
        return self.model.may_skip_parameters or any(self.recipe.plugins())

    @property
    def users(self) -> Users:
        count = self.exchange.users or self.workers
        return Users(count, self.batch_size * (count if self.is_federated else 1), self.accumulate)

    @property
    def is_federated(self) -> bool:
        return isinstance(self.exchange, Federated)

    @property
    def has_natural_users(self) -> bool:
        return isinstance(self.exchange.partition, Natural)

    @property
    def has_typical_labels(self) -> bool:
        is_typical = self.data.label_choice == "typical" and not self.recipe.converts_classifier
        return is_typical and self.data.label_budget is not None

    @property
    def picks_by_validation(self) -> bool:
        """Whether validation scores have a say in its final weights."""
        stops = self.stop_at_target and any(name.startswith("val") for name in self.target)
        picks = self.validation.keep == "best" and self.epochs * self.validation.per_epoch > 1
        return bool(stops or picks or getattr(self.low_bit_method, "is_by_sensitivity", False))

    @property
    def uses_channels_last(self) -> bool:
        return self.model.channels_last if self.channels_last is None else self.channels_last

    @property
    def selection_metric(self) -> str:
        return of_average(self.recipe.metric) if self.ema else self.recipe.metric

    def new_loss_scale(self) -> LossScale | None:
        return LossScale(self.loss_scale) if self.precision == "fp16" else None

    def epoch_steps(self, data: ImageData) -> int:
        if not self.recipe.trains:
            return 1
        if isinstance(self.exchange, Federated):
            steps = self.exchange.rounds_per_epoch
        else:
            steps = self.recipe.epoch_images(len(data.train), len(data.all_images)) // self.batch_size
        return self.steps_per_epoch or min(steps, self.max_steps_per_epoch or steps)

    def owned_images(self, train: Split) -> list[Indices] | None:
        """Each user's, unless they share the training set."""
        if self.exchange.partition == Iid() and not self.is_federated:
            return None
        return self.exchange.partition.owned(train, self.users.count, self.seed)

    def sampler(self, data: ImageData) -> ShardSampler:
        repeats = bool(self.steps_per_epoch or self.recipe.learns_unlabelled)
        return self.exchange.partition.sampler(
            self.users, data.train, self.epoch_steps(data), self.seed, repeats
        )

    def load_data(self, seen: ImageRecord = NOTHING) -> ImageData:
        """With only the labels that its budget and seed give it. See `seen_by` for `seen`."""
        return within_budget(self, self.recipe.load_data(self.data, seen))

    @property
    def base_rate(self) -> float:
        meant_for = self.optimizer.lr_batch_size
        return self.optimizer.lr * self.batch_size / meant_for if meant_for else self.optimizer.lr

    def rate(self, epoch: int, step: int = 0, steps: int = 1) -> float:
        """At one of the epoch's `steps`. All count from 0."""
        return self.schedule.rate(self.base_rate, epoch, self.epochs, step, steps)

    def identity(self) -> dict[str, Any]:
        identity = super().identity()
        if self.low_bit and type(self.recipe) is Supervised:  # The same run as its spelling as a recipe.
            identity["recipe"] |= identity.pop("low_bit")
        if not self.teacher:  # It is allowed without one, so that a sweep can vary the teacher.
            identity.pop("distillation", None)
        return identity

    def id(
        self,
        data_fingerprint: str,
        start_fingerprint: str | None = None,
        teacher_fingerprint: str | None = None,
    ) -> str:
        weights = {"start": start_fingerprint, "teacher": teacher_fingerprint}
        given = {key: each for key, each in weights.items() if each}
        return run_id({"loop": LOOP_REVISION, "data": data_fingerprint, "settings": self.identity()} | given)

    def group(
        self,
        data_fingerprint: str,
        start_fingerprint: str | None = None,
        teacher_fingerprint: str | None = None,
    ) -> str:
        """What runs share that differ only by their seed."""
        return self.model_copy(update={"seed": 0}).id(
            data_fingerprint, start_fingerprint, teacher_fingerprint
        )

    def with_probe_results(self, results: Mapping[str, Metrics]) -> Self:
        if (method := self.low_bit_method) is None:
            return self
        return self.model_copy(update={method.key: method.with_probe_results(results, self.recipe.metric)})

    @property
    def chosen_bits(self) -> dict[str, int]:
        return method.chosen_bits if isinstance(method := self.low_bit_method, QuantizerSettings) else {}

    def with_chosen_bits(self, bits: Mapping[str, int]) -> Self:
        if not isinstance(method := self.low_bit_method, QuantizerSettings):
            return self
        return self.model_copy(update={method.key: method.model_copy(update={"chosen_bits": dict(bits)})})

    def without_training(self) -> Self:
        """For a recipe that trains nothing, so that it can take the place of another in any file."""
        fields = type(self).model_fields
        data = self.data.model_copy(update={"augment": type(self.data).model_fields["augment"].default})
        validation = self.validation.model_copy(
            update={"per_epoch": min(self.validation.per_epoch, 1), "keep": "best"}
        )
        defaults = {key: fields[key].default for key in _TRAINING_KEYS}
        return self.model_copy(update=defaults | {"epochs": 1, "data": data, "validation": validation})

    def for_probe(self, probe: ProbeRun) -> "Experiment":
        """At a constant rate, so that runs which differ in their length or schedule share their probes."""
        return self.model_copy(
            update={
                "name": f"{self.name[:45]}-probes",
                probe.low_bit.key: probe.low_bit,
                "epochs": probe.epochs,
                "schedule": Constant(),
                "validation": self.validation.model_copy(update={"per_epoch": 1}),
                "checkpoints": self.checkpoints.model_copy(update={"every_epochs": None}),
            }
            | {"target": {}, "stop_at_target": False, "max_bytes": None}
            | dict.fromkeys(("ema", "patience", "stop_after_steps", "stop_after_epochs", "profile_steps"))
        )

    def for_run_folder(self, folder: str = "") -> dict[str, Any]:
        """Settings that carry the run on to its end, from copies of its plug-ins in the run folder.

        `folder` is the way to there from where they are written, with a closing slash.
        """
        settings = self.resolved()
        del settings["stop_after_steps"], settings["stop_after_epochs"], settings["profile_steps"]
        for plugin in self.plugins():
            block = settings
            for part in plugin.role.split("."):
                block = block[part]
            block["name"] = f"{folder}plugins/{plugin.role}/{plugin.path.name}:{plugin.function}"
        return settings


def read_experiment(
    source: ExperimentSource, point: Iterable[Assignment] = ()
) -> tuple[Experiment, dict[str, Origin]]:
    """The settings, at one point of a sweep if that is given, and where each was typed."""
    top = source.files[-1].origin
    default_name = nest(("name",), Scalar(source.default_name, top, quoted=True), top)
    layers = [default_name, *source.layers(point)]
    experiment, origins = bind(Experiment, layers, "", ["extends", "sweep", "minimize"])
    if not experiment.recipe.trains:
        experiment = experiment.without_training()
    asks_to_pick = experiment.patience or "keep" in experiment.validation.model_fields_set
    if experiment.data.label_budget and experiment.recipe.trains and not asks_to_pick:  # That costs labels.
        last = experiment.validation.model_copy(update={"keep": "last"})
        experiment = experiment.model_copy(update={"validation": last})
    # Users are written out, since the result depends on them and must not on the workers.
    defaults: dict[str, Any] = {"exchange": experiment.exchange.with_defaults(experiment.users.count)}
    defaults["schedule"] = experiment.schedule.with_defaults(experiment.epochs)
    recipe, optimizer = experiment.recipe, experiment.optimizer
    published = recipe.optimizer_defaults.get(optimizer.name, {})
    left_open = {key: value for key, value in published.items() if key not in optimizer.model_fields_set}
    no_decay = {"weight_decay": 0.0} if experiment.why_no_decay else {}
    defaults["optimizer"] = optimizer.model_copy(update=left_open | no_decay)
    # With users of their own choosing, the result must not depend on whether the workers happen to match.
    if recipe.syncs_batch_norm and "sync_batch_norm" not in experiment.model_fields_set:
        are_workers = experiment.exchange.users is None and not isinstance(
            experiment.exchange.partition, Natural
        )
        defaults["sync_batch_norm"] = are_workers and experiment.workers > 1
    return experiment.model_copy(update=defaults), origins
