"""What a run's packed model file holds beside its weights."""

from typing import Any

from bitmill.lowbit.packed import pack
from bitmill.recipes.recipe import Learner
from bitmill.recipes.supervised import Supervised
from bitmill.training.experiment import Experiment


def about_model(experiment: Experiment, checkpoint: dict[str, Any]) -> dict[str, Any]:
    """Plain values from which its network is rebuilt, its images are prepared and its answers named."""
    stored = checkpoint["experiment"]
    recipe, kept = Supervised.name, ["data", "model", "seed"]
    if not experiment.recipe.uses_labels:
        # The untrained encoder, against which features are read, depends on `init`.
        recipe, kept = stored["recipe"], [*kept, "init"]
    return {
        "id": checkpoint["id"],
        "settings": {"recipe": recipe} | {key: stored[key] for key in kept},
        "data": checkpoint["data"] | {"training_marks": []},
    }


def model_file(learner: Learner, experiment: Experiment, checkpoint: dict[str, Any]) -> bytes:
    return pack(learner.network, about_model(experiment, checkpoint))
