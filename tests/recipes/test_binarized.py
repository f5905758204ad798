import json
import shutil
from pathlib import Path

import pytest

import bitmill
from bitmill import InputError
from bitmill.report.analysis.index import list_runs
from support.experiments import (
    TINY,
    assert_resumes_exactly,
    checkpoint,
    folder_of,
    outcome,
    replica,
    settings_of,
    train,
    write,
)

MLP_LAYERS = ["features.0", "features.3", "classifier.0"]


def binarized(**recipe):
    return {"model": "mlp-300-100", "recipe": {"name": "binarized"} | recipe}


def order_of(model="mlp-300-100", **recipe):
    return list(replica(**binarized(**recipe) | {"model": model, "epochs": 99}).learner.low_bit.layers)


@pytest.mark.parametrize(("order", "names"), [("forward", MLP_LAYERS), ("reverse", MLP_LAYERS[::-1])])
def test_layers_turn_binary_on_schedule(order, names):
    recipe = {"name": "binarized", "epochs_per_layer": 3, "order": order}
    learner = replica(model="mlp-300-100", recipe=recipe, epochs=9).learner
    for epoch, count in [(0, 1), (2, 1), (3, 2), (5, 2), (6, 3), (8, 3), (0, 1)]:
        learner.start_epoch(epoch)
        two_valued = {name for name in names if len(learner.network.get_submodule(name).weight.unique()) == 2}
        assert two_valued == set(names[:count])


def test_a_run_too_short_for_its_layers_is_refused():
    with pytest.raises(InputError, match="needs at least 5 epochs"):
        train(model="mlp-300-100", recipe={"name": "binarized", "epochs_per_layer": 2})


def test_only_a_wholly_binary_epoch_is_best_and_latent_weights_survive():
    # The rate jumps in the last epoch, so that a partly float epoch has the highest score.
    schedule = {"name": "step", "milestones": [3], "gamma": 1000}
    summary = train(model="cnn", recipe="binarized", data="digits", batch_size=256, schedule=schedule)
    lines = folder_of(summary).metrics()
    assert [line["binary/layers"] for line in lines] == [1, 2, 3, 4]
    assert max(line["val/top1"] for line in lines[:3]) > lines[3]["val/top1"]
    assert summary["best"] == lines[3]
    assert len(checkpoint(summary, "best")["recipe"]["binary_layers"]) == 4
    assert len(checkpoint(summary)["weights"]["network.features.0.weight"].unique()) > 100


def test_the_other_orders():
    assert order_of(order=["classifier.0", "features.0"]) == ["classifier.0", "features.0"]
    assert order_of(order=["classifier.0", "features.0"], reverse=True) == ["features.0", "classifier.0"]
    assert order_of(order="reverse", keep_float=["first"]) == ["classifier.0", "features.3"]
    shuffles = [order_of("resnet20", order="random", order_seed=seed) for seed in (0, 0, 1)]
    assert shuffles[0] == shuffles[1] != shuffles[2] and sorted(shuffles[0]) == sorted(order_of("resnet20"))
    assert train(epochs=1, **binarized(order="all"))["best"]["binary/layers"] == 3


def test_keys_that_an_order_ignores_do_not_make_another_run():
    ids = [
        bitmill.check(TINY | binarized(order="all", epochs_per_layer=each, order_seed=each))["id"]
        for each in (1, 2)
    ]
    assert ids[0] == ids[1]


@pytest.mark.parametrize(
    ("model", "positions", "names"),
    [
        ("mlp-784-784", [5, 9, 2], "features.3 classifier.0 features.0"),
        ("vgg5", [16, 13, 2, 10, 5], "classifier.6 classifier.3 features.0 classifier.0 features.3"),
        (
            "vgg9",
            [27, 30, 2, 24, 19, 9],
            "classifier.3 classifier.6 features.0 classifier.0 features.17 features.7",
        ),
        (
            "resnet20",
            [57, 17, 1, 26, 36, 43, 60],
            "layer3.2.conv2 layer1.2.conv1 conv1 layer2.0.conv2 layer2.2.conv1 layer3.0.conv1 linear",
        ),
        (
            "resnet21",
            [42, 32, 16, 58, 1, 67],
            "layer3.0.downsample.0 layer2.1.conv2 layer1.1.conv2 layer4.0.downsample.0 conv1 fc",
        ),
    ],
)
def test_a_layers_file_numbers_layers_as_its_authors_did(model, positions, names):
    Path("layers.json").write_bytes(json.dumps(positions, indent=1).replace("\n", "\r\n").encode("utf-8-sig"))
    assert order_of(model, order="layers.json") == names.split()


def test_a_layers_file_counts_by_its_content_and_works_under_ddp(pool):
    summary = pool.train(2, **binarized(order=str(write("a.json", "[9, 2]"))))
    assert checkpoint(summary)["recipe"]["binary_layers"] == ["classifier.0", "features.0"]
    Path("a.json").rename("b.json")
    assert bitmill.run(summary["run_dir"], local=True)["id"] == summary["id"]
    assert bitmill.check(TINY | binarized(order="b.json") | {"exchange": {"users": 2}})["id"] == summary["id"]


@pytest.mark.parametrize(
    ("recipe", "content", "part"),
    [
        ({"order": "l.json"}, "[2, 3]", "'#3' is no convolution .* at 2, 5, 9"),
        ({"order": "l.json"}, "[-1]", "'#-1' is no convolution"),
        ({"order": "l.json"}, "[2, 5, 2]", "'features.0' twice"),
        ({"order": "l.json"}, "[]", "lists no layer"),
        ({"order": "l.json"}, "[2, 5", "is not JSON"),
        ({"order": "l.json"}, "[2.5, true]", "list of whole numbers"),
        ({"order": "gone.json"}, "", "cannot read"),
        ({"order": "ascend"}, "", "Did you mean 'ascending'"),
        ({"order": ["features.1"]}, "", "Valid: features.0, features.3"),
        ({"order": [5]}, "", "write '#5'"),
        ({"keep_float": ["*"]}, "", "leaves no layer"),
        ({"keep_float": ["frist"]}, "", "Did you mean 'first'"),
        ({"epochs_per_layer": 0}, "", "greater than 0"),
    ],
)
def test_a_wrong_order_is_refused(recipe, content, part):
    write("l.json", content)
    with pytest.raises(InputError, match=f"recipe\\.{next(iter(recipe))}: .*{part}"):
        train(**binarized(**recipe))


def test_latent_weights_are_clipped_only_on_request_and_the_options_resume_exactly(pool):
    def largest(**recipe):
        summary = train(optimizer={"name": "adam", "lr": 0.5}, **binarized(keep_float=["last"], **recipe))
        return [checkpoint(summary)["weights"][f"network.{name}.weight"].abs().max() for name in MLP_LAYERS]

    assert [each > 1 for each in largest()] == [True] * 3
    assert [each > 1 for each in largest(clip=True)] == [False, False, True]
    assert_resumes_exactly(
        lambda **more: pool.train(2, **more), **binarized(scale=True, clip=True, order="random")
    )


def test_the_flip_rate_is_the_share_of_binary_weights_that_change_sign_in_a_step(pool):
    settings = binarized(order=["features.3"]) | {"max_steps_per_epoch": 1, "optimizer": "adam"}
    summary = pool.train(2, checkpoints={"every_epochs": 1}, **settings)
    before, after = (
        checkpoint(summary, f"epoch-000{n}")["weights"]["network.features.3.weight"] for n in (3, 4)
    )
    assert 0 < summary["metrics"]["binary/flip_rate"] == ((before < 0) != (after < 0)).sum().item() / 30_000


def test_patience_waits_until_the_whole_list_is_binary():
    summary = train(
        patience=1, epochs=9, optimizer={"lr": 1e-30}, **binarized(epochs_per_layer=2) | {"model": "fcn"}
    )
    assert (summary["best"]["epoch"], summary["epochs"]) == (3, 4)


def test_sensitivity_orders_rank_probe_runs_that_are_kept_and_shared():
    settings = binarized(order="ascending", probe_epochs=2)
    found = bitmill.check(TINY | settings)
    assert [(each["label"], each["finished"]) for each in found["probes"]] == [
        (name, False) for name in MLP_LAYERS
    ]
    assert found["timeline"][0] == "epoch 1: layer 1 of the ranking turns binary"

    ascending, descending = (
        train(**settings),
        train(**binarized(order="descending", probe_epochs=2), epochs=5),
    )
    probes = {
        name: train(out="by hand", epochs=2, schedule="constant", **binarized(order=[name]))
        for name in MLP_LAYERS
    }
    ranking = sorted(
        probes, key=lambda name: (100 - probes[name]["best"]["val/top1"], probes[name]["best"]["val/loss"])
    )
    assert checkpoint(ascending)["recipe"]["binary_layers"] == ranking != MLP_LAYERS
    assert checkpoint(descending)["recipe"]["binary_layers"] == ranking[::-1]
    assert {name: each["id"] for name, each in ascending["probes"].items()} == {
        name: each["id"] for name, each in probes.items()
    }
    assert [len(each["provenance"]["attempts"]) for each in list_runs(Path("runs/tiny-probes"))] == [1] * 3
    assert ascending["weights_sha256"] == train(**binarized(order=ranking))["weights_sha256"]
    assert bitmill.check(TINY | settings)["timeline"][0] == f"epoch 1: {ranking[0]} turns binary"


def test_a_started_run_keeps_its_ranking_and_another_never_inherits_it():
    settings = binarized(order="ascending")
    paused = train(stop_after_steps=6, **settings)
    shutil.rmtree("runs/tiny-probes")
    assert outcome(train(**settings)) == outcome(train(out="whole", **settings))
    assert not Path("runs/tiny-probes").exists()
    other = bitmill.run(paused["run_dir"], ["model=fcn"], local=True)
    assert sorted(other["probes"]) == ["classifier.0", "features.0"]


def test_a_failed_probe_fails_only_the_runs_that_need_it():
    block = {"space": {"optimizer.lr": [0.05, 1e38]}}
    good, bad = bitmill.sweep(TINY | binarized(order="ascending") | {"sweep": block}, local=True)
    assert (good["status"], bad["status"]) == ("finished", "failed")
    with pytest.raises(bitmill.RunFailed, match=r"its probe run for .* diverged"):
        train(optimizer={"lr": 1e38}, **binarized(order="ascending"))


def test_inputs_turn_binary_with_their_layers_weights():
    learner = replica(**binarized(activations="binary", order="reverse", keep_float=[]), epochs=3).learner
    for epoch, bits in enumerate([[32, 32, 1], [32, 1, 1], [32, 1, 1]]):
        learner.start_epoch(epoch)
        assert [learner.network.get_submodule(name).input_bits for name in MLP_LAYERS] == bits
    assert learner.low_bit.timeline()[1:] == [
        "epoch 2: features.3 turns binary, with its input",
        "epoch 3: features.0 turns binary, but its input stays float",
    ]


def test_binary_activations_keep_the_usual_layers_float_unless_told_otherwise():
    def recipe(**given):
        return settings_of(TINY | binarized(**given)).low_bit

    usual = ["first", "last", "shortcuts"]
    assert order_of("bireal8", activations="binary") == [f"blocks.{place}.conv" for place in range(6)]
    assert order_of(activations="binary", order=MLP_LAYERS) == MLP_LAYERS
    assert (
        recipe(activations="binary").identity() == recipe(activations="binary", keep_float=usual).identity()
    )
    assert recipe(activations="binary").identity() != recipe(activations="binary", keep_float=[]).identity()
    assert recipe(activations="float").identity() == recipe().identity()
    with pytest.raises(InputError, match="defaults to"):
        order_of("fcn", activations="binary")


def test_probes_measure_layers_with_their_binary_inputs():
    settings = binarized(activations="binary", order="ascending", keep_float=["first"])
    summary = train(**settings, epochs=2, max_steps_per_epoch=2)
    inputs = [
        checkpoint({"run_dir": each.parent.parent})["recipe"]["binary_inputs"]
        for each in Path("runs").rglob("last.*")
    ]
    assert sorted(checkpoint(summary)["recipe"]["binary_inputs"]) == ["classifier.0", "features.3"]
    assert sorted(each for each in inputs if len(each) == 1) == [["classifier.0"], ["features.3"]]


def test_a_layer_after_an_average_of_relus_is_refused():
    write(
        "net.py",
        "from torch import nn\n"
        "def build(num_classes):\n"
        "    pool = [nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()]\n"
        "    return nn.Sequential(nn.Conv2d(1, 1, 1, bias=False), *pool, nn.Linear(1, num_classes))\n",
    )
    with pytest.raises(InputError, match=r"recipe.activations: the inputs of '4' are all positive"):
        order_of("net.py:build", activations="binary", keep_float=[])


def test_binary_activations_resume_exactly_and_the_average_follows():
    settings = binarized(activations="binary", keep_float=["first"], scale=True) | {"ema": 0.9}
    assert_resumes_exactly(train, **settings)
    each = replica(**settings)
    for epoch, bits in enumerate([32, 1]):
        each.start_epoch(epoch)
        assert each.ema.learner.network.get_submodule("classifier.0").input_bits == bits
