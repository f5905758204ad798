"""A folder's runs by study: each sweep, each search, and the other runs of each name."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from bitmill.config.minimize_settings import BASELINE
from bitmill.report.analysis.index import Index, Sweep
from bitmill.report.analysis.search_result import SearchResult
from bitmill.runs.folder import RunFolder


@dataclass(frozen=True)
class Study:
    home: Path
    index: Index
    """Of its own runs."""
    search: SearchResult | None = None

    @property
    def sweep(self) -> Sweep | None:
        return self.index.sweeps.get(self.home)

    @property
    def kind(self) -> str:
        return "search" if self.search else "sweep" if self.sweep else "runs"

    @property
    def key(self) -> str:
        """A search and a sweep may share a folder."""
        return f"{'search' if self.search else 'study'}/{self.index.key(self.home)}"

    @property
    def name(self) -> str:
        return self.home.name if (key := self.index.key(self.home)) == "." else key


def settings_by_run(search: SearchResult) -> dict[str, str]:
    """The name of each run's setting, by id."""
    named = {run_id: row["name"] for row in search["ladder"] for run_id in row["run_ids"]}
    baseline = search["baseline"]
    ids = baseline.get("run_ids") or [Path(each).name for each in baseline.get("run_dirs", ())]
    return named | dict.fromkeys(ids, BASELINE)


def searched_runs(index: Index, search: SearchResult, folders: list[RunFolder]) -> dict[RunFolder, str]:
    """Each with its setting. A setting's other seeds count, since some are trained ahead of their step."""
    by_id = settings_by_run(search)
    by_group = {index.runs[each].get("group"): by_id[each.id] for each in folders if each.id in by_id}
    by_group.pop(None, None)
    names = {each: by_id.get(each.id) or by_group.get(index.runs[each].get("group")) for each in folders}
    return {each: name for each, name in names.items() if name}


def find_studies(index: Index) -> list[Study]:
    by_home: dict[Path, list[RunFolder]] = defaultdict(list)
    for folder in index.runs:
        by_home[folder.path.parent].append(folder)
    studies = []
    for home in sorted({*by_home, *index.sweeps, *index.searches}):
        folders, sweep = by_home[home], index.sweeps.get(home)
        if search := index.searches.get(home):
            searched = searched_runs(index, search, folders)
            studies.append(Study(home, index.part(searched), search))
            members = sweep.members if sweep else {}
            others = [each for each in folders if each not in searched or each.id in members]
            # The baseline is the experiment as it stands, with which other runs of its name may be compared.
            shared = [each for each, name in searched.items() if name == BASELINE and others and not sweep]
            folders = others + shared
        if folders or sweep:
            studies.append(Study(home, index.part(folders, home if sweep else None)))
    return studies


def comparable_parts(index: Index) -> dict[str, Index]:
    """By name: each sweep, and together all runs that belong to no sweep or search."""
    studies = find_studies(index)
    parts = {study.name: study.index for study in studies if study.sweep}
    if others := [folder for study in studies if study.kind == "runs" for folder in study.index.runs]:
        parts["runs outside sweeps"] = index.part(others)
    return parts
