"""`bitmill minimize` on real runs, for a claim about a file."""

import csv
import gzip
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure
from typer.testing import CliRunner

import bitmill
from bitmill.cli.main import app
from bitmill.config.sources import read_source
from bitmill.config.yaml_text import to_yaml
from bitmill.data.loader import make_batch
from bitmill.experiment import small_models
from bitmill.search.minimize.claims import plan_search
from bitmill.search.minimize.file.evidence import FileEvidence
from support.experiments import TINY, settings_of, train, write
from support.minimize import attempts, comparable, post_training
from support.onnx_files import outputs_in_onnxruntime, write_onnx
from support.photos import COLOURS, picture, save, write_photo_set

DIGITS = TINY | {"data": {"name": "digits", "train_size": 300, "val_size": 100}, "optimizer": {"lr": 0.1}}
EIGHT_BITS = {"ladder": {"8 bits": post_training(8)}}


@pytest.fixture(autouse=True)
def _quick(monkeypatch, tmp_path_factory):
    """Rendering a figure takes longer than its search, and so does tracing a network anew."""
    monkeypatch.setattr(Figure, "savefig", lambda *_, **__: None)
    monkeypatch.setenv("BITMILL_DATA", str(tmp_path_factory.getbasetemp() / "file-searches"))


def minimize(block=None, settings=DIGITS, **options):
    return bitmill.minimize(settings | {"minimize": block or {}}, local=True, **options)


def planned(settings, *overrides):
    return plan_search(read_source(settings, overrides), "runs", local=True).describe_plan()


def names(result):
    return [row["name"] for row in result["ladder"]]


def correct_in_onnxruntime(file, settings=DIGITS):
    data = settings_of(settings).load_data()
    images = data.normalization(make_batch(data.test, np.arange(len(data.test))).images)
    return (outputs_in_onnxruntime(file, images).argmax(1) == data.test.labels).numpy()


def test_the_claim_is_true_of_the_files_that_it_leaves_and_repeating_it_trains_nothing():
    write("e.yaml", to_yaml(DIGITS))
    shown = CliRunner().invoke(app, ["minimize", "e.yaml", "--local"], catch_exceptions=False)
    trained, found = attempts(), bitmill.minimize("e.yaml", local=True)
    assert shown.stdout.splitlines()[-1] == found["sentence"] and "test/" not in shown.stderr
    assert attempts() == trained and found["runs"] == len(trained) and found["confirmations"] == 1
    assert not Path("runs/tiny/.replaced").exists()

    files = {kind: Path(file) for kind, file in found["files"].items()}
    ours, theirs = (correct_in_onnxruntime(files[each]) for each in ("model", "baseline"))
    assert (found["claim"], found["confirmed"], found["within"]) == ("file", True, 2.4)
    assert found["difference"] == pytest.approx(100 * (ours.mean() - theirs.mean()))
    assert found["answer"]["accuracy"] == pytest.approx(100 * ours.mean())
    assert found["answer"]["cost"] == files["model"].stat().st_size
    assert found["saving"] == files["baseline"].stat().st_size / found["answer"]["cost"] > 3
    assert gzip.decompress(files["download"].read_bytes()) == files["model"].read_bytes()
    assert "this file is at most" in found["sentence"] and "seed" not in found["sentence"]
    card = files["card"].read_text()
    assert found["answer"]["sha256"] in card and "this file is at most" in card
    assert bitmill.evaluate(files["weights"])["test/top1"] == pytest.approx(100 * ours.mean(), abs=0.6)
    [run] = found["answer"]["run_dirs"]
    assert bitmill.run(files["answer"], out="elsewhere", local=True)["id"] == Path(run).name

    fitting = bitmill.minimize("e.yaml", under="1MB", local=True)
    assert fitting["answer"]["name"] == "baseline" and "under 1 MB already" in fitting["sentence"]
    assert (
        attempts() == trained and Path("runs/tiny/answer.onnx").read_bytes() == files["baseline"].read_bytes()
    )
    assert len(list(Path("runs/tiny/.replaced").glob("*/answer.onnx"))) == 1


def test_limits_alone_give_a_file_that_fits_with_its_interval_or_else_what_came_closest():
    found = minimize(under=["download_bytes=9kB"])
    low, high = found["answer"]["interval"]
    assert found["within"] is None and low < found["answer"]["accuracy"] < high < low + 11
    assert found["files"]["model"].endswith(".gz") and Path(found["files"]["model"]).stat().st_size <= 9000
    assert f"this file scores {found['answer']['accuracy']:.1f}% (95% interval" in found["sentence"]
    assert [row["name"] for row in found["ladder"] if row["test"]] == [found["answer"]["name"]]

    nothing = minimize(EIGHT_BITS, under="1kB")
    assert nothing["sentence"].startswith("No file is under 1 kB. The closest is '8 bits', with ")
    assert not (nothing["confirmed"] or list(Path("runs/tiny").glob("answer.*")))
    assert nothing["confirmations"] == 1 and nothing["baseline"]["accuracy"] is None


def test_latency_is_that_of_the_files_and_is_measured_once(monkeypatch):
    monkeypatch.setattr("bitmill.inference.timing._MOST_ROUNDS", 3)
    monkeypatch.setattr("bitmill.inference.timing._BUSY_SHARE", 9)  # Other tests run beside it.
    settings = TINY | {"data": TINY["data"] | {"image_size": 96}, "epochs": 1}
    block = {"cost": "latency_ms", "within": 90, "under": "1MB", "ladder": [{"data.image_size": 8}]}
    found = minimize(block, settings)
    assert found["confirmed"] and found["answer"]["costs"].keys() == {"latency_ms", "model_bytes"}
    assert " ms and " in found["sentence"] and any("one thread of" in each for each in found["notes"])
    assert comparable(minimize(block, settings)) == comparable(found)
    monkeypatch.setattr("bitmill.search.minimize.file.search.hardware_name", lambda: "a slower machine")
    monkeypatch.setattr("bitmill.search.minimize.file.search.time_files", lambda files: ([9.0, 20.0], False))
    assert minimize(block | {"under": "10ms"}, settings)["sentence"].endswith("none of the files cost less.")


def test_a_search_that_is_stopped_or_killed_comes_to_the_same_answer(monkeypatch):
    block = {"ladder": {"8 bits": post_training(8), "4 bits": post_training(4)}, "within": 10}
    stopped = minimize(block | {"max_minutes": 1e-5})
    assert (stopped["status"], stopped["answer"], stopped["files"]) == ("stopped", None, {})
    with monkeypatch.context() as patch:
        patch.setattr(FileEvidence, "answers", lambda *_: exit(9))
        with pytest.raises(SystemExit):
            minimize(block)
    record = json.loads((file := Path("runs/tiny/minimize.json")).read_text())
    assert list(record["frozen"].values()) == [["8 bits", "4 bits"]]
    assert record["result"]["status"] == "running" and not any(
        row["test"] for row in record["result"]["ladder"]
    )
    shutil.rmtree("runs/tiny/.files")
    assert comparable(minimize(block)) == comparable(minimize(block, out="unbroken"))
    file.write_text(json.dumps(record | {"frozen": {key: ["8 bits"] for key in record["frozen"]}}))
    assert minimize(block)["answer"]["name"] == "8 bits"


def test_a_setting_that_fails_spoils_no_other():
    ladder = {"diverges": {"data.image_size": 4, "optimizer.lr": 1e30}} | EIGHT_BITS["ladder"]
    found = minimize({"ladder": ladder, "within": 10})
    assert found["answer"]["name"] == "8 bits" and "diverged" in found["ladder"][-1]["error"]


def test_anyones_onnx_file_is_the_baseline_as_it_is():
    write_onnx(bitmill.load((run := train(**DIGITS | {"name": "theirs"}))["run_dir"]).network)
    known = settings_of(DIGITS).load_data().normalization
    settings = DIGITS | {"model": "mine.onnx", "epochs": 0, "data": DIGITS["data"] | vars(known)}
    found = minimize({"within": 5, "max_runs": 2}, settings)
    assert found["answer"]["name"] == "8 bits" and found["saving"] > 3
    assert Path(found["files"]["baseline"]).read_bytes() == Path("mine.onnx").read_bytes()
    assert found["baseline"]["accuracy"] == pytest.approx(run["metrics"]["test/top1"], abs=0.6)
    as_it_is = minimize(EIGHT_BITS, settings, under="10MB")
    card = Path(as_it_is["files"]["card"]).read_text()
    assert as_it_is["answer"]["name"] == "baseline" and as_it_is["answer"]["sha256"] in card
    assert f"of 360 test images right, which is {as_it_is['answer']['accuracy']:.2f}%" in card
    with pytest.raises(bitmill.InputError, match="would replace"):
        minimize(EIGHT_BITS, settings | {"model": found["files"]["baseline"]})


def photo_search(count=8):
    data = write_photo_set(count=count) | {"image_size": 8}
    return TINY | {"data": data, "batch_size": 8, "epochs": 2}


def test_unlabelled_photos_count_and_their_disagreements_are_labelled_without_training(monkeypatch):
    settings = photo_search()
    for number in range(60):
        save(f"photos/new/{number}.png", picture(1000 + number, COLOURS["abc"[number % 3]]))
    shutil.copy("photos/train/a/0.jpg", "photos/new/copy.jpg")
    settings["data"]["unlabelled_test"] = "photos/new"
    real = FileEvidence.answers

    def with_a_careless_baseline(self, name):
        answers = real(self, name).copy()
        answers[-9:] = (answers[-9:] + (name == "baseline")) % 3
        return answers

    monkeypatch.setattr(FileEvidence, "answers", with_a_careless_baseline)
    found = minimize(EIGHT_BITS | {"within": 10}, settings)
    assert (found["confirmed"], found["test_images"], found["to_label"]) == (False, 66, 9)
    assert "Labels for 9 photos could change that" in found["sentence"]
    assert any("Left out 1" in each for each in found["notes"])
    with (sheet := Path(found["files"]["to_label"])).open(encoding="utf-8-sig") as stream:
        rows = list(csv.DictReader(stream))
    with sheet.open("w") as stream:
        writer = csv.DictWriter(stream, rows[0])
        writer.writeheader()
        writer.writerows(row | {"label": "abc"[int(Path(row["path"]).stem) % 3]} for row in rows)
    trained, again = attempts(), minimize(EIGHT_BITS | {"within": 10}, settings)
    assert (again["confirmed"], again["confirmations"], again["to_label"]) == (True, 1, 0)
    assert "66 test images, 60 of which came without labels" in again["sentence"] and attempts() == trained
    shutil.copytree("photos/new", "pool")
    leaking = {"recipe": "fixmatch", "data.unlabelled": "pool", "data.image_size": 4}
    save("photos/new/unseen.png")
    with pytest.raises(bitmill.InputError, match="this setting or its teacher learns from"):
        minimize({"ladder": [leaking]}, settings)
    with pytest.raises(bitmill.InputError, match="cannot go with balanced_top1"):
        minimize({"metric": "balanced_top1"}, settings)


def test_a_photo_that_is_relabelled_before_the_test_ends_the_command(monkeypatch):
    settings, photo = photo_search(), Path("photos/test/a/0.jpg")
    real = FileEvidence.__init__
    with monkeypatch.context() as patch:
        patch.setattr(
            FileEvidence, "__init__", lambda *given: photo.rename("photos/test/b/9.jpg") and real(*given)
        )
        with pytest.raises(bitmill.ImagesChanged):
            minimize(EIGHT_BITS, settings)
    Path("photos/test/b/9.jpg").rename(photo)
    assert minimize(EIGHT_BITS, settings)["confirmed"]
    Path("photos").rename("moved")
    found = minimize(EIGHT_BITS, settings | {"data": settings["data"] | {"root": "moved"}})
    card = Path(found["files"]["card"]).read_text()
    assert f"which is {found['answer']['accuracy']:.2f}%" in card and "not just the test images" not in card


@pytest.fixture
def pretrained(monkeypatch):
    """A MobileNet as if with published weights, and students whose weights need no download."""
    real = small_models.SmallModel.settings

    def untrained(self):
        return (settings := real(self)) | {"model": settings["model"] | {"pretrained": False}}

    monkeypatch.setattr(small_models.SmallModel, "settings", untrained)
    monkeypatch.setattr("bitmill.search.minimize.file.students.is_pretrained", lambda _: True)
    monkeypatch.setattr("bitmill.search.minimize.file.plan.is_pretrained", lambda _: True)
    monkeypatch.setattr("bitmill.search.minimize.claims.why_no_file", lambda _: None)
    data = write_photo_set() | {"image_size": 64}
    optimizer = {"name": "adamw", "lr": 0.1, "lr_factors": {"conv_head": 0.1}}
    return TINY | {
        "data": data,
        "model": {"name": "timm/mobilenetv2_100", "pretrained": False},
        "optimizer": optimizer,
        "batch_size": 2,
        "ema": 0.9,
    }


def test_a_student_owes_only_its_photos_and_its_teacher_to_the_baseline(pretrained):
    search = plan_search(read_source(pretrained, ["minimize.under=600kB"]), "runs", local=True)
    student = search.planned.plans["MobileNetV3-Small"].experiment
    assert names(search.describe_plan()) == ["MobileNetV3-Small", "MobileNetV3-Small, rounded to 600 kB"]
    assert (student.ema, student.optimizer.lr_factors, student.model.head) == (None, {}, "linear")
    assert student.data.image_size == 96 and student.teacher == search.request.baseline.folder.path


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["minimize.under=1MB", "minimize.seeds=3"], "minimize.under: is for a claim about a file.*seeds"),
        (["minimize.under=1MB", "minimize.cost=labels"], "labels is one of training"),
        (["minimize.under=1"], "needs a unit"),
        (["minimize.max_runs=1"], "take 2 runs"),
        (["minimize.ladder=[{epochs: 1}]"], "(?s)no setting lowers model_bytes.*it saves nothing"),
        (["minimize.ladder=[{data.val_size: 60}]"], "scored on other images"),
        (["data.val_size=0"], "also serve for validation"),
    ],
)
def test_what_could_give_no_sound_answer_is_refused_before_any_training(overrides, message):
    with pytest.raises(bitmill.InputError, match=message):
        bitmill.minimize(TINY, overrides, local=True)
    assert not Path("runs").exists()


def test_a_model_that_has_no_onnx_file_gets_the_claim_about_its_method():
    code = """
        from torch import nn

        class Net(nn.Linear):
            def forward(self, images):
                return super().forward(images.flatten(1) * (2 if images.sum() > 0 else 1))

        def build(num_classes):
            return nn.Sequential(Net(64, num_classes))
    """
    write("net.py", code)
    found = planned(TINY | {"model": "net.py:build", "minimize": EIGHT_BITS})
    assert found["claim"] == "method" and "cannot write this model as ONNX" in found["warnings"][0]


def test_check_says_the_tolerance_and_warns_of_one_that_cannot_be_shown():
    assert planned(TINY | {"minimize": EIGHT_BITS})["within"] == 2.4
    [warning] = planned(TINY | {"minimize": EIGHT_BITS | {"within": 1}})["warnings"]
    assert "enough for about --within 2.4" in warning and not Path("runs").exists()
