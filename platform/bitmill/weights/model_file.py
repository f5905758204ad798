"""What a run's packed model file holds beside its weights."""

from typing import Any

from bitmill.data.images import ImageData
from bitmill.experiment.schema import Experiment
from bitmill.lowbit.packed import pack
from bitmill.recipes.recipe import Learner
from bitmill.recipes.supervised import Supervised

_PATH_KEYS = ("root", "train", "val", "test", "unlabelled", "systems")
_TRAINING_ONLY = ("label_budget", "label_choice", "strong_share", "strong_views", "unlabelled_test")
"""Left out, so that a model's size is the same however it was trained or tested, as in earlier releases."""
_UNSET = (("view", None), ("background", None), ("crop_pct", None), ("copies", "drop"))


def _without_paths(settings: Any, parent: str = "") -> Any:
    """They would tell where the user keeps things, and make the file's size depend on that."""
    if not isinstance(settings, dict):
        is_path = isinstance(settings, str) and settings.startswith("/")
        return None if is_path and parent in _PATH_KEYS else settings
    if parent in ("data", "knn_data", "augment"):
        settings = {
            key: each
            for key, each in settings.items()
            if key not in _TRAINING_ONLY and (key, each) not in _UNSET
        }
    return {key: _without_paths(each, key) for key, each in settings.items()}


def about_model(experiment: Experiment, checkpoint: dict[str, Any]) -> dict[str, Any]:
    """Plain values from which its network is rebuilt, its images are prepared and its answers named."""
    stored = checkpoint["experiment"]
    recipe, kept = Supervised.name, ["data", "model", "seed"]
    kept += ["group_norm"] if experiment.group_norm else []
    if experiment.recipe.output == "features":
        # The untrained encoder, against which features are read, depends on `init`.
        recipe, kept = stored["recipe"], [*kept, "init"]
    origin = checkpoint.get("origin") or experiment.weights_origin
    return {
        "id": checkpoint["id"],
        "settings": _without_paths({"recipe": recipe} | {key: stored[key] for key in kept}),
        "data": checkpoint["data"] | {"training_marks": []},
    } | ({"origin": origin} if origin else {})


def about_coming_model(experiment: Experiment, data: ImageData) -> dict[str, Any]:
    """Before the run has a checkpoint. Its id is another, of the same length."""
    known = {"id": experiment.id(""), "experiment": experiment.for_run_folder(), "data": data.description()}
    return about_model(experiment, known)


def model_file(learner: Learner, experiment: Experiment, checkpoint: dict[str, Any]) -> bytes:
    return pack(learner.network, about_model(experiment, checkpoint))
