"""A folder's runs by study: each sweep, each search, and the other runs of each name."""

import shlex
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any

from bitmill.config.minimize_settings import BASELINE
from bitmill.report.analysis.index import Index, Sweep
from bitmill.report.analysis.search_result import SearchResult, is_about_file, settings_by_run
from bitmill.runs.folder import RunFolder, Summary

OFF_THE_LADDER = "not on this ladder"
"""In place of a setting's name, for a run that an earlier search has left."""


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


def attempts_of(run: Summary) -> list[dict[str, Any]]:
    attempts = run.get("provenance", {}).get("attempts")
    return [each for each in attempts if isinstance(each, dict)] if isinstance(attempts, list) else []


def command_of(attempt: dict[str, Any], verb: str) -> str | None:
    """None unless it was `bitmill VERB`."""
    with suppress(ValueError):
        words = shlex.split(str(attempt.get("command")))
        if (place := words.index(verb)) and PurePath(words[place - 1]).name == "bitmill":
            return shlex.join(["bitmill", *words[place:]])
    return None


def searched_runs(index: Index, search: SearchResult, folders: list[RunFolder]) -> dict[RunFolder, str]:
    """Each with its setting. A setting's other seeds count, since some are trained ahead of their step."""
    by_id = settings_by_run(search)
    by_group = {index.runs[each].get("group"): by_id[each.id] for each in folders if each.id in by_id}
    by_group.pop(None, None)
    names = {each: by_id.get(each.id) or by_group.get(index.runs[each].get("group")) for each in folders}
    if is_about_file(search):  # Another goal makes other files. Their runs are no study to rank by test.
        for each in (each for each, name in names.items() if not name):
            if any(command_of(attempt, "minimize") for attempt in attempts_of(index.runs[each])):
                names[each] = OFF_THE_LADDER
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


def pooled(index: Index, with_searches: bool) -> Index:
    """All studies as one."""
    whole = index.part(())
    whole.sweeps, whole.searches = index.sweeps, index.searches
    for study in find_studies(index):
        if with_searches or not study.search:
            whole.runs |= study.index.runs
    return whole


def comparable_parts(index: Index) -> dict[str, Index]:
    """By name: each sweep, and together all runs that belong to no sweep or search."""
    studies = find_studies(index)
    parts = {study.name: study.index for study in studies if study.sweep}
    if others := [folder for study in studies if study.kind == "runs" for folder in study.index.runs]:
        parts["runs outside sweeps"] = index.part(others)
    return parts
