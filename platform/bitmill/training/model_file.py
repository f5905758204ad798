"""What a run's packed model file holds beside its weights."""

from typing import Any

from bitmill.lowbit.packed import pack
from bitmill.recipes.recipe import Learner
from bitmill.recipes.supervised import Supervised
from bitmill.training.experiment import Experiment


def about_model(experiment: Experiment, checkpoint: dict[str, Any]) -> dict[str, Any]:
    """Plain values from which its network is rebuilt, its images are prepared and its answers named."""
    stored = checkpoint["experiment"]
    recipe = Supervised.name if experiment.recipe.uses_labels else stored["recipe"]
    # The untrained encoder, against which features are read, depends on `init`.
    kept = ("data", "model", "seed", *["init"] * (not experiment.recipe.uses_labels))
    return {
        "id": checkpoint["id"],
        "settings": {"recipe": recipe} | {key: stored[key] for key in kept},
        "data": checkpoint["data"] | {"training_marks": []},
    }


def model_file(learner: Learner, experiment: Experiment, checkpoint: dict[str, Any]) -> bytes:
    return pack(learner.network, about_model(experiment, checkpoint))
