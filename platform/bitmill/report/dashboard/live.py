"""What the dashboard's routes answer."""

import threading
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from bitmill.config.errors import InputError
from bitmill.config.nodes import interpret
from bitmill.report.analysis.comparison import compare_groups
from bitmill.report.analysis.index import Index
from bitmill.report.analysis.search_result import is_about_file
from bitmill.report.analysis.studies import Study, find_studies
from bitmill.report.analysis.verdicts import CLOSE_POINTS, check_within
from bitmill.report.dashboard.progress import study_progress
from bitmill.report.dashboard.run_page import run_page
from bitmill.report.dashboard.run_rows import RunRows, as_training
from bitmill.report.render import charts
from bitmill.report.render.conclusion import conclude
from bitmill.report.render.notes import unreadable_runs
from bitmill.report.render.page import section_data
from bitmill.report.render.search_view import search_conclusion, search_data

ValueT = TypeVar("ValueT")

_SECONDS_OF_A_CONCLUSION = 30
"""How long the front page keeps that of an unchanged study. Only `--rescore` can outdate it."""


class NotFound(KeyError):
    pass


def found(known: Mapping[str, ValueT], key: str) -> ValueT:
    if key not in known:
        raise NotFound(key)
    return known[key]


class Live:
    """Its methods are the dashboard's routes. A key is looked up, and never used as a path."""

    def __init__(self, root: Path) -> None:
        self.index, self.lock = Index(root, may_be_absent=True), threading.Lock()
        self.tensorboard_port: int | None = None
        self._studies: dict[str, RunRows] = {}
        self._conclusions: dict[RunRows, tuple[float, str]] = {}
        self._update_studies()

    def _refresh(self) -> None:
        earlier = self.index.state
        self.index.refresh()
        if self.index.state != earlier:
            self._update_studies()

    def _update_studies(self) -> None:
        """What was worked out for a study is kept until that one changes."""
        earlier, self._studies = self._studies, {}
        for new in find_studies(self.index):
            old = earlier.get(new.key)
            is_same = old and (old.study.index.state, old.study.search) == (new.index.state, new.search)
            self._studies[new.key] = old if old and is_same else RunRows(new)
        self._folders = {self.index.key(folder.path): folder for folder in self.index.runs}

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
        studies = [study_progress(each.study) for each in self._studies.values()]
        return self._links() | {"studies": studies, "unreadable": unreadable_runs(self.index)}

    def conclusions(self) -> dict[str, str]:
        """By study, as of the last refresh. They take longer than `studies`, which need not wait for them."""
        now = time.monotonic()
        kept = {rows: each for rows, each in self._conclusions.items() if each[0] > now}
        self._conclusions = {
            rows: kept.get(rows) or (now + _SECONDS_OF_A_CONCLUSION, _conclusion(rows.study))
            for rows in self._studies.values()
        }
        return {rows.study.key: text for rows, (_, text) in self._conclusions.items()}

    def runs(self, study: str | None = None) -> dict[str, Any]:
        """Those of one study, with its progress, or else all."""
        self._refresh()
        studies = {study: found(self._studies, study)} if study else self._studies
        rows: dict[object, dict[str, Any]] = {}
        for key, own in studies.items():
            for row in own:  # A search and a sweep may share a run.
                rows.setdefault(row.get("key") or (key, row["id"]), row)
        settings = {key: own.settings for key, own in studies.items()}
        answer = self._links() | {"rows": list(rows.values()), "settings": settings}
        if study:
            chosen = studies[study].study
            answer |= {"study": study_progress(chosen), "search": chosen.search and search_data(chosen)}
            if chosen.search and is_about_file(chosen.search):
                answer["rows"] = list(map(as_training, rows.values()))
        return answer

    def curves(self, keys: list[str], metric: str) -> dict[str, Any]:
        lines = {key: self.index.lines(self._folders[key]) for key in keys if key in self._folders}
        names = {name for own in lines.values() for line in own[-1:] for name in line}
        curves = [charts.series(own, metric) for own in lines.values()]
        drawn = charts.with_divergence(metric, [{"x": list(each), "y": [*each.values()]} for each in curves])
        return {
            "metric": metric,
            "metrics": sorted(names - {"epoch", "step"}),
            "colours": charts.COLOURS,
            "curves": dict(zip(lines, drawn, strict=True)),
        }

    def comparison(self, choices: Mapping[str, str]) -> dict[str, Any]:
        self._refresh()
        study, baseline, metric, within = map(choices.get, ("study", "baseline", "metric", "within"))
        chosen = found(self._studies, study).study if study else None
        if chosen and chosen.search:  # It has its own view.
            raise NotFound(study)
        index = chosen.index if chosen else self.index
        # The conclusion always has a tolerance, so the verdicts and the menu beside it get the same.
        check_within(tolerance := interpret(within) if within else CLOSE_POINTS)
        sections = [each.with_tolerance(tolerance) for each in compare_groups(index, baseline, metric)]
        searches = [] if study else [each.study for each in self._studies.values() if each.study.search]
        return self._links() | {
            "sections": [section_data(each, choices.get("cost", "")) for each in sections],
            "searches": list(map(search_data, searches)),
            "unreadable": unreadable_runs(index),
        }

    def run(self, key: str) -> dict[str, Any]:
        self._refresh()
        folder = found(self._folders, key)
        rows = next(each for each in self._studies.values() if folder in each.study.index.runs)
        row = next(row for row in rows if row.get("key") == key)
        page = run_page(self.index, folder, shows_test=row.get("values", {}).get("test") is not None)
        return self._links() | row | page | {"study_name": rows.study.name}


def _conclusion(study: Study) -> str:
    if study.search:
        return search_conclusion(study.search)
    try:
        sections = compare_groups(study.index)
    except InputError as error:
        return str(error)
    return conclude(sections[0]).text if sections else ""
