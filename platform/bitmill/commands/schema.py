"""`bitmill schema`: the JSON Schema by which editors complete and check experiment files."""

from bitmill.config.json_schema import NULL, NUMBER, Schema, SchemaBuilder, closed, reference
from bitmill.config.minimize_settings import MinimizeSettings
from bitmill.config.sources import shipped_experiments
from bitmill.config.sweep_settings import SweepSettings
from bitmill.experiment.schema import Experiment
from bitmill.search.minimize.ladders import LADDERS

_BLOCK: Schema = {"type": "object"}
_RANGE: Schema = {"type": "array", "items": NUMBER, "minItems": 2, "maxItems": 2}
_DISTRIBUTIONS: Schema = {
    "uniform": {"description": "Draw a number evenly from [low, high]."} | _RANGE,
    "log_uniform": {"description": "Draw from [low, high], evenly in its logarithm."} | _RANGE,
    "integer": {"description": "Draw a whole number from [low, high], both included."} | _RANGE,
    "choice": {"description": "Draw one of the listed values.", "type": "array"},
}


def experiment_schema() -> Schema:
    builder = SchemaBuilder()
    properties = builder.properties(Experiment) | {
        "extends": {
            "description": "A base file, or a shipped experiment, whose settings this file changes.",
            "type": "string",
            "examples": list(shipped_experiments()),
        },
        "sweep": _sweep(builder),
        "minimize": _minimize(builder),
    }
    definitions = _changes_and_space(builder)
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "bitmill experiment",
        **closed(properties),
        "if": {"required": ["extends"]},
        "else": {"required": ["data", "model"], "properties": builder.without_base(Experiment)},
        "definitions": builder.definitions | definitions,
    }


def _sweep(builder: SchemaBuilder) -> Schema:
    axes = {
        "space": {
            "description": "The keys to vary, each with a list of values or a distribution.",
            "anyOf": [reference("space")],
        },
        "variants": {"description": "Named sets of settings that change together."} | _named_changes(),
    }
    description = "What `bitmill sweep` varies, and how it ranks the results."
    return {"description": description} | closed(axes | builder.properties(SweepSettings))


def _minimize(builder: SchemaBuilder) -> Schema:
    axes = {
        "ladder": {
            "description": "The cheaper settings to try, in place of the cost's built-in ladder.",
            "anyOf": [_named_changes(), {"type": "array", "items": reference("changes")}, NULL],
        },
        "space": {
            "description": "Keys with lists of values. Every combination is a setting to try.",
            "anyOf": [reference("space")],
        },
    }
    settings = builder.properties(MinimizeSettings)
    settings["cost"] |= {"enum": [*LADDERS, None]}
    return {
        "description": "Which cost `bitmill minimize` lowers, and how much accuracy it may lose.",
        "anyOf": [closed(settings | axes), NULL],
    }


def _named_changes() -> Schema:
    return {"type": "object", "additionalProperties": {"anyOf": [reference("changes"), NULL]}}


def _changes_and_space(builder: SchemaBuilder) -> dict[str, Schema]:
    """The blocks whose keys are dotted. Keys may also be nested, in any mix, and are then not checked."""
    keys, patterns = builder.dotted(Experiment)
    del keys["name"], keys["seed"]  # These cannot be varied.
    changes, space = {}, {}
    for key, value in keys.items():
        about = {"description": value.pop("description")}
        changes[key] = about | {"anyOf": [value, _BLOCK]}
        values = {"type": "array", "items": reference(f"changes/properties/{key}")}
        space[key] = about | {"anyOf": [values, reference("distribution"), NULL]}
    arguments: Schema = {"patternProperties": {pattern: {} for pattern in patterns}}
    return {
        "changes": closed(changes) | arguments,
        "space": closed(space) | arguments,
        "distribution": _BLOCK | {"properties": _DISTRIBUTIONS},
    }
