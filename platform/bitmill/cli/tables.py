"""The tables that close `run`, `sweep`, `bench`, `ls` and `list`."""

import json
import shlex
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table

from bitmill import readable
from bitmill.cli.wide_tables import print_in_parts
from bitmill.report.analysis.label_costs import describe_labels, label_notes, labels_differ
from bitmill.report.analysis.names import point_label, short_keys
from bitmill.report.analysis.ranking import Row, rank, score, score_at
from bitmill.report.analysis.run_warnings import once_each
from bitmill.report.analysis.targets import (
    describe_target,
    has_met_target,
    seeds_at_target,
    shown_target_costs,
    target_of,
    targets_among,
)
from bitmill.runs.folder import LABELS, LATENCY, TARGET_COSTS, Summary, has_exchanged
from bitmill.runs.latency import Conditions, latency_notes
from bitmill.runs.sweep_file import BEST_FILE

_MOST_REPORTED_ROWS = 30
_MOST_NAMED_LAYERS = 12
_TEST_AS_VALIDATION = (
    "The same images served for validation and test, so the test score is optimistic. "
    "Set data.val_size to hold out validation images from the training set."
)


def plain_table(left: list[str], right: list[str]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for header in left:
        table.add_column(header, overflow="fold")
    for header in right:
        table.add_column(header, justify="right", overflow="fold", no_wrap=True)
    return table


def _test_twin(metric: str) -> str:
    return f"test/{metric.partition('/')[2]}"


def _is_score(name: str) -> bool:
    """A recipe's own numbers are among them, and times are not."""
    return name.startswith(("train/", "val")) and not name.endswith(("seconds", "_per_s", "_ms"))


def short_path(path: str | Path) -> str:
    return str(Path(path).relative_to(Path.cwd()) if Path(path).is_relative_to(Path.cwd()) else path)


def show_run(console: Console, summary: Summary) -> None:
    last, best = summary["metrics"], summary["best"] or {}
    if last:
        table = plain_table(
            [""], [f"last: epoch {last['epoch']}", f"best: epoch {best.get('epoch', '-')}", "test"]
        )
        judged = "val_ema/" if "val_ema/count" in last else "val/"
        rows = [name for name in last if _is_score(name) and name != "train/top5"]
        for name in rows:
            test = last.get(_test_twin(name)) if name.startswith(judged) else None
            table.add_row(
                name, *(readable.metric(name, value) for value in (last[name], best.get(name), test))
            )
        twins = {_test_twin(name) for name in rows if name.startswith(judged)}
        for name in (name for name in last if name.startswith("test/") and name not in twins):
            table.add_row(name, "", "", readable.metric(name, last[name]))
        console.print(table)
        ratio = last.get("bytes/ratio", 1)
        saving = f" ({ratio:.1f}x less than float32)" if ratio > 1 else ""
        up, down = (readable.size(last.get(f"bytes/{way}", 0)) for way in ("up", "down"))
        cost = f"Cost: {readable.duration(last['seconds'])}"
        if has_exchanged(summary):
            sent = "updates" if summary["settings"]["exchange"] == "federated" else "gradients"
            cost += f"; {sent} {up} up{saving}, {down} down"
        cost += f"; model {readable.size(summary['model_bytes'])}."
        console.print(cost, soft_wrap=True)
        if labels := describe_labels(summary):
            console.print(labels, soft_wrap=True)
        if "exchange/error" in last:
            times = (
                f"{each} {readable.duration(last.get(f'exchange/{each}_seconds', 0))}"
                for each in ("encode", "decode", "wait")
            )
            error = f"relative compression error {last['exchange/error']:.3g}"
            console.print(f"Last epoch: {', '.join(times)}; {error}.", soft_wrap=True)
        if target_of(summary):
            console.print(_target_outcome(summary), soft_wrap=True)
    if summary["validation"] == "test":
        console.print(_TEST_AS_VALIDATION, soft_wrap=True)
    for warning in (*summary["notices"], *summary["warnings"]):
        console.print(warning, style="yellow", soft_wrap=True)
    if summary["skipped_images"] and "left_out" not in summary:  # Else a notice has said it.
        console.print(f"Skipped {readable.count(summary['skipped_images'], 'unreadable image')}.")
    if summary["status"] == "finished" and (reason := _reason_for_ending(summary)):
        console.print(f"Ended early: {reason}.")
    status = f"{summary['status'].capitalize()} after {readable.count(summary['steps'], 'step')}"
    console.print(f"{status}: {short_path(summary['run_dir'])}", style="bold", soft_wrap=True)
    if summary["status"] in ("interrupted", "stopped"):
        console.print(
            f"The same command {'continues it' if summary.get('has_checkpoints') else 'starts it again'}."
        )
    if "export" in summary:
        show_export(console, summary["export"])


def _target_outcome(summary: Summary) -> str:
    last, target = summary["metrics"], f"The target, {describe_target(target_of(summary))},"
    if not has_met_target(summary):
        return f"{target} {'was not met' if summary['status'] == 'finished' else 'is not met yet'}."
    unit = "round" if "target/round" in last else "step"
    costs = [readable.duration(last["target/seconds"])] if "target/seconds" in last else []
    if has_exchanged(summary):
        costs += [f"{readable.size(last[f'target/bytes/{way}'])} {way}" for way in ("up", "down")]
    return f"{target} was met at {unit} {last[f'target/{unit}']:,.0f}: {', '.join(costs)}."


def _reason_for_ending(summary: Summary) -> str | None:
    """None for a run that went through all of its epochs."""
    if summary.get("ended_by") == "target":
        return "it met its target"
    if summary.get("ended_by") == "max_bytes":
        budget = summary["settings"].get("max_bytes")
        return "it reached max_bytes" + (f", {readable.size(budget)}" if isinstance(budget, int) else "")
    if summary["epochs"] < summary["planned_epochs"]:
        return f"no new best after epoch {summary['best']['epoch']}"
    return None


def show_export(console: Console, result: dict[str, Any]) -> None:
    ratio = result["float_bytes"] / result["bytes"]
    saving = f", {ratio:.1f}x smaller than float32" if ratio >= 1.05 else ""
    console.print(f"Wrote {short_path(result['file'])}: {result['bytes']:,} bytes{saving}.", soft_wrap=True)
    _show_layers(console, result.get("integer_layers") or [], result.get("float_layers") or {})
    check = result["check"]
    console.print(
        f"Reloaded, it gives the checkpoint's answer for {check['agreeing']} of {check['images']} "
        f"{check['source']} images. Outputs differ by at most {check['largest_difference']:.2g}.",
        soft_wrap=True,
    )


def _show_layers(console: Console, integer: list[str], reasons: dict[str, str]) -> None:
    if total := len(integer) + len(reasons):
        console.print(f"Layers that run on integers: {len(integer):,} of {total:,}.")
    by_reason = defaultdict(list)
    for name, reason in reasons.items():
        by_reason[reason.removesuffix(".")].append(name)
    for reason, names in by_reason.items():
        more = len(names) - _MOST_NAMED_LAYERS
        listed = ", ".join(names[:_MOST_NAMED_LAYERS]) + (f" and {more:,} more" if more > 0 else "")
        console.print(f"Stayed float ({reason}): {listed}", soft_wrap=True)


def show_bench(console: Console, rows: list[dict[str, Any]]) -> None:
    first = rows[0]
    table = plain_table(["file", "engine"], ["bytes", "median ms", "p95 ms", "speed", "calls"])
    for row in rows:
        times = (readable.metric(name, row[name]) for name in (LATENCY, "latency_p95_ms"))
        speed = f"{first[LATENCY] / row[LATENCY]:#.3g}".removesuffix(".")
        size = readable.size(row["bytes"])
        table.add_row(short_path(row["file"]), row["engine"], size, *times, f"{speed}x", f"{row['calls']:,}")
    console.print(table)
    conditions = Conditions(first["hardware"], first["batch"], first["threads"])
    against = " Speed is against the first row: higher is faster." if len(rows) > 1 else ""
    console.print(f"Times are of one call, at {conditions}.{against}", soft_wrap=True)


def show_predictions(console: Console, predictions: list[dict[str, Any]]) -> None:
    for each in predictions:
        classes = ", ".join(f"{one['class']} {100 * one['probability']:.1f}%" for one in each["top"])
        console.print(f"{each['image']}: {classes}", soft_wrap=True)


def show_sweep(console: Console, summaries: list[Summary]) -> None:
    if not summaries:
        return
    rows, ranked_by = rank(summaries), summaries[0]["sweep"]["metric"]
    scores = [name for summary in summaries for name in (summary["metric"], _test_twin(summary["metric"]))]
    compresses = any(summary["metrics"].get("bytes/ratio", 1) != 1 for summary in summaries)
    sizes = [summary["model_bytes"] for summary in summaries if summary["model_bytes"]] or [0]
    finished = list({run["id"]: run for row in rows for run in row.finished}.values())
    costs = [
        *([LABELS] if labels_differ(finished) else []),
        *(["bytes/up"] if any(summary["metrics"].get("bytes/up") for summary in summaries) else []),
        *(["bytes/ratio"] if compresses else []),
        *(["model_bytes"] if max(sizes) > 1.01 * min(sizes) else []),
        "seconds",
        *([LATENCY] if rows[0].conditions else []),
    ]
    metrics = [name for name in dict.fromkeys([ranked_by, *scores, *costs]) if name not in TARGET_COSTS]
    headers = short_keys(rows[0].point).values()
    titles = [_title(rows, name, with_spread=name not in costs) for name in metrics]
    table = plain_table(["#", *headers], ["seeds", *titles])
    for row in rows:
        is_whole = row.rank or (ranked_by in TARGET_COSTS and len(row.finished) == len(row.runs))
        seeds = str(len(row.runs)) if is_whole else f"{len(row.finished)} of {len(row.runs)}"
        if row.runs[0]["sweep"]["eliminated"]:
            first = row.runs[0]
            scores_so_far = (
                readable.metric(name, score_at(first["metrics"], name)) if name == ranked_by else ""
                for name in metrics
            )
            stop = f"out at epoch {first['epochs']}"
            table.add_row("-", *map(readable.setting, row.point.values()), stop, *scores_so_far, style="dim")
            continue
        point = map(readable.setting, row.point.values())
        cells = (_mean(row, name, with_spread=name not in costs) for name in metrics)
        table.add_row(str(row.rank or "-"), *point, seeds, *cells, style="bold" if row.rank == 1 else None)
    print_in_parts(console, table, repeated=1 + len(headers))
    if to_target := shown_target_costs(summaries):  # One table would be too wide for a terminal.
        ranked = [ranked_by] if ranked_by in TARGET_COSTS else []
        table = _target_table(rows, list(dict.fromkeys([*ranked, *to_target])), ranked_by)
        print_in_parts(console, table, repeated=1 + len(headers))
    spread = "; mean ± standard deviation (sd) over seeds" if len(rows[0].runs) > 1 else ""
    console.print(f"Ranked by {ranked_by}{spread}.", soft_wrap=True)
    for note in label_notes({point_label(row.point): row.finished for row in rows if row.finished}):
        console.print(note, soft_wrap=True)
    if ranked_by == LABELS and finished and not any(LABELS in run["metrics"] for run in finished):
        console.print("These runs are from a release that did not count labels, so none has a rank.")
    if to_target:
        console.print(_target_note(summaries, ranked_by), soft_wrap=True)
    if LATENCY in metrics:
        for note in latency_notes(finished, rows[0].conditions, Path(summaries[0]["run_dir"]).parent):
            console.print(note, soft_wrap=True)
    if any(summary["validation"] == "test" for summary in summaries):
        console.print(_TEST_AS_VALIDATION, soft_wrap=True)
    _show_trial_warnings(console, summaries)
    home = short_path(Path(summaries[0]["run_dir"]).parent)
    if rows[0].rank:
        console.print(
            f"The best settings: {shlex.join(['bitmill', 'run', f'{home}/{BEST_FILE}'])}", soft_wrap=True
        )
    console.print(
        f"95% intervals, costs and figures: {shlex.join(['bitmill', 'report', home])}", soft_wrap=True
    )
    if any(
        each["status"] in ("interrupted", "stopped") and not each["sweep"]["eliminated"] for each in summaries
    ):
        console.print("The same command continues the sweep.")


def _show_trial_warnings(console: Console, summaries: list[Summary]) -> None:
    failures, warnings = [], []
    for summary in summaries:
        place = readable.setting(summary["sweep"]["point"] | {"seed": summary["sweep"]["seed"]})
        run = f"{summary['id']} {place}"
        failures += [(run, str(summary["error"]))] if summary["status"] == "failed" else []
        warnings += [(run, each) for each in (*summary["notices"], *summary["warnings"])]
    _print_lines(console, (f"Failed: {each}" for each in once_each(failures)), "red")
    _print_lines(console, once_each(warnings), "yellow")


def _print_lines(console: Console, lines: Iterable[str], style: str) -> None:
    for line in lines:
        console.print(line, style=style, soft_wrap=True)


def _target_table(rows: list[Row], costs: list[str], ranked_by: str) -> Table:
    titles = [_title(rows, name, with_spread=name == ranked_by) for name in costs]
    table = plain_table(["#", *short_keys(rows[0].point).values()], ["met target", *titles])
    for row in (row for row in rows if any(map(target_of, row.runs))):
        point = map(readable.setting, row.point.values())
        met = f"{seeds_at_target(row.runs)} of {len(row.runs)}"
        cells = (_mean(row, name, with_spread=name == ranked_by) for name in costs)
        table.add_row(str(row.rank or "-"), *point, met, *cells, style="bold" if row.rank == 1 else None)
    return table


def _target_note(summaries: list[Summary], ranked_by: str) -> str:
    targets = targets_among(summaries)
    note = (
        f"The target is {targets[0]}."
        if len(targets) == 1
        else "The targets differ, so costs to them cannot be compared."
    )
    if seeds_at_target(summaries) < sum(bool(target_of(each)) for each in summaries):
        rank = ", and is not ranked" if ranked_by in TARGET_COSTS else ""
        note += f" Unless every seed met the target, a point has no costs to it{rank}."
    return note


def show_report(console: Console, report: dict[str, Any]) -> None:
    for section in (*report["searches"], *report["sections"]):
        results = section["results"]
        table = plain_table([], [])
        for header, is_numeric in zip(results["headers"], results["is_numeric"], strict=True):
            table.add_column(header, justify="right" if is_numeric else "left", overflow="fold")
        for row in results["rows"][:_MOST_REPORTED_ROWS]:
            table.add_row(*row)
        console.print(section["title"], style="bold", soft_wrap=True)
        if section["conclusion"]:
            console.print(section["conclusion"], soft_wrap=True)
        print_in_parts(console, table, repeated=2)
        if (more := len(results["rows"]) - _MOST_REPORTED_ROWS) > 0:
            console.print(f"The files have {readable.count(more, 'more row')}.")
        _print_lines(console, section["notes"], "dim")
        _print_lines(console, section.get("grouped_remarks", section["remarks"]), "yellow")
        console.print()
    _print_lines(console, report["unreadable"], "yellow")
    console.print(
        f"Wrote {short_path(report['files'][0])}, with tables and figures beside it.", soft_wrap=True
    )


def _title(rows: list[Row], metric: str, with_spread: bool) -> str:
    """The report's ± is an interval, so this one says that it is not."""
    spreads = (row.spread(metric) for row in rows if with_spread)
    return f"{metric}±sd" if any(each and each.deviation is not None for each in spreads) else metric


def _mean(row: Row, metric: str, with_spread: bool) -> str:
    spread = row.spread(metric)
    if spread is None:
        return ""
    deviation = f"±{readable.metric(metric, spread.deviation)}" if spread.deviation is not None else ""
    return readable.metric(metric, spread.mean) + (deviation if with_spread else "")


def show_runs(console: Console, summaries: list[Summary]) -> None:
    if not summaries:
        console.print("No runs.")
        return
    costs = [LABELS] if labels_differ(summaries) else []
    rows = [["name", "id", "status", "seed", "epochs", "metric", "best val", "test", *costs]]
    for summary in summaries:
        cells = [""] * (5 + len(costs))
        if summary["status"] != "unreadable":
            metric = summary["metric"]
            values = (
                readable.metric(name, score(summary, name)) for name in (metric, _test_twin(metric), *costs)
            )
            epochs = f"{summary['epochs']}/{summary['planned_epochs']}"
            cells = [str(summary["seed"]), epochs, metric.removeprefix("val/"), *values]
        rows.append([summary["name"], summary["id"], summary["status"], *cells])
    # Laid out by hand, since rich's table takes seconds for thousands of rows.
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    lines = [
        "  ".join(
            cell + " " * (width - cell_len(cell)) if place < 3 else cell.rjust(width)
            for place, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in rows
    ]
    console.out(lines[0], style="bold")
    console.out("\n".join(lines[1:]))
    errors = ((summary["id"], str(summary["error"])) for summary in summaries if summary.get("error"))
    _print_lines(console, once_each(errors), "red")


def show_addresses(console: Console, addresses: dict[str, str | None]) -> None:
    console.print(f"Dashboard: {addresses['url']}", soft_wrap=True)
    if addresses["tensorboard"]:
        console.print(f"TensorBoard: {addresses['tensorboard']}", soft_wrap=True)


def show_job(console: Console, job: dict[str, str]) -> None:
    console.print(f"Submitted {job['job']}. Its runs go to {job['runs']}.", soft_wrap=True)
    for title, key in (
        ("Follow it", "follow"),
        ("Get its status", "status"),
        ("Stop it with a checkpoint", "stop"),
    ):
        console.print(f"{title}: {job[key]}", soft_wrap=True)


def show_schema(_: Console, schema: dict[str, Any]) -> None:
    print(json.dumps(schema, indent=2))  # The console would wrap its lines.


def show_catalog(console: Console, catalog: dict[str, list[dict[str, Any]]]) -> None:
    table = Table.grid(padding=(0, 2))
    table.add_column(no_wrap=True)
    for kind, entries in catalog.items():
        table.add_row(kind, style="bold")
        for entry in entries:
            table.add_row(f"  {entry['name']}", entry["summary"])
            if entry.get("defaults"):
                table.add_row("", readable.setting(entry["defaults"])[1:-1], style="dim")
        table.add_row()
    console.print(table)
