"""The result of `bitmill minimize` in sentences."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from bitmill import readable
from bitmill.costs import COSTS, LABELS
from bitmill.report.render.file_text import file_conclusion, file_remarks, in_metric, lost_class_sentence
from bitmill.stats.paired import one_seed_in

_ACTIVITIES = {
    "screening": "each setting is being trained once, to put them in order",
    "search": "{} is being tried on validation",
    "measuring": "the file of {} is being measured",
    "confirmation": "{} is being confirmed on the test images, with fresh seeds",
}


def signed(points: float | None, is_bound: bool = False) -> str:
    """A lower bound is rounded down, as in the answer's sentence."""
    if points is None:
        return ""
    return f"{math.floor(100 * points + 1e-9) / 100 if is_bound else points:+.2f}"


def _rounded_up(loss: float) -> str:
    return readable.points(readable.rounded_up(loss))


def seeds_covered(seeds: int, alpha: float) -> str:
    """A few seeds may all miss a rare bad one, so they cannot bound the mean over seeds."""
    return "a typical seed" if (many := one_seed_in(seeds, alpha)) == 2 else f"at least one seed in {many}"


def _basis(result: dict[str, Any]) -> str:
    images = readable.images_of_groups(result["test_images"], result["test_groups"], "test")
    basis = f"{100 * result['confidence']:g}% confidence; {result['seeds']} fresh seeds, {images}"
    count = result["confirmations"]
    return f"{basis}; one of {count:,} confirmations on these images" if count > 1 else basis


def conclusion(result: dict[str, Any]) -> str:
    if result["status"] == "running":
        names = result["training"] or ["the last setting"]
        name = names[0 if result.get("claim") == "file" else -1]
        return f"No answer yet: {_ACTIVITIES[result['stage']].format(name)}."
    if result["status"] != "finished":
        ending = "failed" if result["status"] == "failed" else f"was {result['status']}"
        runs = readable.count(result["runs"], "run")
        return f"No answer yet: the search {ending} after {runs}. The same command continues it."
    if result.get("claim") == "file":
        return file_conclusion(result)
    if answer := result["answer"]:
        saving = f"{readable.times(result['saving'])} {COSTS[result['cost']].saving}"
        if result["cost"] == LABELS.name and (inherited := result["inherited_labels"]):
            saving += f", not counting the {inherited:,} behind its starting weights or teacher"
        most = result["claimed_loss"]
        loss = "no worse" if most <= 0 else f"at most {_rounded_up(most)} worse"
        seeds = seeds_covered(result["seeds"], 1 - result["confidence"])
        return f"{answer['name']}: {saving}, and {loss}{in_metric(result)} for {seeds} ({_basis(result)})."
    verdict = f"Not shown: no cheaper setting is confirmed within {readable.points(result['within'])}"
    return f"{verdict}, so keep the baseline. {_why(result)}"


def _why(result: dict[str, Any]) -> str:
    if (row := next((each for each in result["ladder"] if each["name"] == result["tested"]), None)) is None:
        return _why_untested(result)
    name, test = row["name"], row["test"]
    if test is None:
        return f"A run of '{name}' failed, at {row['error']}"
    if row["collapse"]:
        return describe_collapse(row)
    if lost := lost_class_sentence(row):
        return lost
    if test["confirmed"]:
        return f"The accuracy of '{name}' holds, but when it was measured again it saved nothing."
    change = f"{'lost' if test['difference'] < 0 else 'gained'} {abs(test['difference']):.2f} points"
    seen = f"On test, '{name}' {change}, and may lose up to {_rounded_up(-test['bound'])} ({_basis(result)})."
    if options := [_more(result, each) for each in result["would_settle"]]:
        return f"{seen} If that difference is the true one, {' or '.join(options)} would probably settle it."
    if test["upper_bound"] < -result["within"]:
        return f"{seen} It is shown to lose too much, so more seeds or test images would not help."
    return f"{seen} At that loss, no number of seeds or test images is likely to confirm it."


def describe_collapse(row: Mapping[str, Any]) -> str:
    run = row["collapse"]
    split = "test" if run["split"] == "test" else "validation"
    lost = f"At seed {run['seed']}, '{row['name']}' lost {-run['difference']:.2f} points on {split}."
    return f"{lost} A setting with such a run is never the answer."


def _why_untested(result: dict[str, Any]) -> str:
    if result["is_out_of_runs"]:
        return "The search ran out of runs before it reached the dearer settings. Raise minimize.max_runs."
    rows = [each for each in result["ladder"] if each["validation"] and (each["saving"] or 0) > 1]
    if probed := [each for each in rows if each["validation"]["seeds"] > 1 and not each["error"]]:
        best = max(probed, key=lambda each: each["validation"]["difference"])
        if best["collapse"]:
            return describe_collapse(best)
        if lost := lost_class_sentence(best):
            return lost
        lost = f"Even '{best['name']}' lost {-best['validation']['difference']:.2f} points on validation"
        return f"{lost}, so more seeds or test images would not help."
    if failed := next((each for each in result["ladder"] if each["error"]), None):
        return f"A run of '{failed['name']}' failed, at {failed['error']}"
    return "When they were measured, none of the settings cost less."


def _more(result: dict[str, Any], totals: dict[str, int]) -> str:
    parts = (
        f"{readable.count(more, f'more {noun}')} ({totals[key]:,} in all)"
        for key, noun in (("seeds", "seed"), ("test_images", "test image"))
        if (more := totals[key] - result[key])
    )
    is_grouped = result["test_groups"] < result["test_images"] < totals["test_images"]
    return " and ".join(parts) + " of new groups" * is_grouped


def remarks(result: dict[str, Any]) -> Iterator[str]:
    """What a reader must know before publishing the conclusion."""
    if (count := result["confirmations"]) > 1:
        chance = min(100, count * 100 * (1 - result["confidence"]))
        yield (
            f"Most of these test images have served {count} confirmations. If you report the best, the "
            f"chance of a false claim is up to {chance:.3g}%. Report them all, or confirm on new images."
        )
    if result["claim"] == "file":
        yield from file_remarks(result)
    if result["is_out_of_runs"] and result["tested"]:
        yield "minimize.max_runs ended the search early. With more, it may find a better answer."
