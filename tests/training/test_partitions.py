import numpy as np
import pytest
import torch
from torch.nn import functional

import bitmill
from bitmill.exchanges.exchange import LocalServer
from bitmill.exchanges.group import WorkerGroup
from bitmill.exchanges.partitions import Dirichlet
from bitmill.exchanges.users import Users
from bitmill.training.replicas.replica import Replica
from support.experiments import TINY, settings_of

LABELS = np.arange(5000) % 10


@pytest.mark.parametrize(("alpha", "users"), [(0.001, 3), (0.1, 256), (100, 7), (0.5, 1)])
def test_parts_are_disjoint_cover_the_data_and_follow_the_seed(alpha, users):
    labels = np.arange(60_000) % 10
    parts, again, other = (Dirichlet(alpha=alpha).divide(labels, users, seed) for seed in (0, 0, 1))
    assert sorted(np.concatenate(parts)) == list(range(len(labels)))
    assert (len(parts), min(map(len, parts)) >= 2) == (users, True)
    assert all(map(np.array_equal, parts, again)) and not all(map(np.array_equal, parts, other))


@pytest.mark.parametrize("alpha", [0.1, 1, 100])
def test_class_shares_have_the_dirichlets_variance(alpha):
    draws = [Dirichlet(alpha=alpha).divide(LABELS, 8, seed) for seed in range(30)]
    shares = [np.bincount(LABELS[part], minlength=10) / 500 for parts in draws for part in parts]
    assert np.var(shares) == pytest.approx(1 / 8 * 7 / 8 / (8 * alpha + 1), rel=0.1)


def test_a_user_goes_round_its_own_images():
    sampler = Dirichlet().sampler(Users(4, 30), settings_of(TINY).load_data().train, 1, seed=0)
    for user, own in enumerate(sampler.owned):
        seen = np.concatenate([sampler.samples(step, user) for step in range(len(own))])
        laps = seen.reshape(sampler.users.size(user), len(own))
        assert (np.sort(laps) == np.sort(own)).all() and len(np.unique(laps, axis=0)) > 1


@pytest.mark.parametrize("exchange", ["allreduce", "parameter-server", "ring"])
def test_users_count_by_how_many_images_they_own(exchange):
    experiment = settings_of(TINY | {"exchange": {"name": exchange, "users": 3, "partition": "dirichlet"}})
    data = experiment.data.load()
    replica = Replica(experiment, data, WorkerGroup(), LocalServer())
    network, loss = replica.learner.network, 0
    for user, own in enumerate(replica.sampler.owned):
        samples = replica.sampler.samples(0, user)
        logits = network(data.normalization(data.train.images[samples]))
        loss += len(own) / 100 * functional.cross_entropy(logits, data.train.labels[samples])
    expected = torch.autograd.grad(loss, list(network.parameters()))
    replica.start_epoch(0)
    next(replica.steps(range(1)))
    torch.testing.assert_close(tuple(each.grad for each in network.parameters()), expected)


def test_check_shows_the_parts_and_an_impossible_partition_is_refused():
    exchange = {"users": 20, "partition": {"name": "dirichlet", "alpha": 5}}
    assert sum(bitmill.check(TINY | {"exchange": exchange})["images_per_user"]) == 100
    with pytest.raises(bitmill.InputError, match=r"exchange\.partition: in 200 draws"):
        bitmill.check(TINY | {"exchange": exchange}, ["exchange.partition.alpha=0.001"])
