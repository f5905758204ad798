"""Whose published weights a model descends from, and on what terms."""

import re
from collections.abc import Mapping
from typing import Any, TypedDict

# Apple's licence for research, and SEER's, do not say it in their names.
_NON_COMMERCIAL = re.compile(r"\bnc\b|non-?commercial|research|apple-amlr|seer-license", re.IGNORECASE)


class WeightsOrigin(TypedDict):
    name: str
    """As `model` takes it, with the tag of these very weights."""
    licence: str | None
    url: str | None


def read_origin(stored: Any) -> WeightsOrigin | None:
    """From a file's header or a model's card, which may hold anything."""
    if not (isinstance(stored, Mapping) and isinstance(stored.get("name"), str)):
        return None
    licence, url = (each if isinstance(each, str) else None for each in map(stored.get, ("licence", "url")))
    return {"name": stored["name"], "licence": None if licence == "unknown" else licence, "url": url}


def is_non_commercial(origin: WeightsOrigin) -> bool:
    return bool(_NON_COMMERCIAL.search(origin["licence"] or ""))


def licence_sentence(origin: WeightsOrigin) -> str:
    subject = f"The licence of the weights {origin['name']}"
    if not origin["licence"]:
        return f"{subject} is not known."
    if not is_non_commercial(origin):
        return f"{subject} is {origin['licence']}."
    advice = "Read it before you use or share a model that is made from them"
    ending = f": {origin['url']}" if origin["url"] else "."
    return f"{subject} is {origin['licence']}, which is non-commercial. {advice}{ending}"
