"""The `bitmill` command.

Commands import their verb only after reading the experiment file, so that help and a broken file
are answered without waiting for torch.
"""

import os
import re
import signal
import sys
import threading
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console

from bitmill.cli import class_tables, tables
from bitmill.cli.description import show_description
from bitmill.cli.minimize_tables import show_search
from bitmill.cli.output import answer
from bitmill.cli.progress import watch
from bitmill.cluster.launcher_file import check_launcher_file, describes_cluster
from bitmill.config.grid import read_grid, require_grid
from bitmill.config.minimize_settings import read_goal, with_goal
from bitmill.config.sources import read_source
from bitmill.report.index import list_runs

app = typer.Typer(
    help="How few bits and labels does my model need? Experiments on Ray from one YAML file.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Experiment = Annotated[str, typer.Argument(help="A YAML file, or the name of a shipped experiment.")]
RunOrFile = Annotated[
    str, typer.Argument(help="A run folder, whose best weights are used, or a weights file.")
]
Overrides = Annotated[list[str] | None, typer.Argument(help="key=value, such as optimizer.lr=0.01.")]
Out = Annotated[str, typer.Option(metavar="FOLDER", help="Where run folders go.")]
Local = Annotated[bool, typer.Option("--local", help="Train in this process, without Ray.")]
Address = Annotated[str | None, typer.Option(metavar="HOST:PORT", help="Use this running Ray, or 'auto'.")]
Mirror = Annotated[
    str | None,
    typer.Option(
        metavar="URL", help="Keep a copy of the runs there, such as s3://bucket/runs, and restore from it."
    ),
]
Fresh = Annotated[bool, typer.Option("--fresh", help="Move an earlier run aside and start again.")]
Engine = Annotated[
    str | None,
    typer.Option(
        metavar="torch|onnxruntime|xnor", help="What computes. The default is torch, or onnxruntime for ONNX."
    ),
]
Cost = Annotated[
    str | None,
    typer.Option(
        metavar="model_bytes|bytes/up|labels|latency_ms",
        help="What minimize lowers. The default is the file's, or model_bytes.",
    ),
]
Within = Annotated[
    float | None,
    typer.Option(
        metavar="POINTS", help="The accuracy that minimize may lose. The default is the file's, or 1."
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print the result, and nothing else, as JSON.")]


@app.command()
def init(
    folder: Annotated[
        str, typer.Argument(help="Your photos in class folders or with label files, or one label file.")
    ],
    overrides: Annotated[list[str] | None, typer.Argument(help="Such as data.label_column=breed.")] = None,
    output: Annotated[
        str, typer.Option("-o", "--output", metavar="FILE", help="The file to write.")
    ] = "experiment.yaml",
    scratch: Annotated[bool, typer.Option("--scratch", help="Use no pretrained weights.")] = False,
    as_json: Json = False,
) -> None:
    """Look at a folder of photos, and write an experiment file that is sound for it."""
    from bitmill.commands.init import init

    answer(lambda _: init(folder, output, overrides or (), scratch=scratch), class_tables.show_init, as_json)


@app.command()
def suggest(
    folder: Annotated[str, typer.Argument(help="Your photos, of which some may have labels already.")],
    overrides: Annotated[list[str] | None, typer.Argument(help="Such as data.train=labels.csv.")] = None,
    count: Annotated[int, typer.Option(help="How many photos to pick.")] = 20,
    output: Annotated[
        str, typer.Option("-o", "--output", metavar="FILE.csv", help="Labels that it has are carried over.")
    ] = "to_label.csv",
    as_json: Json = False,
) -> None:
    """Pick the photos most worth labelling next. Writes a CSV to fill in, and a page that shows them."""
    from bitmill.commands.suggest import suggest

    answer(lambda _: suggest(folder, count, output, overrides or ()), class_tables.show_suggestion, as_json)


@app.command()
def run(
    experiment: Experiment,
    overrides: Overrides = None,
    out: Out = "runs",
    local: Local = False,
    address: Address = None,
    mirror: Mirror = None,
    fresh: Fresh = False,
    export: Annotated[
        str | None, typer.Option(metavar="FILE", help="Once it is finished, export its model to this file.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Train one experiment. The same command resumes it."""

    def work(console: Console) -> Any:
        source = read_source(experiment, overrides or ())
        from bitmill.commands.export import export as export_model
        from bitmill.commands.export import export_target
        from bitmill.commands.run import run

        if export:
            export_target(export, "--export")
        summary = run(
            source,
            out=out,
            local=local,
            address=address,
            mirror=mirror,
            fresh=fresh,
            watch=partial(watch, console),
        )
        if export and summary["status"] == "finished":
            summary["export"] = export_model(summary["run_dir"], export)
        return summary

    answer(work, tables.show_run, as_json)


@app.command()
def sweep(
    experiment: Experiment,
    overrides: Overrides = None,
    out: Out = "runs",
    local: Local = False,
    address: Address = None,
    mirror: Mirror = None,
    as_json: Json = False,
) -> None:
    """Train every point and seed of an experiment's sweep, and rank them."""

    def work(console: Console) -> Any:
        source = read_source(experiment, overrides or ())
        require_grid(source)
        from bitmill.commands.sweep import sweep

        return sweep(
            source, out=out, local=local, address=address, mirror=mirror, watch=partial(watch, console)
        )

    if any(summary["status"] == "failed" for summary in answer(work, tables.show_sweep, as_json)):
        raise typer.Exit(1)


@app.command()
def minimize(
    experiment: Experiment,
    overrides: Overrides = None,
    cost: Cost = None,
    within: Within = None,
    out: Out = "runs",
    local: Local = False,
    address: Address = None,
    mirror: Mirror = None,
    as_json: Json = False,
) -> None:
    """Find the cheapest setting that is shown to be nearly as accurate. The same command resumes it."""

    def work(console: Console) -> Any:
        source = with_goal(read_source(experiment, overrides or ()), cost, within)
        read_goal(source)
        from bitmill.commands.minimize import minimize

        return minimize(
            source, out=out, local=local, address=address, mirror=mirror, watch=partial(watch, console)
        )

    answer(work, show_search, as_json)


@app.command()
def check(
    experiment: Experiment,
    overrides: Overrides = None,
    out: Out = "runs",
    local: Local = False,
    address: Address = None,
    preview: Annotated[
        str | None, typer.Option(metavar="FILE.png", help="Draw training images as the model gets them.")
    ] = None,
    cost: Cost = None,
    within: Within = None,
    as_json: Json = False,
) -> None:
    """Validate an experiment and show what it would do and cost. Also validates a file for `ray up`."""

    def work(console: Console) -> Any:
        source = read_source(experiment, overrides or ())
        if describes_cluster(source.files[-1]):
            return check_launcher_file(Path(source.files[-1].origin.source))
        read_grid(source)
        from bitmill.commands.check import check

        return check(source, out=out, local=local, address=address, preview=preview, cost=cost, within=within)

    answer(work, show_description, as_json)


@app.command()
def submit(
    verb: Annotated[str, typer.Argument(metavar="run|sweep|minimize")],
    experiment: Experiment,
    out: Annotated[str, typer.Option(metavar="FOLDER", help="Where run folders go, on the cluster.")],
    overrides: Overrides = None,
    address: Annotated[
        str, typer.Option(metavar="URL", help="Of Ray's dashboard.")
    ] = "http://127.0.0.1:8265",
    mirror: Mirror = None,
    fresh: Fresh = False,
    as_json: Json = False,
) -> None:
    """Send a command to a cluster as a detached job, with its experiment and plug-in files."""

    def work(console: Console) -> Any:
        source = read_source(experiment, overrides or ())
        from bitmill.commands.submit import submit

        return submit(verb, source, out=out, address=address, mirror=mirror, fresh=fresh)

    answer(work, tables.show_job, as_json)


@app.command("eval")
def evaluate(
    run_or_file: RunOrFile,
    overrides: Overrides = None,
    split: Annotated[str, typer.Option(metavar="val|test", help="The images to score.")] = "test",
    per_class: Annotated[
        bool, typer.Option("--per-class", help="Add each class's results, and a confusion matrix.")
    ] = False,
    engine: Engine = None,
    as_json: Json = False,
) -> None:
    """Score trained weights, on their own data or, with data=... and data.root=..., on other data."""
    from bitmill.commands.evaluate import evaluate

    answer(
        lambda _: evaluate(run_or_file, overrides or (), split=split, per_class=per_class, engine=engine),
        class_tables.show_metrics,
        as_json,
    )


@app.command()
def predict(
    run_or_file: RunOrFile,
    images: Annotated[list[str], typer.Argument(help="Image files or folders, and any key=value.")],
    top: Annotated[int, typer.Option(min=1, help="How many classes to show for each.")] = 3,
    engine: Engine = None,
    as_json: Json = False,
) -> None:
    """Name the class of each image."""
    from bitmill.commands.predict import load

    files, overrides = _files_and_overrides(images)
    answer(
        lambda _: load(run_or_file, overrides, engine=engine).predict(files, top),
        tables.show_predictions,
        as_json,
    )


def _files_and_overrides(arguments: list[str]) -> tuple[list[str], list[str]]:
    overrides = [each for each in arguments if re.match(r"[\w.-]+=", each) and not os.path.lexists(each)]
    return [each for each in arguments if each not in overrides], overrides


@app.command()
def export(
    run_or_file: RunOrFile,
    output: Annotated[
        str, typer.Option("-o", "--output", metavar="FILE", help="Ends in .safetensors or .onnx.")
    ],
    overrides: Overrides = None,
    as_float: Annotated[
        bool,
        typer.Option(
            "--float",
            help="Compute in float32, as the checkpoint does: portable, but neither small nor fast.",
        ),
    ] = False,
    as_json: Json = False,
) -> None:
    """Write the model with each weight at its own width, or as ONNX, and check what was written."""
    from bitmill.commands.export import export

    answer(
        lambda _: export(run_or_file, output, overrides or (), as_float=as_float), tables.show_export, as_json
    )


@app.command()
def bench(
    files: Annotated[
        list[str], typer.Argument(help="Model files, run folders or folders of runs, and any key=value.")
    ],
    batch: Annotated[int, typer.Option(min=1, help="How many images each call takes.")] = 1,
    threads: Annotated[int, typer.Option(min=1, help="How many threads each engine may use.")] = 1,
    engine: Annotated[
        str | None,
        typer.Option(
            metavar="torch|onnxruntime|xnor",
            help="For all but ONNX files. The default is xnor where it suits.",
        ),
    ] = None,
    as_json: Json = False,
) -> None:
    """Measure the latency of models side by side. That of a run is recorded, for sweeps and reports."""
    from bitmill.commands.bench import bench

    places, overrides = _files_and_overrides(files)
    answer(
        lambda _: bench(places, overrides, batch=batch, threads=threads, engine=engine),
        tables.show_bench,
        as_json,
    )


@app.command()
def ls(folder: Annotated[Path, typer.Argument()] = Path("runs"), as_json: Json = False) -> None:
    """Show the runs under a folder."""
    is_first_use = folder == Path("runs") and not folder.exists()
    answer(lambda _: [] if is_first_use else list_runs(folder), tables.show_runs, as_json)


@app.command()
def report(
    folder: Annotated[Path, typer.Argument()] = Path("runs"),
    baseline: Annotated[
        str | None,
        typer.Option(metavar="GROUP", help="Compare with this label, variant, run id or key=value."),
    ] = None,
    metric: Annotated[str | None, typer.Option(help="Rank by this validation metric or cost.")] = None,
    output: Annotated[
        str | None, typer.Option("-o", "--output", metavar="FOLDER", help="The default is FOLDER/report.")
    ] = None,
    within: Annotated[
        float | None,
        typer.Option(metavar="POINTS", help="Say which rows lose less than this accuracy to the baseline."),
    ] = None,
    rescore: Annotated[
        bool, typer.Option("--rescore", help="First compute the per-image records that older runs lack.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Compare the runs under a folder over their seeds and images: a web page, tables and figures."""
    from bitmill.commands.rescore import add_missing_records
    from bitmill.report.files import compare

    def work(_: Console) -> dict[str, Any]:
        if rescore:
            add_missing_records(folder)
        return compare(folder, baseline=baseline, metric=metric, output=output, within=within)

    answer(work, tables.show_report, as_json)


@app.command()
def dashboard(
    folder: Annotated[Path, typer.Argument()] = Path("runs"),
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free one.")] = 8760,
    host: Annotated[str, typer.Option(help="The address to listen on. It has no password.")] = "127.0.0.1",
    tensorboard: Annotated[bool, typer.Option("--tensorboard", help="Start TensorBoard too.")] = False,
    as_json: Json = False,
) -> None:
    """Watch the runs under a folder in a browser, until Ctrl-C."""
    from bitmill.report.dashboard import serving

    for number in (signal.SIGINT, signal.SIGTERM):  # A shell's background job would ignore the first.
        signal.signal(number, signal.default_int_handler)
    with ExitStack() as servers, suppress(KeyboardInterrupt):
        start = partial(serving, folder, host, port, tensorboard)
        answer(lambda _: servers.enter_context(start()), tables.show_addresses, as_json)
        sys.stdout.flush()
        threading.Event().wait()


@app.command("list")
def list_registered(as_json: Json = False) -> None:
    """Show the recipes, data sets, models and other components, and the shipped experiments."""
    from bitmill.commands.catalog import catalog

    answer(lambda _: catalog(), tables.show_catalog, as_json)


def main() -> None:
    app(prog_name="bitmill")
