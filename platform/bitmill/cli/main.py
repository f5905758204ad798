"""The `bitmill` command.

A verb is loaded on its first use, which follows the reading of the experiment file. So help and a broken
file are answered without waiting for torch.
"""

import atexit
import gc
import os
import re
import signal
import sys
import threading
from contextlib import ExitStack, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from rich.console import Console

import bitmill
from bitmill.cli import class_tables, listings, model_tables, report_tables, run_tables, sweep_tables
from bitmill.cli.description import show_description
from bitmill.cli.minimize_tables import show_search
from bitmill.cli.options import (
    Address,
    Cost,
    EachOptionOnce,
    Engine,
    Experiment,
    Fresh,
    Json,
    Local,
    Mirror,
    Out,
    Overrides,
    RunOrFile,
    Runs,
    Under,
    WeightsOverrides,
    Within,
)
from bitmill.cli.output import answer
from bitmill.cli.progress import watch
from bitmill.cluster.allocator import keep_freed_memory
from bitmill.cluster.driver_process import DriverProcess
from bitmill.cluster.launcher_file import check_launcher_file, describes_cluster
from bitmill.config.grid import read_grid, require_grid
from bitmill.config.minimize_settings import read_goal, with_goal
from bitmill.config.sources import ExperimentSource, read_source
from bitmill.report.analysis.index import list_runs

app = typer.Typer(
    cls=EachOptionOnce,
    help="How few bits and labels does my model need? Experiments on Ray from one YAML file.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode="markdown",
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _train(verb: str, source: ExperimentSource, console: Console, **options: Any) -> Any:
    """Ray's driver starts first, and does its imports while the verb does its own."""
    with nullcontext() if options["local"] else DriverProcess.ahead(is_embedded=not options["address"]):
        return getattr(bitmill, verb)(source, watch=partial(watch, console), **options)


@app.command()
def init(
    folder: Annotated[
        str, typer.Argument(help="Your photos in class folders or with label files, or one label file.")
    ],
    overrides: Annotated[
        list[str] | None,
        typer.Argument(
            help="Settings under data, such as data.label_column=breed. With a state dict as --model, "
            "also its architecture, such as model=timm/resnet18."
        ),
    ] = None,
    output: Annotated[
        str,
        typer.Option(
            "-o", "--output", metavar="FILE", help="The experiment file to write. It must not exist."
        ),
    ] = "experiment.yaml",
    scratch: Annotated[
        bool,
        typer.Option(
            "--scratch", help="Choose a small model that trains from random weights, not a pretrained one."
        ),
    ] = False,
    model: Annotated[
        str | None,
        typer.Option(
            metavar="FILE",
            help="Your own trained model, to score as it is: an ONNX file, a run, an export or a state dict.",
        ),
    ] = None,
    as_json: Json = False,
) -> None:
    """Look at a folder of photos, and write an experiment file with settings that suit them."""
    answer(
        lambda _: bitmill.init(folder, output, overrides or (), scratch=scratch, model=model),
        class_tables.show_init,
        as_json,
    )


@app.command()
def suggest(
    folder: Annotated[str, typer.Argument(help="Your photos, of which some may have labels already.")],
    overrides: Annotated[
        list[str] | None,
        typer.Argument(help="Settings such as data.train=labels.csv, for the labels so far."),
    ] = None,
    count: Annotated[int, typer.Option(help="How many photos to pick.")] = 20,
    output: Annotated[
        str,
        typer.Option(
            "-o", "--output", metavar="FILE.csv", help="The CSV to write. If it exists, its labels are kept."
        ),
    ] = "to_label.csv",
    as_json: Json = False,
) -> None:
    """Pick the photos most worth labelling next. Writes a CSV to fill in, and a page that shows them."""
    answer(
        lambda _: bitmill.suggest(folder, count, output, overrides or ()),
        class_tables.show_suggestion,
        as_json,
    )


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
        str | None,
        typer.Option(
            metavar="FILE",
            help="When the run finishes, export its model to this .safetensors, .onnx or .onnx.gz file.",
        ),
    ] = None,
    as_json: Json = False,
) -> None:
    """Train one experiment. After Ctrl-C or a crash, the same command resumes it."""

    def work(console: Console) -> Any:
        source = read_source(experiment, overrides or ())
        if export:
            from bitmill.deployment.exporting import export_target

            export_target(export, "--export")
        summary = _train(
            "run", source, console, out=out, local=local, address=address, mirror=mirror, fresh=fresh
        )
        if export and summary["status"] == "finished":
            summary["export"] = bitmill.export(summary["run_dir"], export)
        return summary

    answer(work, run_tables.show_run, as_json)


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
    """Train every combination of settings in the file's `sweep` block, and rank them by their mean score."""

    def work(console: Console) -> Any:
        source = read_source(experiment, overrides or ())
        require_grid(source)
        return _train("sweep", source, console, out=out, local=local, address=address, mirror=mirror)

    if any(summary["status"] == "failed" for summary in answer(work, sweep_tables.show_sweep, as_json)):
        raise typer.Exit(1)


@app.command()
def minimize(
    experiment: Experiment,
    overrides: Overrides = None,
    cost: Cost = None,
    within: Within = None,
    under: Under = None,
    out: Out = "runs",
    local: Local = False,
    address: Address = None,
    mirror: Mirror = None,
    as_json: Json = False,
) -> None:
    """Find the smallest file that is shown to be nearly as accurate as the experiment as written.

    `--under 500kB` asks for the most accurate file that fits, and `--cost` lowers another cost.
    After Ctrl-C or a crash, the same command resumes.
    """

    def work(console: Console) -> Any:
        source = with_goal(read_source(experiment, overrides or ()), cost, within)
        read_goal(source)
        return _train(
            "minimize",
            source,
            console,
            under=under or [],
            out=out,
            local=local,
            address=address,
            mirror=mirror,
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
        str | None,
        typer.Option(
            metavar="FILE.png", help="Draw some training images, after augmentation, into this file."
        ),
    ] = None,
    cost: Cost = None,
    within: Within = None,
    under: Under = None,
    as_json: Json = False,
) -> None:
    """Validate an experiment, and show its settings, data, model size and expected time. Trains nothing.

    With --cost, --within or --under, it also lists the settings that `bitmill minimize` would try.
    Given a cluster file for `ray up`, it validates that instead.
    """

    def work(console: Console) -> Any:
        source = read_source(experiment, overrides or ())
        if describes_cluster(source.files[-1]):
            return check_launcher_file(Path(source.files[-1].origin.source))
        read_grid(source)
        return bitmill.check(
            source,
            out=out,
            local=local,
            address=address,
            preview=preview,
            cost=cost,
            within=within,
            under=under or [],
        )

    answer(work, show_description, as_json)


@app.command()
def submit(
    verb: Annotated[str, typer.Argument(metavar="run|sweep|minimize", help="The command to run there.")],
    experiment: Experiment,
    out: Annotated[
        str,
        typer.Option(
            metavar="FOLDER",
            help="Where runs are kept: an absolute path that every node of the cluster sees.",
        ),
    ],
    overrides: Overrides = None,
    address: Annotated[
        str, typer.Option(metavar="URL", help="The address of the cluster's Ray dashboard.")
    ] = "http://127.0.0.1:8265",
    mirror: Mirror = None,
    fresh: Fresh = False,
    as_json: Json = False,
) -> None:
    """Start a run, sweep or search as a job on a Ray cluster, and return without waiting for it.

    The experiment file and its plug-ins are sent along. Data and weights must be on the cluster already.
    """

    def work(console: Console) -> Any:
        source = read_source(experiment, overrides or ())
        return bitmill.submit(verb, source, out=out, address=address, mirror=mirror, fresh=fresh)

    answer(work, listings.show_job, as_json)


@app.command("eval")
def evaluate(
    run_or_file: RunOrFile,
    overrides: WeightsOverrides = None,
    split: Annotated[str, typer.Option(metavar="val|test", help="The images to score.")] = "test",
    per_class: Annotated[
        bool,
        typer.Option("--per-class", help="Add each class's recall and precision, and a confusion matrix."),
    ] = False,
    engine: Engine = None,
    as_json: Json = False,
) -> None:
    """Score a trained model on its own test images, or on others, as with data.root=other-photos."""
    answer(
        lambda _: bitmill.evaluate(
            run_or_file, overrides or (), split=split, per_class=per_class, engine=engine
        ),
        class_tables.show_metrics,
        as_json,
    )


@app.command()
def predict(
    run_or_file: RunOrFile,
    images: Annotated[
        list[str],
        typer.Argument(help="Image files or folders. Settings such as model=my_net.py:build may follow."),
    ],
    top: Annotated[int, typer.Option(min=1, help="How many classes to show for each image.")] = 3,
    engine: Engine = None,
    as_json: Json = False,
) -> None:
    """Classify images with a trained model, and show each one's likeliest classes."""
    files, overrides = _files_and_overrides(images)
    answer(
        lambda _: bitmill.load(run_or_file, overrides, engine=engine).predict(files, top),
        model_tables.show_predictions,
        as_json,
    )


def _files_and_overrides(arguments: list[str]) -> tuple[list[str], list[str]]:
    overrides = [each for each in arguments if re.match(r"[\w.-]+=", each) and not os.path.lexists(each)]
    return [each for each in arguments if each not in overrides], overrides


@app.command()
def export(
    run_or_file: RunOrFile,
    output: Annotated[
        str,
        typer.Option(
            "-o",
            "--output",
            metavar="FILE",
            help="The file to write: NAME.safetensors, NAME.onnx or NAME.onnx.gz.",
        ),
    ],
    overrides: WeightsOverrides = None,
    as_float: Annotated[
        bool,
        typer.Option(
            "--float",
            help="Store and compute an ONNX file in float32: portable, but neither small nor fast.",
        ),
    ] = False,
    qdq: Annotated[
        bool,
        typer.Option(
            "--qdq", help="Write an ONNX file in the plain int8 form that OpenVINO and converters read."
        ),
    ] = False,
    takes: Annotated[
        Literal["floats", "pixels"],
        typer.Option(
            "--input",
            help="With pixels, an ONNX file takes an RGB picture of any size, prepares it itself, "
            "and gives probabilities.",
        ),
    ] = "floats",
    card: Annotated[
        bool,
        typer.Option(
            "--card", help="Write a model card beside the file, with its scores and the code that runs it."
        ),
    ] = False,
    as_json: Json = False,
) -> None:
    """Write a trained model to one file, with low-bit weights packed, and check its outputs."""
    answer(
        lambda _: bitmill.export(
            run_or_file, output, overrides or (), as_float=as_float, qdq=qdq, input=takes, card=card
        ),
        model_tables.show_export,
        as_json,
    )


@app.command()
def bench(
    files: Annotated[
        list[str],
        typer.Argument(
            help="Model files, runs or folders of runs. Settings such as model=my_net.py:build may follow."
        ),
    ],
    batch: Annotated[int, typer.Option(min=1, help="How many images each call takes.")] = 1,
    threads: Annotated[int, typer.Option(min=1, help="How many threads each engine may use.")] = 1,
    engine: Annotated[
        str | None,
        typer.Option(
            metavar="torch|onnxruntime|xnor",
            help="What runs the models, except ONNX files. The default is xnor for binary weights and "
            "inputs, or else onnxruntime for a run and torch for a file.",
        ),
    ] = None,
    as_json: Json = False,
) -> None:
    """Time models side by side on this CPU. A run's latency is also saved, for sweeps and reports."""
    places, overrides = _files_and_overrides(files)
    answer(
        lambda _: bitmill.bench(places, overrides, batch=batch, threads=threads, engine=engine),
        model_tables.show_bench,
        as_json,
    )


@app.command()
def ls(folder: Runs = Path("runs"), as_json: Json = False) -> None:
    """List the runs under a folder, with their status and scores."""
    is_first_use = folder == Path("runs") and not folder.exists()
    answer(lambda _: [] if is_first_use else list_runs(folder), report_tables.show_runs, as_json)


@app.command()
def report(
    folder: Runs = Path("runs"),
    baseline: Annotated[
        str | None,
        typer.Option(
            metavar="GROUP",
            help="The row to compare the others with: its label, variant, run id or key=value.",
        ),
    ] = None,
    metric: Annotated[
        str | None,
        typer.Option(help="Rank by this validation metric or cost, such as val/loss or model_bytes."),
    ] = None,
    output: Annotated[
        str | None,
        typer.Option(
            "-o",
            "--output",
            metavar="FOLDER",
            help="Where to write. The default is report/ in the runs' folder.",
        ),
    ] = None,
    within: Annotated[
        float | None,
        typer.Option(
            metavar="POINTS",
            help="Mark the rows that are shown to lose less than this many points of accuracy.",
        ),
    ] = None,
    rescore: Annotated[
        bool,
        typer.Option("--rescore", help="First score older runs again, to learn which images they get right."),
    ] = False,
    as_json: Json = False,
) -> None:
    """Say which runs differ by more than luck, and what each costs. Writes a page, tables and figures."""

    def work(_: Console) -> dict[str, Any]:
        if rescore:
            from bitmill.deployment.correctness import add_missing_records

            add_missing_records(folder)
        return bitmill.compare(folder, baseline=baseline, metric=metric, output=output, within=within)

    answer(work, report_tables.show_report, as_json)


@app.command()
def dashboard(
    folder: Runs = Path("runs"),
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="The port to listen on. 0 takes any free one.")
    ] = 8760,
    host: Annotated[
        str,
        typer.Option(help="The address to listen on. Beyond this machine, the printed address has a token."),
    ] = "127.0.0.1",
    tensorboard: Annotated[bool, typer.Option("--tensorboard", help="Start TensorBoard too.")] = False,
    as_json: Json = False,
) -> None:
    """Watch the runs under a folder in a browser, until Ctrl-C."""
    from bitmill.report.dashboard.server import serving

    for number in (signal.SIGINT, signal.SIGTERM):  # A shell's background job would ignore the first.
        signal.signal(number, signal.default_int_handler)
    with ExitStack() as servers, suppress(KeyboardInterrupt):
        start = partial(serving, folder, host, port, tensorboard)
        answer(lambda _: servers.enter_context(start()), report_tables.show_addresses, as_json)
        sys.stdout.flush()
        threading.Event().wait()


@app.command("list")
def list_registered(as_json: Json = False) -> None:
    """Show the recipes, data sets, models and other components, and the shipped experiments."""
    from bitmill.commands.catalog import catalog

    answer(lambda _: catalog(), listings.show_catalog, as_json)


@app.command()
def schema(as_json: Json = False) -> None:
    """Print a JSON Schema of experiment files, so that your editor completes and checks them.

    Save it with `bitmill schema > bitmill.schema.json`, and start each experiment file with this line:

    `# yaml-language-server: $schema=bitmill.schema.json`
    """
    from bitmill.commands.schema import experiment_schema

    answer(lambda _: experiment_schema(), listings.show_schema, as_json)


def main() -> None:
    keep_freed_memory()
    gc.set_threshold(50_000)  # At the default, a fifth of the start goes into rescanning what was imported.
    atexit.register(gc.freeze)  # And the exit would scan it all again.
    app(prog_name="bitmill")
