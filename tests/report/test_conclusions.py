"""The sentences that lead a comparison, and the effects of swept keys."""

import itertools
import math
from dataclasses import astuple
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from bitmill.report.analysis.comparison import compare_groups
from bitmill.report.analysis.index import Index
from bitmill.report.render.conclusion import conclude
from bitmill.report.render.effects import effects_data
from bitmill.report.render.text_formats import records
from bitmill.stats.effects import main_effects
from support.reports import change_summary, write_sweep

SENDING = {"exchange": "parameter-server"}
PLAIN = [90, 91, 92, 93]
CLOSE = [89.9, 90.8, 91.9, 92.8]


def section(**options):
    [found] = compare_groups(Index(Path("runs")), **options)
    return found


def effects():
    return effects_data(section())


def write_variants(settings=SENDING, **variants):
    points = [({"variant": name}, scores, {"sent": sent}) for name, (scores, sent) in variants.items()]
    return write_sweep(points, seeds=4, settings=settings, baseline="plain")


def test_it_names_the_cheapest_setting_whose_corrected_bound_holds():
    write_variants(plain=(PLAIN, 8000), close=(CLOSE, 1000), dear=(CLOSE, 4000), noisy=([93, 88, 94, 89], 10))
    differences = np.subtract(CLOSE, PLAIN)
    bound = differences.mean() - stats.t.ppf(1 - 0.05 / 3, 3) * stats.sem(differences)
    best, cheapest = conclude(section()).sentences
    assert best.startswith("plain is best (val/top1 91.50 ± 2.05")
    assert cheapest == (
        "The cheapest setting shown to be within 1 point of plain is close: 8x fewer bytes uploaded, and at "
        f"most {math.ceil(-100 * bound) / 100} points worse on test for a typical seed "
        "(95% confidence, over seeds only)."
    )
    rows = {row["label"]: row for row in records(section(within=1))}
    assert rows["close"]["test_lower_bound"] == pytest.approx(bound) and rows["close"]["bytes/up_saving"] == 8
    strict = conclude(section(within=0.1))
    assert strict.cheapest is None and "No setting with a smaller upload is shown" in strict.text


def test_it_claims_no_lead_that_luck_explains_and_no_saving_in_bytes_that_were_never_sent():
    write_variants(
        {"exchange": "allreduce", "exchange.users": 1}, plain=(PLAIN, 8000), noisy=([93, 88, 94, 89], 10)
    )
    [sentence] = conclude(section()).sentences
    assert sentence.endswith("but not shown to be better than noisy on test.")


def test_one_seed_shows_nothing_to_be_as_good():
    write_sweep(
        [({"variant": "a"}, [90], {"sent": 100}), ({"variant": "b"}, [90], {"sent": 1})],
        seeds=1,
        settings=SENDING,
    )
    found = conclude(section())
    assert (
        "ties for best" in found.text and found.text.endswith("That takes more seeds.") and not found.cheapest
    )


def test_effects_are_ranked_and_a_key_without_one_is_not_shown_to_matter():
    noise = itertools.cycle([0.3, -0.4, 0.1, -0.2, 0.2])
    grid = itertools.product(("sgd", "adam"), {0.01: 70, 0.1: 80, 1.0: 75}.items())
    write_sweep(
        [
            ({"optimizer": name, "optimizer.lr": lr}, [score + next(noise) for _ in range(3)])
            for name, (lr, score) in grid
        ],
        seeds=3,
    )
    rate, optimizer = effects()["effects"]
    assert (rate["key"], rate["best"], rate["worst"]) == ("optimizer.lr", "0.1", "0.01")
    assert abs(rate["size"] - 10) < rate["margin"] < 1 and optimizer["size"] < optimizer["margin"]


def test_the_margin_of_two_levels_is_at_least_students_and_confounded_keys_get_none():
    low, high = (70, 72, 71, 75), (80, 84, 81, 79)
    [found] = main_effects(((0,) * 4 + (1,) * 4,), low + high)
    interval = stats.ttest_ind(high, low).confidence_interval()
    assert found.size == pytest.approx(9) and 1 <= 2 * found.margin / (interval.high - interval.low) < 1.2
    assert main_effects(((0, 0, 1, 1), (1, 1, 0, 0)), (1, 2, 3, 4)) is None
    assert main_effects(((0, 1),), (1, 2))[0].margin is None


@pytest.mark.parametrize(
    ("levels", "scores", "expected"),
    [
        (
            ((0, 0, 0, 1, 1, 1, 2, 2, 2, 2), (0, 1, 0, 1, 0, 1, 0, 1, 1, 0)),
            (70, 72.5, 69, 80, 81, 80.5, 60, 75, 52, 66),
            [1, 2, 17.10714285714286, 26.1612139931976, 1, 0, 0.8571428571428665, 20.126248384998696],
        ),
        (
            ((0, 0, 0, 0, 1, 1, 1, 1, 1, 1),),
            (50, 70, 60, 80, 90, 90.5, 91, 90, 89.5, 90),
            [1, 0, 25.16666666666672, 17.196188241143936],
        ),
        (
            ((0, 0, 1, 1, 2),),
            (70, 72, 80, 81, 75),
            [1, 0, 9.5, 8.551622775873632],
        ),  # A lone score has no HC3.
    ],
)
def test_effects_and_their_margins_are_those_that_statsmodels_gives(levels, scores, expected):
    found = [number for effect in main_effects(levels, scores) for number in astuple(effect)]
    assert found == pytest.approx(expected, rel=1e-12)


def test_under_early_stopping_all_points_are_compared_at_the_epoch_that_all_reached():
    folders = write_sweep(
        [({"optimizer.lr": lr}, [score]) for lr, score in ((1, 50), (2, 90))], seeds=1, rungs=[1]
    )
    change_summary(folders[0][0], status="stopped", epochs=1)
    found = effects()
    assert (found["title"], found["scores"]) == ("val/top1 after epoch 1", [47, 87])
