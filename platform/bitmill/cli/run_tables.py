"""What `run` shows of a run at its end."""

from rich.console import Console

from bitmill import readable
from bitmill.cli.model_tables import show_export
from bitmill.cli.tables import plain_table, say, short_path
from bitmill.costs import BYTES_DOWN, BYTES_UP, MODEL_BYTES, SECONDS
from bitmill.report.analysis.ranking import on_test
from bitmill.report.analysis.run_costs import describe_target, has_met_target
from bitmill.report.render.cost_notes import describe_labels
from bitmill.runs.folder import Metrics, Summary, has_exchanged, target_of

TEST_AS_VALIDATION = (
    "The same images served for validation and test, so the test score is optimistic. "
    "Set data.val_size to hold out validation images from the training set."
)


def show_run(console: Console, summary: Summary) -> None:
    is_trained = summary["settings"].get("epochs") != 0
    if last := summary["metrics"]:
        _show_scores(console, last, summary["best"] or {}, is_trained)
        say(console, _costs(summary), describe_labels(summary), _exchange(last), _target_outcome(summary))
    if summary["validation"] == "test":
        say(console, TEST_AS_VALIDATION)
    say(console, *summary["notices"], *summary["warnings"], style="yellow")
    if summary["skipped_images"] and "left_out" not in summary:  # Else a notice has said it.
        say(console, f"Skipped {readable.count(summary['skipped_images'], 'unreadable image')}.")
    if summary["status"] == "finished" and (reason := _reason_for_ending(summary)):
        say(console, f"Ended early: {reason}.")
    work = f"after {readable.count(summary['steps'], 'step')}" if is_trained else "without training"
    say(console, f"{summary['status'].capitalize()} {work}: {short_path(summary['run_dir'])}", style="bold")
    if summary["status"] in ("interrupted", "stopped"):
        effect = "continues it" if summary.get("has_checkpoints") else "starts it again"
        say(console, f"The same command {effect}.")
    if "export" in summary:
        show_export(console, summary["export"])


def _is_score(name: str) -> bool:
    """A recipe's own numbers are among them, and times are not."""
    return name.startswith(("train/", "val")) and not name.endswith(("seconds", "_per_s", "_ms"))


def _show_scores(console: Console, last: Metrics, best: Metrics, is_trained: bool) -> None:
    epochs = {f"last: epoch {last['epoch']}": last, f"best: epoch {best.get('epoch', '-')}": best}
    columns = epochs if is_trained else {"validation": last}
    table = plain_table([""], [*columns, "test"])
    judged = "val_ema/" if "val_ema/count" in last else "val/"
    rows = [name for name in last if _is_score(name) and name != "train/top5"]
    for name in rows:
        test = last.get(on_test(name)) if name.startswith(judged) else None
        values = (*(line.get(name) for line in columns.values()), test)
        table.add_row(name, *(readable.metric(name, value) for value in values))
    twins = {on_test(name) for name in rows if name.startswith(judged)}
    for name in (name for name in last if name.startswith("test/") and name not in twins):
        table.add_row(name, *[""] * len(columns), readable.metric(name, last[name]))
    console.print(table)


def _costs(summary: Summary) -> str:
    up, down, model = (readable.size(each.of(summary) or 0) for each in (BYTES_UP, BYTES_DOWN, MODEL_BYTES))
    text = f"Cost: {readable.metric(SECONDS.name, SECONDS.of(summary))}"
    if has_exchanged(summary):
        ratio = summary["metrics"].get("bytes/ratio", 1)
        saving = f" ({ratio:.1f}x less than float32)" if ratio > 1 else ""
        sent = "updates" if summary["settings"]["exchange"] == "federated" else "gradients"
        text += f"; {sent} {up} up{saving}, {down} down"
    return f"{text}; model {model}."


def _exchange(last: Metrics) -> str:
    if "exchange/error" not in last:
        return ""
    parts = ("encode", "decode", "wait")
    times = (f"{each} {readable.duration(last.get(f'exchange/{each}_seconds', 0))}" for each in parts)
    return f"Last epoch: {', '.join(times)}; relative compression error {last['exchange/error']:.3g}."


def _target_outcome(summary: Summary) -> str:
    if not target_of(summary):
        return ""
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
