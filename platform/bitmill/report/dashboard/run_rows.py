"""A study's runs as the rows of the dashboard's table."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

from bitmill import readable
from bitmill.config.grid import VARIANT
from bitmill.costs import BYTES, BYTES_DOWN, BYTES_UP, SECONDS
from bitmill.report.analysis.groups import SeedGroup, find_groups
from bitmill.report.analysis.index import is_number
from bitmill.report.analysis.names import Flat, brief_setting, point_label, shared_settings, telling_keys
from bitmill.report.analysis.ranking import on_test, score
from bitmill.report.analysis.run_costs import table_costs
from bitmill.report.analysis.studies import Study, searched_runs
from bitmill.report.dashboard.progress import member_states, pace_of
from bitmill.runs.folder import RunFolder, Summary, has_exchanged
from bitmill.runs.used_settings import has_optimizer, used_settings


def _plain(settings: Flat) -> dict[str, Any]:
    """Numbers stay numbers, so that they sort and compare as such."""
    return {key: each if is_number(each) else brief_setting(each) for key, each in settings.items()}


class RunRows:
    """It is made anew when one of the study's runs changes."""

    def __init__(self, study: Study) -> None:
        self.study, self._index = study, study.index

    @cached_property
    def _groups(self) -> list[SeedGroup]:
        return find_groups(self._index)

    @cached_property
    def settings(self) -> dict[str, Any]:
        """The `shared` ones, each group's `own`, and the keys worth a column, the swept ones first."""
        shared = shared_settings([used_settings(group.first) for group in self._groups])
        own = {group.id: self._own_settings(group, shared) for group in self._groups}
        members = self.study.sweep.members if self.study.sweep else {}
        swept = list(dict.fromkeys(key for each in members.values() for key in each["point"]))
        telling = telling_keys({group.id: group.settings for group in self._groups})
        differing = [key for key in telling if key not in swept and key not in shared]
        # A variant's or a ladder's name already stands for all that it changes.
        is_named = VARIANT in swept or self.study.search
        columns = [key for key in swept if key != VARIANT or len(swept) > 1] + ([] if is_named else differing)
        points = {member["first"]: _plain(member["point"]) for member in members.values()}
        return {"shared": _plain(shared), "own": points | own, "columns": columns}

    @staticmethod
    def _own_settings(group: SeedGroup, shared: Flat) -> dict[str, Any]:
        settings = {**(group.point or {}), **used_settings(group.first)}
        return _plain({key: each for key, each in settings.items() if key not in shared and key != "seed"})

    @cached_property
    def _lasting(self) -> list[tuple[RunFolder | None, dict[str, Any]]]:
        study, index, states = self.study, self._index, member_states(self.study)
        labels = {group.id: group.label for group in self._groups}
        searched = searched_runs(index, study.search, list(index.runs)) if study.search else {}
        rows: list[tuple[RunFolder | None, dict[str, Any]]] = []
        for folder, run in index.runs.items():
            row = {"key": index.key(folder.path), "study": study.key, "label": run["name"]}
            row |= {key: run[key] for key in ("id", "name", "status", "error")}
            if run["status"] != "unreadable":
                row |= _figures(run)
                row["label"] = searched.get(folder) or labels.get(run["group"], run["name"])
                row["done"] = pace_of(index, folder).done
                row["is_eliminated"] = states.get(run["id"]) == "stopped early"
            rows.append((folder, row))
        started = {folder.id for folder in index.runs}
        for run_id, member in study.sweep.members.items() if study.sweep else ():
            if run_id not in started:
                label = point_label(member["point"]) or study.home.name
                row = {"id": run_id, "name": study.home.name, "study": study.key, "status": states[run_id]}
                rows.append((None, row | {"label": label, "seed": member["seed"], "group": member["first"]}))
        return rows

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for folder, row in self._lasting:
            if folder and row["status"] == "running":
                done, left = pace_of(self._index, folder)
                row = row | {"done": done}
                if left is not None:
                    row["values"] = row["values"] | {"left": left}
                    row["texts"] = row["texts"] | {"left": readable.duration(left)}
            yield row


def as_training(row: dict[str, Any]) -> dict[str, Any]:
    """For the page of a search for a file, where a run's size or test score would pass for its file's."""
    kept = ("val", "left", SECONDS.name)
    figures = (part for part in ("values", "texts") if part in row)
    return row | {part: {key: row[part].get(key) for key in kept} for part in figures}


def _figures(run: Summary) -> dict[str, Any]:
    metric = run["metric"]
    values = {"val": score(run, metric), "test": score(run, on_test(metric))}
    texts = {split: readable.metric(metric, value) for split, value in values.items()}
    # A column would sort the figures of unlike machines together.
    costs = {cost.name: cost.of(run) for cost in table_costs() if not cost.hardware}
    if not has_exchanged(run):
        costs |= {cost.name: None for cost in (BYTES_UP, BYTES_DOWN, BYTES) if cost.name in costs}
    return {
        **{key: run[key] for key in ("seed", "epochs", "planned_epochs", "metric", "group")},
        "has_epochs": has_optimizer(run),
        "is_one_split": run["validation"] == "test",
        "warnings": [str(each) for each in run["warnings"]],
        "values": values | costs,
        "texts": texts | {name: readable.metric(name, value) for name, value in costs.items()},
    }
