from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bitmill import InputError
from bitmill.config.errors import Origin
from bitmill.config.nodes import plain
from bitmill.config.yaml_text import parse, to_yaml
from support.experiments import settings_of, write

BASE = "data: digits\nmodel: fcn\n"
TIDY = BASE + "optimizer: {name: adam, lr: 0.0001}\nbatch_size: 100\nexchange: {name: parameter-server}\n"


def refusal(text, *overrides):
    Path("e.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    with pytest.raises(InputError) as caught:
        settings_of("e.yaml", overrides)
    return str(caught.value)


@pytest.mark.parametrize(
    "typed",
    [
        TIDY.replace("0.0001", "1e-4").encode(),
        TIDY.replace("0.0001", "'1E-4'").encode(),
        TIDY.replace("100", "1e2").encode(),
        TIDY.replace("100", "0100").encode(),
        TIDY.replace("100", "1_00").encode(),
        TIDY.encode("utf-8-sig"),
        TIDY.encode("utf-16"),
        TIDY.replace("\n", "\r\n").encode(),
        TIDY.replace("\n", "\r").encode(),
        TIDY.upper().encode(),
        TIDY.replace("parameter-server", "Parameter_Server").replace("batch_size", "batch-size").encode(),
        f"# é\n---\n{TIDY}---\n".encode(),
        TIDY.replace("{name: adam, lr: 0.0001}", "{<<: {name: adam, lr: 5}, lr: 0.0001}").encode(),
    ],
)
def test_ways_of_typing_mean_the_same(typed):
    expected = settings_of(write("tidy/e.yaml", TIDY))
    Path("e.yaml").write_bytes(typed)
    assert settings_of("e.yaml") == expected
    assert (expected.optimizer.lr, expected.batch_size) == (1e-4, 100)


@pytest.mark.parametrize("name", ["1e4", "010", "no", "1.10", "2024-01-02", "essai été"])
def test_a_name_stays_text(name):
    assert settings_of(write("e.yaml", f"{BASE}name: {name}")).name == name
    assert settings_of("e.yaml", [f"name={name}"]).name == name


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        (BASE + "epoch: 3", ["e.yaml:3: epoch: unknown key", "Did you mean 'epochs'?"]),
        (BASE + "lr: 3", ["e.yaml:3: lr:", "belongs under optimizer"]),
        (BASE + "optimizer:\n  name: adam\n  momentum: 0.9", ["e.yaml:5: optimizer.momentum", "of sgd"]),
        (BASE + "exchange: {compressor: topk}", ["exchange.compressor", "setting of parameter-server"]),
        ("data: digit\nmodel: fcn", ["e.yaml:1: data: unknown data set 'digit'", "Did you mean 'digits'?"]),
        (BASE + "optimizer: sgd\nseed: 1\nOptimizer: adam", ["e.yaml:5: Optimizer:", "first on line 3"]),
        (BASE + "optimizer:\n  lr: 1\n  lr: 2", ["e.yaml:5: optimizer.lr: is given twice"]),
        (BASE + "epochs: many", ["e.yaml:3: epochs: expected a whole number, got 'many'"]),
        (BASE + "epochs: 2.5", ["expected a whole number, got '2.5'"]),
        (BASE + "epochs: true", ["expected a whole number, got 'true'"]),
        (BASE + "epochs:", ["e.yaml:3: epochs: expected a whole number, got nothing"]),
        (BASE + "epochs: [1, 2]", ["sweep.space"]),
        (BASE + "epochs: -1", ["e.yaml:3: epochs: must be greater than or equal to 0, got '-1'"]),
        (BASE + "optimizer:\n  lr: 0,1", ["e.yaml:4: optimizer.lr: expected a number, got '0,1'"]),
        (BASE + "optimizer:\n  lr: -1", ["e.yaml:4: optimizer.lr: must be greater than 0"]),
        (BASE + "optimizer: {lr: .nan}", ["expected a number"]),
        (BASE + "optimizer: {lr: 1e999}", ["finite"]),
        (BASE + "schedule: {name: step, milestones: [5, 3]}", ["schedule.milestones: must be in rising"]),
        (BASE + "schedule:\n  warmup_epochs: 11", ["e.yaml:4: schedule.warmup_epochs"]),
        (BASE + "recipe: {name: binarized, order: revers}", ["recipe.order", "Did you mean 'reverse'?"]),
        (BASE + "recipe: {name: binarized, epochs_per_layer: 0}", ["recipe.epochs_per_layer: must be"]),
        (BASE + "workers: 2\nexchange:\n  users: 1", ["e.yaml:5: exchange.users", "at least one user"]),
        (BASE + "exchange: {users: 129}", ["batch_size of 128 cannot be cut into 129"]),
        (BASE + "name: ../up", ["e.yaml:3: name: must be a folder name"]),
        ("data: digits", ["model: is required", "mlp-300-100"]),
        ("data: {val_size: 3}\nmodel: fcn", ["e.yaml:1: data: needs a name"]),
        ("", ["expected settings", "got nothing"]),
        ("- a\n- b", ["expected settings"]),
        (BASE + "optimizer:\n\tlr: 1", ["e.yaml:4", "not tabs"]),
        (BASE + "optimizer:\n\u00a0\u00a0lr: 1", ["e.yaml:4", "no-break"]),
        (BASE + "optimizer: {lr: 1\nseed: 2", ["is not valid YAML", "line 3"]),
        (BASE + "---\nseed: 1", ["e.yaml:4", "second YAML document"]),
        (BASE + "seed: !!python/object/apply:os.getpid []", ["e.yaml:3: seed", "not supported"]),
        (BASE + "seed: &a [*a]", ["alias *a"]),
        ((BASE + "name: été").encode("cp1252"), ["e.yaml:3", "UTF-8"]),
        (BASE + "seed: 1\0", ["e.yaml:3", "control character"]),
        (BASE + "#" * 1_000_000, ["larger than 1 MB"]),
        (BASE + "seed: " + "[" * 400_000, ["e.yaml:3", "nest"]),
        (BASE + "seed: " + "9" * 5000, ["expected a whole number"]),
        (
            "a0: &a0 [x, x]\n" + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i}, ' * 9}]\n" for i in range(20)),
            ["once aliases are expanded"],
        ),
        ("a0: &a0 []\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}]\n" for i in range(99)), ["nested more"]),
    ],
    ids=lambda value: "" if isinstance(value, list) else repr(value[-30:]),
)
def test_a_mistake_is_named(text, parts):
    message = refusal(text)
    for part in parts:
        assert part in message


@pytest.mark.parametrize(
    ("overrides", "part"),
    [
        (["epochs"], "override 'epochs': expected key=value"),
        (["optimizer.rl=1"], "override 'optimizer.rl=1': optimizer.rl: unknown key"),
        (["epochs=1", "Epochs=2"], "overridden twice"),
        (["epochs.x=1"], "expected a whole number"),
        (["a..b=1"], "is not a key"),
        (["optimizer={lr: "], "is not valid YAML"),
    ],
)
def test_a_wrong_override_is_named(overrides, part):
    assert part in refusal(BASE, *overrides)


def test_overrides_keep_a_components_settings_unless_its_name_changes():
    file = write("e.yaml", BASE + "optimizer: {name: sgd, lr: 0.5, momentum: 0.1}")
    assert settings_of(file, ["optimizer.lr=1e-4"]).optimizer.momentum == 0.1
    assert settings_of(file, ["optimizer=SGD"]).optimizer.lr == 0.5
    assert settings_of(file, ["optimizer=adam"]).optimizer.lr == 1e-3
    assert settings_of(file, ["optimizer.name=adam"]).optimizer.lr == 1e-3
    assert settings_of(file, ["optimizer.lr=0.2", "optimizer=adam"]).optimizer.lr == 0.2
    assert settings_of(file, ["data.val_size=7"]).data.val_size == 7
    assert settings_of(file, {"schedule": "step", "schedule.milestones": 4}).schedule.milestones == (4,)


def test_paths_start_where_they_were_typed(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    write("bases/base.yaml", "data: {name: mnist, root: ../mes données}\nmodel: fcn")
    file = write("deep/er/e.yaml", "extends: ../../bases/base.yaml")
    assert settings_of(file).data.root == tmp_path / "mes données"
    assert settings_of(file, ["data.root=a #1: b"]).data.root == tmp_path / "a #1: b"
    assert settings_of(file, ["data.root=~/d"]).data.root == tmp_path / "home" / "d"
    assert settings_of(file, ["data.root=~"]).data.root == tmp_path / "home"


def test_extends_merges_blocks_but_not_the_name():
    write("base.yaml", BASE + "name: base\nepochs: 7\noptimizer: {name: adam, lr: 0.5}")
    settings = settings_of(write("child.yaml", "extends: base.yaml\noptimizer: {eps: 0.1}"))
    assert (settings.name, settings.epochs) == ("child", 7)
    assert (settings.optimizer.lr, settings.optimizer.eps) == (0.5, 0.1)
    assert settings_of(write("mine.yaml", "extends: quickstart")).exchange.users == 4


def test_extends_names_the_file_at_fault():
    write("base.yaml", BASE + "epochs: x")
    assert "base.yaml:3: epochs" in refusal("extends: base.yaml")
    write("base.yaml", "extends: e.yaml")
    assert "extending itself" in refusal("extends: base.yaml")
    assert "e.yaml:1: extends: there is no experiment file" in refusal("extends: gone.yaml")


def test_an_unknown_experiment_suggests_a_shipped_one():
    with pytest.raises(InputError, match="Did you mean 'quickstart'"):
        settings_of("quikstart")


_TEXT = st.sampled_from(["1e4", "010", "no", "", "~", "a: b", "é #", "1_0", "null"]) | st.text(max_size=8)
_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | _TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("abc"), inner),
)


@given(_VALUES)
def test_written_values_read_back(value):
    assert plain(parse(to_yaml({"key": value}), Origin("text", Path()))) == {"key": value}
