"""The user's own recipes, and low-bit layers under any loss."""

import re
import shutil
from functools import partial
from pathlib import Path

import pytest
import torch

import bitmill
from bitmill import InputError
from bitmill.config.sources import read_source
from bitmill.planning.bundle import Bundle
from support.experiments import (
    TINY,
    assert_resumes_exactly,
    checkpoint,
    folder_of,
    outcome,
    settings_of,
    train,
    write,
)

DOCS = Path(__file__).parents[2] / "docs"
MANUAL = (DOCS / "training.md").read_text(encoding="utf-8")
QUANTIZED = {"name": "quantized", "calibration_batches": 2, "layer_bits": {"first": 4}}
SIMSIAM = {"name": "simsiam", "dim": 32}

STATEFUL = """
    import copy
    import torch
    from torch import nn
    from torch.nn import functional

    class Mine(BASE):
        def __init__(self, num_classes):
            super().__init__()
            self.head = nn.Sequential(nn.BatchNorm1d(10), nn.Dropout(0.2), nn.Linear(10, num_classes))
            self.unused = nn.Parameter(torch.ones(3))

        def state(self):
            return {"centre": torch.zeros(10), "passes": 0}

        def start_epoch(self, epoch):
            self.share = 0.1 * torch.rand(()) + (self.share if epoch else 0)

        def setup(self, network, images):
            self.mean_teacher = copy.deepcopy(network).requires_grad_(False)

        def after_step(self, network):
            for mean, latest in zip(self.mean_teacher.parameters(), network.parameters()):
                if mean.shape == latest.shape:
                    mean.lerp_(latest, 0.1)

        def loss(self, network, images, labels):
            logits = network(images + 0.1 * torch.randn_like(images))
            side = functional.cross_entropy(self.head(logits * self.centre.exp()), labels)
            side = side + functional.mse_loss(logits, self.mean_teacher(images))
            self.centre.lerp_(logits.mean(0), 0.1)
            self.passes += 1
            loss = functional.cross_entropy(logits, labels) + self.share * side
            return loss, {"side": side, "n": self.passes}

        def evaluate(self, network, images, labels):
            self.passes += 100
            return {"centre": self.centre.sum()}
"""


@pytest.fixture(autouse=True)
def _the_manuals_files(_own_folder):
    for name, text in re.findall(r"```\w+\n# (\S+)\n(.*?)```", MANUAL, re.DOTALL):
        write(name, text)
    shutil.copy(DOCS / "distil.py", "distil.py")


def recipe(loss, more=""):
    code = f"import torch\nfrom torch.nn.functional import cross_entropy\nclass R:\n    {more}\n"
    return f"{write('r.py', code + f'    def loss(self, network, images, labels): {loss}')}:R"


def test_the_manuals_sweep_runs_and_exports_without_its_plugin():
    best, other = bitmill.sweep("focal.yaml", {"threads": 1}, local=True)
    assert best["weights_sha256"] != other["weights_sha256"] and best["metrics"]["test/top1"] > 60
    first, *_, last = folder_of(best).metrics()
    assert 0 < last["train/doubt"] < first["train/doubt"] < 1 and last["bytes/ratio"] > 5
    shutil.rmtree(Path(best["run_dir"], "plugins"))
    Path("focal.py").unlink()
    exported = bitmill.export(best["run_dir"], "model.safetensors")
    assert exported["bytes"] == best["model_bytes"] < exported["float_bytes"] / 4
    assert bitmill.evaluate("model.safetensors")["test/top1"] == best["metrics"]["test/top1"]


def test_cross_entropy_as_a_plugin_is_the_supervised_recipe():
    plugin = train(recipe=recipe("return cross_entropy(network(images), labels)"), low_bit="binarized")
    built_in = train(recipe="binarized")
    assert plugin["weights_sha256"] == built_in["weights_sha256"] and plugin["id"] != built_in["id"]


def test_logged_numbers_are_means_over_images():
    logged = "{'size': len(images), 'rare': 3.0 if len(images) == 5 else float('nan'), 'tiny': 1e-20}"
    summary = train(
        recipe=recipe(f"return network(images).mean(), {logged}"), exchange={"users": 5}, epochs=1
    )
    line = summary["metrics"]
    assert (line["train/size"], line["train/rare"]) == ((4 * 4 + 20 * 5) / 24, 3.0)
    assert line["train/tiny"] == pytest.approx(1e-20, rel=1e-9, abs=0)


@pytest.mark.parametrize(
    ("base", "settings"),
    [
        ("object", {"exchange": {"name": "allreduce", "users": 2}, "low_bit": QUANTIZED}),
        (
            "nn.Module",
            {"exchange": {"name": "parameter-server", "users": 3, "compressor": "topk"}, "ema": 0.9},
        ),
        ("object", {"exchange": {"name": "ring", "users": 3, "compressor": "qsgd"}, "low_bit": "binarized"}),
    ],
)
def test_modules_and_state_resume_exactly_on_any_workers(base, settings, pool):
    settings = settings | {"recipe": f"{write('mine.py', STATEFUL.replace('BASE', base))}:Mine"}
    assert_resumes_exactly(partial(pool.train, 2), **settings)
    shared, alone = pool.train(2, out="whole", **settings), train(**settings)
    if settings["exchange"]["name"] != "allreduce":
        assert outcome(alone) == outcome(shared)
    assert alone["metrics"]["train/n"] == shared["metrics"]["train/n"] == (13 + 14 + 15 + 16) / 4
    weights, at_first = (
        checkpoint(alone)["weights"],
        checkpoint(train(out="1", stop_after_steps=1, **settings)),
    )
    assert not torch.equal(weights["extras.head.2.weight"], at_first["weights"]["extras.head.2.weight"])
    assert alone["metrics"]["val/centre"] == pytest.approx(float(weights["extras.centre"].sum()))
    assert bitmill.evaluate(alone["run_dir"])["test/centre"] == pytest.approx(alone["metrics"]["test/centre"])


def test_a_declared_file_counts_by_its_content_and_a_frozen_teacher_stays_frozen():
    bitmill.export(train(model="cnn")["run_dir"], "teacher.safetensors")
    settings = TINY | {"recipe": {"name": "distil.py:Distil", "teacher": "teacher.safetensors"}}
    summary = bitmill.run(settings, local=True)
    assert 0 < summary["metrics"]["test/agreement"] <= 1
    teacher, kept = bitmill.load("teacher.safetensors").network.state_dict(), checkpoint(summary)["weights"]
    torch.testing.assert_close({key: kept[f"extras.teacher.{key}"] for key in teacher}, dict(teacher))
    assert bitmill.run(summary["run_dir"], local=True)["id"] == summary["id"]
    assert train(init_from=summary["run_dir"], epochs=1)["status"] == "finished"

    shutil.copy("teacher.safetensors", "copy.safetensors")
    assert bitmill.check(settings, ["recipe.teacher=copy.safetensors"])["id"] == summary["id"]
    bitmill.export(train(model="cnn", seed=1)["run_dir"], "teacher.safetensors")
    assert bitmill.check(settings)["id"] != summary["id"]
    with pytest.raises(InputError, match=r"recipe\.teacher: cannot read .*absent"):
        bitmill.check(settings, ["recipe.teacher=absent"])

    # Alone, a checkpoint could be anyone's, so its recipe is not run.
    shutil.copy(folder_of(summary).checkpoint_file("best"), "alone.pt")
    assert "test/agreement" not in bitmill.evaluate("alone.pt")

    Bundle(Path("job"), ["teacher"]).add_experiment(read_source(settings))
    assert settings_of("job/experiment/experiment.yaml").recipe.plugin.file_hashes


def test_a_file_that_changes_under_a_command_is_refused():
    write("a.txt", "1")
    more = "files = ('table',)\n    def __init__(self, table=('a.txt',)): pass"
    plugin = settings_of(TINY | {"recipe": recipe("pass", more)}).recipe.plugin
    assert plugin.arguments == {"table": [str(Path("a.txt").resolve())]}
    write("a.txt", "2")
    with pytest.raises(InputError, match="not as it was"):
        plugin.call()


def test_a_plugins_own_score_ranks_a_sweep():
    more = "def evaluate(self, network, images, labels): return {'Spread': network(images).std()}"
    block = {"space": {"optimizer.lr": [1e-5, 0.05]}, "metric": "val/spread", "mode": "min"}
    settings = {"recipe": recipe("return cross_entropy(network(images), labels)", more), "sweep": block}
    best, _ = bitmill.sweep(TINY | settings, local=True)
    assert (best["sweep"]["point"], best["sweep"]["metric"]) == ({"optimizer.lr": 1e-5}, "val/Spread")


SUM = "network(images).sum()"


@pytest.mark.parametrize(
    ("loss", "more", "part"),
    [
        ("return network(images)", "", r"mean loss.*shape \(2, 10\)"),
        ("return 1.0", "", "gave a float"),
        (f"return {SUM}, [1]", "", "not a dictionary"),
        (f"return {SUM}, dict(loss=1)", "", "bitmill's own train/loss"),
        (f"return {SUM}, {{'a/b': 1}}", "", "A name is a letter"),
        (f"return {SUM}, dict(a=labels)", "", "not one number"),
        (f"return {SUM}, dict(a='text')", "", "not one number"),
        ("return 1 / 0", "", r"recipe: .*ZeroDivisionError.*r\.py:5"),
        (f"return {SUM}", "def evaluate(self, *_): return dict(top1=1)", "bitmill's own val/top1"),
        (f"return {SUM}", "def __init__(self): self.heads = [torch.nn.Linear(1, 1)]", "ModuleList"),
        (f"return {SUM}", "def setup(self, net, _): net.more = torch.nn.Linear(1, 1)", "network's layers"),
        (f"self.n = 0.5; return {SUM}", "def state(self): return dict(n=0)", "shape and type"),
        (
            "pass",
            "def state(self): return dict(n=0)\n    def start_epoch(self, _): self.n += 1",
            "calls it again",
        ),
        (f"return {SUM}", "def __init__(self): self.teacher = torch.nn.Linear(1, 1).eval()", "Freeze it"),
        (
            f"self.p.data += 1; return {SUM}",
            "def __init__(self): self.p = torch.nn.Parameter(torch.ones(1))",
            "after_step",
        ),
        (f"return {SUM}", "def after_step(self, network): self.n = 1", "only parameters"),
        ("pass", "files = ('weights.json',)", "must name those of its arguments"),
        ("pass", "def __init__(self): self.files = ['a']", "too late"),
    ],
)
def test_a_mistake_is_named_before_training(loss, more, part):
    with pytest.raises(InputError, match=part):
        train(recipe=recipe(loss, more))
    assert not Path("runs").exists()


def test_a_class_without_a_loss_is_refused():
    with pytest.raises(InputError, match="needs a method loss"):
        train(recipe=f"{write('r.py', 'class R: pass')}:R")


@pytest.mark.parametrize(
    ("start", "change"),
    [
        ("0", "self.n += 1"),
        ("dict(a=0)", "self.n['a'] += 1"),
        ("__import__('random').Random(0)", "self.n.random()"),
    ],
)
def test_state_that_is_not_declared_is_warned_of(start, change):
    more = f"def __init__(self): self.n, self.constant = {start}, [torch.ones(2), open(__file__)]"
    summary = train(recipe=recipe(f"{change}; return cross_entropy(network(images), labels)", more), epochs=1)
    assert ["changes self.n, which no checkpoint saves" in each for each in summary["warnings"]] == [True]


@pytest.mark.parametrize(
    "search", [{"early_stopping": "asha"}, {"early_stopping": "tune/ASHAScheduler"}, {"search": "optuna"}]
)
def test_a_point_without_the_sweeps_metric_is_the_worst_and_holds_nothing_up(search):
    more = (
        "def __init__(self, a): self.a = a\n    def evaluate(self, *_): return dict(a=self.a or float('nan'))"
    )
    settings = {
        "recipe": {"name": recipe("return cross_entropy(network(images), labels)", more)},
        "epochs": 2,
    }
    summaries = bitmill.sweep(
        TINY
        | settings
        | {"sweep": {"space": {"recipe.a": [0, 1, 2]}, "metric": "val/a", "mode": "max"} | search},
        local=True,
    )
    assert len(summaries) == 3 and (summaries[0]["sweep"]["point"], summaries[0]["sweep"]["rank"]) == (
        {"recipe.a": 2},
        1,
    )


@pytest.mark.parametrize("low_bit", [QUANTIZED, {"name": "binarized", "order": "ascending"}])
def test_supervised_with_low_bit_is_the_recipe_of_that_name(low_bit):
    composed = train(recipe={"mixup": 0.2}, low_bit=low_bit)
    assert outcome(composed) == outcome(train(out="spelled", recipe=low_bit | {"mixup": 0.2}))
    assert bitmill.run(composed["run_dir"], local=True) == composed
    assert bitmill.evaluate(composed["run_dir"])["test/top1"] == composed["metrics"]["test/top1"]


@pytest.mark.parametrize("low_bit", [QUANTIZED, {"name": "binarized", "order": "ascending"}])
def test_simsiam_trains_low_bit_layers(low_bit):
    settings = {"recipe": SIMSIAM, "low_bit": low_bit}
    assert_resumes_exactly(train, **settings)
    summary, in_float = train(out="whole", **settings), train(recipe=SIMSIAM)
    assert summary["model_bytes"] < in_float["model_bytes"] / 4
    untrained = "test/knn_top1_untrained"
    assert summary["metrics"][untrained] == in_float["metrics"][untrained]
    bitmill.export(summary["run_dir"], "encoder.safetensors")
    assert bitmill.evaluate("encoder.safetensors")["test/knn_top1"] == summary["metrics"]["test/knn_top1"]


@pytest.mark.parametrize(
    ("settings", "part"),
    [
        ({"recipe": "binarized", "low_bit": "quantized"}, "layers of its own"),
        ({"recipe": "linear-probe", "low_bit": "quantized"}, "frozen"),
        ({"low_bit": {"name": "binarized", "keep_float": ["nothing"]}}, r"low_bit\.keep_float"),
        ({"low_bit": {"name": "quantized", "bits": 1}, "optimizer": {"weight_decay": 0.1}}, "must be 0"),
    ],
)
def test_low_bit_settings_that_cannot_work_are_refused(settings, part):
    with pytest.raises(InputError, match=part):
        train(**settings)
