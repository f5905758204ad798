"""`bitmill minimize` on real runs, for a claim about a method."""

import errno
import json
import shlex
import shutil
import subprocess
import sys
from dataclasses import replace
from functools import partial
from itertools import pairwise, product
from pathlib import Path

import pytest
import torch
from matplotlib.figure import Figure
from typer.testing import CliRunner

import bitmill
from bitmill.cli.main import app
from bitmill.config.sources import read_source
from bitmill.config.yaml_text import to_yaml
from bitmill.experiment.failures import own_failure, record_error
from bitmill.planning.bundle import Bundle
from bitmill.planning.estimates import estimate_run
from bitmill.planning.planner import Planner
from bitmill.report.analysis.comparison import compare_groups
from bitmill.report.analysis.index import Index, list_runs
from bitmill.report.render.minimize_text import conclusion
from bitmill.runs.attempt import claim
from bitmill.runs.minimize_file import ImageSample, is_searching, searching
from bitmill.runs.placement import Placement
from bitmill.search.minimize.method.plan import MethodPlan
from bitmill.search.minimize.method.policy import MethodPolicy
from bitmill.search.minimize.method.result import describe_plan
from bitmill.search.minimize.request import Request
from bitmill.training.replicas.replica import Replica
from support.command import wait_for
from support.experiments import TINY, folder_of, settings_of, train, write
from support.minimize import SEARCH, attempts, comparable, post_training
from support.photos import COLOURS, picture, save, write_classes, write_photo_set

QUICK = {"ladder": {"8 bits": post_training(8)}, "seeds": 2, "within": 90}


@pytest.fixture(autouse=True)
def savefig(monkeypatch):
    """Every figure is drawn, but rendering one takes longer than its search. This gives the real method."""
    real = Figure.savefig
    monkeypatch.setattr(Figure, "savefig", lambda *_, **__: None)
    return real


def minimize(block=None, out="runs", **settings):
    goal = SEARCH["minimize"] | (block or {})
    return bitmill.minimize(SEARCH | {"epochs": 1} | settings | {"minimize": goal}, out=out, local=True)


def method_plan(*given, **named):
    return MethodPlan(Request(*given, **named))


def command(*arguments):
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


def rows(result):
    return {row["name"]: row for row in result["ladder"]}


def test_the_answer_is_what_its_runs_and_files_say_and_repeating_it_trains_nothing(savefig, monkeypatch):
    write("e.yaml", to_yaml(SEARCH))
    with monkeypatch.context() as patch:
        patch.setattr(Figure, "savefig", savefig)
        shown = command("minimize", "e.yaml", "--local")
        trained = attempts()
        found = json.loads(command("minimize", "e.yaml", "--local", "--json").stdout)
    assert shown.exit_code == 0 and shown.stdout.splitlines()[-1] == found["sentence"]
    assert "test/" not in shown.stderr and not Path("runs/tiny/.replaced").exists()
    assert attempts() == trained and found["runs"] == len(trained) and found["confirmations"] == 1
    assert found["confirmed"] and found["answer"]["name"] == "4 bits" and found["bound"] > -10
    assert rows(found)["1 bit"]["test"] is None and rows(found)["8 bits"]["test"]["confirmed"]

    runs = {run["run_dir"]: run for run in list_runs(Path("runs"))}
    ours, theirs = ([runs[each] for each in found[side]["run_dirs"]] for side in ("answer", "baseline"))
    assert [run["seed"] for run in ours] == [run["seed"] for run in theirs] == [1000, 1001, 1002]
    gains = [a["metrics"]["test/top1"] - b["metrics"]["test/top1"] for a, b in zip(ours, theirs, strict=True)]
    assert found["difference"] == pytest.approx(sum(gains) / 3) and found["bound"] < found["difference"]
    starts = [f"init_from: {each['run_dir']}" for each in theirs]
    assert all(
        each in Path(run["run_dir"], "experiment.yaml").read_text()
        for each, run in zip(starts, ours, strict=True)
    )
    size = Path(found["files"]["model"]).stat().st_size
    assert found["answer"]["cost"] == size and found["saving"] == theirs[0]["model_bytes"] / size
    assert bitmill.evaluate(found["files"]["model"])["test/top1"] == ours[0]["metrics"]["test/top1"]
    assert Path(found["files"]["figure"]).read_bytes().startswith(b"\x89PNG")
    assert found["sentence"] in command("report", "runs/tiny").stdout
    [table] = compare_groups(Index(Path("runs")), baseline="baseline", within=10)
    assert {each.label for each in table.groups} <= {"baseline", *(row["name"] for row in found["ladder"])}
    assert sorted(len(each.runs) for each in table.groups) == [2, 5, 5, 5]

    assert bitmill.run(found["answer"]["settings"], local=True)["id"] == ours[0]["id"]
    anew = bitmill.run(found["files"]["answer"], out="elsewhere", local=True)
    assert anew["weights_sha256"] == ours[0]["weights_sha256"]

    with pytest.raises(bitmill.InputError, match="would replace"):
        bitmill.minimize("runs/tiny/baseline.yaml", local=True)

    # The same runs, asked another question: it is counted, and the earlier answer's files are set aside.
    write("runs/tiny/answer.onnx", "my own")
    assert command("minimize", "e.yaml", "--local").exit_code == 0
    assert not list(Path("runs/tiny/.replaced").glob("*/answer.*"))
    write("runs/tiny/answer.yaml", "my edit")
    earlier = {file.name: file.read_bytes() for file in Path("runs/tiny").glob("answer.*")}
    write(
        "e.yaml",
        to_yaml(SEARCH | {"minimize": SEARCH["minimize"] | {"ladder": {"4 bits": post_training(4)}}}),
    )
    shown = command("minimize", "e.yaml", "--local", "--within", "0.9")
    assert shown.exit_code == 0 and "one of 2 confirmations on these images" in shown.stdout.splitlines()[-1]
    assert {
        file.name: file.read_bytes() for file in Path("runs/tiny/.replaced").glob("*/answer.*")
    } == earlier
    strict = json.loads(command("minimize", "e.yaml", "--local", "--within", "0.9", "--json").stdout)
    assert (strict["confirmed"], strict["answer"], strict["saving"]) == (False, None, None)
    assert strict["sentence"].startswith("Not shown") and "more test images" in strict["sentence"]
    assert strict["confirmations"] == 2 and not list(Path("runs/tiny").glob("answer.*"))
    Path("runs/tiny").rename("runs/renamed")
    assert minimize(QUICK)["confirmations"] == 3


def test_a_killed_search_comes_to_the_same_answer_and_keeps_its_frozen_list():
    block = QUICK | {"ladder": {"8 bits": post_training(8), "4 bits": post_training(4)}}
    search, record = partial(minimize, block), Path("runs/tiny/minimize.json")
    script = """
        import signal, bitmill
        from bitmill.search.minimize.method.policy import MethodPolicy

        freeze = MethodPolicy.freeze
        MethodPolicy.freeze = lambda *given: (freeze(*given), signal.pause())
        bitmill.minimize("e.yaml", local=True)
    """
    write("e.yaml", to_yaml(SEARCH | {"epochs": 1, "minimize": SEARCH["minimize"] | block}))
    # Not a fork, in which torch may refuse to compute gradients.
    process = subprocess.Popen([sys.executable, write("search.py", script)])
    wait_for(lambda: record.exists() and json.loads(record.read_text())["frozen"], process)
    was_searching = is_searching(record.parent)
    process.kill()
    process.wait()
    assert was_searching and not is_searching(record.parent)
    assert json.loads(record.read_text())["result"]["status"] == "running"
    resumed = search()
    assert resumed["answer"]["name"] == "4 bits" and comparable(resumed) == comparable(search(out="unbroken"))

    content = json.loads(record.read_text())
    [key] = content["frozen"]
    record.write_text(json.dumps(content | {"frozen": {key: ["8 bits"]}}))
    assert search()["answer"]["name"] == "8 bits"
    record.write_text(json.dumps(content | {"frozen": {key: ["9 bits"]}}))
    with pytest.raises(bitmill.InputError, match=r"minimize\.json is damaged: .* no setting '9 bits'"):
        search()
    record.write_text(record.read_text()[:100])
    with pytest.raises(bitmill.InputError, match=r"minimize\.json is damaged"):
        search()


def test_a_time_budget_stops_it_and_runs_without_a_record_are_scored_again():
    earlier = write("runs/tiny/answer.yaml", "of an earlier search")
    stopped = minimize(QUICK | {"max_minutes": 1e-5})
    assert earlier.exists() and not stopped["files"]
    assert (stopped["status"], stopped["answer"]) == ("stopped", None) and "continues it" in stopped[
        "sentence"
    ]
    found = minimize(QUICK)
    for file in Path("runs").rglob("correct.json"):
        file.unlink()
    assert found["confirmed"] and comparable(minimize(QUICK)) == comparable(found)
    file = Path(found["answer"]["run_dirs"][0], "correct.json")
    file.write_text(file.read_text().replace('"images": 360', '"images": 359'))
    assert "359" in file.read_text() and comparable(minimize(QUICK)) == comparable(found)


def test_a_failed_write_keeps_the_earlier_files_and_lost_weights_get_a_command_that_works(monkeypatch):
    def full_disk(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    found = minimize(QUICK, out="my runs")
    answer = write(found["files"]["answer"], "my edit")
    with monkeypatch.context() as patch:
        patch.setattr("bitmill.deployment.measuring.export_weights", full_disk)
        with pytest.raises(bitmill.InputError, match=r"cannot write answer\.yaml.*No space"):
            minimize(QUICK, out="my runs")
    assert answer.read_text() == "my edit"
    with monkeypatch.context() as patch:
        patch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: full_disk())
        with pytest.raises(bitmill.InputError, match=r"cannot write minimize\.png.*No space"):
            minimize(QUICK, out="my runs")

    shutil.rmtree(Path(found["baseline"]["run_dirs"][0], "checkpoints"))
    with pytest.raises(bitmill.InputError, match="To train it again: bitmill run") as refusal:
        minimize(QUICK, out="my runs")
    assert command(*shlex.split(str(refusal.value).partition(": bitmill ")[2]), "--local").exit_code == 0
    assert comparable(minimize(QUICK, out="my runs")) == comparable(found)


def photo_search():
    return {"data": write_photo_set() | {"image_size": 8}, "batch_size": 8, "epochs": 1}


def before_the_confirmation(patch, change):
    freeze = MethodPolicy.freeze
    patch.setattr(MethodPolicy, "freeze", lambda *given: (change(), freeze(*given))[1])


@pytest.mark.parametrize("moved_to", ["photos/test/b/9.jpg", "elsewhere.jpg"])
def test_a_photo_that_is_relabelled_or_moved_ends_the_command_and_spoils_no_setting(moved_to, monkeypatch):
    settings, photo = photo_search(), Path("photos/test/a/0.jpg")
    write("e.yaml", to_yaml(SEARCH | settings | {"minimize": SEARCH["minimize"] | QUICK}))
    with monkeypatch.context() as patch:
        before_the_confirmation(patch, lambda: photo.exists() and photo.rename(moved_to))
        assert command("minimize", "e.yaml", "--local").exit_code == 1
    Path(moved_to).rename(photo)
    assert minimize(QUICK, **settings)["confirmed"]


@pytest.mark.parametrize("ladder", [QUICK["ladder"], {"narrow": {"model": "cnn"}}])
def test_so_does_one_that_a_label_file_lists(ladder, monkeypatch):
    settings, photo = photo_search(), Path("photos/test/a/0.jpg")
    rows = [
        f"{each.relative_to('photos/test')},{each.parent.name}" for each in Path("photos/test").rglob("*.jpg")
    ]
    settings["data"]["test"] = str(write("photos/test/listed.csv", "\n".join(["file,label", *rows])))
    before_the_confirmation(monkeypatch, lambda: photo.exists() and photo.rename("elsewhere.jpg"))
    with pytest.raises(bitmill.ImagesChanged, match="Undo the change"):
        minimize(QUICK | {"ladder": ladder}, **settings | {"model": "mlp-300-100"})


def test_runs_are_paired_only_on_the_same_images_and_an_added_photo_leaves_them_used():
    settings = photo_search()
    first = minimize(QUICK, **settings)
    summary = Path(first["answer"]["run_dirs"][0], "summary.json")
    summary.write_text(json.dumps(json.loads(summary.read_text()) | {"scored_on": "relabelled"}))
    with pytest.raises(bitmill.ImagesChanged, match="changed during the search"):
        minimize(QUICK, **settings)
    save("photos/test/a/new.jpg")
    second = minimize(QUICK, **settings)
    assert (first["confirmations"], second["confirmations"]) == (1, 2)
    assert "one of 2 confirmations" in Path(second["files"]["answer"]).read_text()


def test_a_split_is_known_again_by_most_of_its_images():
    hashes = [hash((number,)) % 2**64 for number in range(20_000)]
    sample = ImageSample.of(hashes[:10_000])
    others = hashes[4000:14_000], hashes[:500], hashes, hashes[6000:], []
    assert [sample.is_mostly(set(each)) for each in others] == [True, True, True, False, False]


@pytest.mark.parametrize(
    ("error", "is_own"),
    [
        (RuntimeError("CUDA error: uncorrectable ECC error encountered"), False),
        (RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"), False),
        (RuntimeError("cuDNN error: CUDNN_STATUS_NOT_INITIALIZED"), False),
        (RuntimeError("DataLoader worker (pid 12) is killed by signal: Bus error."), False),
        (torch.distributed.DistBackendError("unhandled system error"), False),
        (bitmill.InputError("0.jpg cannot be read. It has changed since it was checked.", "data"), False),
        (bitmill.InputError("worker 0 finds other images or starting weights than the command did."), False),
        (bitmill.InputError("loss() must return a tensor.", "recipe"), True),
        (RuntimeError("mat1 and mat2 shapes cannot be multiplied"), True),
    ],
)
def test_only_a_runs_own_error_fails_it_for_good(error, is_own):
    plan = Planner(read_source(TINY), "runs", local=True).plan()
    with claim(plan.folder) as attempt:
        attempt.update_summary(**plan.blank_summary() | {"status": "failed"})
        record_error(attempt, plan.experiment, error)
    assert bool(own_failure(plan.folder)) == is_own


FAILS_AT_A_SEED = """
    import multiprocessing
    from pathlib import Path
    from torch import nn

    class Net(nn.Sequential):
        def forward(self, images):
            if Path("fail").exists() and len(images) == 100 and self[1].out_features == 32:
                if len(list(Path("runs/tiny").glob("*/correct.json"))) == 3:
                    raise {"own": ValueError, "machine": OSError}[Path("fail").read_text()]("broken")
            return super().forward(images)

    def build(num_classes, width=64):
        return Net(nn.Flatten(), nn.Linear(64, width), nn.ReLU(), nn.Linear(width, num_classes))
"""


def test_a_runs_own_failure_fails_its_setting_and_a_machines_ends_the_command():
    write("net.py", FAILS_AT_A_SEED)
    settings = {"model": "net.py:build", "validation": {"batch_size": 100}}
    block = {"ladder": {"narrow": {"model.width": 32}}, "within": 30}
    write("fail", "machine")
    with pytest.raises(bitmill.RunFailed, match="broken"):
        minimize(block, **settings)
    write("fail", "own")
    found = minimize(block, **settings)
    assert not found["confirmed"] and "'narrow' failed, at seed 1: ValueError: broken" in found["sentence"]
    Path("fail").unlink()
    trained = attempts()
    assert comparable(minimize(block, **settings)) == comparable(found) and attempts() == trained
    with pytest.raises(bitmill.RunFailed, match="diverged"):
        minimize(optimizer={"lr": 1e30})


def test_a_space_of_several_axes_is_screened_and_bytes_are_those_sent():
    space = {"exchange.compressor": ["qsgd", "none"], "optimizer.lr": [0.1, 1e-6]}
    exchange = {"name": "parameter-server", "users": 2}
    found = minimize(QUICK | {"cost": "bytes/up", "ladder": None, "space": space}, exchange=exchange)
    assert found["answer"]["changes"] == {"exchange.compressor": "qsgd", "optimizer.lr": 0.1}
    assert rows(found)["exchange.compressor=qsgd optimizer.lr=1.0e-06"]["validation"]["seeds"] == 1
    assert len(found["left_out"]) == 2 and "model" not in found["files"]
    [run] = list_runs(Path(found["answer"]["run_dirs"][0]))
    assert found["answer"]["cost"] == run["metrics"]["bytes/up"]
    assert found["saving"] == pytest.approx(run["metrics"]["bytes/ratio"])


def test_latency_is_measured_once_and_its_answer_is_the_file_that_was_timed(monkeypatch):
    monkeypatch.setattr("bitmill.inference.timing._MOST_ROUNDS", 3)
    ladder = [{"data.image_size": 8}]
    block = {"cost": "latency_ms", "ladder": ladder, "within": 90, "seeds": 2}
    small = {"data": TINY["data"] | {"image_size": 64}}
    found = minimize(block, **small)
    assert found["confirmed"] and any("one thread of" in each for each in found["notes"])
    [run] = list_runs(Path(found["answer"]["run_dirs"][0]))
    assert found["answer"]["cost"] == run["latency"]["latency_ms"] and found["files"]["model"].endswith(
        ".onnx"
    )
    monkeypatch.setattr("bitmill.deployment.measuring.export_weights", lambda *_: None)  # It takes seconds.
    assert comparable(minimize(block, **small)) == comparable(found)


def test_runs_that_the_baseline_or_a_setting_needs_are_trained_first():
    write("pre.yaml", to_yaml(TINY | {"name": "pre", "epochs": 1}))
    write("big.yaml", to_yaml(TINY | {"name": "big", "epochs": 2}))
    student = {
        "init_from": "baseline",
        "teacher": "big.yaml",
        "recipe": {"name": "quantized", "calibration_batches": 2},
    }
    write(
        "e.yaml",
        to_yaml(
            SEARCH
            | {
                "init_from": "pre.yaml",
                "epochs": 1,
                "minimize": SEARCH["minimize"] | QUICK | {"ladder": [student]},
            }
        ),
    )
    file, *_ = Bundle(Path("job")).add_experiment(read_source("e.yaml"))
    found = bitmill.minimize(Path("job", file), local=True)
    assert found["confirmed"] and any("same trained weights" in each for each in found["notes"])
    assert len(list_runs(Path("runs/pre"))) == len(list_runs(Path("runs/big"))) == 1


@pytest.mark.parametrize(
    ("cost", "settings", "cheapest", "left_out", "key"),
    [
        (
            "model_bytes",
            {"schedule": {"warmup_epochs": 3}, "recipe": {"label_smoothing": 0.1}},
            "binary weights",
            0,
            "8f37839308b2",
        ),
        (
            "bytes/up",
            {"exchange": {"users": 2}, "optimizer": {"nesterov": True}},
            "sparse ternary, 1 in 1,000",
            0,
            "106cf3108795",
        ),
        ("labels", {"patience": 2}, "15 labels, FixMatch", 0, "74d2e1405c26"),
        ("latency_ms", {}, "4 pixels, 8 bits", 1, "de5152b6388d"),
    ],
)
def test_check_shows_each_costs_own_ladder_and_warns_of_too_few_images(
    cost, settings, cheapest, left_out, key, monkeypatch
):
    monkeypatch.setattr("bitmill.search.minimize.method.plan.hardware_name", lambda: "a processor")
    search = method_plan(read_source(TINY | settings, {"minimize.cost": cost}), "runs", local=True)
    assert search.key() == key  # Under another, a stored search would lose its frozen list and its latencies.
    planned = describe_plan(search)
    assert planned["ladder"][-1]["name"].startswith(cheapest) and len(planned["left_out"]) == left_out
    assert planned["screens"] == (cost == "latency_ms") and planned["estimated_seconds"] > 0
    savings = [row["saving"] for row in planned["ladder"] if row["saving"]]
    assert all(later > 0.97 * earlier > 0.97 for earlier, later in pairwise(savings))
    assert "3,800 test images" in planned["warnings"][0] and not Path("runs").exists()


def test_check_prices_a_setting_as_its_run_does_and_an_override_is_part_of_the_baseline():
    write("e.yaml", to_yaml(SEARCH))
    shown = command(
        "check", "e.yaml", "--local", "recipe.label_smoothing=0.1", "--within", "1", "--cost", "Model-Bytes"
    ).stdout
    assert "4 bits" in shown and "Too little power" in shown and "in about 17 runs" in shown
    block = {"cost": "labels", "ladder": [{"data.label_budget": 40}]}
    planned = method_plan(read_source(SEARCH | {"minimize": block}), "runs", local=True)
    for each in planned.settings.values():
        run = bitmill.run(each.plan.experiment.resolved(), local=True)
        assert folder_of(run) == each.plan.folder and run["metrics"]["labels"] == each.cost


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["data.val_size=0"], r"test images also serve for validation.*data\.val_size=1000"),
        (["validation.per_epoch=0"], "must be at least 1"),
        (["stop_after_epochs=1"], "would leave the runs unfinished"),
        (["checkpoints.enabled=false"], "the answer is an exported model"),
        (["minimize.cost=bytes/up"], "sends nothing"),
        (["minimize.cost=labels"], "learned from all labels"),
        (["minimize.ladder=[{epochs: 1}]"], "(?s)no setting lowers model_bytes.*epochs: 1: it saves nothing"),
        (["minimize.cost=size"], "Valid: model_bytes"),
        (["minimize.within=0"], "greater than 0"),
        (["minimize.confidence=5"], "between 50 and 100"),
        (["minimize.seeds=1"], "greater than or equal to 2"),
        (["minimize.max_runs=9"], "takes 10 runs"),
        (["minimize.ladder=[]"], "is empty"),
        (["minimize.ladder=[{seed: 1}]"], r"minimize\.seeds"),
        (["minimize.ladder=[{epoch: 1}]"], "(?s)Did you mean 'epochs'.*At the setting: epoch: 1"),
        (["minimize.ladder=[{data.val_size: 60}]"], "scored on other images"),
        (["minimize.ladder=[{data.val_size: 0}]"], "also serve for validation"),
        (["minimize.space={recipe.bits: [2, 3]}"], "and so does the ladder"),
        (["minimize.space={epochs: {uniform: [1, 9]}}"], "needs a list of values"),
        ([f"minimize.space={{epochs: {list(range(1, 100))}}}"], "more than 256 settings"),
    ],
)
def test_what_could_give_no_sound_answer_is_refused_before_any_training(overrides, message):
    with pytest.raises(bitmill.InputError, match=message):
        bitmill.minimize(SEARCH, overrides, local=True)
    assert not Path("runs").exists()


def test_a_setting_that_saves_nothing_is_left_out_under_each_of_its_names():
    goal = {"cost": "bytes/up", "ladder": {"long": {"epochs": 3}, "again": {"epochs": 3}}}
    source = read_source(TINY | {"epochs": 1, "exchange": {"users": 2}, "minimize": goal})
    with pytest.raises(bitmill.InputError, match=r"(?s)long: it saves nothing.*again: it saves nothing"):
        method_plan(source, "runs", local=True)


def test_leaked_photos_are_left_out_groups_are_counted_and_every_view_says_so(monkeypatch):
    monkeypatch.setattr("bitmill.report.render.figures.figure_files", lambda *_: {})  # They take seconds.
    rows = ["file,label,split,patient_id"]
    for split, count in (("train", 8), ("val", 2), ("test", 8)):
        for name, number in product(COLOURS, range(count)):
            file = save(f"photos/{split}-{name}{number}.jpg", picture(len(rows), COLOURS[name]))
            rows.append(f"{file.name},{name},{split},{split}-{name}{number // 2}")
    shutil.copy("photos/train-a0.jpg", "photos/copy.jpg")
    write("photos/labels.csv", "\n".join([*rows, "copy.jpg,a,test,other"]))
    data = {"name": "folder", "root": "photos", "image_size": 8, "loader_workers": 0}
    with pytest.raises(bitmill.InputError, match="24 test photos of 12 groups cannot show a loss under 20"):
        minimize(QUICK | {"within": 20}, data=data, batch_size=8)
    with pytest.raises(bitmill.InputError, match="1 of the 25 test images are training images too"):
        minimize(QUICK, data=data | {"copies": "keep"}, batch_size=8)

    found = minimize(QUICK, data=data, batch_size=8)
    assert "24 test photos of 12 groups" in found["sentence"] and found["claimed_loss"] > 20
    [said] = [each for each in found["notes"] if "Left out 1 test image" in each]
    assert [each["reason"] for each in found["images_left_out"]] == ["copy_of_train"]
    report = bitmill.compare("runs", baseline="baseline")
    assert said in report["searches"][0]["remarks"] and report["sections"][0]["notes"].count(said) == 1
    assert "24 test photos of 12 groups" in " ".join(report["sections"][0]["notes"])
    assert all(
        Path("runs/report", name).read_text().count("Left out 1 test") == 2
        for name in ("table.md", "table.tex")
    )


def test_images_that_foreign_weights_may_have_met_confirm_nothing():
    write_classes("photos", count=20)
    data = {"name": "folder", "root": "photos", "image_size": 8, "loader_workers": 0}
    settings = {"data": data, "batch_size": 8}
    torch.save(bitmill.load(train(epochs=1, **settings)["run_dir"]).network.state_dict(), "theirs.pt")
    with pytest.raises(bitmill.InputError, match=r"data\.test: .* may have been trained"):
        minimize(QUICK, init_from="theirs.pt", **settings)


def test_fewer_labels_are_drawn_blindly_and_the_answer_says_what_it_left_uncounted():
    resolved = method_plan(
        read_source(settings_of(TINY).resolved(), {"minimize.cost": "labels"}), "runs", True
    )
    assert {resolved.settings[name].plan.experiment.data.label_choice for name in resolved.names} == {
        "uniform"
    }
    ladder = [{"data.label_budget": 50, "teacher": train(name="teacher")["run_dir"]}]
    found = minimize({"cost": "labels", "ladder": ladder, "within": 90, "seeds": 2}, epochs=12)
    assert "3x fewer labels, not counting the 150 behind" in found["sentence"]
    assert found["answer"]["changes"]["data.label_choice"] == "uniform"
    assert any("same trained" in each for each in found["notes"])
    asked = {"cost": "labels", "ladder": {"few": {"data.label_budget": 50, "data.label_choice": "balanced"}}}
    planned = method_plan(read_source(TINY | {"minimize": asked}), "runs", True)
    assert planned.settings["few"].plan.experiment.data.label_choice == "balanced"


def test_a_frozen_backbones_small_first_layer_keeps_its_bits():
    planned = method_plan(
        read_source(TINY | {"model": "cnn", "freeze": "backbone", "recipe": "supervised"}), "runs", True
    )
    assert planned.settings["2 bits, post-training"].plan.experiment.resolved()["recipe"]["layer_bits"] == {
        "last": 2
    }


def test_rungs_that_differ_only_in_their_bits_are_timed_once_and_each_is_weighed(monkeypatch):
    timed, estimate = [], Replica.estimate
    monkeypatch.setattr(Replica, "estimate", lambda self: timed.append(self) or estimate(self))
    planned = method_plan(read_source(TINY), "runs", local=True)
    trained = [planned.settings[f"{bits} bits, trained"] for bits in (4, 3, 2)]
    assert len(timed) == 3  # The baseline, 4 bits and binary weights.
    assert len({each.seconds for each in trained}) == 1 and trained[0].seconds > 0
    assert [each.cost for each in trained] == [11968, 9600, 7232]


@pytest.mark.parametrize(
    ("threads", "seconds", "is_used"), [(1, 0.16, True), (4, 16, True), (4, 0.16, False)]
)
def test_a_timing_of_the_baseline_serves_again_unless_short_steps_had_more_threads(threads, seconds, is_used):
    source = read_source(SEARCH | {"minimize": QUICK})
    planner, placement = Planner(source, "runs", local=True), Placement(1, threads, "cpu")
    plan = planner.plan()
    found = estimate_run(plan, planner.data(plan.experiment), Placement(1, 1, "cpu"), torch.device("cpu"))
    planned = method_plan(source, "runs", True, (replace(found, seconds=seconds), placement))
    assert (planned.baseline.seconds == threads * seconds) == is_used
    assert planned.baseline.cost == found.model_bytes


def test_one_search_of_a_name_at_a_time():
    with searching(Path("runs/tiny")), pytest.raises(bitmill.InputError, match="another search is at work"):
        minimize()


def test_the_sentence_rounds_against_the_answer_and_says_what_it_rests_on():
    result = {
        "status": "finished",
        "answer": {"name": "x"},
        "cost": "model_bytes",
        "saving": 7.99,
        "claimed_loss": 0.701,
        "inherited_labels": 0,
        "metric": "top1",
    }
    result |= {"confidence": 0.95, "seeds": 5, "test_images": 4000, "test_groups": 4000, "confirmations": 1}
    claim = "x: 7.9x smaller, and at most 0.71 points worse for"
    assert conclusion(result) == f"{claim} a typical seed (95% confidence; 5 fresh seeds, 4,000 test images)."
    assert conclusion(result | {"seeds": 3, "test_groups": 61, "confirmations": 2}) == (
        f"{claim} at least one seed in 3 (95% confidence; 3 fresh seeds, 4,000 test photos of 61 groups; "
        "one of 2 confirmations on these images)."
    )
