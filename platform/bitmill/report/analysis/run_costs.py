"""Which costs of some runs can be compared, and are worth showing."""

from collections.abc import Collection, Hashable, Iterable, Mapping

from bitmill.costs import COSTS, ROUNDS_TO_TARGET, STEPS_TO_TARGET, Cost
from bitmill.runs.folder import Summary, target_of

BUDGET_KEYS = ("data.label_budget", "data.train_size", "data.train_fraction")
"""The settings that say how many labels a method gets."""

Conditions = Mapping[str, Hashable]
"""For each measured cost that some run has, those under which its figures count."""


def usual_conditions(runs: Collection[Summary]) -> Conditions:
    found = {
        name: cost.usual_conditions(run for run in runs if cost.of(run) is not None)
        for name, cost in COSTS.items()
        if cost.measure
    }
    return {name: each for name, each in found.items() if each is not None}


def table_costs() -> list[Cost]:
    """All that a table may show without being ranked by them. Counts come first."""
    costs = (cost for cost in COSTS.values() if cost.column != "if it ranks")
    return sorted(costs, key=lambda cost: bool(cost.unit))


def shown_costs(runs: Collection[Summary], conditions: Conditions) -> list[Cost]:
    def is_shown(cost: Cost) -> bool:
        if cost.column == "always":
            return not cost.measure or cost.name in conditions
        # An unknown figure may differ from a known one. A run without metrics says nothing either way.
        telling = (run for run in runs if run.get("metrics") and (cost.measure or cost.conditions(run)))
        return len({cost.under(run, conditions.get(cost.name)) for run in telling}) > 1

    return list(filter(is_shown, table_costs()))


def varies(figures: Collection[float]) -> bool:
    """By more than a file's header does."""
    return max(figures) > 1.01 * min(figures)


def target_costs() -> list[str]:
    return [name for name, cost in COSTS.items() if cost.until_target]


def shown_target_costs(runs: Iterable[Summary]) -> list[str]:
    """Those worth a column: rounds for federated runs, steps for others, and all the rest."""
    in_rounds = {run["settings"].get("exchange") == "federated" for run in runs if target_of(run)}
    is_shown = {ROUNDS_TO_TARGET.name: True in in_rounds, STEPS_TO_TARGET.name: False in in_rounds}
    return [cost for cost in target_costs() if is_shown.get(cost, bool(in_rounds))]


def describe_target(target: dict[str, float]) -> str:
    """Equal targets, and only those, give equal texts."""
    return " and ".join(
        f"{name} {str(float(value)).removesuffix('.0')}" for name, value in sorted(target.items())
    )


def targets_among(runs: Iterable[Summary]) -> list[str]:
    """The different ones, described."""
    return sorted({describe_target(target_of(run)) for run in runs} - {""})


def has_met_target(run: Summary) -> bool:
    return STEPS_TO_TARGET.of(run) is not None


def seeds_at_target(runs: Iterable[Summary]) -> int:
    return sum(run["status"] == "finished" and has_met_target(run) for run in runs)
