"""`model.head` and `model.stages`."""

import logging

import pytest
import torch

import bitmill
from bitmill import InputError
from bitmill.models.trimming import cut_tensors
from support.experiments import TINY, checkpoint, outcome, settings_of, train

SMALL = "timm/mobilenetv3_small_050"
QUICK = {"data": TINY["data"] | {"image_size": 32, "train_size": 48}, "epochs": 1}


def build(name, side=64, **keys):
    return settings_of({"data": "digits", "model": {"name": name} | keys}).model.build((3, side, side), 10)


def count(network):
    return sum(each.numel() for each in network.parameters())


@pytest.mark.parametrize(
    ("name", "body", "width"),
    [
        ("timm/mobilenetv3_small_100", 927_008, 576),
        ("torchvision/mobilenet_v3_small", 927_008, 576),
        ("timm/mobilenetv4_conv_small", 1_261_664, 960),
        ("timm/vgg11", 9_220_480, 512),
        ("torchvision/vgg11", 9_220_480, 512),
        ("torchvision/alexnet", 2_469_696, 256),
    ],
)
def test_a_wide_head_becomes_one_layer(name, body, width):
    with torch.device("meta"):
        network = build(name, 224, head="linear")
        assert network(torch.zeros(2, 3, 224, 224)).shape == (2, 10)
    assert count(network) == body + 10 * (width + 1)


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("timm/test_efficientnet", {"head": "linear"}),
        ("timm/test_convnext", {"stages": 4}),
        ("timm/test_vit", {"head": "linear"}),
        ("torchvision/shufflenet_v2_x0_5", {"head": "linear"}),
        ("torchvision/mobilenet_v2", {"stages": 5}),
    ],
)
def test_a_head_of_one_layer_stays_as_it_is(name, keys):
    def outputs(**keys):
        torch.manual_seed(0)
        network = build(name, **keys)
        return network(torch.randn(2, 3, 64, 64)), cut_tensors(network)

    (ours, cut), (theirs, _) = outputs(**keys), outputs()
    assert torch.equal(ours, theirs) and not cut


@pytest.mark.parametrize(
    ("ours", "theirs", "stages"),
    [
        ("resnet18", "resnet18", 1),
        ("resnet50", "resnet50", 3),
        ("mobilenetv2_100", "mobilenet_v2", 4),
        ("mobilenetv3_small_100", "mobilenet_v3_small", 3),
        ("efficientnet_b0", "efficientnet_b0", 2),
        ("convnext_tiny", "convnext_tiny", 1),
        ("vit_base_patch16_224", "vit_b_16", 2),
    ],
)
def test_both_libraries_keep_the_same_stages_under_their_names_and_use_all_of_them(ours, theirs, stages):
    counts = []
    for name in (f"timm/{ours}", f"torchvision/{theirs}"):
        with torch.device("meta"):
            whole, network = build(name), build(name, stages=stages)
            network(torch.zeros(2, 3, 64, 64)).sum().backward()
        assert all(each.grad is not None for each in network.parameters())
        assert cut_tensors(network) | network.state_dict().keys() == whole.state_dict().keys()
        counts.append(count(network))
    assert counts[0] == counts[1] < count(whole) / 3


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"name": SMALL, "stages": 6}, "model.stages: is 6, and this model has only 5 stages"),
        ({"name": "torchvision/mobilenet_v3_small", "stages": 9}, "has only 5 stages"),
        ({"name": "torchvision/shufflenet_v2_x0_5", "stages": 2}, "torchvision's ShuffleNetV2"),
        ({"name": "timm/ghostnet_050", "head": "linear"}, "model.head: cannot be set for this model"),
        ({"name": SMALL, "stages": 0}, "model.stages: must be greater than 0"),
        ({"name": "cnn", "head": "linear"}, "setting of torchvision/NAME and timm/NAME"),
    ],
)
def test_what_cannot_be_cut_is_refused(model, message):
    with pytest.raises(InputError, match=message):
        train(model=model, **QUICK)


def test_both_keys_follow_another_model_and_count_in_the_id_only_if_they_matter():
    def model(overrides=(), **keys):
        return settings_of(TINY | {"model": {"name": SMALL} | keys}, overrides).model

    assert model(["model=timm/resnet18"], head="linear", stages=3).resolved().items() >= {"stages": 3}.items()
    assert model(head="linear", stages=3).identity() == model(stages=3).identity() != model().identity()
    assert model().resolved() == {"name": SMALL, "pretrained": False}


def test_a_whole_run_is_cut_and_then_trains_resumes_and_exports(caplog):
    whole = train(model=SMALL, **QUICK)
    settings = QUICK | {"model": {"name": SMALL, "stages": 2}, "init_from": whole["run_dir"]}
    with caplog.at_level(logging.INFO):
        train(stop_after_steps=1, freeze=["conv_stem"], **settings)
    [loading] = {each.levelname for each in caplog.records if each.message.startswith("Loaded")}
    assert loading == "INFO" and "Unused" not in caplog.text
    cut = train(freeze=["conv_stem"], **settings)
    assert outcome(cut) == outcome(train(out="anew", freeze=["conv_stem"], **settings))
    first = [checkpoint(each)["weights"]["network.conv_stem.weight"] for each in (whole, cut)]
    assert torch.equal(*first)
    for file in ("model.safetensors", "model.onnx"):
        bitmill.export(cut["run_dir"], file)
        assert bitmill.evaluate(file)["test/loss"] == pytest.approx(cut["metrics"]["test/loss"], abs=1e-4)
    assert train(recipe="logistic-probe", **settings)["metrics"]["test/top1"] > 20

    with pytest.raises(InputError, match="Fine-tune the smaller model first"):
        train(recipe="post-training", **settings)
    with pytest.raises(InputError, match=r"It was trained with model\.stages=2"):
        train(model=SMALL, init_from=cut["run_dir"], **QUICK)


def test_only_a_new_float_classifier_on_trained_features_starts_at_zero():
    def largest(stages, **settings):
        model = {"name": "timm/test_vit", "stages": stages}
        run = train(model=model, optimizer={"lr": 1e-12}, max_steps_per_epoch=1, **QUICK, **settings)
        return run["run_dir"], checkpoint(run)["weights"]["network.head.weight"].abs().max()

    longer, untrained = largest(2)
    assert largest(1, init_from=longer)[1] < 1e-9 < 1e-2 < untrained
    assert largest(2, init_from=longer)[1] == pytest.approx(untrained)
    assert largest(1, init_from=longer, freeze=["classifier"])[1] > 1e-2
    assert largest(1, init_from=longer, recipe={"name": "quantized", "calibration_batches": 1})[1] > 1e-2
