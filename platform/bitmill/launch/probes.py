"""Probe runs: ordinary runs whose results a recipe needs before it can start."""

import logging
from dataclasses import replace

from bitmill.launch.batch import Batch
from bitmill.launch.plan import Plan

log = logging.getLogger(__name__)


def informed(plan: Plan) -> Plan | None:
    """The plan with its probes' findings, or None if one is unfinished. A started run keeps those it had."""
    if not plan.probes:
        return plan
    findings = (plan.folder.summary() or {}).get("probes")
    if not findings:
        findings = {}
        for label, probe in plan.probe_plans().items():
            if (summary := probe.folder.finished_summary()) is None:
                return None
            findings[label] = {"id": summary["id"], "best": summary["best"]}
    results = {label: each["best"] for label, each in findings.items()}
    return replace(plan, experiment=plan.experiment.informed(results), findings=findings)


def after_probes(plans: list[Plan], batch: Batch) -> list[Plan]:
    """Train their probes, and return the plans that can start. The others get an error in `batch`."""
    waiting = [plan for plan in plans if informed(plan) is None]
    probes = {probe.folder: probe for plan in waiting for probe in plan.probe_plans().values()}
    if pending := [probe for folder, probe in probes.items() if not folder.finished_summary()]:
        log.info("Probe runs come first: %d of %d are left to train.", len(pending), len(probes))
        batch.train(pending, len(probes))
    if batch.stop.signal_number:
        raise KeyboardInterrupt
    for plan in waiting:
        for label, probe in plan.probe_plans().items():
            if not probe.folder.finished_summary():
                cause = batch.errors.get(probe.folder) or (probe.folder.summary() or {}).get("error")
                batch.errors[plan.folder] = f"its probe run for {label}, {probe.folder.path}, failed: {cause}"
    return [ready for plan in plans if (ready := informed(plan))]
