"""Refusing an option that is given twice, of which the parser would silently keep the last."""

from typing import Any

from typer.core import TyperGroup


class EachOptionOnce(TyperGroup):
    def resolve_command(self, ctx: Any, args: list[str]) -> tuple[str | None, Any, list[str]]:
        name, command, arguments = super().resolve_command(ctx, args)
        if command:
            own = command.context_class(command, parent=ctx, info_name=name)
            *_, given = command.make_parser(own).parse_args(list(arguments))
            if twice := next((each for each in given if given.count(each) > 1), None):
                own.fail(f"{max(twice.opts, key=len)} is given twice. Keep one.")
        return name, command, arguments
