from bitmill.report.analysis.ranking import rank


def runs(scores, mode="max", metric="val/top1"):
    return [
        {
            "status": "failed" if score is None else "finished",
            "best": {"val/top1": score or 100, "bytes/up": 0},
            "metrics": {"val/top1": 0, "bytes/up": score},
            "sweep": {"point": {"key": point}, "metric": metric, "mode": mode},
        }
        for point, seeds in scores.items()
        for score in seeds
    ]


def places(rows):
    return [(row.point["key"], row.rank) for row in rows]


def test_points_are_ranked_by_the_mean_of_their_best_epochs():
    rows = rank(runs({"a": [90, 70], "b": [81, 83], "c": [80, 80], "d": [10]}))
    assert places(rows) == [("b", 1), ("a", 2), ("c", 2), ("d", 4)]
    assert (rows[0].scores("val/top1"), rows[3].scores("val/top1")) == ([81, 83], [10])


def test_a_point_with_a_failed_seed_has_no_rank():
    rows = rank(runs({"lucky": [99, None], "steady": [80, 80]}))
    assert places(rows) == [("steady", 1), ("lucky", None)]
    assert rows[1].scores("val/top1") == [99]


def test_costs_are_the_whole_runs():
    assert places(rank(runs({"a": [5], "b": [3]}, "min", "bytes/up"))) == [("b", 1), ("a", 2)]
