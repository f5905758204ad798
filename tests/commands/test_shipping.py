"""`export` with `--input pixels`, `--qdq` and `--card`, and what it says of budgets."""

import gzip
import runpy
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from huggingface_hub import ModelCard
from markdown_it import MarkdownIt
from PIL import Image
from typer.testing import CliRunner

import bitmill
from bitmill.cli.main import app
from bitmill.deployment.card import write_card
from bitmill.inference import timing
from bitmill.lowbit.packed import read_packed
from bitmill.weights.reader import read_weights
from support.experiments import checkpoint, small_recipe, train, untimed, write
from support.photos import COLOURS, picture, save, write_classes, write_photo_set

NAMES = {"a": "<img src=x> *a* | `b`", "b": "[b](c) & \\", "c": "--- # 'c\""}


def command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def photo_run(**settings):
    """Its classes have awkward names, and its photos are large enough to be halved as they are decoded."""
    for number, (split, count) in enumerate((("train", 8), ("val", 3), ("test", 2))):
        for place, (name, colour) in enumerate(count * [*COLOURS.items()]):
            photo = picture(100 * number + place, colour, (50, 41))
            save(Path("photos", split, NAMES[name], f"{place}.jpg"), photo)
    data = {"name": "folder", "root": "photos", "image_size": 16, "loader_workers": 0}
    return train(**{"data": data, "batch_size": 8, "epochs": 1} | settings)


def rounded(summary, **recipe):
    recipe = {"name": "post-training", "activation_bits": 32, "calibration_images": 24} | recipe
    data = checkpoint(summary)["experiment"]["data"]
    return train(data=data, recipe=recipe, init_from=summary["run_dir"])["run_dir"]


def card_of(file):
    """Its front matter, its table's rows as they are shown, its Python, and all its text."""
    card = ModelCard.load(file)
    tokens = MarkdownIt().enable("table").parse(card.text)
    cells = [tokens[place + 1].children for place, each in enumerate(tokens) if each.type == "td_open"]
    assert {part.type for cell in cells for part in cell} <= {"text"}
    shown, width = (
        ["".join(part.content for part in cell) for cell in cells],
        sum(t.type == "th_open" for t in tokens),
    )
    rows = [shown[start : start + width] for start in range(0, len(shown), width or 1)]
    python = [each.content for each in tokens if each.info == "python"]
    return card.data, rows, "".join(python), card.text


def test_a_file_that_takes_pixels_answers_as_predict_and_serves_every_command(monkeypatch, capsys):
    summary = photo_run()
    run = rounded(summary)
    shown = command("export", run, "-o", "out/m.onnx.gz", "--input", "pixels", "--card").stdout
    assert "small, but computes in float" in shown and "Stayed float" not in shown
    assert "predict's class for 9 of 9" in shown and "card is out/README.md" in shown
    plain = bitmill.export(run, "plain.onnx")
    assert (plain["float_layers"], len(plain["notices"])) == ({}, 1)

    session = onnxruntime.InferenceSession(gzip.decompress(Path("out/m.onnx.gz").read_bytes()))
    model = bitmill.load("out/m.onnx.gz")
    predictions = model.predict("photos/test")
    assert predictions == bitmill.load("plain.onnx").predict("photos/test")
    for each in predictions:
        [probabilities] = session.run(None, {"pixels": np.asarray(Image.open(each["image"]))})
        assert model.classes[probabilities.argmax()] == each["class"]
        assert probabilities.max() == pytest.approx(each["probability"], abs=0.02)
    scores, same = (
        untimed(bitmill.evaluate(file, ["data.root=photos"], per_class=True))
        for file in ("out/m.onnx.gz", "plain.onnx")
    )
    assert scores == same
    monkeypatch.setattr(timing, "_MOST_ROUNDS", 1)
    assert bitmill.bench("out/m.onnx.gz", batch=2)[0]["bytes"] == Path("out/m.onnx.gz").stat().st_size
    taught = [checkpoint(photo_run(teacher=file))["weights"] for file in ("out/m.onnx.gz", "plain.onnx")]
    torch.testing.assert_close(*taught, atol=0, rtol=0)

    facts, rows, python, text = card_of("out/README.md")
    assert facts.pipeline_tag == "image-classification" and facts.license is None
    assert facts.eval_results[0].metric_value == round(scores["test/top1"], 2)
    for row, each in zip(rows, scores["per_class"], strict=True):
        assert row[1] == each["class"] and row[2].startswith(f"{each['recall']:.1f}% (") and "of 2)" in row[2]
    assert "24 training, 9 validation and 6 test images" in text and "```js" in text
    assert str(Path.cwd()) not in text and "too high" not in text
    shutil.copy(predictions[0]["image"], "out/photo.jpg")
    monkeypatch.chdir("out")
    runpy.run_path(write("use.py", python))
    assert capsys.readouterr().out.startswith(predictions[0]["class"])


def test_a_budget_holds_with_pixels_and_a_file_over_it_is_named(caplog):
    summary = photo_run()
    run = rounded(summary, activation_bits=8, max_bytes="150kB")
    within = bitmill.export(run, "m.onnx", input="pixels")
    assert within["bytes"] <= 150_000 and "max_bytes" not in caplog.text
    result = bitmill.export(run, "m.onnx", qdq=True)
    assert result["bytes"] < result["float_bytes"] / 3.5 and result["check"]["agreeing"] == 9
    assert f"has {result['bytes']:,} bytes, and its run's max_bytes is 150,000." in caplog.text
    run = rounded(summary, max_download_bytes="60kB")
    assert bitmill.export(run, "m.onnx.gz", input="pixels")["bytes"] <= 60_000
    assert "max_download_bytes" not in caplog.text
    bitmill.export(run, "m.safetensors")
    assert "max_download_bytes is 60,000. That budget is for a .onnx.gz file." in caplog.text


def test_what_cannot_be_done_is_refused_with_its_cause():
    dataset = write(
        "sets.py",
        """
        import torch

        def build(channels, floats):
            images = torch.randint(256, (60, channels, 8, 8), generator=torch.manual_seed(0)).byte()
            items = list(zip(images / 255 if floats else images, [0, 1] * 30))
            return {"train": items[:48], "val": items[48:]}
        """,
    )
    for split, name, number in np.ndindex(2, 2, 4):
        values = np.random.default_rng([split, name, number]).integers(0, 65535, (8, 8), np.uint16)
        save(f"deep/{['train', 'val'][split]}/{name}/{number}.png", Image.fromarray(values))
    deep = {"name": "folder", "root": "deep", "image_size": 8, "loader_workers": 0}
    own = {"name": f"{dataset}:build", "loader_workers": 0}
    pixels = "m.onnx --input pixels"
    for settings, options, cause in (
        ({}, "m.onnx --qdq", "First run: bitmill run EXPERIMENT recipe=post-training"),
        ({}, "m.onnx --qdq --float", "Keep one"),
        ({}, "m.safetensors --qdq", "is for .onnx and .onnx.gz files"),
        ({}, "m.safetensors --input pixels", "is for .onnx and .onnx.gz files"),
        ({"recipe": small_recipe("simsiam"), "model": "cnn"}, pixels, "gives features"),
        ({"data": own | {"channels": 3, "floats": True}}, pixels, "floats that a plug-in Dataset prepared"),
        ({"data": own | {"channels": 5, "floats": False}}, pixels, "takes 5 channels"),
        ({"data": deep, "batch_size": 4}, pixels, "more than 8 bits"),
    ):
        run = train(epochs=1, max_steps_per_epoch=1, **settings)["run_dir"]
        result = command("export", run, "-o", *options.split())
        assert (result.exit_code, cause in " ".join(result.stderr.split())) == (2, True), result.stderr
    with pytest.raises(bitmill.InputError, match="Valid: floats, pixels"):
        bitmill.export(run, "m.onnx", input="photos")
    assert not list(Path().glob("m.*"))


def test_a_card_replaces_only_itself(caplog):
    run, other = (train(epochs=1, seed=seed)["run_dir"] for seed in (0, 1))

    def card(file, run=run):
        return Path(bitmill.export(run, file, card=True)["card"]).name

    assert [card("a.safetensors"), card("b.safetensors")] == ["README.md", "b.safetensors.md"]
    first = Path("README.md").read_text()
    bitmill.export(run, "a.safetensors")
    assert "--card" not in caplog.text
    bitmill.export(other, "a.safetensors")
    assert "README.md is the card of the file that this one replaced" in caplog.text
    assert card("a.safetensors", other) == "README.md" and Path("README.md").read_text() != first

    Path("README.md").write_text(edited := first.replace("## Data", "My words.\n\n## Data"))
    assert card("a.safetensors") == "a.safetensors.md"
    Path("a.safetensors.md").write_text("Mine too.")
    Path("a.safetensors").unlink()
    with pytest.raises(bitmill.InputError, match="may hold your own words"):
        card("a.safetensors")
    assert Path("README.md").read_text() == edited and not Path("a.safetensors").exists()


def test_a_card_is_honest_about_its_scores(caplog, capsys):
    write_classes("photos/train", count=8)
    photos = write_classes("photos/val", count=3)
    data = {"name": "folder", "root": "photos", "image_size": 16, "loader_workers": 0}
    summary = train(data=data, batch_size=8, epochs=1)
    assert summary["validation"] == "test"
    bitmill.export(summary["run_dir"], "m.safetensors", card=True)
    facts, rows, python, text = card_of("README.md")
    assert "also the validation images" in text and facts.eval_results[0].dataset_split == "validation"
    assert "with 24 training and 9 test images" in text
    shutil.copy(photos[0], "photo.jpg")
    runpy.run_path(write("use.py", python))
    assert "probability" in capsys.readouterr().out

    shutil.rmtree("photos")
    bitmill.export(summary["run_dir"], "m.safetensors", card=True)
    facts, rows, _, text = card_of("README.md")
    assert facts.eval_results is None and rows == [["0", "a"], ["1", "b"], ["2", "c"]]
    assert "has not been scored" in text and "The card has no scores" in caplog.text

    write_photo_set("others", count=5)
    for number, file in enumerate(Path("others").rglob("*.jpg")):
        save(file, picture(number))
    bitmill.export(summary["run_dir"], "m.safetensors", ["data.root=others"], card=True)
    text = card_of("README.md")[3]
    assert "not just the test images that the model's run had" in text and "number was not known" in text


@pytest.mark.parametrize(
    ("licence", "expected"),
    [
        ("Apache-2.0", {"license": "apache-2.0"}),
        ("cc-by-nc-4.0", {"license": "cc-by-nc-4.0"}),
        ("Ours: *research*\n---\n", {"license": "other", "license_name": "ours-research"}),
    ],
)
def test_a_card_names_the_weights_origin_and_licence(licence, expected):
    run = train(epochs=1)["run_dir"]
    bitmill.export(run, "m.safetensors")
    packed = read_packed("m.safetensors")
    packed.about["origin"] = {
        "name": "timm/a_b.c",
        "licence": licence,
        "url": "https://huggingface.co/timm/a_b.c",
    }
    Path("m.safetensors").write_bytes(packed.content())
    facts, _, _, text = card_of(write_card(Path("m.safetensors"), read_weights(run)))
    assert facts.to_dict().items() >= (expected | {"base_model": "timm/a_b.c"}).items()
    assert ("non-commercial" in text) == (licence != "Apache-2.0") and "trained on digits" in text
    assert facts.eval_results[0].dataset_type == "digits"
