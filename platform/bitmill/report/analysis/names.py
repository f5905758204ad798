"""The settings that tell groups of runs apart, and short names from them."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from bitmill import readable

Flat = Mapping[str, Any]

_COMPONENTS = ("recipe", "low_bit", "data", "model", "exchange", "exchange.compressor")
_DERIVED = (
    *("data.mean", "data.std", "data.interpolation", "data.crop_pct", "data.value_range"),
    *("data.fingerprint", "model.config"),
)
"""The images or the starting weights decide these, unless the user does."""
_MOST_NAMING_KEYS, _LONGEST_VALUE = 3, 40
_LONG_NUMBER = re.compile(r"(?<![\w.])(\d+\.\d{8,}(e[-+]?\d+)?|\d{7,}\.0)(?![\w.])")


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


def telling_keys(settings: Mapping[str, Flat]) -> list[str]:
    """Those that name some of the groups, then the others that differ and that a user has likely chosen."""
    differing, naming = differing_keys(list(settings.values())), _naming_keys(settings).values()
    named = {key for own in naming for key in own}
    chosen = (key for key in differing if key in named or key not in _DERIVED)
    return sorted(_by_weight(chosen), key=lambda key: key not in named)


def _by_weight(keys: Iterable[str]) -> list[str]:
    return sorted(keys, key=lambda key: (key in _DERIVED, key not in _COMPONENTS))


def _naming_keys(settings: Mapping[str, Flat], room: int = _MOST_NAMING_KEYS) -> dict[str, list[str]]:
    """For each, all that set it apart. If those are many, only as many as it takes."""
    differing = differing_keys(list(settings.values())) if len(settings) > 1 else []
    if not differing:
        return {group: [] for group in settings}
    chosen = [key for key in differing if key not in _DERIVED]
    are_few = 0 < len(chosen) <= room
    keys = chosen if are_few else _by_weight(differing)[:1]
    parts: dict[str, dict[str, Flat]] = defaultdict(dict)
    for group, own in settings.items():
        parts[repr([own.get(key) for key in keys])][group] = own
    # Else a run that others each vary in one key would be named by all of those keys.
    usual = next((value for value, part in parts.items() if len(part) > len(settings) / 2), None)
    unnamed = None if are_few or keys[0] in _COMPONENTS else usual
    found: dict[str, list[str]] = {}
    for value, part in parts.items():
        named = [] if value == unnamed or (value == "[None]" and not (are_few or unnamed)) else keys
        found |= {group: named + more for group, more in _naming_keys(part, room - len(named)).items()}
    return found


def brief_setting(value: Any) -> str:
    """For a name or a narrow column: without a computed number's last digits."""
    text = readable.setting(value)
    return _LONG_NUMBER.sub(lambda number: f"{float(number[0]):.4g}", text)


def _name_from(settings: Flat, keys: list[str]) -> str:
    def text(key: str) -> str:
        whole = brief_setting(settings[key])
        is_users_text = isinstance(settings[key], str) and key not in _DERIVED
        return whole if is_users_text or len(whole) <= _LONGEST_VALUE else f"{whole[: _LONGEST_VALUE - 1]}…"

    return point_label({key: text(key) for key in keys if key in settings})


def label_groups(groups: Mapping[str, tuple[str, Flat, Flat | None]]) -> dict[str, str]:
    """A distinct label for each, from its name, its settings and its point in a sweep, if any."""
    by_name: dict[str, dict[str, Flat]] = defaultdict(dict)
    for group, (name, settings, _) in groups.items():
        by_name[name][group] = settings
    # A sweep's rows keep their names. A run beside them is named by what sets it apart.
    pointless = {name for name, _, point in groups.values() if not point}
    keys = {group: own for name in pointless for group, own in _naming_keys(by_name[name]).items()}
    labels = {}
    for group, (name, settings, point) in groups.items():
        own = point_label(point) if point else _name_from(settings, keys[group])
        labels[group] = own if own and len(by_name) == 1 else f"{name} {own}".strip()
    counts = Counter(labels.values())
    of_points = Counter(label for group, label in labels.items() if groups[group][2])
    return {
        group: label if (of_points if groups[group][2] else counts)[label] == 1 else f"{label} ({group[:6]})"
        for group, label in labels.items()
    }
