"""A grid as a marked table with its caption and notes, which every format shows."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from bitmill import readable
from bitmill.costs import COSTS
from bitmill.report.analysis.grid import Grid, Grids, Place, chosen_by, is_mixed
from bitmill.report.analysis.groups import SeedGroup
from bitmill.report.analysis.names import point_label, short_keys
from bitmill.report.analysis.ranking import SPLITS
from bitmill.report.render.basis import ONE_SPLIT
from bitmill.report.render.marked_table import Legend, MarkedTable
from bitmill.report.render.remarks import errors_and_warnings, score_notices
from bitmill.report.render.table import with_margin
from bitmill.runs.folder import Summary
from bitmill.stats.seeds import Estimate

NO_RUN = "–"  # noqa: RUF001
_SCORES = {
    "top1": "accuracy (%)",
    "top5": "top-5 accuracy (%)",
    "balanced_top1": "balanced accuracy (%)",
    "knn_top1": "k-NN accuracy (%)",
}
_WITHOUT_FIGURE = {
    "missing": f"{NO_RUN}: no run has these settings.",
    "not started": "'not started': the sweep has not begun these runs.",
    "diverged": "'diverged': training ended on a number that is not finite.",
    "failed": "'failed': training ended with another error.",
    "stopped": "'stopped': early stopping ended it for a low validation score.",
    "unfinished": "'unfinished': no seed has finished yet.",
    "missed target": "'missed target': not every seed met the target.",
    "mixed data": "'mixed data': its seeds were scored on different images or labels, and so have no mean.",
    "no figure": "'no figure': its runs lack this figure, or it was measured in another way.",
}
"""By a cell's status."""


def _end_of(run: Summary) -> str:
    has_diverged = run["status"] == "failed" and "training diverged" in (run["error"] or "")
    return "diverged" if has_diverged else str(run["status"])


def _ends(group: SeedGroup) -> Counter[str]:
    """Of the seeds that count in no mean."""
    return Counter(_end_of(run) for run in group.runs.values() if run["status"] != "finished") + group.absent


def _has_ended(group: SeedGroup) -> bool:
    has_failed = any(run["status"] == "failed" for run in group.runs.values())
    return group.is_whole or group.is_eliminated or has_failed


def _in_words(metric: str) -> str:
    if cost := COSTS.get(metric):
        return f"{cost.title} (ms)" if cost.unit == "ms" else cost.title
    split, _, name = metric.partition("/")
    return f"{SPLITS[split].title()} {_SCORES.get(name, name)}" if split in SPLITS else metric


class _Sheet:
    def __init__(self, grid: Grid) -> None:
        self.grid, self.section = grid, grid.section
        self.groups = [each.group for each in grid.cells.values() if each.group]
        # Labels are unique only within a study.
        self.runs: dict[str, list[Summary]] = defaultdict(list)
        for group in self.groups:
            self.runs[group.label] += group.runs.values()
        self.is_one_split = any(group.first["validation"] == "test" for group in self.groups)
        self.metric = self._shown_metric()
        self.figures = {
            place: found
            for place, each in grid.cells.items()
            if each.group and not is_mixed(each.group) and (found := each.group.shown(self.metric))
        }
        counts = Counter(found.count for found in self.figures.values())
        self.usual_count = max(counts, key=lambda count: (counts[count], count), default=0)
        self.covers_images = any(found.covers_images for found in self.figures.values())
        self.places = [(row, column) for row in grid.sides[0] for column in grid.sides[1]]
        names = short_keys(dict.fromkeys([*filter(None, grid.keys), *grid.fixed, *grid.tuned]))
        self.names = names | {"": ""}

    def _shown_metric(self) -> str:
        """What ranks. A score is taken on test, if every cell has one."""
        section, scored = self.section, [each for each in self.groups if each.finished]
        has_test = all(each.estimate(section.test_metric) for each in scored if each.estimate(section.metric))
        return section.test_metric if section.ranked_by == section.metric and has_test else section.ranked_by

    def status(self, place: Place) -> str:
        if not (setting := self.grid.cells.get(place)):
            return "missing"
        if not (group := setting.group):
            return "not started"
        if found := self.figures.get(place):
            return "incomplete" if not group.is_whole else "one seed" if found.count == 1 else "finished"
        if is_mixed(group):
            return "mixed data"
        if group.is_whole:
            return (
                "missed target" if self.metric in COSTS and COSTS[self.metric].until_target else "no figure"
            )
        ends = _ends(group)
        other = "stopped" if group.is_eliminated else "unfinished"
        return next((each for each in ("failed", "diverged") if each in ends), other)

    def choice(self, place: Place) -> dict[str, Any]:
        setting = self.grid.cells[place]
        return {key: setting.values[key] for key in self.grid.tuned if key in setting.values}

    @cached_property
    def choices(self) -> set[str]:
        return {point_label(self.choice(place)) for place in self.figures}

    def _text(self, place: Place) -> str:
        if found := self.figures.get(place):
            is_exact = self.metric in COSTS and not found.margin
            return with_margin(self.metric, Estimate(found.mean, None, found.count) if is_exact else found)
        return NO_RUN if (status := self.status(place)) == "missing" else status

    def _remarks(self, place: Place) -> Iterator[str]:
        if not ((setting := self.grid.cells.get(place)) and (group := setting.group)):
            return
        ends = _ends(group)
        shortfall = ", ".join(f"{count} {end}" for end, count in ends.items())
        if not (found := self.figures.get(place)):
            if ends and (len(ends) > 1 or group.finished) and not group.is_eliminated:
                yield f"of {group.seed_count} seeds, {shortfall}"
            return
        if ends:
            yield f"n = {found.count} of {group.seed_count} seeds ({shortfall}), so never bold"
        elif found.count != self.usual_count:
            yield "one seed, so no interval" if found.count == 1 else f"n = {found.count}"
        if self.covers_images and found.margin is not None and not found.covers_images:
            yield "interval over seeds only"
        if setting.section.is_timed_elsewhere(group, self.metric):
            yield "timed on other hardware or with other threads, so never bold"
        if any(run["warnings"] for run in group.runs.values()):
            yield "its runs gave warnings"
        if self.grid.tuned:
            if len(self.choices) > 1:
                yield point_label(self.choice(place))
            if (rivals := self._rival_count(place)) < self.most_rivals:
                yield f"only {readable.count(rivals, 'setting')} tried to the end"

    def _rival_count(self, place: Place) -> int:
        groups = (each.group for each in self.grid.candidates[place] if each.group)
        return len({each.id for each in groups if _has_ended(each)})

    @cached_property
    def most_rivals(self) -> int:
        return max(map(self._rival_count, self.grid.cells))

    def table(self) -> MarkedTable:
        legend, (rows, columns) = Legend(), self.grid.sides
        row_key, column_key = (self.names[key] for key in self.grid.keys)
        headers = [each if column_key else _in_words(self.metric) for each in columns]
        cells = [
            [legend.cell(row or _in_words(self.metric))]
            + [
                legend.cell(self._text(place), self._remarks(place), place in self.grid.best)
                for place in ((row, column) for column in columns)
            ]
            for row in rows
        ]
        return legend.table([row_key, *headers], [False] + [True] * len(columns), cells)

    @cached_property
    def title(self) -> str:
        grid = self.grid
        names = dict.fromkeys(group.first["name"] for group in self.groups)
        sections = dict.fromkeys(
            each.section.title.removeprefix(f"{each.section.study}: ") for each in grid.started
        )
        fixed = ", ".join(f"{self.names[key]}={value}" for key, value in grid.fixed.items())
        parts = "".join(names) if len(names) == 1 else "", " and ".join(sections), fixed
        return "; ".join(filter(None, parts))

    def caption(self) -> str:
        sides = zip(self.grid.keys, ("rows", "columns"), strict=True)
        keys = " and ".join(f"{self.names[key]} ({side})" for key, side in sides if key)
        counts = {run["metrics"].get("test/count") for each in self.groups for run in each.finished.values()}
        count = counts.pop() if len(counts) == 1 and self.metric == self.section.test_metric else None
        images = f", on {readable.count(round(count), 'test image')}" if count else ""
        opening = f"{_in_words(self.metric)} by {keys}{images}."
        return " ".join([opening, *self._on_figures(), *self._on_best()])

    def _on_figures(self) -> Iterator[str]:
        if not self.figures:
            return
        unless = ", unless marked" * any(each.count != self.usual_count for each in self.figures.values())
        has_margin = any("±" in self._text(place) for place in self.figures)
        if self.usual_count == 1:
            yield f"Each cell is one seed (n = 1), and so has no interval{unless}."
        else:
            yield f"Each cell is the mean of n = {self.usual_count} seeds{unless}."
        if has_margin:
            covers = "seeds and the choice of images" if self.covers_images else "seeds only (Student's t)"
            yield f"± is its 95% interval over {covers}."

    def _on_best(self) -> Iterator[str]:
        grid, section = self.grid, self.section
        if grid.tuned and self.figures:
            keys = " and ".join(self.names[key] for key in grid.tuned)
            verb, rivals = "were" if grid.tuned[1:] else "was", readable.count(self.most_rivals, "setting")
            choice = f"the best of up to {rivals} by {chosen_by(section)}"
            outcome = "as marked" if len(self.choices) > 1 else f"which was always {min(self.choices)}"
            split = "test" if self.is_one_split else "validation"
            yield f"In each cell, {keys} {verb} tuned on {split}: {choice}, {outcome}."
        if not grid.best:
            yield "Nothing is bold, since no two finished cells can be compared."
            return
        extreme = "highest" if section.is_descending else "lowest"
        bold = f"Bold marks the {extreme} mean {section.ranked_by} in each {grid.compared_in}"
        if len({place[grid.compared_in == "column"] for place in grid.best}) < len(grid.best):
            bold += ", ties included"
        if self.metric == section.test_metric and not self.is_one_split:
            yield f"{bold}: it is chosen on validation, never on test, and its lead may be luck."
        else:
            yield f"{bold}. Its lead may be luck."

    def notes(self) -> Iterator[str]:
        grid, section = self.grid, self.section
        statuses = set(map(self.status, self.places))
        yield from (note for status, note in _WITHOUT_FIGURE.items() if status in statuses)
        if not grid.is_of_one_basis:
            yield f"The {grid.compared_in}s differ in their data or measurement: compare only within one."
        if grid.confounded:
            yield f"The cells also differ in {', '.join(grid.confounded)}."
        if any(each.section.awaited for each in grid.settings):
            yield "The sweep has settings to finish, so this grid is provisional."
        if self.is_one_split:
            yield ONE_SPLIT
        elif self.metric == section.metric:
            yield "Some runs have no test score. These scores also made every choice, so they are optimistic."
        if self.metric in COSTS and COSTS[self.metric].until_target and grid.is_of_one_basis:
            yield f"The target is {section.groups[0].target}."
        yield from score_notices(self.runs)

    def remarks(self) -> Iterator[str]:
        return errors_and_warnings(self.runs)

    def record(self, place: Place) -> dict[str, Any]:
        """Unrounded. Every cell has the same fields."""
        setting, found = self.grid.cells.get(place), self.figures.get(place)
        group = setting and setting.group
        ranking = group.estimate(self.section.ranked_by) if group and found else None
        has_margin = found and found.margin is not None
        row: dict[str, Any] = {"grid": self.title, "row_key": self.grid.keys[0], "row": self._value(0, place)}
        row |= {
            "column_key": self.grid.keys[1],
            "column": self._value(1, place),
            "status": self.status(place),
        }
        row |= {"metric": self.metric, "mean": found and found.mean, "margin": found and found.margin}
        row["covers"] = (
            ("seeds and images" if found and found.covers_images else "seeds") if has_margin else None
        )
        row |= {"n": found.count if found else 0, "is_best": place in self.grid.best}
        row |= {"ranked_by": self.section.ranked_by, "ranked_mean": ranking and ranking.mean}
        row["runs"] = " ".join(run["id"] for run in group.finished.values()) if group else ""
        choice = self.choice(place) if found else {}
        row |= {f"fixed.{key}": self.grid.settings[0].values.get(key) for key in self.grid.fixed}
        return row | {f"tuned.{key}": choice.get(key) for key in self.grid.tuned}

    def _value(self, side: int, place: Place) -> Any:
        """A number stays one."""
        own = (each for each in self.grid.settings if self.grid.place(each)[side] == place[side])
        value = next(own).values.get(self.grid.keys[side])
        return value if type(value) in (int, float) else place[side]


def grid_data(grid: Grid) -> dict[str, Any]:
    sheet = _Sheet(grid)
    return {
        "title": sheet.title,
        "caption": sheet.caption(),
        "column_key": sheet.names[grid.keys[1]],
        "table": sheet.table(),
        "notes": list(sheet.notes()),
        "remarks": list(sheet.remarks()),
        "cells": list(map(sheet.record, sheet.places)),
    }


def headers_with_key(grid: dict[str, Any]) -> list[str]:
    """For a format in which no header can span the columns."""
    corner, *values = grid["table"]["headers"]
    return [" \\ ".join(filter(None, (corner, grid["column_key"]))), *values]


def about_grids(found: Grids) -> list[str]:
    """Why there are several, and which runs are in none."""
    notes, grids = [], found.grids
    if keys := list(dict.fromkeys(key for grid in grids for key in grid.fixed)):
        notes.append(f"The runs also differ in {' and '.join(keys)}, so each value has its own grid.")
    kinds = {(grid.section.study, *grid.fixed.items()) for grid in grids}
    if len(kinds) < len(grids):
        notes.append("Runs that were scored on other data, or in another way, have their own grid.")
    if found.left_out:
        runs = "; ".join(
            f"{readable.count(count, 'run')} of {name}" for name, count in found.left_out.items()
        )
        notes.append(
            f"In no grid, since they are of an earlier sweep or these keys do not vary there: {runs}."
        )
    return notes
