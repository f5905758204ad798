"""`bitmill list`: everything that can be named in an experiment file."""

from pathlib import Path
from typing import Any

from bitmill.compression.federated.optimizers import SERVER_OPTIMIZERS
from bitmill.compression.registry import CODECS
from bitmill.config.settings import Component, Registry
from bitmill.config.sources import shipped_experiments
from bitmill.data.registry import SOURCES
from bitmill.exchanges.partitions import PARTITIONS
from bitmill.exchanges.registry import EXCHANGES
from bitmill.models.registry import MODELS
from bitmill.optim.optimizers import OPTIMIZERS
from bitmill.optim.schedules import SCHEDULES
from bitmill.recipes.registry import LOW_BITS, RECIPES

REGISTRIES: dict[str, Registry[Any]] = {
    "recipe": RECIPES,
    "low_bit": LOW_BITS,
    "data": SOURCES,
    "model": MODELS,
    "optimizer": OPTIMIZERS,
    "schedule": SCHEDULES,
    "exchange": EXCHANGES,
    "compressor": CODECS,
    "partition": PARTITIONS,
    "server_optimizer": SERVER_OPTIMIZERS,
}


def catalog() -> dict[str, list[dict[str, Any]]]:
    """The components by the key that names them, and the shipped experiments."""
    components = {
        key: [*map(_component, each.components.values()), *map(_family, each.families.values())]
        for key, each in REGISTRIES.items()
    }
    return components | {"experiments": list(map(_experiment, shipped_experiments().values()))}


def _component(component: type[Component]) -> dict[str, Any]:
    defaults = component().resolved()
    return {"name": defaults.pop("name"), "summary": component.summary(), "defaults": defaults}


def _family(family: type[Component]) -> dict[str, Any]:
    return {"name": f"{family.name}/NAME", "summary": family.summary(), "defaults": {}}


def _experiment(path: Path) -> dict[str, Any]:
    first_comment = path.read_text(encoding="utf-8").partition("\n")[0].removeprefix("#").strip()
    return {"name": path.stem, "summary": first_comment, "path": str(path)}
