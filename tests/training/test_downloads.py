"""`bytes/down` counts all that a client needs to have the server's weights."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import bitmill
from bitmill.compression.federated.downlink import SEED_BYTES, Downlink
from bitmill.compression.federated.participation import Participation
from bitmill.runs.folder import run_id
from bitmill.training.replicas.federated.replica import FederatedReplica
from bitmill.training.replicas.federated.weights import GlobalWeights
from bitmill.weights.learners import build_learner
from support.experiments import TINY, checkpoint, settings_of, small_recipe, train, write

STC = {"compressor": {"name": "stc", "ratio": 20}, "two_phase": True}
OWN_GENERATOR = """
    import numpy as np, torch

    def build():
        layer = torch.nn.Linear(64, 10)
        layer.weight.data = torch.tensor(np.random.default_rng().normal(0, 0.1, (10, 64))).float()
        return torch.nn.Sequential(torch.nn.Flatten(), layer)
"""


def federated(exchange, **more):
    block = {"name": "federated", "users": 8, "participation": 0.25} | exchange
    return {"exchange": block, "batch_size": 6, "epochs": 2, "optimizer": {"lr": 0.05, "momentum": 0}} | more


def as_bytes(tensors):
    return b"".join(each.detach().numpy().tobytes() for each in tensors)


def state_of(learner):
    """Batch counters change no output."""
    return {key: as_bytes([each]) for key, each in learner.state_dict().items() if "num_batches" not in key}


class Parts:
    """A learner's tensors, by how they travel."""

    def __init__(self, learner, has_given_weights=False):
        weights, saved = GlobalWeights(learner), learner.state_dict(keep_vars=True).values()
        self.shapes, self.trained, self.averaged = weights.shapes, weights.parameters, weights._averaged()
        changing = {*self.trained, *self.averaged}
        self.frozen = [each for each in saved if each.is_floating_point() and each not in changing]
        flags = [each for each in saved if not each.is_floating_point()]
        self.calibrated = flags if learner.low_bit.calibration_batches or has_given_weights else []


def size_of(tensors):
    return sum(each.nbytes for each in tensors)


def fill(tensors, content):
    """Returns the rest of the content."""
    for each in tensors:
        own = np.frombuffer(content, each.detach().numpy().dtype, each.numel())
        each.data.copy_(torch.tensor(own).view(each.shape))
        content = content[each.nbytes :]
    return content


class Client:
    """It has the settings and its number. A download's length tells it what that holds."""

    def __init__(self, experiment, blank_data, user):
        self.experiment, self.data, self.learner, self.round = experiment, blank_data, None, 0
        self.who = experiment.exchange.participation_for(experiment.seed)
        self.turns = (number for number in range(1000) if user in self.who.chosen(number))

    def build(self, seed):
        self.learner = build_learner(self.experiment.changed({"seed": seed}), self.data, to_train=True)
        self.parts = Parts(self.learner, self.experiment.has_given_weights)

    def join(self, content):
        self.build(self.experiment.seed + 1)  # Only for the shapes.
        self.scheme = self.experiment.exchange.scheme(self.parts.shapes, self.experiment.seed)
        tables = {name: torch.zeros(each.shape) for name, each in self.scheme.codec.tables().items()}
        content = fill(tables.values(), content)
        codec = self.scheme.codec.with_tables({name: each.numpy() for name, each in tables.items()})
        self.scheme, parts = replace(self.scheme, codec=codec), self.parts
        if len(content) == size_of([*parts.frozen, *parts.calibrated, *parts.averaged, *parts.trained]):
            content = fill(parts.frozen, content)
        else:
            self.build(int.from_bytes(content[:SEED_BYTES], "little"))
            content = content[SEED_BYTES:]
        return fill(self.parts.calibrated, content)

    def receive(self, content):
        is_new, since, self.round = self.learner is None, self.round, next(self.turns)
        if content := self.join(content) if is_new else content:
            content = fill(self.parts.averaged, content)
        if len(content) == size_of(self.parts.trained):
            content = fill(self.parts.trained, content)
        else:
            for number in filter(self.who.answering, range(since, self.round)):
                content = self.step(number, content)
        assert not content

    def step(self, number, content):
        exchange, end = self.experiment.exchange, 0
        form = self.scheme.at_epoch(number // exchange.rounds_per_epoch).rounds[0].down
        for *_, length in form._parts:
            end += 4 + int.from_bytes(content[end : end + 4], "little") if length is None else length
        step, flat = torch.zeros(form.size), torch.cat([each.data.flatten() for each in self.parts.trained])
        form.add_decoded(content[:end], 1.0, step.numpy())
        fill(self.parts.trained, as_bytes([flat.add_(step, alpha=exchange.server_optimizer.lr)]))
        return content[end:]


def downloads_of(replica, steps, since):
    """By name, what the server could send to a user who last took part in that round."""
    parts = Parts(replica.learner, replica.experiment.has_given_weights)
    missed = b"".join(each for at, each in steps.items() if at >= (since or 0))
    latest = {"weights": as_bytes(parts.trained), "steps": missed}  # The first wins a tie.
    latest = {name: as_bytes(parts.averaged) + each for name, each in latest.items()}
    if since is not None:
        return latest if missed else {"nothing": b""}
    tables = b"".join(each.tobytes() for each in replica._scheme.codec.tables().values())
    seed, flags = replica.experiment.seed.to_bytes(SEED_BYTES, "little"), as_bytes(parts.calibrated)
    whole = {"model": tables + as_bytes(parts.frozen) + flags + latest["weights"]}
    return whole | {f"seed and {name}": tables + seed + flags + each for name, each in latest.items()}


def serve_clients(monkeypatch, settings):
    """Gives a client the shortest download from which it gets the weights. Returns their kinds."""
    take_round, apply, steps, clients, sent = FederatedReplica._round, FederatedReplica._apply, {}, {}, []
    experiment = settings_of(TINY | settings)
    data = experiment.load_data()
    blank = replace(data, train=replace(data.train, images=torch.zeros_like(data.train.images)))

    def keep_step(self, number, reply):
        steps[number] = reply[: len(reply) - size_of(Parts(self.learner).averaged)]
        apply(self, number, reply)

    def serve(self, number):
        for user in self._participation.chosen(number):
            offers = downloads_of(self, steps, clients[user].round if user in clients else None)
            if not experiment.starts_from_seed:
                offers = {name: each for name, each in offers.items() if "seed" not in name}
            sent.append(min(offers.items(), key=lambda each: len(each[1])))
            client = clients.setdefault(user, Client(experiment, blank, user))
            client.receive(sent[-1][1])
            assert state_of(client.learner) == state_of(self.learner), (number, sent[-1][0])
        return take_round(self, number)

    monkeypatch.setattr(FederatedReplica, "_apply", keep_step)
    monkeypatch.setattr(FederatedReplica, "_round", serve)
    assert train(**settings)["metrics"]["bytes/down"] == sum(len(content) for _, content in sent)
    return {name for name, _ in sent}


CNN = {"model": "cnn", "seed": 3}
FROZEN = CNN | {"freeze": ["backbone"]}
HSQ = {"compressor": "hsq", "two_phase": True}
DGC = STC | {"error_feedback": "dgc", "warmup_epochs": 3}
COMPRESSED = {"seed and steps", "steps"}
CASES = {
    "plain": (federated({}), {"seed and steps", "model", "weights"}),
    "batch-norm": (federated(STC | {"server_optimizer": "diloco", "dropout": 0.6}, **CNN), COMPRESSED),
    "codebook": (federated(HSQ | {"server_optimizer": {"name": "fedadam", "lr": 0.01}}), COMPRESSED),
    "warm-up": (federated(DGC, recipe="binarized", init="kaiming"), COMPRESSED),
    "factors": (federated(STC | {"compressor": "powersgd"}, recipe=small_recipe("fixmatch")), COMPRESSED),
    "heads": (federated(STC | {"compressor": "randomk"}, recipe=small_recipe("simsiam"), **CNN), {"model"}),
    "calibrated": (federated(STC, recipe=small_recipe("quantized"), **FROZEN), COMPRESSED),
    "frozen": (federated({}, recipe="linear-probe", **CNN), {"seed and weights"}),
}


@pytest.mark.parametrize(("settings", "kinds"), CASES.values(), ids=CASES)
def test_a_client_gets_the_servers_weights_from_the_counted_bytes_alone(monkeypatch, settings, kinds):
    assert serve_clients(monkeypatch, settings) >= kinds | {"seed and steps"}


def test_trained_starting_weights_are_sent_whole(monkeypatch):
    start = {"init_from": train("start", epochs=1, **CNN)["run_dir"]}
    assert serve_clients(monkeypatch, federated(STC, **FROZEN, **start)) == {"model", "steps"}


def test_so_is_a_mask_among_them(monkeypatch):
    source = OWN_GENERATOR.replace("return", 'layer.register_buffer("mask", layer.weight > 0); return')
    model = {"model": f"{write('net.py', source)}:build"}
    start = {"init_from": train("start", epochs=1, **model)["run_dir"]}
    assert serve_clients(monkeypatch, federated(STC | {"bypass_size": 0}, **model, **start)) >= {"model"}


def test_a_plug_ins_weights_are_sent_whole_since_no_seed_need_give_them(monkeypatch):
    settings = federated(STC | {"bypass_size": 0}, model=f"{write('net.py', OWN_GENERATOR)}:build")
    assert serve_clients(monkeypatch, settings) == {"model", "steps"}


def test_only_runs_whose_count_has_changed_have_a_new_id():
    def is_seeded_and_new(exchange, **more):
        settings = {"exchange": exchange} | more if "name" in exchange else federated(exchange, **more)
        experiment = settings_of(TINY | settings)
        earlier = run_id({"loop": 1, "data": "", "settings": experiment.identity()})
        return experiment.starts_from_seed, experiment.id("") != earlier

    published = {"model": {"name": "timm/resnet18", "pretrained": True}}
    assert is_seeded_and_new({}) == is_seeded_and_new({}, model="timm/resnet18") == (True, True)
    assert is_seeded_and_new(STC, **published) == (False, True)
    server = {"name": "parameter-server", "users": 2}
    assert is_seeded_and_new(server) == (True, False)
    assert is_seeded_and_new(server | HSQ) == is_seeded_and_new(server, recipe="quantized") == (True, True)
    assert is_seeded_and_new(server, model="timm/resnet18.a1_in1k") == (False, True)
    assert is_seeded_and_new({"name": "allreduce", "users": 2}, **published) == (False, False)


@pytest.mark.parametrize("name", ["parameter-server", "ring"])
def test_users_who_send_gradients_first_download_what_no_seed_gives(name):
    start = train("start", epochs=1, **CNN)
    weight_bytes = size_of(checkpoint(start)["weights"].values())
    settings = CNN | {"exchange": {"name": name, "users": 3, "compressor": "topk"}, "epochs": 2}
    seeded = train(**settings)["metrics"]["bytes/down"]
    settings["init_from"] = start["run_dir"]
    train(**settings, stop_after_steps=1)
    assert train(**settings)["metrics"]["bytes/down"] == seeded + 3 * weight_bytes
    found = bitmill.check(TINY | settings)
    foretold = found["steps"] * found["bytes_per_step"]["bytes/down"]
    assert foretold == pytest.approx(seeded + 3 * weight_bytes, rel=0.001)


@pytest.mark.parametrize(
    ("share", "step", "rounds"), [(0.1, 30, 60), (0.1, 1000, 5), (0.5, 400, 9), (1, 30, 4)]
)
def test_the_expected_download_is_the_mean_of_the_counted_ones(share, step, rounds):
    downlink, who, sizes = Downlink(1000, 10, 500, 70, True), Participation(2000, share, 0, 0), []
    for number in range(rounds):
        sizes += map(downlink.catch_up, who.chosen(number))
        downlink.replied += step
    assert downlink.expected(step, share, rounds) == pytest.approx(np.mean(sizes), rel=0.02)


def test_check_foretells_a_whole_runs_bytes():
    settings = federated(STC | {"users": 40, "dropout": 0.3}, epochs=3)
    found, last = bitmill.check(TINY | settings), train(**settings)["metrics"]
    for name in ("bytes/up", "bytes/down"):
        assert found["steps"] * found["bytes_per_step"][name] == pytest.approx(last[name], rel=0.1)
