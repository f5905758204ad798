"""Naming parts of a learner by pattern, to freeze them or to scale their learning rate."""

import logging
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase

from torch import nn

from bitmill.config.errors import InputError, fold, suggest
from bitmill.recipes.recipe import Learner

_ROLES = ("backbone", "classifier")

log = logging.getLogger(__name__)


def matching_parameters(learner: Learner, pattern: str, key: str) -> list[nn.Parameter]:
    """Those of a module or parameter of that name, with `*` for any text; or else those of a role."""
    network = dict(learner.network.named_parameters(remove_duplicate=False))
    named = {
        name.removeprefix("network."): each for name, each in learner.named_parameters(remove_duplicate=False)
    }
    if found := [each for name, each in named.items() if fnmatchcase(f"{name}.", f"{pattern}.*")]:
        return found
    if fold(pattern) in _ROLES:
        head = {
            name for name in network if any(name.startswith(f"{each}.") for each in learner.classifier_names)
        }
        if found := [
            each for name, each in network.items() if (name in head) == (fold(pattern) == "classifier")
        ]:
            return found
    modules = sorted(
        {".".join(name.split(".")[:depth]) for name in named for depth in (1, 2, 3)},
        key=lambda each: each.count("."),
    )
    raise InputError(f"'{pattern}' names no part of this model. {suggest(pattern, [*_ROLES, *modules])}", key)


def freeze(learner: Learner, patterns: Iterable[str]) -> None:
    """A wholly frozen module also stays in eval mode, so that its batch-norm statistics do not move."""
    frozen = {each for pattern in patterns for each in matching_parameters(learner, pattern, "freeze")}
    for parameter in frozen:
        parameter.requires_grad_(False)
    for module in learner.modules():
        if (own := set(module.parameters())) and own <= frozen:
            learner.held_in_eval += module.modules()


def rate_factors(learner: Learner, factors: Mapping[str, float]) -> dict[nn.Parameter, float]:
    """Where patterns overlap, the one that names fewer parameters wins."""
    found = {
        pattern: matching_parameters(learner, pattern, "optimizer.lr_factors") for pattern in sorted(factors)
    }
    for pattern in (each for each in found if not any(parameter.requires_grad for parameter in found[each])):
        log.warning("optimizer.lr_factors has no effect on '%s', which is frozen.", pattern)
    widest_first = sorted(found, key=lambda pattern: -len(found[pattern]))
    return {parameter: factors[pattern] for pattern in widest_first for parameter in found[pattern]}
