"""Pretrained weights by name. `make test-weights` fetches the real ones that some tests need."""

import json
import shutil
from pathlib import Path

import pytest
import safetensors.torch
import timm
import torch
import torchvision
from huggingface_hub import try_to_load_from_cache
from PIL import Image
from rich.console import Console
from torch import nn

import bitmill
from bitmill import InputError
from bitmill.cli.description import show_description
from bitmill.config.sources import read_source
from bitmill.models.origin import is_non_commercial
from bitmill.planning.planner import Planner
from bitmill.weights import pretrained
from bitmill.weights.learners import build_learner
from bitmill.weights.reader import read_weights
from support.experiments import TINY, checkpoint, outcome, settings_of, small_recipe, train
from support.photos import save, write_photo_set

RESNET, DINO = "timm/resnet18.a1_in1k", "facebook/dinov2-small"
SMALL = {"name": "torchvision/shufflenet_v2_x0_5", "pretrained": True}


def needs(repository):
    is_cached = isinstance(try_to_load_from_cache(repository, "model.safetensors"), str)
    return pytest.mark.skipif(not is_cached, reason=f"needs {repository} in Hugging Face's cache")


@pytest.fixture(autouse=True)
def _torch_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))
    pretrained._fetched.clear()


def publish(name="shufflenet_v2_x0_5", seed=0, **options):
    """Random weights, in torchvision's cache under the published file's name."""
    torch.manual_seed(seed)
    network = torchvision.models.get_model(name, **options).eval()
    file = Path(
        "torch/hub/checkpoints", torchvision.models.get_model_weights(name).DEFAULT.url.rpartition("/")[2]
    )
    file.parent.mkdir(parents=True, exist_ok=True)
    torch.save(network.state_dict(), file)
    pretrained._fetched.clear()
    return network, file


def started(**settings):
    planner = Planner(read_source(TINY | {"batch_size": 4} | settings), "runs")
    experiment = planner.plan().experiment
    start = pretrained.read_start(experiment, Path("runs"))
    return experiment, build_learner(experiment, planner.data(experiment), start).network.eval()


def noise(side, channels=3, classes=1000):
    return {"name": "synthetic", "size": 20, "image_size": side, "channels": channels, "classes": classes}


def test_the_weights_count_in_the_id_and_are_never_needed_again(pool):
    publish()
    settings = {"model": SMALL, "epochs": 2, "exchange": {"name": "parameter-server", "users": 2}}
    first = bitmill.check(TINY | settings)["id"]
    assert not Path("runs").exists()
    publish(seed=1)
    stopped = train(stop_after_steps=5, **settings)
    whole = train(out="whole", **settings)
    assert first != stopped["id"] != bitmill.check(TINY | settings, ["model.pretrained=false"])["id"]

    shutil.rmtree("torch"), pretrained._fetched.clear()
    resumed = pool.train(2, **settings)
    assert outcome(resumed) == outcome(whole) and train(**settings) == resumed
    shutil.rmtree("runs/.pretrained")
    bitmill.export(resumed["run_dir"], "model.safetensors")
    assert bitmill.evaluate("model.safetensors")["test/top1"] == resumed["metrics"]["test/top1"]


def damage(file):
    content = file.read_bytes()
    file.write_bytes(content[:-100_000] + bytes(100_000))
    pretrained._fetched.clear()


def test_a_damaged_copy_is_fetched_again_or_refused():
    publish()
    settings = {"model": SMALL, "stop_after_steps": 1}
    first = train(**settings)
    [copy] = Path("runs/.pretrained").rglob("*.safetensors")
    whole = safetensors.torch.load(copy.read_bytes())
    damage(copy)
    assert train(**settings)["id"] == first["id"]
    torch.testing.assert_close(safetensors.torch.load(copy.read_bytes()), whole)
    damage(copy), shutil.rmtree("torch")
    with pytest.raises(InputError, match=r"Its copy, .*shufflenet_v2_x0_5\.safetensors, fails its check"):
        train(**settings)


def test_a_copy_without_a_hash_is_checked_against_the_runs_that_started_from_it():
    publish()
    settings = {"model": SMALL, "stop_after_steps": 1}
    first = train(**settings)
    [copy] = Path("runs/.pretrained").rglob("*.safetensors")
    published = pretrained._fetched.pop(SMALL["name"])
    as_released = safetensors.torch.save(published.tensors, {"about": json.dumps(published.about)})
    shutil.rmtree("torch")
    copy.write_bytes(as_released), damage(copy)
    with pytest.raises(InputError, match="fails its check"):
        train(**settings)
    copy.write_bytes(as_released)
    assert train(**settings)["id"] == first["id"]
    assert "sha256" in safetensors.safe_open(copy, "pt").metadata()


@pytest.mark.parametrize("name", ["timm/test_resnet.r160_in1k", "transformers/nobody/nothing"])
def test_without_a_network_or_a_cache_the_error_says_so(name):
    with pytest.raises(InputError, match=f"cannot fetch {name}, and no cache has it"):
        train(model={"name": name, "pretrained": True})


def test_their_normalization_applies_unless_the_user_gives_another():
    publish()
    data = write_photo_set()
    own = started(model=SMALL, data=data)[0].data
    assert (own.mean, own.std) == ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    assert started(model=SMALL, data=data | {"mean": [0.5]})[0].data.mean == (0.5,)
    assert started(model=SMALL)[0].data.mean == pytest.approx((0.449,))


@pytest.fixture
def restricted(monkeypatch):
    """A tiny model of timm's, published in a file under a non-commercial licence."""
    torch.save(timm.create_model("test_resnet").state_dict(), "published.pt")
    card = timm.models._registry._model_pretrained_cfgs["test_resnet"]
    for key, value in {"file": "published.pt", "license": "cc-by-nc-4.0", "crop_pct": 1.0}.items():
        monkeypatch.setattr(card, key, value)
    data = write_photo_set() | {"image_size": 32}
    return {"model": {"name": "timm/test_resnet", "pretrained": True}, "data": data, "epochs": 1}


ORIGIN = {
    "name": "timm/test_resnet.r160_in1k",
    "licence": "cc-by-nc-4.0",
    "url": "https://huggingface.co/timm/test_resnet.r160_in1k",
}


def test_their_origin_and_crop_follow_a_run_into_its_files_and_its_descendants(restricted):
    Path("first.yaml").write_text(json.dumps(TINY | restricted))
    child = restricted | {"model": "timm/test_resnet", "recipe": "post-training"}
    planned = bitmill.check(TINY | child | {"init_from": "first.yaml"})
    (console := Console(record=True, width=300)).begin_capture()
    show_description(console, planned)
    assert "cc-by-nc-4.0, which is non-commercial" in console.end_capture()

    first = bitmill.run("first.yaml", local=True)
    bitmill.export(first["run_dir"], "first.safetensors")
    bitmill.export(first["run_dir"], "first.onnx")
    assert Path("first.safetensors").stat().st_size == first["model_bytes"]
    assert bitmill.check("first.yaml")["model_bytes"] == first["model_bytes"]
    second = train(init_from="first.safetensors", **child)
    for about in (checkpoint(second), read_weights("first.onnx").about):
        assert (about["origin"], about["data"]["resize"]) == (ORIGIN, 32)
    assert planned["origin"] == first["origin"] == second["origin"] == ORIGIN
    assert sum("non-commercial" in each for each in second["notices"]) == 1

    untrained = train(**restricted | {"model": "timm/test_resnet"})
    bitmill.export(untrained["run_dir"], "untrained.safetensors")
    about = read_weights("untrained.safetensors").about
    assert "origin" not in about and "crop_pct" not in about["settings"]["data"]


def test_their_crop_applies_at_any_size_unless_the_user_gives_another(restricted):
    def resolved(**data):
        run = Planner(read_source(TINY | restricted | {"data": restricted["data"] | data}), "runs").resolve()
        return run.data.train.framing.resize, run.folder.id

    assert [resolved(**each)[0] for each in ({}, {"val_resize": 40}, {"crop_pct": 0.5})] == [32, 40, 64]
    assert resolved(crop_pct=None) == resolved(val_resize=None) != resolved()
    assert resolved(view="whole") == resolved(view="whole", crop_pct=None)
    run = train(**restricted)["run_dir"]
    assert Planner(read_source(run, ["data.image_size=64"]), "runs").resolve().data.train.framing.resize == 64
    loose = bitmill.evaluate(run, ["data.crop_pct=0.5"])["test/loss"]
    assert loose == bitmill.evaluate(run, ["data.val_resize=64"])["test/loss"]
    assert loose != bitmill.evaluate(run)["test/loss"]


def test_the_usual_crop_leaves_the_id_alone():
    publish()
    settings = TINY | {"model": SMALL, "data": write_photo_set() | {"image_size": 96}}
    assert Planner(read_source(settings), "runs").resolve().experiment.data.crop_pct is None


def test_what_an_earlier_release_stored_without_an_origin_gets_it(restricted):
    first = train(**restricted)
    published = pretrained._fetched.pop("timm/test_resnet")
    del published.about["origin"], published.about["crop_pct"]
    pretrained._write_copy(published, "timm/test_resnet", Path("runs"))
    Path("published.pt").unlink()
    assert train(**restricted)["id"] == first["id"]
    torch.save({key: each for key, each in checkpoint(first).items() if key != "origin"}, "earlier.pt")
    assert train(init_from="earlier.pt", **restricted)["origin"] == ORIGIN


@pytest.mark.parametrize(
    ("name", "licence", "crop_pct"),
    [
        ("timm/convnextv2_tiny", "cc-by-nc-4.0", 0.875),
        (RESNET, "apache-2.0", 0.95),
        ("torchvision/resnet50", None, 224 / 232),
        ("torchvision/vit_b_16.IMAGENET1K_SWAG_E2E_V1", "cc-by-nc-4.0", 1),
    ],
)
def test_the_libraries_tell_licences_and_crops_without_a_network(name, licence, crop_pct):
    facts = settings_of(TINY | {"model": name}).model.facts()
    assert (facts["origin"]["licence"], facts["crop_pct"]) == (licence, crop_pct)
    assert is_non_commercial(facts["origin"]) == (licence == "cc-by-nc-4.0")
    tagged = settings_of(TINY | {"model": facts["origin"]["name"]}).model
    assert tagged.pretrained and tagged.facts() == facts


def test_a_linear_head_takes_the_rest_of_the_weights(caplog):
    published, _ = publish("mobilenet_v3_small")
    model = {"name": "torchvision/mobilenet_v3_small", "pretrained": True, "head": "linear"}
    network = started(model=model, data=noise(32))[1]
    torch.testing.assert_close(network.features.state_dict(), published.features.state_dict())
    assert network.classifier[3].weight.shape == (1000, 576) and not caplog.records


def test_a_grey_image_gives_the_features_of_its_colour_copy():
    published, images = publish()[0], torch.randn(2, 1, 32, 32)
    network = started(model=SMALL, data=noise(32, channels=1))[1]
    torch.testing.assert_close(network(images), published(images.expand(-1, 3, -1, -1)))
    assert started(model=SMALL, data=noise(32, channels=5, classes=3))[1](
        torch.randn(2, 5, 32, 32)
    ).shape == (2, 3)


@pytest.mark.parametrize("recipe", ["binarized", "quantized", "simsiam", "linear-probe"])
def test_every_recipe_starts_from_them(recipe):
    published, _ = publish()
    chosen = small_recipe(recipe) | ({"order": "all"} if recipe == "binarized" else {})
    summary = train(model=SMALL, recipe=chosen, optimizer={"lr": 1e-12}, stop_after_steps=1)
    weight = checkpoint(summary)["weights"]["network.conv5.0.weight"]
    torch.testing.assert_close(weight, published.conv5[0].weight.detach(), atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("googlenet", {"transform_input": True, "init_weights": False}),
        ("mnasnet0_5", {}),
        ("densenet121", {}),
    ],
)
def test_torchvisions_published_files_give_its_outputs(name, options):
    published, file = publish(name, **options)
    state = published.state_dict()
    # Its DenseNets were published under older names.
    old = {
        key.replace("norm1.", "norm.1.").replace("conv2.", "conv.2.") if "denselayer" in key else key: each
        for key, each in state.items()
    }
    torch.save(old, file)
    images, model = torch.randn(2, 3, 64, 64), f"torchvision/{name}"
    normalized = {"mean": [0.5], "std": [0.5]}
    loaded = bitmill.load(file, {"model": model, "data": noise(64) | normalized}).network
    for network in (loaded, started(model={"name": model, "pretrained": True}, data=noise(64))[1]):
        torch.testing.assert_close(network(images), published(images), rtol=1e-4, atol=1e-6)


def test_a_googlenet_keeps_its_input_transform_in_its_checkpoints():
    publish("googlenet", init_weights=False)
    settings = {"data": noise(32, classes=3), "batch_size": 8, "epochs": 1}
    summary = train(model={"name": "torchvision/googlenet", "pretrained": True}, **settings)
    assert bitmill.load(summary["run_dir"]).network.transform_input
    assert started(model="torchvision/googlenet", init_from=summary["run_dir"], **settings)[1].transform_input
    assert not started(model="torchvision/googlenet", **settings)[1].transform_input


def test_timms_vit_weights_are_resampled_for_another_size():
    torch.save(timm.create_model("test_vit").state_dict(), "vit.pt")
    ours = started(model="timm/test_vit", init_from="vit.pt", data=noise(64))[1]
    theirs = timm.create_model(
        "test_vit", pretrained=True, pretrained_cfg_overlay={"file": "vit.pt"}, img_size=64
    )
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


def test_another_library_model_stays_pretrained_and_a_tag_asks_for_its_weights(caplog):
    assert settings_of(TINY | {"model": SMALL}, ["model=timm/resnet18"]).model.pretrained
    with pytest.raises(InputError, match="setting of torchvision/NAME and timm/NAME"):
        settings_of(TINY | {"model": {"name": "resnet18", "pretrained": True}})
    for name, is_pretrained in ((RESNET, True), ("timm/resnet18", False), ("transformers/a/v1.5", False)):
        assert settings_of(TINY | {"model": name}).model.pretrained == is_pretrained
    assert not settings_of(TINY | {"model": RESNET}, ["model=timm/resnet18"]).model.pretrained
    started(model={"name": "timm/test_resnet.r160_in1k", "pretrained": False})
    assert "starts untrained" in caplog.text


def test_a_configuration_that_asks_for_remote_code_is_refused():
    config = '{"model_type": "mine", "auto_map": {"AutoModel": "evil.Model"}}'
    with pytest.raises(InputError, match="needs code from its repository"):
        train(model={"name": "transformers/someone/model", "config": config})


@needs(RESNET)
def test_timms_real_weights_give_timms_outputs():
    experiment, network = started(model={"name": RESNET, "pretrained": True}, data=noise(64))
    images = torch.randn(2, 3, 64, 64)
    torch.testing.assert_close(
        network(images), timm.create_model(RESNET.partition("/")[2], pretrained=True).eval()(images)
    )
    photos = started(model={"name": RESNET, "pretrained": True}, data=write_photo_set())[0].data
    assert (experiment.data.mean, photos.interpolation) == ((0.485, 0.456, 0.406), "bicubic")


@needs(DINO)
def test_a_real_transformers_backbone_is_probed_and_exported():
    import transformers

    settings = {
        "model": {"name": f"transformers/{DINO}", "pretrained": True},
        "data": write_photo_set() | {"image_size": 28},
    }
    summary = train(
        recipe="linear-probe", batch_size=4, epochs=1, optimizer={"name": "adam", "lr": 0.01}, **settings
    )
    assert summary["metrics"]["test/top1"] == 100
    pretrained._fetched.clear()
    assert bitmill.run(summary["run_dir"], local=True) == summary
    bitmill.export(summary["run_dir"], "model.safetensors")
    ours, theirs = bitmill.load("model.safetensors"), transformers.AutoModel.from_pretrained(DINO).eval()
    assert ours.predict(["photos/test/b/0.jpg"])[0]["class"] == "b"
    images = torch.randn(2, 3, 28, 28)
    torch.testing.assert_close(
        ours.network.model.dinov2(images).last_hidden_state, theirs(images).last_hidden_state
    )


def test_another_programs_numbered_classes_can_be_put_in_order(caplog):
    """Its one layer reads each class from the image's brightness."""
    for number in range(12):
        save(f"photos/{number}/0.png", Image.new("L", (4, 4), 20 * number))
    layer = nn.Linear(16, 12)
    layer.weight.data, layer.bias.data = (
        torch.arange(12.0)[:, None].expand(12, 16) / 16,
        -(torch.arange(12.0) ** 2) / 2,
    )
    torch.save(nn.Sequential(nn.Flatten(), layer).state_dict(), "theirs.pt")
    Path("net.py").write_text(
        "from torch import nn\ndef build(): return nn.Sequential(nn.Flatten(), nn.Linear(16, 12))"
    )
    data = {
        "name": "folder",
        "root": "photos",
        "image_size": 4,
        "channels": 1,
        "loader_workers": 0,
        "mean": [0],
        "std": [20 / 255],
    }
    scores = bitmill.evaluate("theirs.pt", {"model": "net.py:build", "data": data})
    assert scores["test/top1"] < 20 and "set data.class_order=number" in caplog.text
    assert (
        bitmill.evaluate("theirs.pt", {"model": "net.py:build", "data": data | {"class_order": "number"}})[
            "test/top1"
        ]
        == 100
    )
