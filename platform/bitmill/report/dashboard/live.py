"""What the dashboard's routes answer."""

import threading
import time
from pathlib import Path
from typing import Any

from bitmill.config.errors import InputError
from bitmill.config.nodes import interpret
from bitmill.report.analysis.comparison import compare_groups
from bitmill.report.analysis.index import Index
from bitmill.report.analysis.studies import Study, find_studies
from bitmill.report.dashboard.progress import study_progress
from bitmill.report.dashboard.run_page import run_page
from bitmill.report.dashboard.run_rows import RunRows
from bitmill.report.render import charts
from bitmill.report.render.conclusion import conclude
from bitmill.report.render.notes import unreadable_runs
from bitmill.report.render.page import section_data
from bitmill.report.render.search_view import search_conclusion, search_data
from bitmill.runs.folder import RunFolder

_SECONDS_OF_A_CONCLUSION = 30
"""How long the front page keeps that of an unchanged study. Only `--rescore` can outdate it."""


class NotFound(KeyError):
    pass


class Live:
    """Its methods are the dashboard's routes. A key is looked up, and never used as a path."""

    def __init__(self, root: Path, tensorboard_port: int | None = None) -> None:
        self.index, self.tensorboard_port = Index(root, may_be_absent=True), tensorboard_port
        self.lock = threading.Lock()
        self._state: object = None
        self._studies: dict[str, Study] = {}
        self._folders: dict[str, RunFolder] = {}
        self._rows: dict[str, RunRows] = {}
        self._conclusions: dict[str, tuple[float, str]] = {}
        self._update_studies()

    def _refresh(self) -> None:
        self.index.refresh()
        if self._state != self.index.state:
            self._update_studies()

    def _update_studies(self) -> None:
        """What was worked out for a study is kept until that one changes."""
        self._state, earlier = self.index.state, self._studies
        self._studies = {study.key: study for study in find_studies(self.index)}
        self._folders = {self.index.key(folder.path): folder for folder in self.index.runs}
        for key, old in earlier.items():
            new = self._studies.get(key)
            if new is None or (new.index.state, new.search) != (old.index.state, old.search):
                self._rows.pop(key, None)
                self._conclusions.pop(key, None)

    def _study(self, key: str) -> Study:
        if key not in self._studies:
            raise NotFound(key)
        return self._studies[key]

    def _rows_of(self, study: Study) -> RunRows:
        if study.key not in self._rows:
            self._rows[study.key] = RunRows(study)
        return self._rows[study.key]

    def _links(self) -> dict[str, Any]:
        addresses = (
            run.get("ray_dashboard") for run in self.index.runs.values() if run["status"] == "running"
        )
        return {
            "folder": str(self.index.root),
            "ray": next((each for each in addresses if isinstance(each, str)), None),
            "tensorboard_port": self.tensorboard_port,
        }

    def studies(self) -> dict[str, Any]:
        self._refresh()
        studies = [study_progress(study) for study in self._studies.values()]
        return self._links() | {"studies": studies, "unreadable": unreadable_runs(self.index)}

    def conclusions(self) -> dict[str, str]:
        """By study, as of the last refresh. They take longer than `studies`, which need not wait for them."""
        for key, study in self._studies.items():
            if key not in self._conclusions or self._conclusions[key][0] < time.monotonic():
                self._conclusions[key] = time.monotonic() + _SECONDS_OF_A_CONCLUSION, _conclusion(study)
        return {key: self._conclusions[key][1] for key in self._studies}

    def runs(self, study: str | None = None) -> dict[str, Any]:
        """Those of one study, with its progress, or else all."""
        self._refresh()
        studies = [self._study(study)] if study else list(self._studies.values())
        rows: dict[object, dict[str, Any]] = {}
        for each in studies:
            for row in self._rows_of(each):  # A search and a sweep may share a run.
                rows.setdefault(row.get("key") or (each.key, row["id"]), row)
        answer: dict[str, Any] = {
            "rows": list(rows.values()),
            "settings": {each.key: self._rows_of(each).settings for each in studies},
        }
        if study:
            answer |= {
                "study": study_progress(studies[0]),
                "search": studies[0].search and search_data(studies[0]),
            }
        return self._links() | answer

    def curves(self, keys: list[str], metric: str) -> dict[str, Any]:
        lines = {key: self.index.lines(self._folders[key]) for key in keys if key in self._folders}
        names = {name for own in lines.values() for line in own[-1:] for name in line}
        found = (charts.series(own, metric) for own in lines.values())
        curves = charts.with_divergence(
            metric, [{"x": list(each), "y": list(each.values())} for each in found]
        )
        return {
            "metric": metric,
            "metrics": sorted(names - {"epoch", "step"}),
            "colours": charts.COLOURS,
            "curves": dict(zip(lines, curves, strict=True)),
        }

    def comparison(
        self,
        baseline: str | None,
        study: str | None = None,
        metric: str | None = None,
        within: str | None = None,
        cost: str | None = None,
    ) -> dict[str, Any]:
        self._refresh()
        index = self._study(study).index if study else self.index
        sections = compare_groups(index, baseline, metric, interpret(within) if within else None)
        searches = [] if study else [search_data(each) for each in self._studies.values() if each.search]
        return self._links() | {
            "sections": [section_data(each, cost or "") for each in sections],
            "searches": searches,
            "unreadable": unreadable_runs(index),
        }

    def run(self, key: str) -> dict[str, Any]:
        self._refresh()
        if (folder := self._folders.get(key)) is None:
            raise NotFound(key)
        study = next(each for each in self._studies.values() if folder in each.index.runs)
        row = next(row for row in self._rows_of(study) if row.get("key") == key)
        return self._links() | row | run_page(self.index, folder) | {"study_name": study.name}


def _conclusion(study: Study) -> str:
    if study.search:
        return search_conclusion(study.search)
    try:
        sections = compare_groups(study.index)
    except InputError as error:
        return str(error)
    # The largest section may hold an earlier sweep's runs.
    current = next((each for each in sections if any(group.point for group in each.groups)), None)
    return conclude(current or sections[0]).text if sections else ""
