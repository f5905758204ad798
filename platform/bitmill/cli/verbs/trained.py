"""The commands that use a trained model."""

import os
import re
from typing import Annotated, Literal

import typer

import bitmill
from bitmill.cli import class_tables, model_tables
from bitmill.cli.options import Engine, Json, RunOrFile, WeightsOverrides
from bitmill.cli.output import answer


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
            "--float", help="Store and compute an ONNX file in float32: portable, but neither small nor fast."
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


def _files_and_overrides(arguments: list[str]) -> tuple[list[str], list[str]]:
    overrides = [each for each in arguments if re.match(r"[\w.-]+=", each) and not os.path.lexists(each)]
    return [each for each in arguments if each not in overrides], overrides
