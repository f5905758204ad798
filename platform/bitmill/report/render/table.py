"""A section as rows of text, which the terminal, the page, Markdown and LaTeX all show."""

from dataclasses import dataclass

from bitmill import readable
from bitmill.costs import COSTS
from bitmill.report.analysis.groups import SeedGroup
from bitmill.report.analysis.names import differing_keys
from bitmill.report.analysis.run_costs import seeds_at_target
from bitmill.report.analysis.section import Section
from bitmill.report.render.notes import SEEDS_ONLY, STRAY
from bitmill.report.render.source_scores import source_means, source_metrics
from bitmill.runs.used_settings import used_settings
from bitmill.stats.seeds import Estimate

_IN_WORDS = ("setting", "compared with", "val verdict", "test verdict", "target", "note")
_IF_FILLED = ("val source", "val agreement", "test source", "test agreement", "note")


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


def _rank(section: Section, group: SeedGroup) -> str:
    if (rank := section.ranks.get(group.id)) is None:
        return "-"
    return f"({rank})" if section.awaited else str(rank)


def _score(group: SeedGroup, metric: str) -> str:
    if so_far := group.score_so_far(metric):
        return f"{readable.metric(metric, so_far[0])} by epoch {so_far[1]}"
    return with_margin(metric, group.shown(metric))


def _price(section: Section, group: SeedGroup, name: str) -> str:
    price, cost = group.estimate(name), COSTS.get(name)
    if not price and cost and cost.measure and any(map(cost.of, group.finished.values())):
        return "not comparable"
    if price and price.margin and name == section.ranked_by:
        text = with_margin(name, price)
    else:
        text = readable.metric(name, price.mean if price else None)
    return text + "*" * section.is_timed_elsewhere(group, name)


def _note(section: Section, group: SeedGroup) -> str:
    notes, found = [STRAY * group.is_stray, group.shortfall()], section.difference(group, section.metric)
    most = max(len(each.finished) for each in (group, section.baseline_of(group) or group))
    if found and found.shown.count < most:
        notes.append(f"differences from {readable.count(found.shown.count, 'shared seed')}")
    if True in section.interval_kinds and False in section.kinds_of(group):
        notes.append(SEEDS_ONLY)
    if warned := sum(bool(run["warnings"]) for run in group.runs.values()):
        notes.append(f"{warned} with warnings")
    return ", ".join(filter(None, notes))


def _cells(section: Section, group: SeedGroup) -> dict[str, str]:
    """By header."""
    row = {"#": _rank(section, group), "setting": group.label, "n": str(len(group.finished))}
    if section.baselines.keys:
        baseline = section.baseline_of(group)
        row["compared with"] = baseline.label if baseline and baseline is not group else ""
    for split, metric in section.metrics.items():
        row[metric] = _score(group, metric)
        if section.baselines.by_group:
            found = section.difference(group, metric)
            row[f"{split} difference"] = with_margin(metric, found.shown if found else None, is_signed=True)
            row[f"{split} verdict"] = section.verdict(group, metric)
        for title, mean in source_means(group, split).items():
            row[f"{split} {title}"] = readable.metric(source_metrics(split)[title], mean)
    if len(section.targets) > 1:
        row["target"] = group.target
    if section.targets:
        met = f"{seeds_at_target(group.runs.values())} of {group.seed_count}"
        row["met target"] = met if group.target else ""
    row |= {cost: _price(section, group, cost) for cost in section.costs}
    return row | {"note": _note(section, group)}


def results_table(section: Section) -> Table:
    rows = [_cells(section, group) for group in section.groups]
    rows += [
        {"#": "-", "setting": each.label, "n": "0", "note": each.shortfall} for each in section.unstarted
    ]
    headers = [
        header for header in rows[0] if header not in _IF_FILLED or any(row.get(header) for row in rows)
    ]
    texts = [[row.get(header, "") for header in headers] for row in rows]
    return Table(headers, [header not in _IN_WORDS for header in headers], texts)


def settings_table(section: Section) -> Table:
    settings = [used_settings(group.first) for group in section.groups]
    differing = differing_keys([group.settings for group in section.groups])
    keys = [key for key in differing if any(key in own for own in settings)]
    rows = [
        [group.label, *("" if own.get(key) is None else readable.setting(own[key]) for key in keys)]
        for group, own in zip(section.groups, settings, strict=True)
    ]
    return Table(["setting", *keys], [False] * (len(keys) + 1), rows if keys else [])
