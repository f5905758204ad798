"""What `bitmill check` shows."""

from collections.abc import Iterator
from typing import Any

from rich.console import Console
from rich.table import Column, Table

from bitmill.cli.minimize_tables import show_ladder
from bitmill.cli.tables import plain_table, say, short_path
from bitmill.config.yaml_text import to_yaml
from bitmill.models.origin import is_non_commercial, licence_sentence
from bitmill.readable import count, duration, setting, size

_MOST_RATES = 5
_MOST_USERS, _MOST_CLASSES = 12, 6
_OF_A_LAYER = ["weights", "weight bits", "input bits", "bytes", "bit-operations"]


def show_description(console: Console, description: dict[str, Any]) -> None:
    if "cluster" in description:
        return _show_cluster(console, description)
    console.print(to_yaml(description["settings"]), style="dim", soft_wrap=True)
    console.print(_layer_table(description["layers"]))
    if description["holdings"]:
        console.print(_holdings_table(description["holdings"]))
    table = Table.grid(Column(style="bold", no_wrap=True), Column(overflow="fold"), padding=(0, 2))
    for label, text in _facts(description):
        table.add_row(label, text)
    console.print(table)
    if (origin := description["origin"]) and is_non_commercial(origin):
        say(console, licence_sentence(origin), style="yellow")
    say(console, *description["notices"], style="yellow")
    if "minimize" in description:
        show_ladder(console, description["minimize"])


def _show_cluster(console: Console, found: dict[str, Any]) -> None:
    cluster = f"{found['provider']} cluster '{found['cluster']}'"
    console.print(f"The {cluster} fits Ray's schema, and has no placeholders.")
    for name, kind in found["node_types"].items():
        most = kind["max_workers"]
        workers = f"{kind['min_workers'] or 0} to {most} workers" if most else "the head"
        console.print(f"  {name}: {workers} {setting(kind['resources'] or {})}".rstrip())
    say(console, *found["warnings"], style="yellow")
    unchecked = "Only `ray up` can tell whether its addresses, images and instance types exist."
    console.print(unchecked, style="dim")


def _layer_table(layers: list[dict[str, Any]]) -> Table:
    table = plain_table(["layer, in the last epoch"], _OF_A_LAYER)
    for row in layers:
        figures = (each for key, each in row.items() if key != "name")
        table.add_row(row["name"], *("unknown" if each is None else f"{each:,}" for each in figures))
    weights, length, operations = (
        f"{sum(row[key] or 0 for row in layers):,}" for key in ("weights", "bytes", "bit_operations")
    )
    is_whole = all(row["bit_operations"] is not None for row in layers)
    table.add_row("all", weights, "", "", length, operations if is_whole else f"over {operations}")
    return table


def _holdings_table(holdings: list[dict[str, Any]]) -> Table:
    table = plain_table(["user", "classes, with their images"], ["images"])
    for row in holdings[:_MOST_USERS]:
        classes = sorted(row["classes"].items(), key=lambda pair: -pair[1])
        listed = ", ".join(f"{name} ({images:,})" for name, images in classes[:_MOST_CLASSES])
        more = f" and {len(classes) - _MOST_CLASSES:,} more" if len(classes) > _MOST_CLASSES else ""
        table.add_row(row["user"], listed + more, f"{row['images']:,}")
    if len(holdings) > _MOST_USERS:
        table.add_row("...", f"--json lists all {len(holdings):,} users", "")
    return table


def _facts(found: dict[str, Any]) -> Iterator[tuple[str, str]]:
    data, placement, traffic = found["data"], found["placement"], found["bytes_per_step"]
    if found["waits_for"]:
        yield "run", f"gets its id after {short_path(found['waits_for'])}, which is trained first"
    else:
        yield "run", f"{short_path(found['run_dir'])} ({found['status']})"
    served = {"test": "no validation (the test split serves)", "none": "no validation"}
    validation = served.get(data["validation"], f"{data['val']:,} validation")
    classes = f"{len(data['classes']):,} classes" if data["classes"] else "no labels, so no kNN score"
    images = f"{data['train']:,} training, {validation} and {data['test']:,} test images"
    yield "data", f"{images}; {'x'.join(map(str, data['image_shape']))}; {classes}"
    if data["unlabelled"]:
        yield "", f"{data['unlabelled']:,} more training images have no label."
    if data["knn_bank"]:
        yield "", f"{data['knn_bank']:,} labelled images vote in the kNN score."
    mean, std = (", ".join(f"{value:.4f}" for value in data[key]) for key in ("mean", "std"))
    yield "", f"mean {mean}; standard deviation {std}"
    if labels := found["labels"]:
        uses = f"{labels['labels/training']:,} to train, and {labels['labels/picking']:,} to pick the epoch"
        yield "labels", f"{labels['labels']:,}: {uses}"
    else:
        yield "labels", "those of its starting weights, whose number is not known"
    if monitoring := labels.get("labels/monitoring"):
        yield "", f"{monitoring:,} more give validation scores, which do not affect the weights."
    parameters = count(found["parameters"], "trainable parameter")
    yield "model", f"{parameters}; {size(found['model_bytes'])} exported"
    if found["chosen_bits"]:
        basis = " They will be chosen again, from the trained weights." if found["waits_for"] else ""
        layers = count(len(found["chosen_bits"]), "layer")
        yield "", f"The weight bits of {layers} were chosen to fit max_bytes.{basis}"
    if origin := found["origin"]:
        yield "weights", f"from {origin['name']}; licence {origin['licence'] or 'not known'}"
    workers = f"{count(placement['workers'], 'worker')} x {count(placement['threads'], 'thread')}"
    yield "hosts", f"{count(found['users'], 'user')} on {workers}, {placement['device']}"
    if each_round := found["users_per_round"]:
        yield "", f"Each step is a round, which chooses {each_round:,} of them."
    if found["per_user_buffers"] and found["users"] > 1:
        when = "after each round. For skewed data, see group_norm" if each_round else "before each validation"
        yield "", f"Batch-norm statistics are per user, and averaged {when}."
    if owned := sorted(found["images_per_user"] or ()):
        yield "", f"Users own {owned[0]:,} to {owned[-1]:,} images (median {owned[len(owned) // 2]:,})."
    if stored := found["stored_bytes_per_user"]:
        yield "disk", f"{size(stored)} of residuals for each user who has taken part, until the run finishes"
    if residuals := found["residual_bytes"]:
        amount = f"{size(residuals)} of residuals ({size(residuals / found['users'])} a user)"
        yield "memory", f"{amount}, on the workers and in each checkpoint"
    steps = f"{found['steps']:,}"
    if rates := [f"{each['lr']:.3g} (epoch {each['epoch']})" for each in found["rates"]]:
        yield "steps", f"{found['steps_per_epoch']:,} an epoch, {steps} in all"
        yield "rate", ", ".join(rates if len(rates) <= _MOST_RATES else [*rates[:2], "...", rates[-1]])
    else:
        yield "steps", f"{steps}, without training: the optimizer, exchange and epochs are not used"
    if probes := found["probes"]:
        runs = f"{count(len(probes), 'run')} of {count(probes[0]['epochs'], 'epoch')}"
        yield "probes", f"{runs} come first ({sum(each['finished'] for each in probes)} finished)"
    if found["timeline"]:
        yield "layers", "\n".join(found["timeline"])
    if up := traffic["bytes/up"]:
        down, ratio = traffic["bytes/down"], traffic["bytes/dense"] / up
        when = "in a mean round" if each_round else "a step"
        yield "bytes", f"{size(up)} up (ratio {ratio:.1f}) and {size(down)} down {when}, over all users"
    if (seconds := found["estimated_seconds"]) is not None:
        yield "time", f"about {duration(seconds)} of compute, plus start-up, transfers and validation"
    if sweep := found.get("sweep"):
        trials = f"{'up to ' if sweep['early_stopping'] else ''}{count(sweep['trials'], 'trial')}"
        pace = f"({sweep['finished']} finished), {sweep['concurrency']} at a time"
        yield "sweep", f"{trials} {pace}, ranked by {sweep['metric']}"
        if sweep["early_stopping"]:
            epochs = ", ".join(map(str, sweep["rungs"])) or f"{sweep['first_fair_epoch']} and each later one"
            yield "", f"Early stopping judges the first seed after epoch {epochs}."
    if found["preview"]:
        yield "preview", short_path(found["preview"])
