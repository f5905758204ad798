"""A folder's runs by study: each sweep, each search, and the other runs of each name."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from bitmill.config.minimize_settings import BASELINE
from bitmill.report.analysis.index import Index, Sweep
from bitmill.report.analysis.search_result import SearchResult, tested_settings
from bitmill.report.analysis.search_runs import OFF_THE_LADDER, PROBE, settings_of_runs
from bitmill.runs.folder import RunFolder


@dataclass(frozen=True)
class Study:
    home: Path
    index: Index
    """Of its own runs, without the test scores that a search keeps hidden."""
    search: SearchResult | None = None
    is_beside_search: bool = False

    @property
    def sweep(self) -> Sweep | None:
        return self.index.sweeps.get(self.home)

    @property
    def ladder_runs(self) -> list[RunFolder]:
        """Of a search, those of the settings that it has now."""
        names = settings_of_runs(self.search, self.index.runs) if self.search else {}
        return [folder for folder, name in names.items() if name not in (OFF_THE_LADDER, PROBE)]

    @property
    def kind(self) -> str:
        return "search" if self.search else "sweep" if self.sweep else "runs"

    @property
    def key(self) -> str:
        """A search and a sweep may share a folder."""
        return f"{'search' if self.search else 'study'}/{self.index.key(self.home)}"

    @property
    def name(self) -> str:
        name = self.home.name if (key := self.index.key(self.home)) == "." else key
        return f"{name} ({'sweep' if self.sweep else 'other runs'})" if self.is_beside_search else name


def searched_runs(index: Index, search: SearchResult, folders: list[RunFolder]) -> dict[RunFolder, str]:
    """Each with its setting."""
    return settings_of_runs(search, {each: index.runs[each] for each in folders})


def find_studies(index: Index) -> list[Study]:
    searched = {home: index.searched(home) for home in index.searches}
    taken = {folder for own in searched.values() for folder in own}
    tested = {home: tested_settings(search) for home, search in index.searches.items()}
    index = index.hiding_tests(
        folder for home, own in searched.items() for folder, name in own.items() if name not in tested[home]
    )
    by_home: dict[Path, list[RunFolder]] = defaultdict(list)
    for folder in index.runs:
        if folder not in taken or index.member(folder):
            by_home[folder.path.parent].append(folder)
    studies = []
    for home in sorted({*by_home, *index.sweeps, *index.searches}):
        folders, sweep, search = by_home[home], index.sweeps.get(home), index.searches.get(home)
        if search:
            studies.append(Study(home, index.part(searched[home]), search))
        if search and search["status"] == "finished" and folders and not sweep:
            # The baseline is the experiment as it stands, with which other runs of its name may be compared.
            folders += [each for each, name in searched[home].items() if name == BASELINE]
        if folders or sweep:
            part = index.part(folders, home if sweep else None)
            studies.append(Study(home, part, is_beside_search=bool(search)))
    return studies


def pooled(index: Index, with_searches: bool) -> Index:
    """All studies as one."""
    whole = index.part(())
    whole.sweeps, whole.searches = index.sweeps, index.searches
    for study in find_studies(index):
        if not study.search:
            whole.runs |= study.index.runs
        elif with_searches:
            whole.runs |= {each: study.index.runs[each] for each in study.ladder_runs}
    return whole


def comparable_parts(index: Index) -> dict[str, Index]:
    """By name: each sweep, and together all runs that belong to no sweep or search."""
    studies = find_studies(index)
    parts = {study.name: study.index for study in studies if study.sweep}
    if others := [folder for study in studies if study.kind == "runs" for folder in study.index.runs]:
        parts["runs outside sweeps"] = index.part(others)
    return parts
