"""Tiny random models in a cache of Hugging Face's, each with its real image processor."""

import json
from pathlib import Path

import huggingface_hub
import pytest
import torch
from PIL import Image

import bitmill
from bitmill import InputError
from bitmill.models.hugging_face import Transformers
from bitmill.weights import pretrained
from support.experiments import train
from support.photos import write_photo_set

transformers = pytest.importorskip("transformers")

VIT = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
VISION = VIT | {"image_size": 32, "patch_size": 8}
CONFIGS = {
    "mobilevit": {"hidden_sizes": [8, 8, 8], "neck_hidden_sizes": [8] * 7, "initializer_range": 0.3},
    "efficientnet": {"width_coefficient": 0.1, "depth_coefficient": 0.1, "hidden_dim": 128},
    "clip": {"vision_config": VISION, "text_config": VIT},
    "siglip": {"vision_config": VISION, "text_config": VIT},
    "deit": VISION | {"num_hidden_layers": 2},
}
PROCESSORS = {
    "mobilevit": ("MobileViT", {}),
    "efficientnet": ("EfficientNet", {"rescale_offset": True, "rescale_factor": 1 / 127.5}),
    "clip": ("CLIP", {}),
    "siglip": ("Siglip", {}),
    "deit": ("DeiT", {}),
}


@pytest.fixture(autouse=True)
def _own_cache(monkeypatch, tmp_path):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    pretrained._fetched.clear()


def publish(kind):
    config = transformers.AutoConfig.for_model(kind, num_labels=3, architectures=[], **CONFIGS[kind])
    torch.manual_seed(0)
    model = transformers.AutoModelForImageClassification.from_config(config).eval()
    name, options = PROCESSORS[kind]
    processor = getattr(transformers, f"{name}ImageProcessor")(**options)
    folder = Path("hub", f"models--tiny--{kind}")
    for each in (model, processor):
        each.save_pretrained(folder / "snapshots" / ("0" * 40))
    (folder / "refs").mkdir()
    (folder / "refs/main").write_text("0" * 40)
    return model, processor


def started(kind, **data):
    """The network as its first step gets it."""
    model = {"name": f"transformers/tiny/{kind}", "pretrained": True}
    data = write_photo_set() | {"image_size": 32, "val_resize": 32} | data
    return bitmill.load(train(model=model, data=data, recipe="logistic-probe")["run_dir"])


def first_convolution(network, images):
    outputs, layer = [], next(each for each in network.modules() if isinstance(each, torch.nn.Conv2d))
    with layer.register_forward_hook(lambda *call: outputs.append(call[2])):
        network(images)
    return outputs[0]


@pytest.mark.parametrize("kind", ["mobilevit", "efficientnet", "clip", "deit"])
def test_a_model_sees_a_photo_as_after_its_own_processor(kind):
    (theirs, processor), ours = publish(kind), started(kind)
    photo = Image.new("RGB", (32, 32), (200, 90, 10))
    inputs = processor(photo, do_resize=False, do_center_crop=False, return_tensors="pt")["pixel_values"]
    got = first_convolution(ours.network, ours.prepare(photo))
    torch.testing.assert_close(got, first_convolution(theirs, inputs), atol=1e-4, rtol=1e-4)
    if kind == "clip":  # To the last digit, since they count in the id.
        assert ours.normalization.mean == tuple(processor.image_mean)


@pytest.mark.parametrize("kind", ["clip", "siglip"])
def test_models_of_images_and_text_take_grey_images_of_another_size(kind):
    theirs, _ = publish(kind)
    ours, images = started(kind, channels=1, image_size=16, val_resize=16), torch.randn(2, 1, 16, 16)
    got = ours.network.model.vision_model(images, interpolate_pos_encoding=True)
    expected = theirs.vision_model(images.expand(-1, 3, -1, -1), interpolate_pos_encoding=True)
    torch.testing.assert_close(got.last_hidden_state, expected.last_hidden_state, atol=1e-4, rtol=1e-4)


def test_the_first_blocks_are_kept_and_the_card_tells_the_licence():
    theirs, _ = publish("deit")
    [snapshot] = Path("hub").glob("*/snapshots/*")
    (snapshot / "README.md").write_text("---\nlicense: other\nlicense_name: research-only\n---\n")
    model = {"name": "transformers/tiny/deit", "pretrained": True, "stages": 1}
    summary = train(model=model, data=write_photo_set() | {"image_size": 32}, recipe="logistic-probe")
    assert summary["origin"]["licence"] == "research-only" and "non-commercial" in summary["notices"][-1]
    images = torch.randn(2, 3, 32, 32)
    first = theirs.deit(images, output_hidden_states=True).hidden_states[1]
    ours = bitmill.load(summary["run_dir"]).network.model.deit(images).last_hidden_state
    torch.testing.assert_close(ours, theirs.deit.layernorm(first))


def test_stages_of_unlike_blocks_are_refused():
    model = Transformers(member="tiny/resnet", config=json.dumps({"model_type": "resnet"}), stages=2)
    with torch.device("meta"), pytest.raises(InputError, match="blocks are all alike"):
        model.build((3, 64, 64), 3)


def test_a_kind_that_ignores_num_channels_is_built_for_grey():
    model = Transformers(member="tiny/textnet", config=json.dumps({"model_type": "textnet"}))
    with torch.device("meta"):
        assert model.build((1, 64, 64), 3).eval()(torch.zeros(2, 1, 64, 64)).shape == (2, 3)
