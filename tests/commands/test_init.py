"""From a folder of photos to a model and its results by class."""

import json
import shutil
from pathlib import Path

import pytest
from sklearn import metrics
from typer.testing import CliRunner

import bitmill
from bitmill.cli.main import app
from support.experiments import settings_of, train, write
from support.photos import NO_LOADER, save, write_classes, write_photo_set


def invoke(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    return result


def test_its_file_trains_untouched_and_moves_with_the_photos():
    (
        write_classes("project/my: photos #1/train", "ab", 12),
        write_classes("project/my: photos #1/train", "c", 3),
    )
    write_classes("project/my: photos #1/val", count=3)
    shown = invoke("init", "project/my: photos #1", "-o", "project/my.yaml", "--scratch").stdout
    assert "3 classes, with 22 training, 5 validation and 9 test images" in shown and "imbalanced" in shown
    assert "by about 37.2 points for the validation images to tell them apart, and by 27.7 for" in shown
    shutil.move("project", "moved")
    summary = bitmill.run("moved/my.yaml", ["epochs=20", "threads=1", NO_LOADER], local=True)
    assert (summary["validation"], summary["metrics"]["test/top1"], summary["warnings"]) == (
        "held-out",
        100,
        [],
    )


def test_it_takes_pretrained_weights_and_the_users_columns_and_replaces_nothing():
    rows = [f"{save(f'photos/{number}.jpg').name},x,{'ab'[number % 2]}" for number in range(30)]
    write("photos/labels.csv", "\n".join(["file,shop,kind", *rows]))
    with pytest.raises(bitmill.InputError, match="label_column"):
        bitmill.init("photos", "my.yaml")
    found = bitmill.init("photos", "my.yaml", ["data.label_column=kind"])
    settings = settings_of("my.yaml")
    assert (
        settings.model.pretrained and settings.data.label_column == "kind" and settings.data.image_size == 64
    )
    assert found["counts"]["val"] == {"a": 2, "b": 2} and len(settings.load_data().train) == 23
    other = bitmill.init(
        "photos", "o.yaml", ["data.label_column=3", "data.image_size=16", "data.augment.crop_padding=1"]
    )
    assert other["settings"]["data"]["val_resize"] == 16
    assert other["settings"]["data"]["augment"] == {"min_area": 0.7, "flip": False, "crop_padding": 1}
    with pytest.raises(bitmill.InputError, match="exists"):
        bitmill.init("photos", "my.yaml")
    with pytest.raises(bitmill.InputError, match="only settings under data"):
        bitmill.init("photos", "other.yaml", ["epochs=1"])


def test_results_by_class_are_those_of_scikit_learn():
    summary = train(epochs=1)
    model, test = bitmill.load(summary["run_dir"]), settings_of(summary["run_dir"]).load_data().test
    truth, predicted = test.labels, model.network(model.normalization(test.images)).argmax(1)
    found = json.loads(invoke("eval", summary["run_dir"], "--per-class", "--json").stdout)
    assert found["confusion"] == metrics.confusion_matrix(truth, predicted).tolist()
    recalls = 100 * metrics.recall_score(truth, predicted, average=None)
    assert [each["recall"] for each in found["per_class"]] == pytest.approx(recalls)
    precisions = 100 * metrics.precision_score(truth, predicted, average=None, zero_division=0)
    assert [each["precision"] or 0 for each in found["per_class"]] == pytest.approx(precisions)
    balanced = 100 * metrics.balanced_accuracy_score(truth, predicted)
    assert found["test/balanced_top1"] == summary["metrics"]["test/balanced_top1"] == pytest.approx(balanced)


def test_escape_characters_in_names_are_shown_as_text():
    write_classes("photos", ["a\x1b[2J", "b\x9b1m"], count=10)
    results = [invoke("init", "photos", "-o", "my.yaml", "--scratch", NO_LOADER)]
    Path("my.yaml").write_text(Path("my.yaml").read_text() + 'sweep: {variants: {"x\\e[31m": {}}}')
    results.append(invoke("sweep", "my.yaml", "epochs=6", "threads=1", "--local"))
    [run] = Path("runs/my").glob("*/summary.json")
    results += [
        invoke("eval", run.parent, "--per-class"),
        invoke("predict", run.parent, "photos"),
        invoke("report"),
    ]
    for result in results:
        assert "\\x1b" in result.output and not {"\x1b", "\x9b"} & set(result.output)


def test_an_export_holds_no_path_and_its_size_ignores_where_the_photos_are():
    data = write_photo_set()
    shutil.copytree("photos", "somewhere/else/entirely")
    here, there = (
        train(out=root[0], data=data | {"root": root}, batch_size=8, epochs=1)
        for root in ("photos", "somewhere/else/entirely")
    )
    assert (
        here["model_bytes"]
        == there["model_bytes"]
        == bitmill.export(there["run_dir"], "m.safetensors")["bytes"]
    )
    assert str(Path.cwd()).encode() not in Path("m.safetensors").read_bytes()
    assert bitmill.evaluate("m.safetensors", ["data.root=photos", NO_LOADER])["test/loss"] == pytest.approx(
        here["metrics"]["test/loss"]
    )


def test_a_no_break_space_after_a_key_is_named():
    for text in ("data: digits\nepochs:\u00a03", "data: digits\noptimizer: {name: sgd, lr:\u00a01}"):
        with pytest.raises(bitmill.InputError, match=r"e\.yaml:2: has a no-break"):
            settings_of(write("e.yaml", text))
