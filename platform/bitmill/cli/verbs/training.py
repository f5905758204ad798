"""The commands that train an experiment, check it, or send it to a cluster."""

from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console

import bitmill
from bitmill.cli import listings, run_tables, sweep_tables
from bitmill.cli.description import show_description
from bitmill.cli.minimize_tables import show_search
from bitmill.cli.options import (
    Address,
    Cost,
    Experiment,
    Fresh,
    Json,
    Local,
    Mirror,
    Out,
    Overrides,
    Under,
    Within,
)
from bitmill.cli.output import answer
from bitmill.cli.progress import watch
from bitmill.cluster.driver_process import DriverProcess
from bitmill.cluster.launcher_file import check_launcher_file, describes_cluster
from bitmill.config.grid import read_grid, require_grid
from bitmill.config.minimize_settings import read_goal, with_goal
from bitmill.config.sources import ExperimentSource, read_source
from bitmill.runs.launch import Verb, option_words, typed_as


def _train(verb: Verb, words: list[str], source: ExperimentSource, console: Console, **options: Any) -> Any:
    """Ray's driver starts first, and does its imports while the verb does its own."""
    driver = nullcontext() if options["local"] else DriverProcess.ahead(is_embedded=not options["address"])
    with driver, typed_as(verb, str(Path(source.files[-1].origin.source).absolute()), words):
        return getattr(bitmill, verb)(source, watch=partial(watch, console), **options)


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
        words = [experiment, *(overrides or ()), *option_words(export=export)]
        summary = _train(
            "run", words, source, console, out=out, local=local, address=address, mirror=mirror, fresh=fresh
        )
        if export and summary["status"] == "finished":
            summary["export"] = bitmill.export(summary["run_dir"], export)
        return summary

    answer(work, run_tables.show_run, as_json)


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
        words = [experiment, *(overrides or ())]
        return _train("sweep", words, source, console, out=out, local=local, address=address, mirror=mirror)

    if any(summary["status"] == "failed" for summary in answer(work, sweep_tables.show_sweep, as_json)):
        raise typer.Exit(1)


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
            [experiment, *(overrides or ()), *option_words(cost=cost, within=within, under=under)],
            source,
            console,
            under=under or [],
            out=out,
            local=local,
            address=address,
            mirror=mirror,
        )

    answer(work, show_search, as_json)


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
