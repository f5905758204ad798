"""A run's `target`, and what it cost to meet it."""

from collections.abc import Iterable, Sequence

from bitmill.runs.folder import TARGET_COSTS, Summary


def target_of(run: Summary) -> dict[str, float]:
    """By validation metric. It is empty without one."""
    target = run.get("settings", {}).get("target")
    is_sound = isinstance(target, dict) and all(type(each) in (int, float) for each in target.values())
    return target if is_sound else {}


def describe_target(target: dict[str, float]) -> str:
    """Equal targets, and only those, give equal texts."""
    return " and ".join(
        f"{name} {str(float(value)).removesuffix('.0')}" for name, value in sorted(target.items())
    )


def targets_among(runs: Iterable[Summary]) -> list[str]:
    """The different ones, described."""
    return sorted({describe_target(target_of(run)) for run in runs} - {""})


def has_met_target(run: Summary) -> bool:
    return "target/step" in run.get("metrics", {})


def seeds_at_target(runs: Iterable[Summary]) -> int:
    return sum(run["status"] == "finished" and has_met_target(run) for run in runs)


def shown_target_costs(runs: Sequence[Summary]) -> list[str]:
    """Those worth a column: rounds for federated runs, steps for others, and bytes."""
    in_rounds = {run["settings"].get("exchange") == "federated" for run in runs if target_of(run)}
    is_shown = {"target/round": True in in_rounds, "target/step": False in in_rounds}
    return [cost for cost in TARGET_COSTS if is_shown.get(cost, bool(in_rounds))]
