"""What a search will do, and what it has found, as plain values."""

import statistics
from collections.abc import Iterator
from typing import Any

from bitmill.config.minimize_settings import BASELINE
from bitmill.report.analysis.ranking import on_test, score
from bitmill.report.analysis.search_result import without_open_test
from bitmill.report.render.minimize_text import conclusion, remarks
from bitmill.runs.left_out import as_json
from bitmill.runs.minimize_file import count_confirmations
from bitmill.runs.provenance import now
from bitmill.search.minimize.method.plan import MethodPlan
from bitmill.search.minimize.method.policy import MethodPolicy
from bitmill.search.minimize.method.procedure import Trial
from bitmill.search.minimize.savings import is_cheaper
from bitmill.search.minimize.search import notices
from bitmill.stats.power import images_needed, would_settle


def describe_plan(planned: MethodPlan) -> dict[str, Any]:
    goal, baseline, (runs, seconds) = planned.goal, planned.baseline, planned.usual_runs()
    ladder = [planned.settings[name] for rung in planned.rungs for name in rung]
    return goal.resolved() | {
        "claim": "method",
        "baseline": {"cost": baseline.cost},
        "ladder": [
            {"name": each.setting.name, "changes": each.setting.plain_changes}
            | _priced(each.cost, baseline.cost)
            for each in ladder
        ],
        "left_out": planned.left_out,
        "screens": planned.screens,
        "runs": runs,
        "estimated_seconds": seconds,
        "test_images": baseline.plan.data.test_images,
        "test_groups": baseline.plan.data.test_groups,
        "test_images_needed": images_needed(goal.tolerance, goal.alpha),
        "warnings": list(planned.warnings()),
    }


def _priced(cost: float | None, of_baseline: float | None) -> dict[str, float | None]:
    return {"cost": cost, "saving": of_baseline / cost if cost and of_baseline else None}


def describe_result(policy: MethodPolicy, status: str) -> dict[str, Any]:
    planned, procedure, goal = policy.planned, policy.procedure, policy.planned.goal
    first, is_finished = planned.baseline.plan, status == "finished"
    baseline, step, (runs, seconds) = _side(policy, BASELINE), policy.step, planned.usual_runs()
    answer = _side(policy, procedure.answer) if is_finished and procedure.answer else None
    if answer and not (answer["cost"] and is_cheaper(answer["cost"], baseline["cost"])):
        answer = None
    # Without an answer, these figures are of the setting that was put to the test first.
    decisive = answer["name"] if answer else next(iter(procedure.frozen), None) if is_finished else None
    found = procedure.tests.get(decisive or "")
    is_open = (
        found is not None
        and not procedure.answer
        and decisive not in (*procedure.collapses, *procedure.lost_classes)
    )
    result: dict[str, Any] = {
        "claim": "method",
        "status": status,
        "stage": step and step.stage,
        "training": list(dict.fromkeys(each.setting for each in step.trials)) if step else [],
        "updated": now(),
        "usual_runs": runs,
        "estimated_seconds": seconds,
        "cost": goal.cost,
        "metric": goal.metric,
        "within": goal.tolerance,
        "confidence": goal.confidence,
        "confirmed": answer is not None,
        "saving": answer and baseline["cost"] / answer["cost"],
        "difference": found and found.mean,
        "bound": found and found.lower_bound(goal.alpha),
        "claimed_loss": answer and procedure.claimed_loss,
        "seeds": goal.fresh_seeds,
        "test_images": first.data.test_images,
        "test_groups": first.data.test_groups,
        "tested": decisive,
        "would_settle": would_settle(found, goal.tolerance, goal.alpha) if found and is_open else [],
        "confirmations": count_confirmations(first.out, first.data.tested_on, first.data.test_hashes),
        "runs": sum(map(policy.has_ended, {*procedure.trials, *policy.fresh_baselines})),
        "is_out_of_runs": procedure.is_out_of_runs,
        "inherited_labels": _inherited_labels(policy, answer["name"]) if answer else 0,
        "baseline": baseline,
        "answer": answer,
        "ladder": [_row(policy, name) for rung in planned.rungs for name in rung],
        "left_out": planned.left_out,
        "images_left_out": as_json(first.data.left_out),
        "folder": str(planned.home),
        "files": {},
    }
    if planned.screens:
        result["ladder"].sort(key=lambda row: -(row["cost"] or 0))
    caveats = _caveats(planned, answer["name"]) if answer else ()
    summaries = {
        name: [policy.folder(each).finished_summary() or {} for each in _ended(policy, name)]
        for name in (BASELINE, *([answer["name"]] if answer else []))
    }
    said = notices(planned.request, summaries)
    result = without_open_test(result)
    return result | {"sentence": conclusion(result), "notes": [*remarks(result), *caveats, *said]}


def _ended(policy: MethodPolicy, name: str, *stages: str) -> list[Trial]:
    """Of those stages, or else of all."""
    trials = (each for each, stage in policy.procedure.trials.items() if stage in stages or not stages)
    return [each for each in trials if each.setting == name and policy.has_ended(each)]


def _mean_cost(policy: MethodPolicy, name: str, *stages: str) -> float | None:
    """As measured in its runs of those stages."""
    costs = [cost for each in _ended(policy, name, *stages) if (cost := policy.cost(each))]
    return statistics.mean(costs) if costs else None


def _search_cost(policy: MethodPolicy, name: str) -> float | None:
    return _mean_cost(policy, name, "screening", "search") or policy.planned.settings[name].cost


def _side(policy: MethodPolicy, name: str) -> dict[str, Any]:
    planned, procedure = policy.planned, policy.procedure
    fresh = _ended(policy, name, "confirmation")
    summaries = [summary for each in fresh if (summary := policy.folder(each).finished_summary())]
    plan = planned.plan(fresh[0] if fresh else Trial(name, planned.first_seed))
    own = plan.experiment.recipe.metric
    metric = on_test(own if planned.goal.metric == "top1" else f"val/{planned.goal.metric}")
    scores = [found for each in summaries if (found := score(each, metric)) is not None]
    return {
        "name": name,
        "settings": plan.experiment.resolved(),
        "changes": planned.settings[name].setting.plain_changes,
        "cost": _mean_cost(policy, name, "confirmation") or _search_cost(policy, name),
        "accuracy": statistics.fmean(scores) if procedure.tests and scores else None,
        "run_dirs": [each["run_dir"] for each in summaries],
        "run_ids": _run_ids(policy, name),
    }


def _row(policy: MethodPolicy, name: str) -> dict[str, Any]:
    procedure, alpha = policy.procedure, policy.planned.goal.alpha
    validation, test = None, None
    if probe := procedure.probes.get(name):
        validation = {"difference": probe.mean, "seeds": probe.seeds}
    elif name in procedure.screened:
        validation = {"difference": procedure.screened[name], "seeds": 1}
    if found := procedure.tests.get(name):
        test = {
            "difference": found.mean,
            "bound": found.lower_bound(alpha),
            "upper_bound": found.upper_bound(alpha),
            "confirmed": procedure.is_confirmed(name),
        }
    lost = procedure.lost_classes.get(name)
    failed = next(filter(policy.error_of, _ended(policy, name)), None)
    return {
        "name": name,
        "changes": policy.planned.settings[name].setting.plain_changes,
        **_priced(_search_cost(policy, name), _search_cost(policy, BASELINE)),
        "validation": validation,
        "test": test,
        "error": failed and f"seed {failed.seed}: {policy.error_of(failed)}",
        "lost_class": None if lost is None else policy.planned.request.classes[lost],
        "collapse": collapse._asdict() if (collapse := procedure.collapses.get(name)) else None,
        "run_ids": _run_ids(policy, name),
    }


def _run_ids(policy: MethodPolicy, name: str) -> list[str]:
    """Of all that it was asked for, as far as they have an id yet."""
    trials = (each for each in policy.procedure.trials if each.setting == name)
    plans = (policy.planned.plan(each) for each in trials if not policy.is_waiting(each))
    return [plan.folder.id for plan in plans if not plan.is_provisional]


def _inherited_labels(policy: MethodPolicy, name: str) -> int:
    summary = policy.folder(Trial(name, policy.procedure.fresh_seeds[0])).finished_summary()
    return int(score(summary, "labels/inherited") or 0) if summary else 0


def _caveats(planned: MethodPlan, name: str) -> Iterator[str]:
    """What the claim for this answer depends on."""
    baseline, answer = planned.baseline, planned.settings[name]
    if any(each.shares_weights for each in (baseline, answer)):
        yield "All seeds start or learn from the same trained weights, so the claim holds for those weights."
    yield from planned.ladder.caveats(baseline.plan, answer.plan)
