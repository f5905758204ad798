"""A Tune searcher is seeded, or refused."""

import pytest

from bitmill import InputError
from bitmill.cluster.tune.searcher import TuneSampler
from bitmill.config.grid import read_grid
from bitmill.config.sources import read_source
from support.experiments import TINY, write

PLUGIN = """
    from ray.tune.search.optuna import OptunaSearch

    def build(search_seed):
        return OptunaSearch(seed=search_seed)
"""


def rates(search, seed):
    sweep = {"space": {"optimizer.lr": {"log_uniform": [1e-4, 1]}}, "search": search, "samples": 4}
    sampler = TuneSampler(read_grid(read_source(TINY | {"sweep": sweep})), "val/top1", "max", seed)
    found = []
    for _ in range(4):
        number, point = sampler.ask()
        found.append(point["optimizer.lr"])
        sampler.tell(number, -found[-1])
    return found


@pytest.mark.parametrize(
    ("search", "package"),
    [
        ("tune/OptunaSearch", "optuna"),
        ("my.py:build", "optuna"),
        ("tune/HyperOptSearch", "hyperopt"),
        ("tune/BayesOptSearch", "bayes_opt"),
    ],
)
def test_the_seed_decides_the_points(search, package):
    pytest.importorskip(package)
    write("my.py", PLUGIN)
    assert rates(search, 1) == rates(search, 1) != rates(search, 2)


@pytest.mark.parametrize("name", ["Ax", "HEBO", "Nevergrad", "ZOOpt"])
def test_the_others_are_refused_by_name(name):
    with pytest.raises(InputError, match=f"cannot be {name}Search: .* a plug-in that takes search_seed"):
        rates(f"tune/{name}Search", 0)
