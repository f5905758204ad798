"""What a search for a file will do, and what it has found, as plain values."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bitmill import readable
from bitmill.config.minimize_settings import BASELINE
from bitmill.costs import LATENCY, MODEL_BYTES
from bitmill.data.photos.folder import Folder
from bitmill.report.render.minimize_text import conclusion, remarks
from bitmill.runs.left_out import as_json
from bitmill.runs.minimize_file import count_confirmations
from bitmill.runs.provenance import hardware_name, now
from bitmill.search.minimize.file.estimate import search_seconds
from bitmill.search.minimize.file.evidence import FileEvidence
from bitmill.search.minimize.file.files import Exported
from bitmill.search.minimize.file.plan import FilePlan
from bitmill.search.minimize.file.procedure import Procedure, default_tolerance
from bitmill.search.minimize.file.runs import Runs
from bitmill.search.minimize.search import notices
from bitmill.stats.two_files import accuracy_interval, images_to_settle


@dataclass
class Progress:
    runs: Runs
    stage: str | None = None
    """None while this command has had nothing to train."""
    training: list[str] = field(default_factory=list)
    files: dict[str, Exported] = field(default_factory=dict)
    export_errors: dict[str, str] = field(default_factory=dict)
    was_busy: bool = False
    """Whether other programs were in the way while the files were timed."""
    evidence: FileEvidence | None = None
    procedure: Procedure | None = None


def _usual_tolerance(planned: FilePlan) -> float:
    return default_tolerance(planned.goal, planned.test_labels, planned.test_groups)


def _asked(planned: FilePlan) -> dict[str, Any]:
    goal, groups, unlabelled = planned.goal, planned.test_groups, len(planned.photos or ())
    images = len(planned.test_labels)
    return {
        "claim": "file",
        "cost": planned.cost,
        "within": None if goal.seeks_accuracy else goal.within or _usual_tolerance(planned),
        "is_within_chosen": not (goal.seeks_accuracy or goal.within),
        "under": goal.limits,
        "metric": goal.metric,
        "confidence": goal.confidence,
        "seeds": 1,
        "test_images": images,
        "test_groups": images if groups is None else len(np.unique(groups)),
        "unlabelled_test_images": unlabelled,
        "takes_unlabelled": isinstance(planned.request.baseline.experiment.data, Folder)
        and goal.metric == "top1",
        "left_out": planned.left_out,
    }


def _dearest_first(planned: FilePlan) -> list[str]:
    """By network, and each one's copies after it."""
    networks = list(dict.fromkeys(each.network.name for each in planned.files.values()))
    return sorted(planned.names, key=lambda name: networks.index(planned.files[name].network.name))


def describe_plan(runs: Runs) -> dict[str, Any]:
    planned, asked = runs.planned, _asked(runs.planned)
    dearest, warnings = planned.files[BASELINE].expected.get(planned.cost), list(planned.warnings())
    if (within := planned.goal.within) and within < (usual := _usual_tolerance(planned)) and usual > 1:
        images = readable.images_of_groups(asked["test_images"], asked["test_groups"], "test")
        warnings.append(
            f"Too little power with {images}: they are enough for about --within {usual:g}."
            + " Photos without labels count too, under data.unlabelled_test." * asked["takes_unlabelled"]
        )

    def row(name: str) -> dict[str, Any]:
        file = planned.files[name]
        cost = file.expected.get(planned.cost)
        return {
            "name": name,
            "changes": file.setting.plain_changes,
            "cost": cost,
            "saving": dearest / cost if cost and dearest else None,
            "is_fallback": file.is_fallback,
        }

    return (
        planned.goal.resolved()
        | asked
        | {
            "baseline": {"cost": dearest},
            "ladder": list(map(row, _dearest_first(planned))),
            "screens": False,
            "runs": len(planned.files),
            "estimated_seconds": search_seconds(planned, list(filter(runs.is_open, planned.files))),
            "warnings": warnings,
        }
    )


def describe_result(progress: Progress, status: str) -> dict[str, Any]:
    runs, planned, goal = progress.runs, progress.runs.planned, progress.runs.planned.goal
    first, procedure = planned.request.baseline, progress.procedure if status == "finished" else None
    baseline, name = _side(progress, BASELINE), procedure.answer if procedure else None
    answer = _side(progress, name) if name else None
    # Without an answer, these figures are of the file that was put to the test first.
    decisive = name or (next(iter(procedure.frozen), None) if procedure else None)
    verdict = procedure.verdicts[decisive] if procedure and decisive else None
    result = _asked(planned) | {
        "status": status,
        "stage": None if status == "finished" else progress.stage,
        "training": [] if status == "finished" else progress.training,
        "updated": now(),
        "usual_runs": len(planned.files),
        "estimated_seconds": search_seconds(planned, list(planned.files)),
        "confirmed": bool(answer and verdict and verdict.is_confirmed),
        "saving": answer and baseline["cost"] / answer["cost"],
        "difference": verdict and -verdict.difference.loss + 0.0,
        "bound": verdict and -verdict.difference.bound(goal.alpha),
        "claimed_loss": procedure and procedure.claimed_loss,
        "tested": decisive,
        "would_settle": [],
        "to_label": len(procedure.to_label) if procedure else 0,
        "closest": _closest(procedure, goal.limits) if procedure and not procedure.fitting else None,
        "confirmations": count_confirmations(first.out, *planned.tested_images),
        "runs": sum(not runs.is_open(each) for each in planned.files),
        "is_out_of_runs": False,
        "baseline": baseline,
        "answer": answer,
        "ladder": [_row(progress, each) for each in _dearest_first(planned)],
        "images_left_out": as_json(
            (*first.data.left_out, *(planned.photos.left_out if planned.photos else ()))
        ),
        "folder": str(planned.request.home),
        "files": {},
    }
    if procedure:
        result["within"] = procedure.within
        if (
            procedure.within
            and verdict
            and not answer
            and verdict.lost_class is None
            and not verdict.unlabelled
        ):
            images = images_to_settle(verdict.difference, procedure.within, goal.alpha)
            result["would_settle"] = [{"seeds": 1, "test_images": images}] if images else []
    summaries = {each: [runs.summary(each) or {}] for each in (BASELINE, *([name] if name else []))}
    said = [*_caveats(progress), *notices(planned.request, summaries)]
    return result | {"sentence": conclusion(result), "notes": [*remarks(result), *said]}


def _closest(procedure: Procedure, limits: dict[str, float]) -> str:
    def excess(name: str) -> float:
        return max(procedure.files[name].costs[cost] / limit for cost, limit in limits.items())

    return min(procedure.files, key=excess)


def _caveats(progress: Progress) -> Iterator[str]:
    planned = progress.runs.planned
    yield from planned.lacks
    if progress.was_busy:
        yield "The machine was busy, so the latencies may be too high. The same command times them anew."
    if LATENCY.name in planned.asked_costs:
        yield f"Latency is that of one image on one thread of {hardware_name()}."
    yield from (each.sentence() for each in (planned.photos.left_out if planned.photos else ()))


def _measured(progress: Progress, name: str) -> dict[str, Any]:
    """Until its file is measured, a setting has the costs that are expected of it."""
    planned, procedure, run = progress.runs.planned, progress.procedure, progress.runs.run(name)
    file = procedure.files.get(name) if procedure else None
    shown = (MODEL_BYTES.name, *planned.asked_costs)
    known = file.costs if file else planned.files[name].expected
    costs = {cost: each for cost, each in known.items() if cost in shown}
    has_run = run and (run.folder.summary() or name in progress.training)
    return {
        "name": name,
        "changes": planned.files[name].setting.plain_changes,
        "cost": costs.get(planned.cost),
        "costs": costs,
        "fits": name in procedure.fitting if procedure and file else None,
        "sha256": progress.files[name].sha256 if file else None,
        "run_ids": [run.folder.id] if run and has_run else [],
    }


def _side(progress: Progress, name: str) -> dict[str, Any]:
    planned, procedure, evidence = progress.runs.planned, progress.procedure, progress.evidence
    run, request, goal = progress.runs.run(name), planned.request, planned.goal
    accuracy, interval = None, None
    if procedure and evidence and procedure.verdicts:
        labels = request.labels["test"]
        correct, classes = (
            evidence.answers(name)[: len(labels)] == labels,
            labels if goal.metric != "top1" else None,
        )
        accuracy, *interval = accuracy_interval(correct, goal.confidence, request.groups["test"], classes)
    return _measured(progress, name) | {
        "settings": (run.experiment if run else request.baseline.experiment).resolved(),
        "validation_accuracy": procedure and procedure.likeness[name].accuracy,
        "accuracy": accuracy,
        "interval": interval,
        "run_dirs": [str(run.folder.path)] if run and progress.runs.summary(name) else [],
    }


def _row(progress: Progress, name: str) -> dict[str, Any]:
    planned, procedure, row = progress.runs.planned, progress.procedure, _measured(progress, name)
    validation, test, lost, dearest = None, None, None, _measured(progress, BASELINE)["cost"]
    if procedure and (found := procedure.likeness.get(name)):
        validation = {"difference": found.difference, "divergence": found.divergence, "seeds": 1}
        lost = procedure.lost_on_validation.get(name)
    if procedure and (verdict := procedure.verdicts.get(name)):
        lost = verdict.lost_class
        test = {
            "difference": -verdict.difference.loss + 0.0,
            "bound": -verdict.difference.bound(planned.goal.alpha),
            "confirmed": verdict.is_confirmed,
            "harmed": verdict.difference.harmed - len(verdict.unlabelled),
            "helped": verdict.difference.helped,
            "unlabelled": len(verdict.unlabelled),
        }
    return row | {
        "network": planned.files[name].network.name,
        "saving": dearest / row["cost"] if dearest and row["cost"] else None,
        "validation": validation,
        "test": test,
        "is_listed": bool(procedure and name in procedure.frozen),
        "lost_class": None if lost is None else planned.request.classes[lost],
        "error": progress.runs.error(name) or progress.export_errors.get(name),
        "collapse": None,
    }
