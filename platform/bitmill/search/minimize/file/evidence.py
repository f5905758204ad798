"""The test images of a search for a file: what each file answers, and what is known to be right."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from bitmill.config.minimize_settings import BASELINE
from bitmill.labels.disagreements import read_labels
from bitmill.runs.folder import run_id
from bitmill.runs.minimize_file import MINIMIZE_FILE, SHEET_FILE, MinimizeRecord, damaged
from bitmill.search.minimize.file.files import Exported
from bitmill.search.minimize.file.plan import FilePlan
from bitmill.search.minimize.file.procedure import Shortlist
from bitmill.stats.paired import Groups
from bitmill.stats.weights import Classes


class FileEvidence:
    """The labelled test images come first, and then the photos of `data.unlabelled_test`."""

    def __init__(
        self,
        planned: FilePlan,
        files: Mapping[str, Exported],
        costs: Mapping[str, object],
        record: MinimizeRecord,
    ) -> None:
        self._planned, self._files, self._costs, self._record = planned, files, costs, record
        request, photos = planned.request, planned.photos
        self.labelled = len(request.labels["test"])
        self.sheet: Path = request.home / SHEET_FILE
        labels = planned.test_labels
        for place, label in (read_labels(self.sheet, photos, request.classes) if photos else {}).items():
            labels[self.labelled + place] = label
        self._labels = request.labels | {"test": labels}
        self._groups = request.groups | {"test": planned.test_groups}
        self._answers: dict[str, Classes] = {}

    def labels(self, split: str) -> Classes:
        return self._labels[split]

    def groups(self, split: str) -> Groups | None:
        return self._groups[split]

    def answers(self, name: str) -> Classes:
        if name not in self._answers:
            file, photos = self._files[name], self._planned.photos
            logits = [file.logits("test"), *([file.unlabelled_logits(photos)] if photos else [])]
            self._answers[name] = np.concatenate(logits).argmax(1)
        return self._answers[name]

    def freeze(self, shortlist: Shortlist) -> Shortlist:
        """With other files, latencies or photos it is another search. With more labels it is the same."""
        planned, record, goal = self._planned, self._record, self._planned.goal
        data, home = planned.request.baseline.data, planned.request.home
        asked = {
            "photos": [data.scored_on, planned.tested_images[0]],
            "baseline": self._files[BASELINE].sha256,
            "metric": goal.metric,
            "confidence": goal.confidence,
        }
        files = {name: each.sha256 for name, each in self._files.items()}
        question = [planned.cost, goal.within, goal.limits, goal.seeks_accuracy]
        key = run_id(asked | {"files": files, "costs": self._costs, "goal": question})
        if key in record.frozen:
            shortlist = Shortlist(record.frozen[key], record.tolerances.get(key, shortlist.within))
        if unknown := [name for name in shortlist.names if name not in files]:
            raise damaged(home / MINIMIZE_FILE, f"this search has no setting '{unknown[0]}'")
        if shortlist.names:
            record.frozen[key], record.tolerances[key] = shortlist
            claim = asked | {"files": [files[name] for name in shortlist.names], "within": shortlist.within}
            record.add_confirmation(run_id(claim), *planned.tested_images)
            record.write(home)
        return shortlist
