"""`label_choice: typical`: a run's labelled images, chosen once and kept in its folder."""

import numpy as np

from bitmill.data.images import ImageData
from bitmill.exchanges.group import WorkerGroup
from bitmill.experiment.label_budget import training_budget, within_budget
from bitmill.experiment.schema import Experiment
from bitmill.labels.choice import seeded_typical_order
from bitmill.runs.attempt import Attempt
from bitmill.runs.files import json_bytes, read_json
from bitmill.runs.image_record import ImageRecord
from bitmill.training.features import FeatureCache
from bitmill.training.replicas.replica import open_loader
from bitmill.weights.starting import StartingWeights


def with_typical_labels(
    experiment: Experiment,
    start: StartingWeights | None,
    seen: ImageRecord,
    attempt: Attempt,
    group: WorkerGroup,
) -> ImageData:
    """Another processor might round the features otherwise, so a resume reads the first attempt's choice."""
    data, file = experiment.recipe.load_data(experiment.data, seen), attempt.folder.path / "labelled.json"
    rows = (read_json(file) or {}).get("rows") if group.leads else None
    if group.leads and rows is None:
        with open_loader(experiment, data, group.device) as loader:
            points = FeatureCache.of_start(experiment, data, loader, start, group.device).embedding()
        count = training_budget(experiment, data)
        rows = seeded_typical_order(points, data.labelled_rows, count, experiment.seed).tolist()
        attempt.write(file, json_bytes({"rows": rows}, indent=None))
    return within_budget(experiment, data, np.array(group.from_leader(rows)))
