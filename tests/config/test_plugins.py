import pickle
import shutil
from pathlib import Path

import pytest

import bitmill
from support.experiments import TINY, checkpoint, outcome, settings_of, train, write

NET = """
    from torch import nn
    from parts.sizes import HIDDEN

    def build(num_classes, image_size, Extra_Width=0):
        width = HIDDEN + Extra_Width
        return nn.Sequential(nn.Flatten(), nn.Linear(image_size**2, width), nn.Linear(width, num_classes))
"""


def write_plugin(folder, hidden=8):
    write(f"{folder}/parts/sizes.py", "from .base import HIDDEN")
    write(f"{folder}/parts/base.py", f"HIDDEN = {hidden}")
    return f"{write(f'{folder}/my net.py', NET)}:build"


def model(reference, **arguments):
    return settings_of(TINY | {"model": {"name": reference} | arguments}).model


def width(settings):
    return settings.build((1, 8, 8), 10)[1].out_features


def test_arguments_and_neighbours_reach_the_function():
    assert width(model(write_plugin("a"), **{"extra-width": 3})) == 11


def test_what_was_read_is_what_runs_even_without_the_files():
    first = pickle.dumps(model(write_plugin("a", hidden=8)))
    second = model(write_plugin("a", hidden=9))
    shutil.rmtree("a")
    assert [width(pickle.loads(first)), width(second), width(pickle.loads(first))] == [8, 9, 8]


def test_identity_follows_the_sources_not_their_place_or_line_ends():
    original = model(write_plugin("a")).identity()
    moved = write_plugin("b")
    Path("b/my net.py").write_bytes(
        b"\xef\xbb\xbf" + Path("a/my net.py").read_bytes().replace(b"\n", b"\r\n")
    )
    assert model(moved).identity() == original
    assert model(write_plugin("c", hidden=9)).identity() != original
    assert model(moved, extra_width=1).identity() != original


def test_the_run_folder_keeps_a_copy_that_gives_the_same_run():
    first = train(model=write_plugin("a"))
    shutil.rmtree("a")
    assert outcome(
        bitmill.run(Path(first["run_dir"], "experiment.yaml"), out="again", local=True)
    ) == outcome(first)


@pytest.mark.parametrize(
    ("source", "arguments", "part"),
    [
        (None, {}, "cannot be read"),
        ("def build(:", {}, "is not valid Python"),
        ("import no_such_package", {}, "ModuleNotFoundError: No module named 'no_such_package'"),
        ("import sys; sys.exit(3)", {}, "SystemExit"),
        ("def built(): pass", {}, "has no function 'build'. Did you mean 'built'?"),
        ("def build(width=1): pass", {"widht": 2}, "model.widht: is not an argument of build(). Did you"),
        ("def build(width): pass", {}, "model.width: is required"),
        ("def build(num_classes): pass", {"num_classes": 3}, "follows the data"),
        ("def build(): return 3", {}, "returned int, not a torch.nn.Module"),
        ("def build():\n  return 1 / 0", {}, "net.py:2)"),
        ("from torch import nn\ndef build(): return nn.Flatten()", {}, "must return 10 logits"),
        ("from torch import nn\ndef build(): return nn.Linear(3, 10)", {}, "cannot train on 1x8x8 images"),
    ],
)
def test_a_broken_plugin_is_refused_before_training(source, arguments, part):
    if source:
        write("net.py", source)
    with pytest.raises(bitmill.InputError) as caught:
        train(model={"name": "net.py:build"} | arguments)
    assert part in str(caught.value)
    assert not Path("runs").exists()


def test_nothing_carries_over_from_one_build_to_the_next():
    source = """
        from torch import nn
        WIDTHS = [8]

        def build(more):
            WIDTHS.append(more.pop())
            return nn.Sequential(nn.Flatten(), nn.Linear(64, sum(WIDTHS)))
    """
    settings = model(f"{write('net.py', source)}:build", more=[1, 2])
    assert [width(settings), width(settings)] == [10, 10]


def test_a_block_argument_keeps_its_keys_and_merges_with_overrides():
    write("net.py", "def build(sizes): pass")
    file = write("e.yaml", "data: digits\nmodel: {name: net.py:build, sizes: {Wide-One: 1, 2: 3, b: 4}}")
    assert settings_of(file, ["model.sizes.b=5"]).model.plugin.arguments == {
        "sizes": {"Wide-One": 1, 2: 3, "b": 5}
    }


def test_an_edit_to_the_users_code_in_another_folder_gives_another_run(monkeypatch):
    monkeypatch.syspath_prepend(write("library/my_layers.py", "WIDTH = 1").parent.absolute())
    reference = str(write("net/net.py", "import my_layers\ndef build(): pass")) + ":build"
    before = model(reference).identity()
    write("library/my_layers.py", "WIDTH = 22")
    assert model(reference).identity() != before


def test_unusual_models_train_as_they_would_in_a_plain_loop(pool):
    source = """
        import torch
        from torch import nn

        def build(sliced):
            frozen, layer = nn.BatchNorm1d(64).eval(), nn.Linear(64, 10)
            if sliced:
                layer.weight = nn.Parameter(torch.stack([layer.weight.data] * 2, 2)[..., 0])
            return nn.Sequential(nn.Flatten(), frozen, layer)
    """
    name = f"{write('net.py', source)}:build"
    sliced, whole = (pool.train(2, model={"name": name, "sliced": each}) for each in (True, False))
    assert sliced["weights_sha256"] == whole["weights_sha256"]
    assert checkpoint(whole)["weights"]["network.1.num_batches_tracked"] == 0


def test_workers_start_from_the_same_weights_whatever_a_plugin_draws_from(pool):
    source = """
        import os, pathlib
        from torch import nn

        class Net(nn.Sequential):
            def forward(self, x):
                if self.training and len(x) == 12:
                    with pathlib.Path(__file__).with_name(f"seen-{os.getpid()}").open("a") as log:
                        print(self[1].bias.sum().item(), file=log)
                return super().forward(x)

        def build():
            net = Net(nn.Flatten(), nn.Linear(64, 10))
            nn.init.constant_(net[1].bias, os.getpid() / 1e6)
            return net
    """
    pool.train(2, model=f"{write('net.py', source)}:build", exchange="parameter-server", epochs=1)
    first, second = (file.read_text() for file in Path().glob("seen-*"))
    assert first == second
