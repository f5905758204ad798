"""The parts of a search's result that the report reads, checked so that a damaged file spoils only itself."""

import copy
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, NotRequired, TypeVar

from pydantic import Field, FiniteFloat, TypeAdapter, ValidationError
from typing_extensions import TypedDict, TypeIs

from bitmill.config.errors import InputError
from bitmill.config.minimize_settings import BASELINE
from bitmill.runs.files import read_json
from bitmill.runs.launch import Launch
from bitmill.runs.minimize_file import MinimizeRecord

ResultT = TypeVar("ResultT", bound=Mapping[str, Any])
_Positive = Annotated[FiniteFloat, Field(gt=0)]


class _Validation(TypedDict):
    difference: FiniteFloat
    seeds: int


class _Test(TypedDict):
    difference: FiniteFloat
    bound: FiniteFloat
    confirmed: bool


class FileTest(_Test):
    harmed: int
    helped: int
    unlabelled: int


class _Collapse(TypedDict):
    seed: int
    split: str
    difference: FiniteFloat


class _Side(TypedDict):
    name: str
    cost: FiniteFloat | None
    accuracy: FiniteFloat | None
    run_ids: NotRequired[list[str]]
    run_dirs: NotRequired[list[str]]


class _Measured(TypedDict):
    costs: dict[str, FiniteFloat]
    fits: bool | None
    """None until the file is measured. Until then its costs are only expected."""


class FileSide(_Side, _Measured):
    validation_accuracy: FiniteFloat | None
    interval: tuple[FiniteFloat, FiniteFloat] | None


class _Row(TypedDict):
    name: str
    changes: dict[str, Any]
    cost: FiniteFloat | None
    saving: FiniteFloat | None
    validation: _Validation | None
    error: str | None
    collapse: NotRequired[_Collapse | None]
    lost_class: NotRequired[str | None]
    run_ids: list[str]


class LadderRow(_Row):
    test: _Test | None


class FileRow(_Row, _Measured):
    test: FileTest | None
    network: str
    is_listed: bool


class _Result(TypedDict):
    status: Literal["running", "interrupted", "stopped", "failed", "finished", "died"]
    """No file says `died`: that is a running search whose lock nobody holds."""
    stage: NotRequired[str | None]
    training: NotRequired[list[str]]
    usual_runs: NotRequired[int]
    cost: str
    confidence: FiniteFloat
    saving: FiniteFloat | None
    runs: int
    left_out: dict[str, str]
    test_images: NotRequired[int]
    test_groups: NotRequired[int]
    files: dict[str, str]
    launch: NotRequired[Launch | None]
    sentence: str
    notes: list[str]


class MethodResult(_Result):
    within: _Positive
    baseline: _Side
    answer: _Side | None
    ladder: list[LadderRow]


class FileResult(_Result):
    claim: Literal["file"]
    within: _Positive | None
    """None where it asks for the most accurate file that fits."""
    under: dict[str, _Positive]
    metric: str
    unlabelled_test_images: NotRequired[int]
    estimated_seconds: FiniteFloat
    closest: str | None
    baseline: FileSide
    answer: FileSide | None
    ladder: list[FileRow]


SearchResult = MethodResult | FileResult


def is_about_file(search: SearchResult) -> TypeIs[FileResult]:
    """A stored result without a `claim` is about a method."""
    return search.get("claim") == "file"


def settings_by_run(search: SearchResult) -> dict[str, str]:
    """The name of each run's setting, by id."""
    named = {run_id: row["name"] for row in search["ladder"] for run_id in row["run_ids"]}
    baseline = search["baseline"]
    ids = baseline.get("run_ids") or [Path(each).name for each in baseline.get("run_dirs", ())]
    return named | dict.fromkeys(ids, BASELINE)


def tested_settings(search: SearchResult) -> set[str]:
    """Those whose test scores it has read, once it has ended. Seeing others would steer the next search."""
    names = {row["name"] for row in search["ladder"] if row["test"]}
    is_tested = search["status"] == "finished" and (names or search["baseline"]["accuracy"] is not None)
    return names | {BASELINE} if is_tested else set()


def without_open_test(search: ResultT) -> ResultT:
    """Whoever saw a part of its test could stop the search, and try another."""
    if search["status"] == "finished":
        return search
    hidden: Any = copy.deepcopy(search)
    hidden["baseline"]["accuracy"] = None
    for row in hidden["ladder"]:
        row["test"] = None
        if (collapse := row.get("collapse")) and collapse["split"] == "test":
            row["collapse"] = None
    return hidden


def read_search(file: Path) -> SearchResult | str | None:
    """Or what is wrong with the file. None if it has no result yet."""
    try:
        if (record := MinimizeRecord.parse(read_json(file), file)).result is None:
            return None
        result = record.result | {"launch": record.launch}
        kind: Any = FileResult if result.get("claim") == "file" else MethodResult
        return without_open_test(TypeAdapter[SearchResult](kind).validate_python(result))
    except (InputError, OSError) as error:
        return str(error)
    except ValidationError:
        return f"The result in {file} is damaged. Repeating the search writes it anew."
