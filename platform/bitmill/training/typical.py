"""`label_choice: typical`: a run's labelled images, chosen once and kept in its folder."""

import numpy as np

from bitmill.data.images import ImageData
from bitmill.data.keyed import Indices
from bitmill.exchanges.group import WorkerGroup
from bitmill.labels.choice import seeded_typical_order
from bitmill.runs.files import json_bytes, read_json
from bitmill.training.features import FeatureCache
from bitmill.training.job import Job
from bitmill.training.replicas.replica import open_loader
from bitmill.weights.starting import StartingWeights


def typical_rows(
    job: Job, group: WorkerGroup, data: ImageData, start: StartingWeights | None, count: int
) -> Indices:
    """Another processor might round the features otherwise, so a resume reads the first attempt's choice."""
    experiment, file = job.experiment, job.attempt.folder.path / "labelled.json"
    rows = (read_json(file) or {}).get("rows") if group.leads else None
    if group.leads and rows is None:
        with open_loader(experiment, data, group.device) as loader:
            points = FeatureCache.of_start(experiment, data, loader, start, group.device).embedding()
        rows = seeded_typical_order(points, data.labelled_rows, count, experiment.seed).tolist()
        job.attempt.write(file, json_bytes({"rows": rows}, indent=None))
    return np.array(group.from_leader(rows))
