"""The parts of a search's result that the report reads, checked so that a damaged file spoils only itself."""

from pathlib import Path
from typing import Annotated, Any, Literal, NotRequired

from pydantic import Field, FiniteFloat, TypeAdapter, ValidationError
from typing_extensions import TypedDict

from bitmill.config.errors import InputError
from bitmill.runs.files import read_json
from bitmill.runs.minimize_file import MinimizeRecord


class _Validation(TypedDict):
    difference: FiniteFloat
    seeds: int


class _Test(TypedDict):
    difference: FiniteFloat
    bound: FiniteFloat
    confirmed: bool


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


class LadderRow(TypedDict):
    name: str
    changes: dict[str, Any]
    cost: FiniteFloat | None
    saving: FiniteFloat | None
    validation: _Validation | None
    test: _Test | None
    error: str | None
    collapse: NotRequired[_Collapse | None]
    run_ids: list[str]


class SearchResult(TypedDict):
    status: Literal["running", "interrupted", "stopped", "failed", "finished", "died"]
    """No file says `died`: that is a running search whose lock nobody holds."""
    stage: NotRequired[str | None]
    training: NotRequired[list[str]]
    usual_runs: NotRequired[int]
    cost: str
    within: Annotated[FiniteFloat, Field(gt=0)]
    confidence: FiniteFloat
    saving: FiniteFloat | None
    runs: int
    baseline: _Side
    answer: _Side | None
    ladder: list[LadderRow]
    left_out: dict[str, str]
    files: dict[str, str]
    sentence: str
    notes: list[str]


def read_search(file: Path) -> SearchResult | str | None:
    """Or what is wrong with the file. None if it has no result yet."""
    try:
        result = MinimizeRecord.parse(read_json(file), file).result
        return None if result is None else TypeAdapter(SearchResult).validate_python(result)
    except (InputError, OSError) as error:
        return str(error)
    except ValidationError:
        return f"The result in {file} is damaged. Repeating the search writes it anew."
