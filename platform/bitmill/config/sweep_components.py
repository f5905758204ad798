"""What `sweep.search`, `sweep.early_stopping` and `sweep.callbacks` can name."""

from typing import Annotated, ClassVar

from pydantic import Field, PositiveInt

from bitmill.config.settings import Component, LibraryClass, PluginComponent, Registry


class RandomSearch(Component):
    """Every listed combination, with repeatable random draws from the distributions."""

    name: ClassVar[str] = "random"


class OptunaSearch(Component):
    """Optuna's TPE sampler, which suggests each point from the scores of those before it."""

    name: ClassVar[str] = "optuna"


class Asha(Component):
    """Asynchronous successive halving (Li and others, arXiv 1810.05934)."""

    name: ClassVar[str] = "asha"

    grace_epochs: PositiveInt = 1
    """The first comparison comes after this many epochs, or later if a point is not ready for it."""
    reduction: Annotated[int, Field(ge=2, le=100)] = 3
    """One point in this many goes on, to this many times the epochs."""


class Mlflow(Component):
    """Sends each run's settings and curves to MLflow."""

    name: ClassVar[str] = "mlflow"

    tracking_uri: str | None = None
    """Where MLflow keeps its runs. The default is MLflow's own, which follows MLFLOW_TRACKING_URI."""
    experiment_name: str | None = None
    """The MLflow experiment to log to. The default is this experiment's `name`."""
    tags: dict[str, str] = Field(default={})
    """Tags for every MLflow run."""


class TuneClass(LibraryClass):
    """One of Ray Tune's own classes."""

    name: ClassVar[str] = "tune"


class TunePlugin(PluginComponent):
    """A function that builds a scheduler or a callback."""

    supplied: ClassVar[tuple[str, ...]] = ("metric", "mode")


class SearcherPlugin(TunePlugin):
    supplied: ClassVar[tuple[str, ...]] = ("metric", "mode", "space", "search_seed")


SEARCHES: Registry[Component] = Registry("search", [RandomSearch, OptunaSearch], SearcherPlugin, (TuneClass,))
STOPPING_RULES: Registry[Component] = Registry("early-stopping rule", [Asha], TunePlugin, (TuneClass,))
CALLBACKS: Registry[Component] = Registry("callback", [Mlflow], TunePlugin, (TuneClass,))
