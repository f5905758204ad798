"""What `export`, `bench` and `predict` show."""

from collections import defaultdict
from typing import Any

from rich.console import Console

from bitmill import readable
from bitmill.cli.tables import plain_table, say, short_path
from bitmill.runs.latency import MILLISECONDS, Conditions

_MOST_NAMED_LAYERS = 12


def show_export(console: Console, result: dict[str, Any]) -> None:
    ratio = result["float_bytes"] / result["bytes"]
    saving = f", {ratio:.1f}x smaller than float32" if ratio >= 1.05 else ""
    say(console, f"Wrote {short_path(result['file'])}: {result['bytes']:,} bytes{saving}.")
    _show_layers(console, result.get("integer_layers") or [], result.get("float_layers") or {})
    say(console, *result.get("notices", ()))
    check = result["check"]
    say(
        console,
        f"Reloaded, it gives the checkpoint's answer for {check['agreeing']} of {check['images']} "
        f"{check['source']} images. Outputs differ by at most {check['largest_difference']:.2g}.",
    )
    if photos := check.get("pixels"):
        counts = f"{photos['agreeing']} of {photos['images']}"
        say(console, f"Given their own pixels, it gives predict's class for {counts} of those photos.")
    if "card" in result:
        say(console, f"Its model card is {short_path(result['card'])}.")


def _show_layers(console: Console, integer: list[str], reasons: dict[str, str]) -> None:
    if total := len(integer) + len(reasons):
        say(console, f"Layers that run on integers: {len(integer):,} of {total:,}.")
    by_reason = defaultdict(list)
    for name, reason in reasons.items():
        by_reason[reason.removesuffix(".")].append(name)
    for reason, names in by_reason.items():
        more = len(names) - _MOST_NAMED_LAYERS
        listed = ", ".join(names[:_MOST_NAMED_LAYERS]) + (f" and {more:,} more" if more > 0 else "")
        say(console, f"Stayed float ({reason}): {listed}")


def show_bench(console: Console, rows: list[dict[str, Any]]) -> None:
    first = rows[0]
    table = plain_table(["file", "engine"], ["bytes", "median ms", "p95 ms", "speed", "calls"])
    for row in rows:
        times = (readable.metric(name, row[name]) for name in (MILLISECONDS, "latency_p95_ms"))
        speed = f"{first[MILLISECONDS] / row[MILLISECONDS]:#.3g}".removesuffix(".")
        size = readable.size(row["bytes"])
        table.add_row(short_path(row["file"]), row["engine"], size, *times, f"{speed}x", f"{row['calls']:,}")
    console.print(table)
    conditions = Conditions(first["hardware"], first["batch"], first["threads"])
    against = " Speed is against the first row: higher is faster." if len(rows) > 1 else ""
    say(console, f"Times are of one call, at {conditions}.{against}")


def show_predictions(console: Console, predictions: list[dict[str, Any]]) -> None:
    for each in predictions:
        classes = ", ".join(f"{one['class']} {100 * one['probability']:.1f}%" for one in each["top"])
        say(console, f"{each['image']}: {classes}")
