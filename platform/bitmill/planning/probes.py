"""Probe runs: ordinary runs whose results a recipe needs before it can start."""

from dataclasses import replace

from bitmill.planning.plan import Plan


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
    return replace(plan, experiment=plan.experiment.with_probe_results(results), findings=findings)
