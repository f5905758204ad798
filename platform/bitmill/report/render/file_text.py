"""The conclusion of a search for a file, in sentences."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from bitmill import readable
from bitmill.config.minimize_settings import BASELINE
from bitmill.costs import COSTS, DOWNLOAD_BYTES

Result = Mapping[str, Any]


def describe_limits(limits: Mapping[str, float]) -> str:
    """As in "under 1 MB and 2.00 ms"."""
    return f"under {_amounts(limits)}" if limits else ""


def _amounts(costs: Mapping[str, float]) -> str:
    words = (
        readable.amount(name, each) + " gzipped" * (name == DOWNLOAD_BYTES.name)
        for name, each in costs.items()
    )
    return " and ".join(words)


def _asked_costs(result: Result, row: Result) -> str:
    return _amounts({name: row["costs"][name] for name in (result["cost"], *result["under"])})


def _images(result: Result) -> str:
    images = readable.images_of_groups(result["test_images"], result["test_groups"], "test")
    unlabelled, count = result["unlabelled_test_images"], result["confirmations"]
    images += f", {unlabelled:,} of which came without labels" * bool(unlabelled)
    return images + f"; one of {count:,} confirmations on these images" * (count > 1)


def _basis(result: Result) -> str:
    return f"{100 * result['confidence']:g}% confidence; {_images(result)}"


def _row(result: Result, name: str) -> Result:
    return next(each for each in (result["baseline"], *result["ladder"]) if each["name"] == name)


def in_metric(result: Result) -> str:
    return " in balanced accuracy" * (result["metric"] != "top1")


def file_conclusion(result: Result) -> str:
    answer, limits = result["answer"], describe_limits(result["under"])
    if closest := result["closest"]:
        costs = _asked_costs(result, _row(result, closest))
        return f"No file is {limits}. The closest is '{closest}', with {costs}."
    if not answer:
        keep = ", so keep the baseline" * bool(result["baseline"]["fits"])
        files = f"file {limits}" if limits else "cheaper file"
        within = readable.points(result["within"])
        return f"Not shown: no {files} is confirmed within {within}{keep}. {_why(result)}"
    file = "answer.onnx.gz" if result["cost"] == DOWNLOAD_BYTES.name else "answer.onnx"
    start = f"{file}: {_asked_costs(result, answer)}"
    if result["within"] is None:
        low, high = (
            whole(10 * each) / 10
            for whole, each in zip((math.floor, math.ceil), answer["interval"], strict=True)
        )
        interval = f"{100 * result['confidence']:g}% interval {low:.1f} to {high:.1f}; {_images(result)}"
        score = f"{start}, and this file scores {answer['accuracy']:.1f}%{in_metric(result)} ({interval})."
        if answer["name"] == BASELINE:
            return f"{score} It is the baseline, which is {limits} already."
        return f"{score} {lost_class_sentence(_row(result, answer['name']))}".strip()
    saving = f", {readable.times(result['saving'])} {COSTS[result['cost']].saving}" * (
        result["saving"] >= 1.1
    )
    most = readable.rounded_up(result["claimed_loss"])
    loss = (f"at most {readable.points(most)} worse" if most else "no worse") + in_metric(result)
    return f"{start}{saving}, and this file is {loss} than baseline.onnx ({_basis(result)})."


def lost_class_sentence(row: Result) -> str:
    lost = row.get("lost_class")
    return (
        "" if lost is None else f"'{row['name']}' finds far fewer images of '{lost}' than the baseline does."
    )


def _why(result: Result) -> str:
    if result["tested"] is None:
        if failed := next((each for each in result["ladder"] if each["error"]), None):
            return f"'{failed['name']}' failed: {failed['error']}"
        lost = next(filter(None, map(lost_class_sentence, result["ladder"])), None)
        return lost or "When they were measured, none of the files cost less."
    row = _row(result, result["tested"])
    test = row["test"]
    if result["to_label"]:
        return f"Labels for {readable.count(result['to_label'], 'photo')} could change that."
    if unlabelled := test["unlabelled"]:
        photos = readable.count(unlabelled, "photo")
        return f"'{row['name']}' would fail even if it were right on the {photos} that lack a label."
    if lost := lost_class_sentence(row):
        return lost
    change = f"{'lost' if test['difference'] < 0 else 'gained'} {abs(test['difference']):.2f} points"
    most = readable.points(readable.rounded_up(-test["bound"]))
    seen = f"On test, '{row['name']}' {change}, and may lose up to {most} ({_basis(result)})."
    if not result["would_settle"]:
        return f"{seen} At that loss, no number of test images is likely to confirm it."
    total = result["would_settle"][0]["test_images"]
    more = f"{readable.count(total - result['test_images'], 'more test image')} ({total:,} in all)"
    settling = f"If that difference is the true one, {more} would probably settle it."
    return f"{seen} {settling}" + " Few of them need a label." * result["takes_unlabelled"]


def file_remarks(result: Result) -> Iterator[str]:
    if result["status"] != "finished":
        return
    if result["is_within_chosen"] and result["tested"] and result["within"] > 1:
        more = " More photos would lower it, even without labels: see data.unlabelled_test."
        least = readable.points(result["within"])
        yield (
            f"The tolerance is {least}, the least that these test images can show."
            + more * result["takes_unlabelled"]
        )
    if count := result["to_label"]:
        gain = "a cheaper file" if result["answer"] else "a file"
        yield (
            f"The files disagree on {readable.count(count, 'photo')} without a label, which count as harm. "
            f"Labels could confirm {gain}: label them in to-label.html, press Save, and repeat the command. "
            "It trains nothing."
        )
