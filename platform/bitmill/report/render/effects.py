"""How much each swept key moves the score, as plain values for the page."""

import math
import warnings
from collections import defaultdict
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from bitmill import readable
from bitmill.report.analysis.comparison import Section
from bitmill.report.analysis.groups import SeedGroup
from bitmill.report.analysis.index import Index, is_number
from bitmill.report.analysis.ranking import score_at
from bitmill.stats.seeds import ALPHA

_MOST_LEVELS, _RANGES = 6, 3
"""A number with more values than the first is divided into so many ranges."""


@dataclass(frozen=True)
class Effect:
    """The score at a key's best level minus that at its worst, with the other keys held equal."""

    best: int
    worst: int
    size: float
    margin: float | None


@lru_cache(64)
def main_effects(levels: tuple[tuple[int, ...], ...], scores: tuple[float, ...]) -> list[Effect] | None:
    """From a least-squares fit with a term for each level of each key. None if the keys are confounded.

    `levels` has a row for each key, with each score's level, counted from 0. The margins are corrected for
    all pairs of levels of all keys, since the best and the worst are chosen after the fact.
    """
    from statsmodels.regression.linear_model import OLS  # Slow to import.

    sizes = [max(row) + 1 for row in levels]
    design = np.hstack(
        [
            np.ones((len(scores), 1)),
            *(np.eye(n)[list(row)][:, 1:] for row, n in zip(levels, sizes, strict=True)),
        ]
    )
    if np.linalg.matrix_rank(design) < design.shape[1]:
        return None
    alpha, effects, start = ALPHA / sum(math.comb(size, 2) for size in sizes), [], 1
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")  # Of exact fits, which get no margin.
        model = OLS(np.array(scores), design)
        # Poor settings vary more than good ones. The robust errors allow for that, but are noisy themselves.
        fits = [model.fit(), model.fit(cov_type="HC3", use_t=True)]
        has_noise = fits[0].df_resid > 0 and fits[0].ssr > 1e-18 * len(scores) * max(map(abs, scores)) ** 2
        has_robust = bool((np.einsum("ij,ji->i", design, model.pinv_wexog) < 1 - 1e-9).all())
        for size in sizes:
            terms = np.zeros((size, design.shape[1]))
            terms[1:, start : (start := start + size - 1)] = np.eye(size - 1)
            means = terms @ fits[0].params
            high, low = int(means.argmax()), int(means.argmin())
            high, low = (1, 0) if high == low else (high, low)
            tests = [fit.t_test(terms[high] - terms[low]) for fit in fits[: 1 + has_robust] if has_noise]
            margin = max((float(np.ptp(each.conf_int(alpha))) / 2 for each in tests), default=None)
            effects.append(Effect(high, low, float(means[high] - means[low]), margin))
    return effects


def _scores(index: Index, section: Section, groups: list[SeedGroup]) -> tuple[str, list[list[float]]]:
    """What is compared, and each group's values of it, of which it may have none."""
    metric = section.ranked_by
    if not any(each.is_eliminated for each in groups) or not metric.startswith(("val/", "train/")):
        return metric, [list(each.by_seed(metric).values()) if each.is_whole else [] for each in groups]
    # The points that finished are the lucky few, so all are compared where they all still ran.
    epoch = min(each.first["epochs"] for each in groups if each.is_eliminated or each.is_whole)
    lines = (
        [line for line in index.lines(next(iter(each.runs))) if line["epoch"] == epoch] for each in groups
    )
    found = [[score for line in own if (score := score_at(line, metric)) is not None] for own in lines]
    return f"{metric} after epoch {epoch}", found


def _number(value: float) -> str:
    return f"{value:.3g}" if isinstance(value, float) else str(value)


def _axis(key: str, values: list[Any]) -> tuple[dict[str, Any], list[int], list[str]]:
    """A key's place on the charts, each point's level, and the levels' names."""
    if not all(map(is_number, values)):
        texts = [readable.setting(each) for each in values]
        names = list(dict.fromkeys(texts))
        levels = [names.index(each) for each in texts]
        return {"key": key, "values": levels, "names": names, "is_log": False}, levels, names
    distinct = sorted(set(values))
    axis = {"key": key, "values": values, "names": None, "is_log": 0 < 20 * distinct[0] <= distinct[-1]}
    if len(distinct) <= _MOST_LEVELS:
        return axis, [distinct.index(each) for each in values], [readable.setting(each) for each in distinct]
    ranges = [[distinct[place] for place in part] for part in np.array_split(range(len(distinct)), _RANGES)]
    places = {value: place for place, own in enumerate(ranges) for value in own}
    return (
        axis,
        [places[each] for each in values],
        [f"{_number(own[0])} to {_number(own[-1])}" for own in ranges],
    )


def effects_data(index: Index, section: Section) -> dict[str, Any] | None:
    """None unless the section has one sweep's points, and at least two of them have a score."""
    swept = [each for each in section.groups if each.point]
    homes = {folder.path.parent for each in swept for folder in each.runs if each.index.member(folder)}
    if len(homes) != 1:
        return None
    order = {run_id: place for place, run_id in enumerate(index.sweeps[homes.pop()].members)}
    swept.sort(key=lambda each: order.get(each.first["id"], len(order)))
    title, scores = _scores(index, section, swept)
    scored = [(group, own) for group, own in zip(swept, scores, strict=True) if own]
    columns: dict[str, list[Any]] = defaultdict(list)
    for group, _ in scored:
        for key in dict.fromkeys(key for each in swept[:1] for key in each.point or ()):
            columns[key].append((group.point or {}).get(key))
    found = [_axis(key, values) for key, values in columns.items() if len(set(map(repr, values))) > 1]
    found = [each for each in found if len(each[2]) > 1]
    if not found:
        return None
    axes, levels, names = zip(*found, strict=True)
    means = [math.fsum(own) / len(own) for _, own in scored]
    # Only in a whole grid do seeds repeat a combination of levels. Elsewhere they would share its misfit.
    is_grid = len(set(zip(*levels, strict=True))) == len(scored) == math.prod(map(len, names))
    is_grid &= all(len(set(axis["values"])) == len(own) for axis, own in zip(axes, names, strict=True))
    units = [
        (place, value)
        for place, (_, own) in enumerate(scored)
        for value in (own if is_grid else [means[place]])
    ]
    sign = 1 if section.is_descending else -1
    effects = main_effects(
        tuple(tuple(row[place] for place, _ in units) for row in levels),
        tuple(sign * each for _, each in units),
    )
    rows = [
        {
            "key": axis["key"],
            "best": own[effect.best],
            "worst": own[effect.worst],
            "size": effect.size,
            "margin": effect.margin,
            "text": " ± ".join(
                readable.metric(section.ranked_by, each)
                for each in (effect.size, effect.margin)
                if each is not None
            ),
        }
        for axis, own, effect in zip(axes, names, effects or (), strict=False)
    ]
    return {
        "metric": section.ranked_by,
        "title": title,
        "is_descending": section.is_descending,
        "axes": axes,
        "labels": [group.label for group, _ in scored],
        "scores": means,
        "seeds": [own for _, own in scored],
        "effects": sorted(rows, key=lambda row: -row["size"]),
        "notes": _notes(
            title != section.ranked_by,
            section.setting_count - len(section.groups) + len(swept) - len(scored),
            effects,
        ),
    }


def _notes(is_early: bool, left_out: int, effects: list[Effect] | None) -> list[str]:
    notes = [
        "An effect is the score at a key's best value minus that at its worst, averaged over the other keys. "
        "The 95% intervals hold together. They cover seeds and how keys interact, but not other images."
        if effects
        else "The keys changed together, or there are too few points, so their effects cannot be told apart."
    ]
    if effects and effects[0].margin is None:
        notes.append("An interval needs more seeds or points.")
    if is_early:
        notes.append(
            "Early stopping ended some points, so all are compared at the last epoch that they all reached."
        )
    if left_out:
        notes.append(f"Left out for lack of a score: {readable.count(left_out, 'setting')}.")
    return notes
