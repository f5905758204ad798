"""The settings that tell groups of runs apart, and short names from them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from bitmill import readable

Flat = Mapping[str, Any]


def short_keys(keys: Iterable[str]) -> dict[str, str]:
    """Each dotted key's last part, where that is unique."""
    keys = list(keys)
    endings = Counter(key.rpartition(".")[2] for key in keys)
    return {key: ending if endings[ending := key.rpartition(".")[2]] == 1 else key for key in keys}


def point_label(point: Flat) -> str:
    return " ".join(
        readable.setting(point[key]) if key == "variant" else f"{short}={readable.setting(point[key])}"
        for key, short in short_keys(point).items()
    )


def differing_keys(settings: Sequence[Flat]) -> list[str]:
    """Without the seed. A key that only some components have counts only if it differs among those."""
    keys = dict.fromkeys(key for each in settings for key in each if key != "seed")

    def differs(key: str) -> bool:
        owner = key.rpartition(".")[0]
        owners = {str(each.get(owner)) for each in settings if key in each}
        values = {repr(each.get(key)) for each in settings if str(each.get(owner)) in owners}
        return len(values) > 1

    return list(filter(differs, keys))


def shared_settings(settings: list[Flat]) -> dict[str, Any]:
    """Without the seed."""
    shared = {key: each for key, each in settings[0].items() if key != "seed"} if settings else {}
    for own in settings:
        if not shared.items() <= own.items():
            shared = {key: each for key, each in shared.items() if own.get(key, ...) == each}
    return shared


def label_groups(groups: Mapping[str, tuple[str, Flat, Flat | None]]) -> dict[str, str]:
    """A distinct label for each, from its name, its settings and its point in a sweep, if any."""
    by_name: dict[str, list[Flat]] = defaultdict(list)
    for name, settings, _ in groups.values():
        by_name[name].append(settings)
    differing = {name: differing_keys(all_settings) for name, all_settings in by_name.items()}
    labels = {}
    for group, (name, settings, point) in groups.items():
        # A sweep's rows keep their names. A run beside them is named by all that sets it apart.
        own = point_label(point or {key: settings[key] for key in differing[name] if key in settings})
        labels[group] = own if own and len(by_name) == 1 else f"{name} {own}".strip()
    counts = Counter(labels.values())
    of_points = Counter(label for group, label in labels.items() if groups[group][2])
    return {
        group: label if (of_points if groups[group][2] else counts)[label] == 1 else f"{label} ({group[:6]})"
        for group, label in labels.items()
    }
