"""`epochs: 0`: scoring a trained classifier as it is."""

from collections.abc import Callable, Iterator
from typing import ClassVar, Literal

from torch import nn

from bitmill.config.errors import InputError
from bitmill.data.images import ImageData, Split
from bitmill.data.keyed import Indices
from bitmill.data.source import DataSource
from bitmill.recipes.computed import Computation, ComputedRecipe
from bitmill.recipes.recipe import Learner, Start
from bitmill.recipes.supervised import Classifier, Supervised
from bitmill.recipes.task import Task
from bitmill.runs.folder import Metrics


class GivenClassifier(ComputedRecipe):
    """It takes its starting weights whole, and reads no training label."""

    takes: ClassVar[Literal["classifier"]] = "classifier"
    called: ClassVar[str]
    """How a message names it."""

    def build(self, network: nn.Module, task: Task) -> Learner:
        learner = Classifier(network, task, Supervised())
        learner.held_in_eval += network.modules()
        return learner

    def keep_labels(self, data: ImageData, choose: Callable[[Split], Indices]) -> ImageData:
        return data

    def label_counts(self, data: ImageData, inherited: list[int]) -> Metrics:
        """They are those of the same model. Unknown must not pass for none."""
        return {"labels/training": sum(inherited)} if inherited else {}

    def check_classifier(self, start: Start, data: ImageData) -> list[str]:
        """Returns notices for the run's summary."""
        if start.heads or start.classes not in (None, data.classes):
            problem = (
                f"{start.path} has no classifier for this data's classes, and {self.called} trains none."
            )
            raise InputError(f"{problem} Fine-tune it first.", "init_from")
        if start.image_shape in (None, data.image_shape):
            return []
        before, now = ("x".join(map(str, each or ())) for each in (start.image_shape, data.image_shape))
        return [
            f"The starting weights were trained on {before} images, not {now}. That can lower the scores."
        ]

    def doubts(self, source: DataSource, data: ImageData) -> Iterator[str]:
        if source.label_budget:
            yield f"data.label_budget has no effect: {self.called} reads no labels."


class _Nothing(Computation):
    def step(self, number: int) -> float:
        return 0.0

    def seconds(self) -> float:
        return 0.0


class Unchanged(GivenClassifier):
    """It takes the place of the recipe in an experiment with `epochs: 0`, which is its only spelling."""

    name: ClassVar[str] = "unchanged"
    called: ClassVar[str] = "epochs: 0"
    computation: ClassVar[type[Computation]] = _Nothing
    ignored_keys: ClassVar[tuple[str, ...]] = (
        *ComputedRecipe.ignored_keys,
        *("teacher", "distillation", "init_partial", "target", "max_bytes"),
        *("data.label_budget", "data.label_choice"),
    )

    def check_start(self, start: Start | None, data: ImageData) -> list[str]:
        if start is None:
            problem = "0 scores trained weights as they are, and there are none."
            raise InputError(f"{problem} Name them with init_from, or an ONNX file with model.", "epochs")
        if start.is_low_bit or start.is_rounded:
            problem = f"{start.path} has low-bit layers, and {self.called} takes float weights."
            remedy = "Score it with bitmill eval, or export it as ONNX and name that file with model."
            raise InputError(f"{problem} {remedy}", "init_from")
        return self.check_classifier(start, data)

    def explain_guessing(self, about_images: str | None) -> tuple[str, str | None]:
        remedy = "Check that data.mean, data.std, the crop and the order of the classes are those it expects."
        return "The model does not recognise these images", about_images or remedy
