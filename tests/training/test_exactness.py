"""The same run gives the same result, however it was interrupted and spread over workers."""

from functools import partial

import pytest

from bitmill.optim.optimizers import OPTIMIZERS
from support.experiments import (
    DROPOUT_NET,
    TINY,
    TRAINING_RECIPES,
    assert_close,
    assert_resumes_exactly,
    every_exchange,
    exchange_id,
    outcome,
    small_recipe,
    train,
    write,
)

PLAIN_EXCHANGES = [each for each in every_exchange(users=3) if each.get("compressor") in (None, "topk")]
plain_exchanges = pytest.mark.parametrize("exchange", PLAIN_EXCHANGES, ids=exchange_id)
recipes = pytest.mark.parametrize("recipe", TRAINING_RECIPES)

TOPK = next(each for each in PLAIN_EXCHANGES if each["name"] == "parameter-server") | {"users": 4}


def settings_for(recipe, exchange):
    augment = {} if recipe == "simsiam" else {"crop_padding": 1, "flip": True}
    return {
        "recipe": small_recipe(recipe),
        "exchange": exchange,
        "model": "cnn",
        "data": TINY["data"] | {"augment": augment},
        "schedule": {"name": "cosine", "warmup_epochs": 2},
    }


def recipe_cases():
    """Each recipe, in one process under one exchange and on two workers under the next.

    The server has a test of its own. A codec sees only a flat vector, so `test_exchanges` has those.
    """
    others = [each for each in PLAIN_EXCHANGES if each["name"] != "parameter-server"]
    for row, recipe in enumerate(TRAINING_RECIPES):
        for column, exchange in enumerate(others):
            yield pytest.param(recipe, exchange, 1 + (row + column) % 2, id=f"{recipe}-{exchange['name']}")


@pytest.mark.parametrize(("recipe", "exchange", "workers"), list(recipe_cases()))
def test_every_recipe_and_exchange_resumes_exactly(pool, recipe, exchange, workers):
    assert_resumes_exactly(
        train if workers == 1 else partial(pool.train, 2), **settings_for(recipe, exchange)
    )


@pytest.mark.parametrize("optimizer", OPTIMIZERS.components)
def test_every_optimizer_resumes_exactly(optimizer):
    assert_resumes_exactly(train, model="cnn", optimizer=optimizer)


@plain_exchanges
def test_a_plugin_with_dropout_resumes_exactly(pool, exchange):
    settings = {"model": f"{write('net.py', DROPOUT_NET)}:build", "exchange": exchange}
    assert_resumes_exactly(lambda **more: pool.train(2, **more), **settings)


@recipes
def test_the_server_is_exact_when_the_number_of_workers_changes(pool, recipe):
    settings = settings_for(recipe, TOPK)
    pool.train(3, stop_after_steps=6, **settings)
    train(stop_after_steps=6, **settings)  # To the end of the third epoch.
    assert outcome(pool.train(2, **settings)) == outcome(train(out="alone", **settings))


@pytest.mark.parametrize("workers", [2, 3])
def test_without_batch_norm_workers_agree_to_rounding(pool, workers):
    # 25 images do not divide evenly, so users must be weighted by their shares.
    assert_close(pool.train(workers, batch_size=25), train(batch_size=25))


@pytest.mark.parametrize("model", ["fcn", "cnn"])
def test_allreduce_and_the_uncompressed_server_agree_to_rounding(pool, model):
    settings = {"model": model, "epochs": 1, "batch_size": 25}
    server = pool.train(2, exchange={"name": "parameter-server", "users": 3}, **settings)
    assert_close(server, pool.train(2, exchange={"users": 3}, **settings))


@plain_exchanges
def test_parameters_that_some_users_skip_are_treated_alike_everywhere(pool, exchange):
    source = """
        import torch
        from torch import nn

        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.always, self.sometimes, self.never = (nn.Linear(64, 10) for _ in range(3))

            def forward(self, x):
                logits = self.always(x.flatten(1))
                return logits + self.sometimes(x.flatten(1)) if torch.rand(()) < 0.3 else logits
    """
    settings = {"model": f"{write('net.py', source)}:Net", "exchange": exchange}
    assert_close(pool.train(2, **settings), train(out="alone", **settings))


@pytest.mark.parametrize("val_size", [1, 11, 769])
@pytest.mark.parametrize("recipe", ["supervised", "simsiam"])
def test_every_validation_image_counts_once(pool, recipe, val_size):
    settings = {
        "recipe": small_recipe(recipe),
        "data": {"name": "digits", "train_size": 300, "val_size": val_size},
        "exchange": {"name": "parameter-server", "users": 3},
        "epochs": 1,
        "batch_size": 150,
    }
    one, two, three = (outcome(pool.train(workers, out=f"on{workers}", **settings)) for workers in (1, 2, 3))
    assert (one["metrics"]["val/count"], one["metrics"]["test/count"]) == (val_size, 360)
    assert one == two == three


def test_binarization_is_really_on_under_ddp(pool):
    source = """
        from pathlib import Path
        import torch
        from torch import nn

        class Witness(nn.Linear):
            def forward(self, x):
                if self.training and torch.distributed.is_initialized():
                    with Path(__file__).with_name(f"rank{torch.distributed.get_rank()}").open("a") as log:
                        log.write("b" if set(self.weight.unique().tolist()) == {-1, 1} else "f")
                return super().forward(x)

        def build():
            return nn.Sequential(nn.Flatten(), Witness(64, 16), nn.Tanh(), Witness(16, 10))
    """
    file = write("net.py", source)
    pool.train(2, model=f"{file}:build", recipe={"name": "binarized", "order": "reverse"}, epochs=2)
    assert file.with_name("rank0").read_text() == file.with_name("rank1").read_text() == "fb" * 4 + "bb" * 4
