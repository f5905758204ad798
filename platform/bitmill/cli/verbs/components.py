"""The commands that describe what an experiment file may hold."""

from bitmill.cli import listings
from bitmill.cli.options import Json
from bitmill.cli.output import answer


def list_registered(as_json: Json = False) -> None:
    """Show the recipes, data sets, models and other components, and the shipped experiments."""
    from bitmill.commands.catalog import catalog

    answer(lambda _: catalog(), listings.show_catalog, as_json)


def schema(as_json: Json = False) -> None:
    """Print a JSON Schema of experiment files, so that your editor completes and checks them.

    Save it with `bitmill schema > bitmill.schema.json`, and start each experiment file with this line:

    `# yaml-language-server: $schema=bitmill.schema.json`
    """
    from bitmill.commands.schema import experiment_schema

    answer(lambda _: experiment_schema(), listings.show_schema, as_json)
