"""A section as rows of text, which the terminal, the page, Markdown and LaTeX all show."""

from dataclasses import dataclass

from bitmill import readable
from bitmill.report.analysis.comparison import Section
from bitmill.report.analysis.groups import SeedGroup
from bitmill.report.analysis.interval_notes import SEEDS_ONLY
from bitmill.report.analysis.names import differing_keys
from bitmill.report.analysis.run_warnings import once_each
from bitmill.report.analysis.targets import seeds_at_target
from bitmill.runs.folder import LATENCY
from bitmill.runs.latency import latency_record
from bitmill.stats.seeds import Estimate


@dataclass(frozen=True)
class Table:
    headers: list[str]
    is_numeric: list[bool]
    rows: list[list[str]]


def with_margin(metric: str, value: Estimate | None, is_signed: bool = False) -> str:
    if value is None:
        return ""
    text = readable.metric(metric, abs(value.mean) if is_signed else value.mean)
    text = ("-" if value.mean < 0 else "+") * is_signed + text
    return text if value.margin is None else f"{text} ± {readable.metric(metric, value.margin)}"


def costs_of(section: Section) -> list[str]:
    ranked = [section.ranked_by] if section.ranked_by != section.metric else []
    return list(dict.fromkeys([*section.target_costs, *section.plotted_costs, *ranked]))


def _rank(section: Section, group: SeedGroup) -> str:
    if (rank := section.ranks.get(group.id)) is None:
        return "-"
    return f"({rank})" if section.awaited else str(rank)


def _score(group: SeedGroup, metric: str) -> str:
    if so_far := group.score_so_far(metric):
        return f"{readable.metric(metric, so_far[0])} by epoch {so_far[1]}"
    return with_margin(metric, group.shown(metric))


def results_table(section: Section) -> Table:
    metrics, elsewhere = (section.metric, section.test_metric), section.timed_elsewhere()
    targets, costs = section.targets, costs_of(section)

    def cells(group: SeedGroup) -> list[tuple[str, bool, str]]:
        """Each with its header, and whether it is a number."""
        row = [
            ("#", True, _rank(section, group)),
            ("setting", False, group.label),
            ("n", True, str(len(group.finished))),
        ]
        baseline = section.baseline_of(group)
        if section.baselines.keys:
            row.append(("compared with", False, baseline.label if baseline and baseline is not group else ""))
        for metric in metrics:
            row.append((metric, True, _score(group, metric)))
            if section.baselines.by_group:
                split, found = metric.partition("/")[0], section.difference(group, metric)
                row.append(
                    (f"{split} difference", True, with_margin(metric, found.shown if found else None, True))
                )
                row.append((f"{split} verdict", False, section.verdict(group, metric)))
        if len(targets) > 1:
            row.append(("target", False, group.target))
        if targets:
            met = f"{seeds_at_target(group.runs.values())} of {group.seed_count}"
            row.append(("met target", True, met if group.target else ""))
        for cost in costs:
            mark = "*" if cost == "seconds" and group.id in elsewhere else ""
            price = group.estimate(cost)
            is_ranked = cost == section.ranked_by and price and price.margin
            text = (
                with_margin(cost, price)
                if is_ranked
                else readable.metric(cost, price.mean if price else None)
            )
            if cost == LATENCY and not price and any(map(latency_record, group.finished.values())):
                text = "not comparable"
            row.append((cost, True, text + mark))
        warned = sum(bool(run["warnings"]) for run in group.runs.values())
        paired = found.shown if (found := section.difference(group, section.metric)) else None
        most = max(len(each.finished) for each in (group, baseline or group))
        pairs = (
            f"differences from {readable.count(paired.count, 'shared seed')}"
            if paired and paired.count < most
            else ""
        )
        is_narrower = True in section.interval_kinds and False in section.kinds_of(group)
        remarks = (
            group.shortfall(),
            pairs,
            SEEDS_ONLY * is_narrower,
            f"{warned} with warnings" if warned else "",
        )
        return [*row, ("note", False, ", ".join(filter(None, remarks)))]

    rows = [cells(group) for group in section.groups]
    for point in section.unstarted:
        known = {"#": "-", "setting": point.label, "n": "0", "note": point.shortfall}
        rows.append([(header, is_numeric, known.get(header, "")) for header, is_numeric, _ in rows[0]])
    if not any(row[-1][2] for row in rows):
        rows = [row[:-1] for row in rows]
    return Table(
        [each[0] for each in rows[0]],
        [each[1] for each in rows[0]],
        [[each[2] for each in row] for row in rows],
    )


def settings_table(section: Section) -> Table:
    settings = [group.first["settings"] for group in section.groups]
    keys = differing_keys(settings)
    rows = [
        [group.label, *("" if own.get(key) is None else readable.setting(own[key]) for key in keys)]
        for group, own in zip(section.groups, settings, strict=True)
    ]
    return Table(["setting", *keys], [False] * (len(keys) + 1), rows if keys else [])


def remarks(section: Section) -> list[str]:
    """What the runs themselves say went wrong, run by run."""
    return [f"{run}: {sentence}" for run, sentence in _errors_and_warnings(section)]


def grouped_remarks(section: Section) -> list[str]:
    """The same for a reader, who needs a shared warning only once."""
    return list(once_each(_errors_and_warnings(section)))


def _errors_and_warnings(section: Section) -> list[tuple[str, str]]:
    return [
        (f"{group.label}, seed {run['seed']}", sentence)
        for group in section.groups
        for run in group.runs.values()
        for sentence in (*filter(None, [run["error"]]), *run["warnings"])
    ]
