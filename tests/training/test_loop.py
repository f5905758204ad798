import copy
import random

import numpy as np
import pytest
import torch
from torch.nn import functional

import bitmill
from bitmill.data import keyed
from bitmill.exchanges.exchange import LocalServer
from bitmill.exchanges.group import WorkerGroup
from bitmill.exchanges.users import Users
from bitmill.optim.schedules import Cosine, Exponential, Linear, Step
from bitmill.training.replicas.replica import Replica
from bitmill.weights.learners import build_learner
from support.experiments import TINY, checkpoint, folder_of, outcome, settings_of, train, write


@pytest.mark.parametrize(
    ("schedule", "rates"),
    [
        (Step(warmup_epochs=5), [0.02, 0.1, 0.1, 0.1, 0.01, 0.001, 0.0001]),
        (Cosine(warmup_epochs=5), [0.02, 0.1, 0.1, 0.0999659, 0.0801317, 0.0277131, 3.4147e-5]),
        (Linear(warmup_epochs=5), [0.02, 0.1, 0.1, 0.0988235, 0.0705882, 0.0352941, 0.00117647]),
        (Exponential(warmup_epochs=5), [0.02, 0.1, 0.1, 0.0921947, 0.0131113, 0.00114505, 0.000108466]),
        (
            Exponential(warmup_epochs=5, gamma=0.5, every_epochs=10),
            [0.02, 0.1, 0.1, 0.1, 0.025, 0.003125, 0.000390625],
        ),
        (Exponential(every_epochs=100), [0.1] * 7),
        (
            Step(milestones=("5.5%", 30, "75%"), rates=(0.01, 0.005, 0.2)),
            [0.1, 0.1, 0.01, 0.01, 0.005, 0.005, 0.2],
        ),
    ],
)
def test_learning_rates(schedule, rates):
    assert [schedule.rate(0.1, epoch, 90) for epoch in (0, 4, 5, 6, 30, 60, 89)] == pytest.approx(rates, 1e-4)


@pytest.mark.parametrize("exchange", ["allreduce", "parameter-server"])
@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
def test_training_equals_a_plain_torch_loop(optimizer, exchange):
    settings = {
        "model": "cnn",
        "optimizer": {"name": optimizer, "lr": 0.01, "weight_decay": 0.01},
        "schedule": {"name": "step", "milestones": [1]},
        "exchange": exchange,
        "epochs": 2,
    }
    experiment = settings_of(TINY | settings)
    data = experiment.data.load()
    network = build_learner(experiment, data).network
    norms = [
        p
        for module in network.modules()
        if isinstance(module, torch.nn.BatchNorm2d)
        for p in module.parameters()
    ]
    groups = [{"params": norms}, {"params": set(network.parameters()) - set(norms), "weight_decay": 0.01}]
    groups[1]["params"] = list(groups[1]["params"])
    plain = (
        torch.optim.SGD(groups, 0.01, momentum=0.9) if optimizer == "sgd" else torch.optim.Adam(groups, 0.01)
    )
    scheduler = torch.optim.lr_scheduler.MultiStepLR(plain, [1])
    for epoch in range(2):
        losses = []
        for samples in keyed.permutation(keyed.derive("order", 0, epoch), 100)[:96].reshape(4, 24):
            logits = network(data.normalization(data.train.images[samples]))
            losses.append(functional.cross_entropy(logits, data.train.labels[samples]))
            plain.zero_grad()
            losses[-1].backward()
            plain.step()
        scheduler.step()
    logits = network.eval()(data.normalization(data.val.images))

    metrics = train(**settings)["metrics"]
    assert metrics["train/loss"] == pytest.approx(torch.stack(losses).mean().item(), rel=1e-3)
    assert metrics["val/loss"] == pytest.approx(
        functional.cross_entropy(logits, data.val.labels).item(), rel=1e-3
    )
    assert metrics["val/top1"] == 2 * (logits.argmax(1) == data.val.labels).sum().item()
    assert metrics["val/top5"] == 2 * (logits.topk(5).indices == data.val.labels[:, None]).sum().item()


def test_the_test_split_is_scored_with_the_best_weights_not_the_last():
    # The rate jumps after the third epoch and ruins the network.
    summary = train(
        schedule={"name": "step", "milestones": [3], "gamma": 100}, data=TINY["data"] | {"val_size": 0}
    )
    assert summary["validation"] == "test"
    assert summary["best"]["epoch"] < 4
    assert summary["metrics"]["test/top1"] == summary["best"]["val/top1"] > summary["metrics"]["val/top1"]


def test_shards_and_workers_cover_a_batch_once():
    users = Users(count=7, batch_size=30)
    hosted = [user for rank in range(3) for user in users.hosted(WorkerGroup(rank, 3))]
    assert [sample for user in hosted for sample in range(30)[users.shard(user)]] == list(range(30))
    assert sum(users.shares) == pytest.approx(1)


def test_order_depends_on_seed_and_epoch():
    def order(seed, epoch):
        experiment = settings_of(TINY | {"seed": seed, "batch_size": 25, "workers": 2})
        sampler = experiment.sampler(experiment.data.load())
        steps = range(4 * epoch, 4 * epoch + 4)
        return tuple(sample for step in steps for user in (0, 1) for sample in sampler.samples(step, user))

    assert len({order(0, 0), order(0, 0), order(0, 1), order(1, 0)}) == 3
    assert sorted(order(0, 1)) == list(range(100))


def test_batch_norm_statistics_are_per_user_then_averaged():
    experiment = settings_of(TINY | {"model": "mlp-300-100", "exchange": {"users": 2}})
    replica = Replica(experiment, experiment.data.load(), WorkerGroup(), LocalServer())
    first_layer, name = copy.deepcopy(replica.learner.network.features[0]), "network.features.1.running_mean"
    replica.start_epoch(0)
    next(replica.steps(range(1)))
    images = replica.data.normalization(
        replica.data.train.images[keyed.permutation(keyed.derive("order", 0, 0), 100)[:24]]
    )
    expected = 0.1 * first_layer(images.flatten(1)).view(2, 12, -1).mean(1)
    for user in (0, 1):
        assert torch.allclose(replica.buffers.state(user)[name], expected[user], atol=1e-6)
    replica.buffers.average(replica.group, replica.users.weights)
    for user in (0, 1):
        assert torch.allclose(replica.buffers.state(user)[name], expected.mean(0), atol=1e-6)


def test_bytes_are_the_real_messages_of_all_users():
    exchange = {"name": "parameter-server", "users": 3, "compressor": {"name": "topk", "ratio": 64}}
    dense = 4 * (64 * 256 + 256 + 2560 + 10)
    message = (256 * 4 + 256 * 14 // 8) + (40 * 4 + 40 * 12 // 8) + 4 * (256 + 10)
    for epoch, line in enumerate(folder_of(train(exchange=exchange)).metrics(), 1):
        messages = 3 * 4 * epoch
        assert (line["bytes/up"], line["bytes/down"], line["bytes/dense"]) == (
            messages * message,
            messages * dense,
            messages * dense,
        )


def test_error_feedback_changes_the_result_and_is_checkpointed():
    exchange = {"name": "parameter-server", "users": 2, "compressor": "topk"}
    without, kept = train(exchange=exchange), train(exchange=exchange | {"error_feedback": True})
    assert without["weights_sha256"] != kept["weights_sha256"]
    first, second = (user["exchange"]["residual"] for user in checkpoint(kept)["users"])
    assert first.any() and not torch.equal(first, second)


@pytest.mark.parametrize("exchange", ["allreduce", "parameter-server"])
def test_divergence_fails_the_run_and_keeps_the_last_good_checkpoint(exchange):
    with pytest.raises(bitmill.RunFailed, match=r"training diverged: .* Try a lower optimizer\.lr") as caught:
        train(schedule={"name": "step", "milestones": [2], "gamma": 1e30}, exchange=exchange)
    summary = caught.value.summary
    assert (summary["status"], summary["epochs"], checkpoint(summary)["step"]) == ("failed", 2, 8)
    assert all(tensor.isfinite().all() for tensor in checkpoint(summary)["weights"].values())


def test_checkpoints_are_also_taken_by_time_and_an_error_costs_only_what_followed():
    source = """
        from pathlib import Path
        import time
        from torch import nn

        class Net(nn.Sequential):
            steps = 0

            def forward(self, x):
                self.steps += self.training
                if Path("broken").exists():
                    time.sleep(0.15 * self.training)
                    if self.steps == 3:
                        raise OSError("the disk hiccuped")
                return super().forward(x)

        def build():
            return Net(nn.Flatten(), nn.Linear(64, 10))
    """
    settings = {"model": f"{write('net.py', source)}:build", "checkpoints": {"minutes": 1e-6}}
    flag = write("broken", "")
    with pytest.raises(bitmill.RunFailed, match=r"OSError: the disk hiccuped \(.*net\.py:13\)") as caught:
        train(**settings)
    error_file = folder_of(caught.value.summary).error_file
    assert caught.value.summary["steps"] == 2
    assert "Traceback" in error_file.read_text()
    flag.unlink()
    assert outcome(train(**settings)) == outcome(train(out="whole", **settings))
    assert not error_file.exists()


def test_the_callers_generators_and_threads_are_left_alone():
    def draws(between):
        random.seed(1), np.random.seed(1), torch.manual_seed(1)
        between()
        return random.random(), np.random.rand(), torch.rand(()).item(), torch.get_num_threads()

    assert draws(lambda: train(threads=None)) == draws(lambda: None)
