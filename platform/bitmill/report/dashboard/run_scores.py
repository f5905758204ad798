"""A run's scores with what they rest on: how many images, of how many groups, and which were left out."""

from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np

from bitmill import readable
from bitmill.report.analysis.image_noise import Record, records_of
from bitmill.report.analysis.index import Index
from bitmill.report.analysis.ranking import SPLITS, on_test, score
from bitmill.runs.folder import RunFolder, Summary
from bitmill.runs.left_out import LeftOut
from bitmill.runs.used_settings import has_optimizer
from bitmill.stats.two_files import accuracy_interval

_CONFIDENCE = 0.95
_FEW_IMAGES = 50


def run_scores(index: Index, folder: RunFolder, shows_test: bool) -> dict[str, Any]:
    """Its `scores`, the `doubts` about them, what was `left_out`, and its other `notices`."""
    run = index.runs[folder]
    records, parts = records_of(index, folder, run), _left_out(run)
    metrics = {"val": run["metric"], "test": on_test(run["metric"])}
    is_one_split = run["validation"] == "test"
    scores, doubts = [], [_one_split(run)] if is_one_split else []
    for split in ("val", "test") if shows_test and not is_one_split else ("val",):
        if (value := score(run, metric := metrics[split])) is None:
            continue
        record, images = records.get(metric), int(score(run, f"{split}/count") or 0)
        groups = record.group_count if record else images
        name = "validation and test" if is_one_split else SPLITS[split]
        own = ("val", "test") if is_one_split else (split,)
        lost = sum(each.images for each in parts if each.split in own and not each.is_kept)
        lines = [
            images and readable.count(images, "image") + _of_groups(images, groups),
            lost and f"{lost:,} more left out",
            split == "val" and run["best"] and has_optimizer(run) and f"at epoch {run['best'].get('epoch')}",
            # Validation has chosen among epochs or settings, which no interval allows for.
            split == "test" and record and _interval(record),
        ]
        title = f"{name} {metric.partition('/')[2]}"
        scores.append(
            {"title": title, "text": readable.metric(metric, value), "lines": [*filter(None, lines)]}
        )
        if 0 < groups < _FEW_IMAGES and "top" in metric:
            unit = "image" if groups == images else "group"
            weight = f"each is worth {'' if groups == images else 'about '}{100 / groups:.3g} points"
            doubts.append(f"The {name} score rests on only {readable.count(groups, unit)}: {weight}.")
    left_out = [each.sentence() for each in parts if not each.is_kept]
    kept = [each.sentence() for each in parts if each.is_kept]
    notices = [each for each in map(str, run["notices"]) if each not in (*left_out, *kept)]
    return {"scores": scores, "doubts": doubts + kept, "left_out": left_out, "notices": notices}


def _left_out(run: Summary) -> list[LeftOut]:
    if "left_out" not in run and isinstance(skipped := run.get("skipped_images"), int) and skipped:
        return [LeftOut(None, "unreadable", skipped)]  # Earlier releases counted no others.
    with suppress(KeyError, TypeError, ValueError):
        return [LeftOut(**each | {"images": int(each["images"])}) for each in run["left_out"]]
    return []


def _of_groups(images: int, groups: int) -> str:
    return f" of {readable.count(groups, 'group')}" if groups < images else ""


def _one_split(run: Summary) -> str:
    has_picked = has_optimizer(run) and run["settings"].get("validation.keep") != "last" and run["epochs"] > 1
    harm = ", and they picked the epoch, so the score is optimistic" if has_picked else ""
    remedy = "Set data.val_size to hold out validation images from the training set."
    return f"The same images served for validation and test{harm}. {remedy}"


@lru_cache(maxsize=64)  # The page asks every two seconds.
def _interval(record: Record) -> str:
    correct = np.unpackbits(np.frombuffer(record.bits, np.uint8), count=record.images).astype(bool)
    groups = np.frombuffer(record.groups, np.int32).astype(np.int64) if record.groups else None
    _, low, high = accuracy_interval(correct, _CONFIDENCE, groups)
    return f"{_CONFIDENCE:.0%} interval: {low:.1f} to {high:.1f}"
