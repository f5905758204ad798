"""Which baseline each row of a sweep over several keys is compared with."""

import json
from pathlib import Path

from bitmill.report.analysis.comparison import compare_groups
from bitmill.report.analysis.index import Index
from bitmill.report.render.notes import section_notes
from bitmill.report.render.text_formats import records
from bitmill.runs.sweep_file import SweepRecord
from support.reports import write_labelled

SCORES = {("plain", 8): 50, ("plain", 64): 90, ("clever", 8): 56, ("clever", 64): 89, ("clever", 32): 70}


def write_point(method, width, score, budget=100):
    [folder] = write_labelled(method, budget, [score], None, {"model.width": width})
    return folder


def write_sweep(scores=SCORES, method_key="variant", more=(), **record):
    members = [
        {"id": write_point(*key, score).name, "point": {method_key: key[0], "model.width": key[1]}, "seed": 0}
        for key, score in scores.items()
    ]
    members += [members[place] | {"point": point} for place, point in more]
    SweepRecord(metric="val/top1", mode="max", baseline="plain", members=members, **record).write(
        Path("runs/exp")
    )
    return [Path("runs/exp", each["id"]) for each in members]


def by_score(field="val_difference", **options):
    [section] = compare_groups(Index(Path("runs")), **options)
    return {row["val"]: row[field] for row in records(section)}


def test_a_variant_is_the_baseline_at_each_value_of_the_other_keys():
    write_sweep()
    for options in ({}, {"baseline": "plain"}, {"baseline": "variant=plain"}):
        assert by_score(**options) == {50: None, 90: None, 56: 6, 89: -1, 70: None}
    assert by_score("val_verdict")[70] == "no baseline at its settings"
    assert by_score(baseline="width=8") == {50: None, 90: 40, 56: None, 89: 33, 70: 14}
    assert by_score(baseline="plain width=64") == {50: -40, 90: None, 56: -34, 89: -1, 70: -20}


def test_a_swept_value_is_too_even_if_it_has_one_point():
    write_sweep({key: score for key, score in SCORES.items() if key != ("plain", 8)}, "model.kind")
    assert by_score(baseline="kind=plain") == {90: None, 56: None, 89: -1, 70: None}


def test_a_baseline_serves_every_point_that_comes_to_its_runs():
    write_sweep(more=[(0, {"variant": "plain", "model.width": 32})])
    assert by_score()[70] == 20


def test_runs_of_an_earlier_command_are_matched_by_their_settings():
    write_sweep()
    write_point("older", 8, 53)
    write_point("older", 16, 60)
    assert [by_score()[score] for score in (53, 60, 56)] == [3, None, 6]


def test_in_a_search_the_strongest_baseline_stands_in_for_a_missing_or_stopped_one():
    stopped = write_sweep(SCORES | {("plain", 4): 40}, rungs=[1])[0] / "summary.json"
    stopped.write_text(json.dumps(json.loads(stopped.read_text()) | {"status": "stopped"}))
    assert by_score() == {90: None, 40: None, 89: -1, 70: -20, 56: -34, None: None}
    assert "the strongest one stands in" in " ".join(section_notes(compare_groups(Index(Path("runs")))[0]))
