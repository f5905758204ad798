"""`model: mine.onnx`."""

import gzip
import shutil
from pathlib import Path

import onnx
import pytest
import timm
import torch
from onnxruntime.quantization import quantize_dynamic
from torch import nn

import bitmill
from bitmill.config.errors import InputError
from bitmill.config.sources import read_source
from bitmill.inference.onnx_import import network as imported
from bitmill.lowbit.wiring import wiring_of
from bitmill.planning.planner import Planner
from bitmill.weights.own_onnx import open_classifier
from support.experiments import TINY, checkpoint, outcome, settings_of, train, write
from support.onnx_files import Around, network, outputs_in_onnxruntime, write_onnx

DATA = TINY["data"] | {"mean": [0.3], "std": [0.4]}
OWN = {"model": "mine.onnx", "epochs": 0, "data": DATA}
ANY_BATCH = {"input_names": ["x"], "dynamic_axes": {"x": {0: "batch"}}}
IMAGES = torch.randn(5, 1, 8, 8, generator=torch.Generator().manual_seed(1))


def built(file, shape=(1, 8, 8), classes=10):
    model = settings_of(TINY | {"model": file}).model
    model.require_torch(shape, classes)
    return model.build(shape, classes).eval()


def assert_same_answers(logits, expected):
    torch.testing.assert_close(logits.log_softmax(1), expected.log_softmax(1), rtol=0, atol=1e-4)


@pytest.mark.parametrize(
    ("around", "options"),
    [
        ({}, {"opset_version": 11}),
        ({"after": lambda x: x.softmax(1)}, {"opset_version": 13, **ANY_BATCH}),
        ({"after": lambda x: x.exp() / x.exp().sum(1, keepdim=True)}, {"shape": (3, 1, 8, 8)}),
        ({"after": lambda x: x.sigmoid()[..., None, None]}, {"opset_version": 17}),
        ({"before": lambda x: x.permute(0, 3, 1, 2)}, {"shape": (1, 8, 8, 1), "opset_version": 20}),
        ({"after": lambda x: (x, x.argmax(1))}, ANY_BATCH),
        ({}, {"dynamo": True, "external_data": True, "opset_version": 21}),
    ],
)
def test_files_as_people_have_them_give_the_logits(around, options):
    file, expected = write_onnx(Around(network(), **around), **options), network()(IMAGES)
    assert_same_answers(open_classifier(Path(file))(IMAGES), expected)
    assert_same_answers(built(file)(IMAGES), expected)


@pytest.mark.parametrize("last", [torch.sigmoid, torch.flatten])
def test_a_single_output_tells_two_classes_apart(last):
    file, logit = write_onnx(Around(network(classes=1), after=last)), network(classes=1)(IMAGES)
    for each in (open_classifier(Path(file)), built(file, classes=2)):
        torch.testing.assert_close(each(IMAGES).softmax(1)[:, 1:], logit.sigmoid())


def test_a_transformer_is_rounded_and_exported():
    sizes = {"img_size": 8, "patch_size": 4, "embed_dim": 12, "depth": 1, "in_chans": 1, "num_classes": 10}
    write_onnx(timm.create_model("vit_tiny_patch16_224", **sizes), **ANY_BATCH)
    rounded = train(**OWN, recipe={"name": "post-training", "bits": 8})
    assert bitmill.export(rounded["run_dir"], "small.onnx")["check"]["agreeing"] >= 48


def test_it_is_scored_shrunk_and_fine_tuned_and_its_runs_need_no_original():
    write_onnx(network())
    scored = train(**OWN)
    data = settings_of(TINY | OWN).load_data()
    right = network()(data.normalization(data.test.images)).argmax(1) == data.test.labels
    assert scored["metrics"]["test/top1"] == pytest.approx(100 * right.float().mean())
    assert settings_of(TINY | OWN).own_onnx == Path("mine.onnx").absolute()
    assert settings_of(TINY | OWN | {"epochs": 1}).own_onnx is None
    assert any("Nothing records which images" in each for each in scored["notices"])
    tuned = train(**OWN | {"epochs": 3})
    assert tuned["metrics"]["test/top1"] > scored["metrics"]["test/top1"] + 20
    recipe = {"name": "post-training", "max_download_bytes": 4000}
    rounded = train(**OWN, recipe=recipe, init_from=tuned["run_dir"])
    assert rounded["metrics"]["test/source_top1"] == tuned["metrics"]["test/top1"]

    Path("mine.onnx").rename("elsewhere.onnx")
    assert bitmill.run(scored["run_dir"], local=True)["id"] == scored["id"]
    assert bitmill.export(rounded["run_dir"], "small.onnx.gz")["bytes"] <= 4000
    bitmill.export(rounded["run_dir"], "small.safetensors")
    shutil.rmtree("runs")
    assert bitmill.evaluate("small.onnx.gz")["test/top1"] == rounded["metrics"]["test/top1"]
    with pytest.raises(InputError, match="lacks the graph"):
        bitmill.evaluate("small.safetensors")
    packed = bitmill.evaluate("small.safetensors", ["model=elsewhere.onnx"])
    assert packed["test/top1"] == rounded["metrics"]["test/top1"]


def test_its_bits_are_chosen_to_fit_a_size():
    write_onnx(network())
    fitted = train(**OWN, recipe={"name": "post-training", "max_bytes": 5800})
    assert bitmill.export(fitted["run_dir"], "small.onnx")["bytes"] <= 5800
    assert min(fitted["chosen_bits"].values()) < 8


def test_its_convolutions_can_run_on_integers():
    layers = (nn.Conv2d(1, 8, 3), nn.ReLU6(), nn.MaxPool2d(2), nn.Conv2d(8, 8, 3), nn.ReLU(), nn.Flatten())
    write_onnx(nn.Sequential(*layers, nn.Linear(8, 10)))
    assert wiring_of(built("mine.onnx"), IMAGES).chained == {"conv1", "conv2"}
    rounded = train(**OWN, recipe={"name": "post-training", "bits": 7, "activation_bits": 7})
    assert "conv2" in bitmill.export(rounded["run_dir"], "small.onnx")["integer_layers"]


@pytest.mark.ray
def test_workers_read_it(address):
    write_onnx(network())
    tuned = bitmill.run(TINY | OWN | {"epochs": 1, "workers": 2}, address=address)
    assert outcome(tuned) == outcome(train("alone", **OWN | {"epochs": 1, "workers": 2}))


def test_its_content_counts_and_not_its_path_or_packing():
    def id_of(experiment):
        return Planner(read_source(experiment), "runs", local=True).resolve().folder.id

    first = id_of(TINY | OWN | {"model": write_onnx(network())})
    write("other/my.yaml", str(TINY | OWN | {"model": "Mine.ONNX.gz"}))
    Path("other/Mine.ONNX.gz").write_bytes(gzip.compress(Path("mine.onnx").read_bytes()))
    assert id_of("other/my.yaml") == first
    write_onnx(Around(network(), after=torch.neg))
    assert id_of(TINY | OWN) != first


def test_weights_beside_the_file_go_into_the_run():
    model = onnx.load(write_onnx(network()))
    onnx.save(model, "mine.onnx", save_as_external_data=True, location="mine.onnx.data", size_threshold=0)
    scored = train(**OWN)
    Path("mine.onnx.data").unlink()
    assert bitmill.run(scored["run_dir"], local=True)["id"] == scored["id"]
    shutil.copy("mine.onnx", "parted.onnx")
    with pytest.raises(InputError, match=r"keeps its weights in another file.*mine\.onnx\.data"):
        train(**OWN | {"model": "parted.onnx"})


@pytest.mark.parametrize("is_quantized", [True, False])
def test_a_file_without_an_equal_in_torch_is_still_scored_and_teaches(is_quantized, monkeypatch):
    write_onnx(network(), opset_version=17 + is_quantized)
    if is_quantized:
        quantize_dynamic("mine.onnx", "mine.onnx", op_types_to_quantize=["MatMul"])
    else:
        monkeypatch.setattr(imported, "_clip", lambda x, *bounds: x)
    planner = Planner(read_source(TINY | OWN), "runs", local=True)
    planner.expect(baseline := planner.plan())
    student = {"model": "cnn", "epochs": 1, "teacher": str(baseline.folder.path), "data.image_size": 12}
    assert planner.plan(read_source({}, student).overrides).is_provisional

    scored, data = train(**OWN), settings_of(TINY | OWN).load_data()
    images = data.normalization(data.test.images)
    answers = torch.cat([outputs_in_onnxruntime("mine.onnx", each) for each in images.split(1)]).argmax(1)
    assert scored["metrics"]["test/top1"] == pytest.approx(100 * (answers == data.test.labels).float().mean())
    assert scored["model_bytes"] >= Path("mine.onnx").stat().st_size
    assert bitmill.check(TINY | OWN, local=True)["parameters"] == 0
    assert bitmill.run(TINY | OWN, student, local=True)["settings"]["teacher"]
    cause = "quantized already" if is_quantized else "differ from onnxruntime's"
    for changes in ({"recipe": "post-training"}, {"epochs": 1}):
        with pytest.raises(InputError, match=cause):
            bitmill.check(TINY | OWN | changes, local=True)
    with pytest.raises(InputError, match=cause):
        bitmill.export(scored["run_dir"], "again.onnx")


def test_an_export_of_bitmills_brings_what_it_knows():
    source = train(model="cnn", epochs=2)
    recipe = {"name": "post-training", "bits": 4, "activation_bits": 32}
    rounded = train(model="cnn", recipe=recipe, init_from=source["run_dir"])
    scored = train(model=bitmill.export(rounded["run_dir"], "ours.onnx.gz")["file"], epochs=0)
    assert scored["metrics"]["test/top1"] == rounded["metrics"]["test/top1"] and not scored["notices"]
    assert checkpoint(scored)["data"]["mean"] == checkpoint(source)["data"]["mean"]
    assert built("ours.onnx.gz").conv1.weight.shape == (16, 1, 3, 3)


@pytest.mark.parametrize(
    ("make", "problem"),
    [
        (lambda: None, "there is no file"),
        (lambda: write("mine.onnx", "version https://git-lfs.github.com/spec/v1"), "no ONNX file"),
        (lambda: write_onnx(Around(network(), before=torch.add), inputs=2), "must have one input"),
        (lambda: write_onnx(Around(network(), after=lambda x: x.view(1, 2, 5))), "is no classifier"),
        (lambda: write_onnx(Around(network(), after=lambda x: x.argmax(1))), "first output is int64"),
        (lambda: write_onnx(network(classes=7)), "tells 7 classes apart, and the data has 10"),
        (lambda: write_onnx(network(), shape=(1, 1, 16, 16)), "Set data.image_size=16"),
        (lambda: write_onnx(nn.Linear(64, 10), shape=(1, 64)), "four dimensions"),
    ],
)
def test_what_does_not_fit_is_refused(make, problem):
    make()
    with pytest.raises(InputError, match=f"model: .*{problem}"):
        train(**OWN)
    assert not Path("runs/tiny").exists()


def test_its_normalisation_is_never_guessed():
    with pytest.raises(InputError, match=r"data\.mean: is required"):
        train(model=write_onnx(network()), recipe="post-training")
