"""`bitmill report`."""

import os
import re
from pathlib import Path
from typing import Any

from bitmill.config.errors import InputError
from bitmill.config.sources import expand_path
from bitmill.costs import COSTS
from bitmill.report.analysis.comparison import compare_groups
from bitmill.report.analysis.grid import find_grids
from bitmill.report.analysis.index import Index
from bitmill.report.analysis.studies import comparable_parts, find_studies
from bitmill.report.render.charts import figure_name
from bitmill.report.render.grid_table import about_grids, grid_data
from bitmill.report.render.latex import as_latex, grids_as_latex
from bitmill.report.render.notes import unreadable_runs
from bitmill.report.render.page import report_page, section_data
from bitmill.report.render.search_view import search_data, search_text
from bitmill.report.render.text_formats import as_csv, as_markdown, grids_as_markdown, records
from bitmill.runs.files import replacing

Pathlike = str | os.PathLike[str]


def compare(
    folder: Pathlike = "runs",
    *,
    baseline: str | None = None,
    metric: str | None = None,
    output: Pathlike | None = None,
    within: float | None = None,
    rows: str | None = None,
    columns: str | None = None,
) -> dict[str, Any]:
    """Compare the runs under a folder over their seeds and images, and write a web page, tables and figures.

    Args:
        folder: Holds run folders, at any depth.
        baseline: The label, variant, run id or `key=value` to compare with. The default is the sweep's.
            One that leaves a label budget or another swept key open gives a baseline at each of its values.
        metric: The validation metric or cost to rank by.
        output: The folder to write to. The default is `folder/report`.
        within: Points of accuracy. A row that is shown to lose less than this against its baseline
            gets the verdict "no worse than".
        rows: A key that varies, such as `variant` or `compressor`. With it or `columns`, the table files hold
            a grid of test scores, with the best on validation in bold.
        columns: The grid's other key.

    Returns:
        The `files`, and `sections` of comparable groups, each with its `conclusion` and unrounded `rows`.
        Each sweep has its own. `searches` has the conclusion and the ladder of each `bitmill minimize`.
        Each of the `grids` has its `caption`, its `table` as printed, and its unrounded `cells`.

    Raises:
        InputError: There are no runs, or none that `baseline` or `metric` fits, or `within` is out of range
            or has no baseline, or `rows` or `columns` is no key that varies.

    Example:
        >>> _ = bitmill.sweep("quickstart", ["epochs=1"], local=True)
        >>> len(bitmill.compare("runs/quickstart")["sections"][0]["rows"])
        3
    """
    index = Index(expand_path(os.fspath(folder), Path()))
    searches = [study for study in find_studies(index) if study.search]
    if not (sections := compare_groups(index, baseline, metric, within)) and not searches:
        raise InputError(
            " ".join([f"there are no readable runs under {index.root}.", *unreadable_runs(index)[:3]])
        )
    grids = _grids(index, metric, rows, columns)
    from bitmill.report.render.figures import figure_files  # matplotlib is slow to import.

    shown, values = list(map(section_data, sections)), list(map(records, sections))
    ladders, unreadable = list(map(search_text, searches)), unreadable_runs(index)
    report = {"sections": shown, "searches": ladders, "unreadable": unreadable}
    page = report_page(index.root.name, report | {"searches": list(map(search_data, searches))})
    if grids["grids"]:
        cells = [cell for grid in grids["grids"] for cell in grid["cells"]]
        tables = grids_as_markdown(report | grids), as_csv(cells), grids_as_latex(report | grids)
    else:
        tables = as_markdown(report), as_csv([row for own in values for row in own]), as_latex(report)
    texts = {"report.html": page} | dict(zip(("table.md", "table.csv", "table.tex"), tables, strict=True))
    files = {name: text.encode(errors="backslashreplace") for name, text in texts.items()}
    for number, data in enumerate(shown, 1):
        prefix = f"figures/{number}-" if len(shown) > 1 else "figures/"
        files |= {prefix + name: each for name, each in figure_files(data).items()}
    target = index.root / "report" if output is None else expand_path(os.fspath(output), Path()).absolute()
    _write(target, files)
    returned = [
        {"title": data["title"], "rows": own}
        | {key: data[key] for key in ("conclusion", "results", "notes", "remarks")}
        for data, own in zip(shown, values, strict=True)
    ]
    return {"files": [str(target / name) for name in files]} | report | {"sections": returned} | grids


def _grids(index: Index, metric: str | None, rows: str | None, columns: str | None) -> dict[str, list[Any]]:
    if rows is None and columns is None:
        return {"grids": [], "grid_notes": []}
    for option, key in (("--rows", rows), ("--columns", columns)):
        if key is not None and not (isinstance(key, str) and key.strip()):
            raise InputError(f"expected one key, such as variant or optimizer.lr, got {key!r}.", option)
    # Without a baseline, which could bring a search's runs into a section.
    if not (sections := compare_groups(index, metric=metric) if comparable_parts(index) else []):
        problem = "needs the runs of bitmill sweep or run. Those of a search make no grid."
        raise InputError(problem, "--rows" if rows else "--columns")
    found = find_grids(sections, rows, columns)
    return {"grids": list(map(grid_data, found.grids)), "grid_notes": about_grids(found)}


def _write(target: Path, files: dict[str, bytes]) -> None:
    names = "|".join(["curves", "traffic", *(figure_name(cost.title) for cost in COSTS.values())])
    our_figure = re.compile(rf"(\d+-)?({names})\.(pdf|png)")
    try:
        (target / "figures").mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            with replacing(target / name, durable=False) as stream:
                stream.write(content)
        # An earlier report's figures would pass for this one's.
        for file in (target / "figures").iterdir():
            if our_figure.fullmatch(file.name) and f"figures/{file.name}" not in files:
                file.unlink()
    except OSError as error:
        raise InputError(f"cannot write to {target}: {error.strerror}. Name another folder.", "-o") from None
