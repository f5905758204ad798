"""The commands that start from a folder of photos."""

from typing import Annotated

import typer

import bitmill
from bitmill.cli import class_tables
from bitmill.cli.options import Json
from bitmill.cli.output import answer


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
    """Pick the photos most worth labelling next. Writes a CSV, and a page to label them in."""
    answer(
        lambda _: bitmill.suggest(folder, count, output, overrides or ()),
        class_tables.show_suggestion,
        as_json,
    )
