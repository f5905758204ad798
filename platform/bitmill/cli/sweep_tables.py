"""The ranking that closes `sweep`."""

import shlex
import statistics
from collections.abc import Iterator
from pathlib import Path

from rich.console import Console
from rich.table import Table

from bitmill import readable
from bitmill.cli.run_tables import TEST_AS_VALIDATION
from bitmill.cli.tables import plain_table, print_in_parts, say, short_path
from bitmill.costs import BYTES_UP, COSTS, Cost
from bitmill.report.analysis.names import point_label, short_keys
from bitmill.report.analysis.ranking import Row, on_test, rank, score_at
from bitmill.report.analysis.run_costs import (
    Conditions,
    seeds_at_target,
    shown_costs,
    shown_target_costs,
    target_costs,
    targets_among,
    varies,
)
from bitmill.report.render.cost_notes import cost_notes, label_notes, target_notes
from bitmill.report.render.remarks import once_each
from bitmill.report.render.source_scores import has_source, source_metrics
from bitmill.runs.folder import Summary, target_of
from bitmill.runs.sweep_file import BEST_FILE

_TRAFFIC = "bytes/"


def show_sweep(console: Console, summaries: list[Summary]) -> None:
    if not summaries:
        return
    rows, ranked_by = rank(summaries), summaries[0]["sweep"]["metric"]
    home, repeated = Path(summaries[0]["run_dir"]).parent, 1 + len(rows[0].point)
    finished = list({run["id"]: run for row in rows for run in row.finished}.values())
    scores = [name for summary in summaries for name in (summary["metric"], on_test(summary["metric"]))]
    costs = _costs(summaries, finished, rows[0].conditions)
    source = source_metrics("val").values() if any(has_source(run, "val") for run in finished) else ()
    plain = [*source, *costs]
    metrics = [name for name in dict.fromkeys([ranked_by, *scores, *plain]) if name not in target_costs()]
    print_in_parts(console, _main_table(rows, {name: name not in plain for name in metrics}), repeated)
    if to_target := shown_target_costs(summaries):  # One table would be too wide for a terminal.
        ranked = [ranked_by] if ranked_by in target_costs() else []
        columns = {name: name == ranked_by for name in (*ranked, *to_target)}
        print_in_parts(console, _target_table(rows, columns), repeated)
    say(console, *_notes(rows, summaries), *cost_notes(metrics, finished, rows[0].conditions, home))
    if any(summary["validation"] == "test" for summary in summaries):
        say(console, TEST_AS_VALIDATION)
    _show_trial_warnings(console, summaries)
    if rows[0].rank:
        say(console, f"The best settings: bitmill run {shlex.quote(f'{short_path(home)}/{BEST_FILE}')}")
    say(console, f"95% intervals, costs and figures: bitmill report {shlex.quote(short_path(home))}")
    held = (each for each in summaries if each["status"] in ("interrupted", "stopped"))
    if not all(each["sweep"]["eliminated"] for each in held):
        say(console, "The same command continues the sweep.")


def _costs(summaries: list[Summary], finished: list[Summary], conditions: Conditions) -> list[str]:
    """The report's, but for those that no run has, and a size that all models share."""

    def is_telling(cost: Cost) -> bool:
        figures = list(filter(None, map(cost.of, summaries)))
        is_size = cost.unit == "B" and not cost.name.startswith(_TRAFFIC)
        return cost.column != "always" or (bool(figures) and (not is_size or varies(figures)))

    names = [cost.name for cost in shown_costs(finished, conditions) if is_telling(cost)]
    if any(summary["metrics"].get("bytes/ratio", 1) != 1 for summary in summaries):
        after = (place for place, name in enumerate(names, 1) if name == BYTES_UP.name)
        names.insert(max(after, default=0), "bytes/ratio")
    return names


def _main_table(rows: list[Row], columns: dict[str, bool]) -> Table:
    table, ranked_by = _empty_table(rows, "seeds", columns), rows[0].runs[0]["sweep"]["metric"]
    for row in rows:
        if (first := row.runs[0])["sweep"]["eliminated"]:
            so_far = readable.metric(ranked_by, score_at(first["metrics"], ranked_by))
            cells = (so_far if name == ranked_by else "" for name in columns)
            stop = f"out at epoch {first['epochs']}"
            table.add_row("-", *map(readable.setting, row.point.values()), stop, *cells, style="dim")
        else:
            is_whole = row.rank or (ranked_by in target_costs() and len(row.finished) == len(row.runs))
            seeds = str(len(row.runs)) if is_whole else f"{len(row.finished)} of {len(row.runs)}"
            _add_row(table, row, seeds, columns)
    return table


def _target_table(rows: list[Row], columns: dict[str, bool]) -> Table:
    table = _empty_table(rows, "met target", columns)
    for row in (row for row in rows if any(map(target_of, row.runs))):
        _add_row(table, row, f"{seeds_at_target(row.runs)} of {len(row.runs)}", columns)
    return table


def _empty_table(rows: list[Row], count: str, columns: dict[str, bool]) -> Table:
    """`columns` says which metrics get their spread. The report's ± is an interval, so this one is named."""
    titles = (
        f"{name}±sd" if has_spread and any(len(row.scores(name)) > 1 for row in rows) else name
        for name, has_spread in columns.items()
    )
    return plain_table(["#", *short_keys(rows[0].point).values()], [count, *titles])


def _add_row(table: Table, row: Row, count: str, columns: dict[str, bool]) -> None:
    cells = []
    for name, has_spread in columns.items():
        scores = row.scores(name)
        cells.append(readable.metric(name, statistics.fmean(scores) if scores else None))
        if has_spread and len(scores) > 1:
            cells[-1] += f"±{readable.metric(name, statistics.stdev(scores))}"
    point = map(readable.setting, row.point.values())
    table.add_row(str(row.rank or "-"), *point, count, *cells, style="bold" if row.rank == 1 else None)


def _notes(rows: list[Row], summaries: list[Summary]) -> Iterator[str]:
    ranked_by = summaries[0]["sweep"]["metric"]
    spread = "; mean ± standard deviation (sd) over seeds" if len(rows[0].runs) > 1 else ""
    yield f"Ranked by {ranked_by}{spread}."
    yield from label_notes({point_label(row.point): row.finished for row in rows if row.finished})
    cost, finished = COSTS.get(ranked_by), [run for row in rows for run in row.finished]
    if cost and cost.column == "if it differs" and not cost.measure and set(map(cost.of, finished)) == {None}:
        yield f"These runs are from a release that did not count {ranked_by}, so none has a rank."
    has_misses = seeds_at_target(summaries) < sum(bool(target_of(each)) for each in summaries)
    yield " ".join(target_notes(targets_among(summaries), has_misses, ranked_by, "point"))


def _show_trial_warnings(console: Console, summaries: list[Summary]) -> None:
    failures, warnings = [], []
    for summary in summaries:
        place = readable.setting(summary["sweep"]["point"] | {"seed": summary["sweep"]["seed"]})
        run = f"{summary['id']} {place}"
        failures += [(run, str(summary["error"]))] if summary["status"] == "failed" else []
        warnings += [(run, each) for each in (*summary["notices"], *summary["warnings"])]
    say(console, *(f"Failed: {each}" for each in once_each(failures)), style="red")
    say(console, *once_each(warnings), style="yellow")
