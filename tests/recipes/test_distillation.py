import shutil
from functools import partial
from pathlib import Path

import pytest
import torch
from torch.nn import functional

import bitmill
from bitmill.config.yaml_text import to_yaml
from bitmill.data.images import CPU
from bitmill.recipes.distillation import Distillation
from bitmill.weights.teacher import read_teacher
from support import experiments
from support.experiments import (
    TINY,
    assert_resumes_exactly,
    checkpoint,
    outcome,
    settings_of,
    small_recipe,
    train,
    write,
)
from support.photos import write_classes

PLUGIN = """
    from torch.nn.functional import cross_entropy

    class Plain:
        def loss(self, network, images, labels):
            return cross_entropy(network(images), labels)
"""


@pytest.fixture(scope="module")
def teacher(tmp_path_factory):
    data = {"name": "digits", "val_size": 50, "mean": [0.1], "std": [0.9]}
    return train(tmp_path_factory.mktemp("teacher"), model="cnn", data=data, optimizer="adam", epochs=1)[
        "run_dir"
    ]


def test_the_loss_is_hintons_on_the_teachers_own_inputs(teacher):
    data, generator = settings_of(TINY).load_data(), torch.manual_seed(0)
    pixels, logits = (
        torch.rand(5, 1, 8, 8, generator=generator) * 255,
        torch.randn(5, 10, generator=generator),
    )
    model = bitmill.load(teacher)
    soft = (model.network(model.normalization(pixels)) / 4).softmax(1)
    expected = (
        0.7 * 2 + 0.3 * 16 * (soft * (soft.log() - functional.log_softmax(logits / 4, 1))).sum(1).mean()
    )
    ours = read_teacher(Path(teacher)).for_student(data, Distillation(weight=0.3, temperature=4.0), CPU)
    assert float(ours.loss(torch.tensor(2.0), data.normalization(pixels), logits)) == pytest.approx(
        expected.item(), rel=1e-4
    )


@pytest.mark.parametrize("recipe", ["supervised", "binarized", "quantized", "linear-probe"])
def test_it_changes_the_run_and_is_neither_saved_nor_exported(teacher, recipe):
    alone, taught = (train(recipe=small_recipe(recipe), teacher=each, epochs=2) for each in (None, teacher))
    assert alone["id"] != taught["id"] and alone["weights_sha256"] != taught["weights_sha256"]
    assert checkpoint(alone)["weights"].keys() == checkpoint(taught)["weights"].keys()
    assert (alone["model_bytes"], alone["metrics"]["bytes/up"]) == (
        taught["model_bytes"],
        taught["metrics"]["bytes/up"],
    )


def test_a_plugins_loss_takes_it_too(teacher):
    plugin = train(recipe=f"{write('r.py', PLUGIN)}:Plain", teacher=teacher)
    assert plugin["weights_sha256"] == train(teacher=teacher)["weights_sha256"]


def test_it_resumes_exactly_on_two_workers(teacher, pool):
    settings = {"teacher": teacher, "recipe": {"name": "supervised", "mixup": 0.2}, "ema": 0.9}
    assert_resumes_exactly(lambda **more: pool.train(2, **more), **settings)


def test_its_weights_count_and_its_path_does_not(teacher):
    shutil.copytree(teacher, "copy/of/it")
    train = partial(experiments.train, epochs=1)
    summary = train(teacher="copy/of/it")
    bitmill.export(teacher, "t.safetensors")
    assert (
        train(teacher=teacher)["id"] == summary["id"] == train(teacher=f"{teacher}/checkpoints/best.pt")["id"]
    )
    assert train(teacher="t.safetensors")["weights_sha256"] == summary["weights_sha256"]
    others = train(teacher=summary["run_dir"]), train(teacher=teacher, distillation={"temperature": 2})
    assert len({summary["id"], *(each["id"] for each in others)}) == 3
    assert train(distillation={"temperature": 2})["id"] == train()["id"]
    shutil.rmtree("copy")
    assert bitmill.evaluate(summary["run_dir"])["test/top1"] == summary["metrics"]["test/top1"]


def test_experiment_files_are_trained_first():
    files = {
        key: write(f"{key}.yaml", to_yaml(TINY | {"seed": seed}))
        for seed, key in enumerate(("init_from", "teacher"), 1)
    }
    assert bitmill.check(TINY | {"teacher": files["teacher"]})["waits_for"].endswith("teacher.yaml")
    summary = train(**files)
    runs = {key: bitmill.run(file, local=True)["run_dir"] for key, file in files.items()}
    assert outcome(summary) == outcome(train("again", **runs))


def test_classes_go_by_name_and_images_are_resized():
    root = write_classes("photos", count=14)[0].parents[1]
    data = {"name": "folder", "root": str(root), "image_size": 16}
    wide = train(data=data, batch_size=4, epochs=1)["run_dir"]
    names = bitmill.load(wide).classes
    shutil.copytree(root, "other")
    Path("other", names[0]).rename("other/zebra")
    with pytest.raises(bitmill.InputError, match="teacher: does not know the class 'zebra'"):
        train(data=data | {"root": "other"}, batch_size=4, teacher=wide)
    fewer = settings_of(TINY | {"data": data | {"image_size": 8}}).load_data()
    fewer = type(fewer)(**vars(fewer) | {"classes": names[::-1]})
    ours, images = read_teacher(Path(wide)).for_student(fewer, Distillation(), CPU), torch.zeros(2, 3, 8, 8)
    model = bitmill.load(wide)
    pixels = fewer.normalization.undo(torch.zeros(2, 3, 16, 16))
    torch.testing.assert_close(ours.logits(images), model.network(model.normalization(pixels)).flip(1))


def test_what_cannot_teach_or_learn_is_refused(teacher):
    torch.save({"weight": torch.zeros(1)}, "foreign.pt")
    for settings, part in (
        ({"teacher": teacher, "recipe": "simsiam"}, "has no logits"),
        ({"teacher": teacher, "recipe": "post-training"}, "trains nothing"),
        ({"teacher": train(recipe=small_recipe("simsiam"), epochs=1)["run_dir"]}, "gives features"),
        ({"teacher": "foreign.pt"}, "not from bitmill. Name a run folder"),
        ({"teacher": "absent"}, "teacher: there is no run folder"),
    ):
        with pytest.raises(bitmill.InputError, match=part):
            train(**settings)


def test_images_that_the_teacher_trained_on_do_not_validate(teacher):
    summary = train(teacher=teacher, data=TINY["data"] | {"val_size": 200}, epochs=1)
    assert summary["best"]["val/count"] == 50 and "teacher have not met" in summary["notices"][0]
