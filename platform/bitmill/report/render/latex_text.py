"""Any text as LaTeX that plain pdflatex prints as it is, and about how wide that is."""

import re
import unicodedata
from collections.abc import Iterator

from bitmill.report.render.text_formats import one_line

LETTER_MACRO = (
    r"\protected\def\bitmillletter#1#2{\ifdefined\Umathcode#1"
    r"\else\ifcsname u8:\detokenize{#1}\endcsname#1\else#2\fi\fi}"
)
"""Prints its first argument if the document can, and else its second. Without it, pdflatex would stop."""

_COMMANDS = {
    **{letter: f"\\{letter}" for letter in "&%$#_{}"},
    **{letter: f"{{{letter}}}" for letter in "[]*`"},  # These would join what comes before them.
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "±": r"$\pm$",
    "≤": r"$\leq$",
    "≥": r"$\geq$",
    "\N{EN DASH}": "--",
}
_ONLY_IN_T1 = "ĄąĘęĮįŲųǪǫĐđÐðÞþŊŋ«»‹›„‚˛"  # noqa: RUF001
_ACCENTS = dict(
    zip(
        "\u0302\u0306\u0308\u030a\u0303\u0304\u030c\u0307\u0300\u0301\u0323\u0327",
        "^u\"r~=v.`'dc",
        strict=True,
    )
)
"""The innermost first."""
_GREEK = re.compile(
    r"GREEK (?:SMALL LETTER (?!OMICRON)([A-Z]+)"
    r"|CAPITAL LETTER (GAMMA|DELTA|THETA|LAMDA|XI|PI|SIGMA|PHI|PSI|OMEGA))"
)
"""Those that TeX has a symbol for."""
_WIDTHS = {" .,:;!'`|[]fijl-": 0.34, "()rstI": 0.4, "bdhknpquvxy": 0.56, "w%&#@+=<>±m": 0.84, "MW": 1.03}
_EMS = {letter: width for letters, width in _WIDTHS.items() for letter in letters}
"""In Computer Modern, rounded up. Other small letters and digits are half an em."""
_CODE_POINT_EMS = 5.5


def _stand_in(letter: str) -> str:
    base, *accents = list(unicodedata.normalize("NFD", letter))
    if base.isascii() and base.isalpha():
        for command in (command for accent, command in _ACCENTS.items() if accent in accents):
            base = f"\\{command}{{{base}}}"
        return base
    if "Γ" <= letter <= "ω" and (found := _GREEK.fullmatch(unicodedata.name(letter, ""))):
        name = found[1].lower() if found[1] else found[2].title()
        return f"$\\{name.replace('amda', 'ambda')}$"
    return f"[U+{ord(letter):04X}]"


def _escaped(letter: str) -> str:
    if letter in _COMMANDS:
        return _COMMANDS[letter]
    if letter in _ONLY_IN_T1:
        return rf"{{\fontencoding{{T1}}\selectfont {letter}}}"
    if letter.isascii() or "¡" <= letter <= "ÿ":
        return letter
    if not letter.isprintable():
        return " " if letter.isspace() else f"{{{_stand_in(letter)}}}"
    return rf"\bitmillletter{{{letter}}}{{{_stand_in(letter)}}}"


def _normal(text: str) -> str:
    return unicodedata.normalize("NFC", one_line(text))


def width(text: str) -> float:
    """In ems, and never much too little."""

    def of(letter: str) -> float:
        if letter.isascii() or letter in _EMS:
            return _EMS.get(letter, 0.8 if letter.isupper() else 0.5)
        is_code = letter > "\N{LATIN SMALL LETTER Z WITH CARON}" and _stand_in(letter).startswith("[")
        return _CODE_POINT_EMS if is_code and letter not in _COMMANDS else 1.03 if letter.isupper() else 0.8

    return sum(map(of, _normal(text)))


def pieces(word: str, widest: float) -> Iterator[str]:
    """One that is too wide is cut after its punctuation, and wherever else it must be."""
    for part in re.findall(r".+?(?:[_/=,(-]|\.(?!\d)|$)", word) if width(word) > widest else [word]:
        piece = ""
        for letter in part:
            if piece and width(piece + letter) > widest:
                yield piece
                piece = ""
            piece += letter
        yield piece


def latex_text(text: str, widest: float = float("inf")) -> str:
    """A word of more than `widest` ems may be broken, without a hyphen."""

    def escaped(piece: str) -> str:
        apart = re.split(r"(?<=-)(?=-)|(?<=')(?=')|(?<=,)(?=,)", piece)  # Two would become one sign.
        return "{}".join("".join(map(_escaped, each)) for each in apart)

    words = _normal(text).split(" ")
    return " ".join(r"\allowbreak{}".join(map(escaped, pieces(word, widest))) for word in words)
