"""Any number of servers gives the run of one, and buckets leave during the backward pass."""

import threading

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint as recomputed

import bitmill
from bitmill.compression.buckets import cut_into_buckets
from bitmill.compression.codec import Uncompressed
from bitmill.compression.codecs.topk import TopK
from bitmill.compression.scheme import Scheme
from bitmill.exchanges.exchange import ExchangeContext, LocalServer
from bitmill.exchanges.parameter_server import ParameterServer
from bitmill.exchanges.users import Users
from bitmill.models.registry import MODELS
from support.experiments import CODEC_PLUGIN, TINY, checkpoint, outcome, train, write

FEEDBACK = {"error_feedback": True, "two_phase": True}
DGC = {"compressor": "topk", "error_feedback": "dgc", "warmup_epochs": 3, "two_phase": True}
FEDERATED = {"name": "federated", "users": 5, "participation": 0.6, "dropout": 0.2, "local_steps": 2}
CASES = {
    "none": {},
    "none-ef21": {"error_feedback": "ef21"},
    "stc-ef21": {"compressor": "stc", "error_feedback": "ef21", "two_phase": True},
    "dgc": DGC,
    "hsq": {"compressor": "hsq", "bypass_size": 0} | FEEDBACK,
    "qsgd": {"compressor": "qsgd"},
    "vote": {"compressor": {"name": "sign", "form": "vote"}, "users": 4},
    "powersgd": {"compressor": "powersgd", "bypass_size": 0, "residual_weight": "exp"},
    "federated-none": FEDERATED | {"server_optimizer": {"name": "fedadam", "lr": 0.01}},
    "federated-stc": FEDERATED | {"compressor": "stc", "server_optimizer": "diloco"} | FEEDBACK,
    "federated-ef21": FEDERATED | {"compressor": "randomk", "error_feedback": "ef21", "two_phase": True},
    "federated-dgc": FEDERATED | DGC,
    "federated-powersgd": FEDERATED | {"compressor": "powersgd"} | FEEDBACK,
}


@pytest.fixture
def on_shards(monkeypatch):
    def run(shards, **settings):
        monkeypatch.setattr("bitmill.execution.dispatcher.LocalServer", lambda: LocalServer(shards))
        return train(**settings)

    return run


@pytest.mark.parametrize("case", CASES)
def test_any_number_of_servers_gives_the_same_bits_also_across_a_resume(pool, on_shards, case):
    exchange = {"name": "parameter-server", "users": 3} | CASES[case]
    settings = {"model": "cnn", "exchange": exchange, "epochs": 2, "optimizer": {"lr": 1e-3, "momentum": 0}}
    whole = on_shards(1, out="whole", **settings)
    pool.train(2, **settings | {"exchange": exchange | {"servers": 7}, "stop_after_steps": 2})
    resumed = on_shards(2, **settings)
    assert resumed["id"] == whole["id"] and outcome(resumed) == outcome(whole)
    states = [checkpoint(each)["exchange"] for each in (resumed, whole)]
    torch.testing.assert_close(*(each.get("server", each) for each in states), rtol=0, atol=0)


@pytest.mark.parametrize(
    "more", [{"precision": "fp16"}, {"accumulate": 2}, {"recipe": "binarized"}, {"plug-in": True}], ids=str
)
def test_so_it_does_where_a_gradient_is_not_simply_ready(on_shards, more):
    exchange = {"name": "parameter-server", "users": 2, "compressor": "topk"} | FEEDBACK
    if "plug-in" in more:  # Its noise comes from the global generator, so the order of the calls counts.
        source = CODEC_PLUGIN.replace("np.random.default_rng(key)", "np.random").replace("0.9, 1", "0.1, 2")
        exchange |= {"compressor": f"{write('mine.py', source)}:Threshold", "two_phase": False}
        more = {}
    settings = {"model": "mlp-300-100", "exchange": exchange, "epochs": 3} | more
    assert outcome(on_shards(3, **settings)) == outcome(on_shards(1, out="whole", **settings))


@pytest.mark.parametrize(
    ("codec", "evenness"), [(Uncompressed(), 1.001), (TopK(), 1.1)], ids=["none", "topk"]
)
@pytest.mark.parametrize("shards", [1, 2, 3, 4])
def test_the_shards_of_a_resnet_are_about_equal(codec, evenness, shards):
    with torch.device("meta"):
        network = MODELS.find("resnet18")().build((3, 32, 32), 10)
    scheme = Scheme(tuple(tuple(each.shape) for each in network.parameters()), codec, 2, 1000)
    buckets, loads = cut_into_buckets(scheme, shards), [0] * shards
    for bucket in buckets:
        loads[bucket.shard] += bucket.span.stop - bucket.span.start
    assert sum(loads) == scheme.size and max(loads) < evenness * scheme.size / shards
    assert 5 < len(buckets) < 16


def test_a_message_that_may_wait_for_earlier_users_counts_as_memory():
    shapes = ((1000, 1000), (10,))
    assert ParameterServer().dry_run(shapes).waiting == 4_000_040
    assert ParameterServer(compressor=TopK(ratio=100)).dry_run(shapes).waiting == 10_000 * 52 // 8 + 40


def test_no_servers_at_all_is_refused():
    with pytest.raises(bitmill.InputError, match=r"exchange\.servers"):
        bitmill.check(TINY | {"exchange": {"name": "parameter-server", "servers": 0}})


def gradients(network, forward, server, steps=3):
    """Of the last of some steps. `forward` gets the step."""
    settings = ParameterServer(compressor=TopK(ratio=2), bypass_size=0).with_defaults(1)
    channel = settings.open(ExchangeContext(network, Users(1, 1), server=server))
    for step in range(steps):
        channel.backward(step, lambda *_, step=step: forward(step).square().sum())
    return [each.grad.tolist() for each in network.parameters()]


def layers():
    return nn.Sequential(*(nn.Linear(4, 4, bias=False) for _ in range(3)))


def test_a_bucket_is_sent_while_the_backward_pass_goes_on():
    network, sent, was_sent = layers(), threading.Event(), []

    class Watched(LocalServer):
        def send(self, *arguments):
            sent.set()
            super().send(*arguments)

    def forward(step):
        sent.clear()
        hidden = network[0](torch.ones(4))
        hidden.register_hook(lambda _: was_sent.append(sent.wait(10 * step)))
        return network[1:](hidden)

    gradients(network, forward, Watched(2))
    assert was_sent == [False, True, True]  # The first step only watches.


def test_a_layer_that_a_step_skips_or_reaches_twice_gets_its_whole_gradient():
    network, ones = layers(), torch.ones(4)

    def skipping(step):
        return (network[::2] if step == 2 else network)(ones)

    def twice(step):
        return recomputed(network[2], network(ones), use_reentrant=True)

    for forward in (skipping, twice, lambda step: twice(step) if step else network(ones)):
        assert gradients(network, forward, LocalServer(3)) == gradients(network, forward, LocalServer(1))


def test_a_hook_that_changes_a_finished_gradient_is_obeyed_or_refused():
    network = layers()

    def damped(change):
        def damp(_):
            change(network[2].weight)

        hidden = network[0](torch.ones(4))
        hidden.register_hook(damp)
        return network[1:](hidden)

    in_place, unseen = (lambda each: each.grad.mul_(0.1)), (lambda each: each.grad.data.mul_(0.1))
    for change in (in_place, unseen, lambda each: setattr(each, "grad", 0.1 * each.grad)):
        on_one, on_three = (gradients(network, lambda _, c=change: damped(c), LocalServer(n)) for n in (1, 3))
        assert on_one == on_three
    with pytest.raises(RuntimeError, match="changed after it had been sent"):
        gradients(network, lambda step: damped(in_place if step else id), LocalServer(3))
