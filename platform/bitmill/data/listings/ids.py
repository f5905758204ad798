"""Columns that name the patient, object or video of each image."""

import re
import unicodedata
from collections.abc import Iterable

from bitmill.data.listings.spellings import may_be_missing, visible

FEWEST_GROUPS = 5
"""A column `group` with fewer values is more likely a study's arms."""

_NEVER_A_CLASS = "patient|participant|donor"
_SOURCES = "subject|lesion|video|study|group|case|specimen|slide|exam"
_ONLY_WITH_ID = "series|session|visit|scan|clip|sequence|recording|eye"
# These are what a model of faces, whales or products is to tell apart.
_IDENTITIES = "person|individual|identity|animal|plant|tree|object|product|item|vehicle|track"
_SHORT_FORMS = {"patid": "patientid", "mrn": "patientid", "subjid": "subjectid"}
_HEADER = re.compile(
    rf"(?P<noun>{_NEVER_A_CLASS}|{_SOURCES}|{_ONLY_WITH_ID}|{_IDENTITIES})"
    r"(?P<id>(instance)?(id|uid|uuid)|no|nr|num|number|code)?"
)


def _parsed(header: str) -> re.Match[str] | None:
    letters = re.sub(r"^id(.+)", r"\1id", re.sub(r"[\W_]", "", header.lower().replace("#", "no")))
    letters = re.sub(rf"^({_NEVER_A_CLASS}|video)name$", r"\1id", _SHORT_FORMS.get(letters, letters))
    return _HEADER.fullmatch(letters)


def id_noun(header: str) -> str | None:
    """As `patient` for `PatientID` and `patient_no`."""
    if not (match := _parsed(header)):
        return None
    stands_alone = re.fullmatch(f"{_NEVER_A_CLASS}|{_SOURCES}|person|individual", match["noun"])
    return match["noun"] if match["id"] or stands_alone else None


def says_id(header: str) -> bool:
    """Whether it is sure to head ids, which `subject` or `lesion` alone is not."""
    return bool((match := _parsed(header)) and (match["id"] or re.fullmatch(_NEVER_A_CLASS, match["noun"])))


def names_people(header: str) -> bool:
    return says_id(header) and id_noun(header) in (*_NEVER_A_CLASS.split("|"), "subject")


def may_be_groups(header: str, count: int) -> bool:
    """Whether a column with so many values may. `visit_no` and `eye_id` count within each patient."""
    match = _parsed(header)
    if not match or (re.fullmatch(_ONLY_WITH_ID, match["noun"]) and "id" not in match["id"]):
        return False
    is_sure = names_people(header) or (says_id(header) and match["noun"] in ("video", "lesion"))
    return count >= (2 if is_sure else FEWEST_GROUPS)


def is_no_class(header: str, cells: Iterable[str]) -> bool:
    """Whether a column is too plainly an id to hold the classes, if another column could."""
    if not (noun := id_noun(header)) or re.fullmatch(_IDENTITIES, noun):
        return False
    names = set(map(group_name, set(cells))) - {""}
    if says_id(header):
        return names != {"0", "1"}
    return len(names) >= FEWEST_GROUPS and all(re.search(r"\d", name) for name in names)


def is_never_a_class(header: str) -> bool:
    """Not even as a file's only other column, as `subject_id` is in a set of faces."""
    return says_id(header) and id_noun(header) in (*_NEVER_A_CLASS.split("|"), "lesion", "video", "study")


def group_name(text: str) -> str:
    """One spelling for all that people and spreadsheets make of an id. Joining too much cannot leak."""
    name = re.sub(r"(?<!\d) | (?!\d)", "", visible(unicodedata.normalize("NFKC", text).casefold()))
    return "" if may_be_missing(name) else re.sub(r"^0*(\d+)([.,]0+)?$", r"\1", name)
