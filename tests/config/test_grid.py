import pytest

from bitmill import InputError
from bitmill.config.grid import assignments_of, require_grid
from bitmill.config.sources import read_source
from bitmill.experiment.reading import read_experiment
from support.experiments import settings_of, write

BASE = "data: digits\nmodel: fcn\n"


def points(text, *overrides):
    source = read_source(write("e.yaml", BASE + text), overrides)
    return [read_experiment(source, assignments_of(point))[0] for point in require_grid(source).points()]


def test_the_grid_is_the_product_of_dotted_or_nested_keys():
    found = points("sweep: {space: {optimizer.lr: [1e-4, 1], schedule: {warmup-epochs: [0, 2]}}}")
    pairs = [(each.optimizer.lr, each.schedule.warmup_epochs) for each in found]
    assert pairs == [(1e-4, 0), (1e-4, 2), (1.0, 0), (1.0, 2)]


def test_a_swept_name_drops_the_old_settings_but_not_swept_or_overridden_ones():
    text = "optimizer: {name: sgd, lr: 0.5}\nsweep:\n  space:\n"
    text += "    optimizer.weight_decay: [0.25]\n    optimizer: [sgd, adam]"
    assert [(each.optimizer.lr, each.optimizer.weight_decay) for each in points(text)] == [
        (0.5, 0.25),
        (1e-3, 0.25),
    ]
    assert [each.optimizer.lr for each in points(text, "optimizer.lr=0.75")] == [0.75, 0.75]


def test_overrides_fix_widen_or_remove_an_axis():
    text = "sweep: {space: {epochs: [1, 2]}}"
    assert [each.epochs for each in points(text, "epochs=5")] == [5]
    assert [each.epochs for each in points(text, "sweep.space.epochs=[1,2,3]")] == [1, 2, 3]
    assert [each.epochs for each in points(text, "sweep.space.epochs=null")] == [10]


def test_seeds_are_a_count_or_a_list():
    assert require_grid(read_source({"sweep": {"seeds": 3}})).seeds(first=5) == (5, 6, 7)
    assert require_grid(read_source({"sweep": {"seeds": [9]}})).seeds(first=5) == (9,)


@pytest.mark.parametrize(
    ("text", "part"),
    [
        ("", "sweep: is missing"),
        ("sweep: {seed: 3}", "Did you mean 'seeds'"),
        ("sweep: {seeds: 0}", "at least 1"),
        ("sweep: {seeds: [1, 1]}", "different seeds"),
        ("sweep: {seeds: 1e15}", "over a trillion"),
        ("sweep: {space: {epochs: 3}}", "sweep.space.epochs: expected a list"),
        ("sweep: {space: {epochs: []}}", "expected a list"),
        ("sweep: {space: {seed: [1]}}", "sweep.seeds"),
        ("sweep: {space: {name: [a]}}", "cannot be swept"),
        ("sweep: {space: {model: [cnn], model.name: [fcn]}}", "given twice"),
        ("sweep: {space: {optimizer: [{lr: 1}], optimizer.lr: [2]}}", "and so does another axis"),
        ("sweep: {space: {epoch: null}}", "is no axis of a base"),
        ("sweep:\n  space:\n    epoch: [1]", "e.yaml:5: epoch: unknown key"),
        ("sweep:\n  space:\n" + "".join(f"    k{i}: [1, 2, 3, 4]\n" for i in range(10)), "1,048,576 trials"),
    ],
)
def test_a_wrong_sweep_is_named(text, part):
    with pytest.raises(InputError) as caught:
        points(text)
    assert part in str(caught.value)


def test_a_run_ignores_the_sweep():
    assert settings_of(write("e.yaml", BASE + "sweep: {space: {epochs: [1, 2]}}")).epochs == 10


def test_a_block_without_a_name_keeps_the_component_and_users_outlast_an_exchange():
    text = "optimizer: {name: adam, lr: 0.5}\nexchange: {name: allreduce, users: 4}\n"
    [point] = points(text + "sweep: {space: {optimizer: [{beta1: 0.5}], exchange: [parameter-server]}}")
    assert (point.optimizer.name, point.optimizer.lr, point.exchange.users) == ("adam", 0.5, 4)


def test_an_override_never_loses_to_the_sweep_silently():
    with pytest.raises(InputError, match="and so does an override"):
        points("sweep: {space: {optimizer: [{lr: 1}, {lr: 2}]}}", "optimizer.lr=3")
    assert require_grid(read_source({"sweep": {"seeds": [1, 2]}}, ["seed=7"])).seeds(first=7) == (7,)


VARIANTS = """
optimizer: {lr: 0.5}
sweep:
  space: {epochs: [1, 2]}
  variants:
    As it is: {}
    slow: {optimizer.lr: 0.25, optimizer: {momentum: 0}, batch_size: 7}
"""


def test_a_variant_changes_several_settings_together_and_is_an_axis():
    def seen(*overrides):
        return [(each.optimizer.lr, each.batch_size, each.epochs) for each in points(VARIANTS, *overrides)]

    assert seen() == [(0.5, 128, 1), (0.5, 128, 2), (0.25, 7, 1), (0.25, 7, 2)]
    assert seen("epochs=3", "sweep.variants.slow=null") == [(0.5, 128, 3)]
    assert seen("epochs=3", "sweep.variants.slow.batch_size=9")[1] == (0.25, 9, 3)
    labels = [choices[0].value.text for choices in require_grid(read_source("e.yaml", "epochs=3")).points()]
    assert labels == ["As it is", "slow"]


@pytest.mark.parametrize(
    ("override", "part"),
    [
        ("optimizer.lr=1", "sweep.variants: sets optimizer.lr, and so does an override"),
        ("sweep.space.batch_size=[1]", "and so does another axis"),
        ("sweep.variants.slow.seed=1", "sweep.seeds"),
        ("sweep.variants.slwo=null", "expected a block of settings"),
        ("sweep.variants=[a]", "expected names with settings"),
    ],
)
def test_a_wrong_variant_is_named(override, part):
    with pytest.raises(InputError, match=part):
        points(VARIANTS, override)
