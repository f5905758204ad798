import json
from pathlib import Path

import pytest

import bitmill
from bitmill.config.grid import assignments_of, read_grid
from bitmill.config.sources import read_source, shipped_experiments
from bitmill.config.yaml_text import to_yaml
from bitmill.experiment.reading import read_experiment
from bitmill.report.analysis.index import list_runs
from bitmill.runs.checkpoints import weights_sha256
from support.experiments import TINY, checkpoint, folder_of, outcome, train, write, write_idx_set
from support.photos import write_classes


def sweep(block, **settings):
    return bitmill.sweep(TINY | settings | {"sweep": block}, local=True)


def test_a_finished_run_or_sweep_answers_without_ray():
    finished = train()
    # Joining a Ray at this address would be an error.
    assert bitmill.run(TINY, address="not an address") == finished
    assert bitmill.sweep(TINY | {"sweep": {}}, address="not an address")[0]["id"] == finished["id"]
    assert not list(Path("runs").glob("**/ray.log"))


def test_fresh_moves_the_old_run_aside():
    first = train()
    second = bitmill.run(TINY, local=True, fresh=True)
    [old] = Path("runs/tiny/.replaced").iterdir()
    assert json.loads((old / "summary.json").read_text()) == first != second
    assert first["weights_sha256"] == second["weights_sha256"]
    assert list_runs(Path("runs")) == [second]


@pytest.mark.parametrize(
    ("settings", "options", "part"),
    [
        ("workers: 5000\nbatch_size: 128", {}, "e.yaml:3: workers: a batch_size of 128 cannot be cut"),
        ("workers: 1000\nbatch_size: 1000", {}, "e.yaml:3: workers: 1,000 workers need a"),
        ("threads: 5000", {}, "e.yaml:3: threads: 1 x 5000 threads do not fit"),
        ("batch_size: 1238", {}, "e.yaml:3: batch_size: 1,238 is more than the 1,237 training images"),
        ("batch_size: 3\nexchange: {users: 2}\nrecipe: simsiam", {}, "e.yaml:3: batch_size: leaves a user a"),
        ("", {"local": True, "address": "auto"}, "cannot be given with --address"),
        ("", {"address": "ray://127.0.0.1:10001"}, "HOST:PORT"),
        ("", {"out": "s3://bucket"}, "not a URL"),
        ("", {"out": "e.yaml"}, "cannot write to"),
    ],
)
def test_what_cannot_start_is_refused_before_ray(settings, options, part):
    with pytest.raises(bitmill.InputError) as caught:
        bitmill.run(write("e.yaml", f"data: digits\nmodel: fcn\n{settings}"), **options)
    assert part in str(caught.value)
    assert not Path("runs").exists()


def test_a_sweep_is_ordinary_runs_ranked():
    summaries = sweep({"space": {"optimizer.lr": [1e-4, 0.05]}, "seeds": 2})
    places = [(each["sweep"]["rank"], each["sweep"]["point"], each["sweep"]["seed"]) for each in summaries]
    assert places == [
        (rank, {"optimizer.lr": lr}, seed) for rank, lr in [(1, 0.05), (2, 1e-4)] for seed in (0, 1)
    ]
    assert outcome(summaries[1]) == outcome(train(out="alone", seed=1))
    record = json.loads(Path("runs/tiny/sweep.json").read_text())
    assert {member["id"] for member in record["members"]} == {each["id"] for each in summaries}


def test_widening_a_sweep_repeats_nothing_and_equal_points_run_once():
    [first] = sweep({"space": {"epochs": [1]}})
    wider = sweep({"space": {"epochs": [1, 2, 1], "optimizer": ["sgd", {"name": "sgd", "momentum": 0.9}]}})
    assert (len(wider), len(list_runs(Path("runs")))) == (4, 2)
    assert all(len(each["provenance"]["attempts"]) == 1 for each in wider)
    assert folder_of(first).summary()["updated"] == first["updated"]


def test_one_failing_trial_does_not_end_the_sweep():
    good, bad = sweep({"space": {"optimizer.lr": [1e30, 0.05]}})
    assert (good["status"], bad["status"], bad["sweep"]["rank"]) == ("finished", "failed", None)
    assert "diverged" in bad["error"]


def test_a_loss_ranks_the_smallest_first():
    first, second = sweep({"space": {"epochs": [1, 4]}, "metric": "Val/Loss"})
    assert first["best"]["val/loss"] < second["best"]["val/loss"]


@pytest.mark.parametrize(
    ("block", "settings", "part"),
    [
        (
            {"space": {"recipe.epochs_per_layer": [1, 9]}},
            {"recipe": "binarized"},
            "recipe.epochs_per_layer=9",
        ),
        ({"metric": "val/top"}, {}, "Did you mean 'val/top5'"),
        ({"metric": "test/top1"}, {}, "test scores"),
        ({"metric": "train/loss"}, {"recipe": "simsiam"}, "cannot rank"),
        ({"space": {"recipe": ["supervised", "simsiam"]}}, {}, "scored differently"),
    ],
)
def test_a_bad_point_or_metric_stops_the_sweep_before_any_run(block, settings, part):
    with pytest.raises(bitmill.InputError, match=part):
        sweep(block, **settings)
    assert not Path("runs").exists()


def test_check_foretells_the_run_and_writes_nothing():
    settings = {
        "recipe": "binarized",
        "exchange": {"name": "parameter-server", "users": 3, "compressor": "topk"},
    }
    found = bitmill.check(TINY | settings | {"sweep": {"space": {"epochs": [4, 5]}, "seeds": 3}})
    assert not Path("runs").exists()
    summary = train(**settings)
    assert (found["run_dir"], found["steps"], found["status"]) == (
        summary["run_dir"],
        summary["steps"],
        "new",
    )
    assert found["bytes_per_step"]["bytes/up"] * found["steps"] == summary["metrics"]["bytes/up"]
    assert found["timeline"] == ["epoch 1: features.0 turns binary", "epoch 2: classifier.0 turns binary"]
    assert found["sweep"]["trials"] == 6


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory):
    """For the shipped experiments' data."""
    folder = tmp_path_factory.mktemp("stand-ins")
    write_idx_set(folder / "idx", train=5300)
    write_classes(folder / "photos", count=40)
    return folder


@pytest.mark.parametrize("name", shipped_experiments())
def test_every_shipped_experiment_is_valid_and_trains(name, stand_ins, monkeypatch):
    source = read_source(name)
    grid = read_grid(source)
    assert all(
        read_experiment(source, assignments_of(point))[0].name == name
        for point in (grid.points() if grid else [()])
    )
    monkeypatch.setenv("BITMILL_DATA", str(stand_ins / "idx"))
    small = {
        "data.val_size": 10,
        "data.train_size": 300,
        "stop_after_steps": 1,
        "data.loader_workers": 0,
        "threads": 1,
        "init_from": None,
        "checkpoints.enabled": True,
    }
    settings = read_experiment(source)[0].resolved()
    if settings["data"]["name"] == "folder":
        small |= {"data.root": stand_ins / "photos", "data.train_size": 50, "data.image_size": 32}
    if settings["data"]["name"] == "fractals":
        small |= {"data.size": 300, "data.classes": 10}
    if "pretrained" in settings["model"]:
        small |= {"model.pretrained": False}
    if settings["recipe"]["name"] == "quantized":
        small |= {"recipe.calibration_batches": 1}
    if settings["recipe"]["name"] == "post-training":
        start = {"recipe": "supervised", "max_steps_per_epoch": 1, "epochs": 1, "stop_after_steps": None}
        small |= {"init_from": bitmill.run(name, small | start, local=True)["run_dir"]}
        small |= {"recipe.rounding_steps": 1, "recipe.calibration_images": 2}
    assert bitmill.run(name, small, local=True)["steps"] == 1


def test_changing_only_the_workers_says_how_to_continue_the_earlier_run(caplog):
    earlier = train(workers=2, stop_after_steps=1)
    assert train(stop_after_steps=1)["id"] != earlier["id"]
    assert f"To continue {earlier['id']} on these workers, add exchange.users=2." in caplog.text


@pytest.mark.parametrize("damage", [Path.unlink, lambda file: file.write_bytes(file.read_bytes()[:5000])])
@pytest.mark.parametrize("verb", ["run", "sweep", "eval", "init_from"])
def test_a_lost_best_checkpoint_is_restored_from_the_last(verb, damage, caplog):
    # Its best epoch is its first for one kind of damage, and its last for the other.
    settings = {"optimizer": {"lr": 1e-12}} if damage is Path.unlink else {"epochs": 1, "ema": 0.9}
    summary = train(**settings)
    file, before = folder_of(summary).checkpoint_file("best"), checkpoint(summary, "best")
    damage(file)
    {
        "run": lambda: train(**settings),
        "sweep": lambda: sweep({}, **settings),
        "eval": lambda: bitmill.evaluate(summary["run_dir"]),
        "init_from": lambda: bitmill.check(TINY | {"init_from": summary["run_dir"]}),
    }[verb]()
    after = checkpoint(summary, "best")
    assert weights_sha256(after.pop("weights")) == weights_sha256(before.pop("weights")) and after == before
    assert "has been restored from last.pt" in caplog.text


def test_a_finished_run_without_either_checkpoint_says_so(caplog):
    summary = train()
    for name in ("best", "last"):
        folder_of(summary).checkpoint_file(name).unlink()
    assert train() == summary and "best.pt is gone, and cannot be restored" in caplog.text
    with pytest.raises(bitmill.InputError, match=r"best\.pt is gone"):
        bitmill.evaluate(summary["run_dir"])


@pytest.mark.parametrize("name", ["$HOME", "${NOT_SET}", "5$ a $PATH"])
def test_a_name_that_looks_like_a_variable_stays_text(name, request):
    if name.count("$") == 1:  # Only a pair could start a formula in a figure.
        request.getfixturevalue("undrawn")
    [summary] = sweep({}, name=name)
    run = f"runs/{name}/{summary['id']}"
    assert bitmill.evaluate(run)["test/top1"] == summary["metrics"]["test/top1"]
    assert Path(bitmill.export(run, f"runs/{name}/new/model.safetensors")["file"]).is_relative_to(
        Path.cwd() / "runs" / name
    )
    assert bitmill.run(run, local=True)["id"] == summary["id"]
    assert bitmill.compare(f"runs/{name}")["sections"] and len(bitmill.results(f"runs/{name}")) == 1
    assert train(init_from=run, epochs=1)["status"] == "finished"


def test_a_chain_of_prerequisites_is_trained_in_order_and_a_failure_names_its_run():
    sensitive = {"recipe": {"name": "binarized", "order": "ascending"}}
    write("first.yaml", to_yaml(TINY | sensitive | {"name": "first", "stop_after_steps": 1}))
    write("second.yaml", to_yaml(TINY | {"name": "second", "init_from": "first.yaml"}))
    assert train(init_from="second.yaml", **sensitive)["status"] == "finished"
    runs = list_runs(Path("runs"))
    assert [each["name"] for each in runs] == [
        "first",
        *["first-probes"] * 2,
        "second",
        "tiny",
        *["tiny-probes"] * 2,
    ]
    assert all(each["status"] == "finished" and len(each["provenance"]["attempts"]) == 1 for each in runs)

    write("first.yaml", to_yaml(TINY | {"name": "first", "optimizer": {"lr": 1e30}}))
    with pytest.raises(bitmill.RunFailed, match="diverged") as caught:
        sweep({}, init_from="second.yaml")
    assert caught.value.summary["name"] == "first"
