"""The arguments and options that commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

Experiment = Annotated[
    str, typer.Argument(help="A YAML file, a run folder, or a shipped experiment's name from `bitmill list`.")
]
RunOrFile = Annotated[
    str, typer.Argument(help="A run folder, whose best weights are used, a checkpoint, or an exported model.")
]
Overrides = Annotated[
    list[str] | None, typer.Argument(help="Settings that win over the file's, such as optimizer.lr=0.01.")
]
WeightsOverrides = Annotated[
    list[str] | None,
    typer.Argument(help="Settings such as data.root=FOLDER, or model=my_net.py:build for your own model."),
]
Runs = Annotated[Path, typer.Argument(help="A folder that holds runs, at any depth.")]
Out = Annotated[str, typer.Option(metavar="FOLDER", help="Where runs are kept, each in FOLDER/NAME/ID.")]
Local = Annotated[bool, typer.Option("--local", help="Train in this process, without Ray.")]
Address = Annotated[
    str | None,
    typer.Option(
        metavar="HOST:PORT", help="Use a Ray cluster that is already running. 'auto' finds this node's."
    ),
]
Mirror = Annotated[
    str | None,
    typer.Option(
        metavar="URL",
        help="Back the runs up to this URL, such as s3://bucket/runs, and restore them from it.",
    ),
]
Fresh = Annotated[
    bool,
    typer.Option("--fresh", help="Start again. An earlier run with these settings is moved to .replaced/."),
]
Engine = Annotated[
    str | None,
    typer.Option(
        metavar="torch|onnxruntime|xnor",
        help="What runs the model. The default is torch, or onnxruntime for an ONNX file.",
    ),
]
Cost = Annotated[
    str | None,
    typer.Option(
        metavar="COST",
        help="The cost to minimize, such as model_bytes (the exported file), download_bytes (gzipped), "
        "bytes/up (the users' uploads), bytes (both ways), labels or latency_ms. "
        "The default is the file's minimize.cost, or else model_bytes.",
    ),
]
Within = Annotated[
    float | None,
    typer.Option(
        metavar="POINTS",
        help="How many percentage points of accuracy a cheaper setting may lose. "
        "The default is the file's minimize.within, or else the fewest that the test images can show.",
    ),
]
Under = Annotated[
    list[str] | None,
    typer.Option(
        metavar="LIMIT",
        help="A limit that the answer must fit: a size such as 500kB, a time such as 2ms, or COST=LIMIT. "
        "May be repeated.",
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print the result, and nothing else, as JSON.")]


class EachOptionOnce(TyperGroup):
    """Refuses an option that is given twice, of which the parser would keep only the last."""

    def resolve_command(self, ctx: Any, args: list[str]) -> tuple[str | None, Any, list[str]]:
        name, command, arguments = super().resolve_command(ctx, args)
        if command:
            own = command.context_class(command, parent=ctx, info_name=name)
            *_, given = command.make_parser(own).parse_args(list(arguments))
            if twice := next((each for each in given if given.count(each) > 1 and not each.multiple), None):
                own.fail(f"{max(twice.opts, key=len)} is given twice. Keep one.")
        return name, command, arguments
