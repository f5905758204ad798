"""The `bitmill` command.

A verb is loaded on its first use, which follows the reading of the experiment file. So help and a broken
file are answered without waiting for torch.
"""

import atexit
import gc

import typer

from bitmill.cli.options import EachOptionOnce
from bitmill.cli.verbs import components, photos, results, trained, training
from bitmill.cluster.allocator import keep_freed_memory

app = typer.Typer(
    cls=EachOptionOnce,
    help="How few bits and labels does my model need? Experiments on Ray from one YAML file.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode="markdown",
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(photos.init)
app.command()(photos.suggest)
app.command()(training.run)
app.command()(training.sweep)
app.command()(training.minimize)
app.command()(training.check)
app.command()(training.submit)
app.command("eval")(trained.evaluate)
app.command()(trained.predict)
app.command()(trained.export)
app.command()(trained.bench)
app.command()(results.ls)
app.command()(results.report)
app.command()(results.dashboard)
app.command("list")(components.list_registered)
app.command()(components.schema)


def main() -> None:
    keep_freed_memory()
    gc.set_threshold(50_000)  # At the default, a fifth of the start goes into rescanning what was imported.
    atexit.register(gc.freeze)  # And the exit would scan it all again.
    app(prog_name="bitmill")
