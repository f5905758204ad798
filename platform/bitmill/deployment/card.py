"""A model card in Hugging Face's format, beside an exported file."""

import hashlib
import logging
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from bitmill import readable
from bitmill.config.errors import InputError
from bitmill.config.plugins import names_plugin
from bitmill.config.sources import Overrides
from bitmill.deployment.card_scores import Scores, score_file
from bitmill.deployment.card_snippets import Usage, in_browser, in_python
from bitmill.deployment.exporting import names_data
from bitmill.deployment.pixel_input import framing_of
from bitmill.inference.formats.onnx_file import OnnxNetwork
from bitmill.models.origin import WeightsOrigin, is_non_commercial, read_origin
from bitmill.report.render.text_formats import markdown_table, markdown_text
from bitmill.runs.files import replacing
from bitmill.weights.reader import Weights, read_file
from bitmill.weights.trained import Trained

_HUB = "https://huggingface.co/"
_HUB_LICENCES = re.compile(
    r"apache-2\.0|mit|bsd(-[23]-clause)?|cc0-1\.0|cc-by(-nc)?(-sa|-nd)?-4\.0|a?gpl-3\.0|apple-(amlr|ascl)"
)
"""The Hub refuses a card whose `license` is not on its list. Any but these is given as `other`."""
_BACKGROUNDS = {"grey": "a grey of 128"}

log = logging.getLogger(__name__)


def _seal(file: Path, text: bytes) -> bytes:
    """A card's last line, which tells that it is that file's and that nobody has edited it."""
    mark = hashlib.sha256(os.fsencode(file.name) + b"\0" + text).hexdigest()[:16]
    return f"<!-- bitmill writes this card anew until it is edited: {mark} -->\n".encode()


def _places(file: Path) -> tuple[Path, Path]:
    return file.with_name("README.md"), file.with_name(f"{file.name}.md")


def _own_card(file: Path) -> Path | None:
    """The one that was written for a file of this name, if it is still as it was."""
    for place in _places(file):
        with suppress(OSError):
            *text, last = place.read_bytes().splitlines(keepends=True) or [b""]
            if last == _seal(file, b"".join(text)):
                return place
    return None


def _digest(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def outdated_card(file: Path) -> Path | None:
    """One that was written for an earlier file of this name."""
    place = _own_card(file)
    return place if place and _digest(file).encode() not in place.read_bytes() else None


def card_place(file: Path) -> Path:
    free = (each for each in _places(file) if not os.path.lexists(each))
    if place := _own_card(file) or next(free, None):
        return place
    first, second = _places(file)
    problem = f"would replace {first.name} or {second.name} in {file.parent}, which may hold your own words."
    raise InputError(f"{problem} Move one away, or export to another folder.", "--card")


def write_card(
    file: Path, source: Weights, overrides: Overrides = (), claim: str = "", scores: Scores | None = None
) -> Path:
    """For a file that was exported from `source` with these overrides. Returns where the card is.

    `claim` is what a search has shown of it, and `scores` are those that the search found.
    """
    weights, run = read_file(file), Trained.of(source, overrides, needs_data=names_data(overrides))
    shipped = Trained.of(weights, run.named_plugins() if weights.needs_model else ())
    has_classes = shipped.experiment.recipe.output == "classes"
    try:
        if has_classes and scores is None:
            scores = score_file(shipped, Trained.of(source, overrides, needs_data=True))
    except InputError as error:
        cause = str(InputError(error.problem, error.key)).partition("\n")[0]
        log.warning("The card has no scores. Name the run's images with data.root=FOLDER. %s", cause)
    network = getattr(weights, "network", None)
    usage = Usage(
        file.name,
        shipped.classes if has_classes else None,
        framing_of(shipped, scores.images if scores else None),
        shipped.normalization,
        isinstance(network, OnnxNetwork) and network.takes_pixels,
    )
    about, origin = weights.about, read_origin(weights.about.get("origin"))
    paragraphs = (
        _front_matter(usage, about, origin, scores, isinstance(network, OnnxNetwork)),
        *_introduction(file, usage, about),
        *([_claim(claim)] if claim else []),
        *(_scores(usage.classes, scores) if usage.classes else ()),
        *(_onnx_usage(usage, about) if isinstance(network, OnnxNetwork) else _bitmill_usage(usage, shipped)),
        *_origins(about, origin, scores),
    )
    return _write(file, paragraphs)


def write_own_card(file: Path, classes: tuple[str, ...], claim: str, scores: Scores) -> Path:
    """For a user's own ONNX file, which a search has tested as it is. It tells nothing of how it was made."""
    paragraphs = (
        f"# {markdown_text(file.name)}",
        f"This file sorts images into {len(classes):,} classes. {_identity(file)}",
        "It is its author's own ONNX model, which bitmill has not changed. So it is used as before, and has "
        "the licence that it had.",
        _claim(claim),
        *_scores(classes, scores),
    )
    return _write(file, paragraphs)


def _claim(claim: str) -> str:
    return f"What `bitmill minimize` has shown: {markdown_text(claim)}"


def _identity(file: Path) -> str:
    return f"It has {file.stat().st_size:,} bytes, and its SHA-256 is `{_digest(file)}`."


def _write(file: Path, paragraphs: Iterable[str]) -> Path:
    text = "".join(f"{each}\n\n" for each in paragraphs).encode(errors="backslashreplace")
    place = card_place(file)
    try:
        with replacing(place) as stream:
            stream.write(text + _seal(file, text))
    except OSError as error:
        raise InputError(f"cannot write {place}: {error.strerror}.", "--card") from None
    return place


def _component(about: dict[str, Any], key: str) -> str | None:
    """The name of its `model` or its `data`. A plug-in's is a path, and says nothing to others."""
    block = about["settings"][key]
    name = str(block["name"] if isinstance(block, dict) else block)
    return None if names_plugin(name) or name == "folder" or name.endswith(".onnx") else name


def _front_matter(
    usage: Usage, about: dict[str, Any], origin: WeightsOrigin | None, scores: Scores | None, is_onnx: bool
) -> str:
    task = "image-classification" if usage.classes else "image-feature-extraction"
    facts: dict[str, Any] = {"pipeline_tag": task, "tags": ["bitmill"]}
    facts |= {"library_name": "onnx"} if is_onnx else {}
    url = (origin and origin["url"]) or ""
    if licence := ((origin and origin["licence"]) or "").lower():
        facts["license"] = licence if _HUB_LICENCES.fullmatch(licence) else "other"
        if facts["license"] == "other":
            facts["license_name"] = "-".join(re.findall(r"[a-z0-9.]+", licence)) or "other"
            facts |= {"license_link": url} if url.startswith("https://") else {}
    if re.fullmatch(rf"{re.escape(_HUB)}[\w.-]+/[\w.-]+", url):
        facts["base_model"] = url.removeprefix(_HUB)
    if scores:
        data = (scores.sizes and _component(about, "data")) or "custom"
        result = {
            "task": {"type": task},
            "dataset": {
                "type": data,
                "name": data,
                "split": "validation" if scores.also_validated else "test",
            },
            "metrics": [
                {"type": "accuracy", "name": "Top-1 accuracy (%)", "value": round(scores.accuracy, 2)}
            ],
        }
        facts["model-index"] = [{"name": usage.file_name, "results": [result]}]
    return f"---\n{yaml.safe_dump(facts, sort_keys=False)}---"


def _introduction(file: Path, usage: Usage, about: dict[str, Any]) -> Iterator[str]:
    yield f"# {markdown_text(file.name)}"
    model = markdown_text(_component(about, "model") or "its author's own")
    what = (
        f"sorts images into {len(usage.classes):,} classes" if usage.classes else "turns images into features"
    )
    made = f"Its architecture is {model}, and it was exported with bitmill."
    yield f"This file {what}. {made} {_identity(file)}"
    if usage.is_gzipped:
        yield "It is an ONNX file in plain gzip. That shrinks the download, but not the memory that it needs."


def _share(part: int, whole: int) -> str:
    return f"{100 * part / whole:.1f}% ({part:,} of {whole:,})" if whole else "n/a"


def _scores(classes: tuple[str, ...], scores: Scores | None) -> Iterator[str]:
    yield "## Classes and scores"
    headers, rows = ["Output", "Class"], [[str(place), name] for place, name in enumerate(classes)]
    if scores is None:
        yield "This file has not been scored, since no test images were at hand when this card was written."
    else:
        images = readable.images_of_groups(len(scores.images), scores.images.group_count, "test")
        yield (
            f"This very file gets {sum(scores.hits):,} of {images} right, which is {scores.accuracy:.2f}%. "
            "Recall is the share of a class's images that it finds. "
            "Precision is the share of the images that it puts in a class that belong there."
        )
        yield from map(markdown_text, scores.doubts)
        headers += ["Recall", "Precision"]
        for row, hits, count, named in zip(rows, scores.hits, scores.counts, scores.named, strict=True):
            row += [_share(hits, count), _share(hits, named)]
    yield markdown_table(
        {"headers": headers, "rows": rows, "is_numeric": [each != "Class" for each in headers]}
    )


def _onnx_usage(usage: Usage, about: dict[str, Any]) -> Iterator[str]:
    yield "## How to use it"
    framing, (channels, height, width) = usage.framing, usage.framing.shape
    gives = "a score (logit) for each class" if usage.classes else "its features"
    batch = (
        f"Its input `images` is a float32 batch of the shape (images, {channels}, {height}, {width}). "
        f"For each image, its output `outputs` has {gives}."
    )
    if about["data"]["prepared"]:
        yield f"{batch} The author's own code prepared the training images, so ask them how."
        return
    ground = _BACKGROUNDS.get(framing.background, framing.background)
    upright = f"Turn the picture upright by its EXIF tag. If it is transparent, lay it on {ground}."
    mean, std = (", ".join(f"{each:.7g}" for each in values) for values in vars(usage.normalization).values())
    scaling = f"Divide its values by 255, subtract ({mean}), and divide by ({std})."
    if channels not in (1, 3):
        yield f"{batch} An image is not resized. {scaling}"
        return
    if usage.takes_pixels:
        yield (
            "Its input `pixels` is one RGB picture of any size, as uint8 of the shape (height, width, 3). "
            f"Its output `probabilities` has one number for each class. {upright} The file does the rest."
        )
    else:
        size, method = f"{width} × {height} pixels", f"{framing.interpolation} interpolation and antialiasing"  # noqa: RUF001
        steps = [
            upright,
            framing.value_range
            and "If it has more than 8 bits, map {:g} to {:g} onto 0 to 255.".format(*framing.value_range),
            f"Convert it to {'RGB' if channels == 3 else 'grey'}.",
            f"Stretch it to {size}, with {method}."
            if framing.view == "whole"
            else f"Bring its shorter side to {framing.resize}, with {method}. Cut {size} from its centre.",
            scaling,
        ]
        yield f"{batch} To prepare a picture:"
        yield "\n".join(f"{number}. {step}" for number, step in enumerate(filter(None, steps), 1))
    yield "In Python, after `pip install onnxruntime pillow`:"
    yield f"```python\n{in_python(usage)}\n```"
    if not framing.value_range:  # A canvas holds 8 bits.
        yield "In a browser, as a module, after `npm install onnxruntime-web`:"
        yield f"```js\n{in_browser(usage)}\n```"


def _bitmill_usage(usage: Usage, shipped: Trained) -> Iterator[str]:
    yield "## How to use it"
    plugins = [f"{role}={Path(reference).name}" for role, reference in shipped.named_plugins().items()]
    yield "It needs bitmill" + (", and the model's code from its author:" if plugins else ":")
    loading = (
        f"model = bitmill.load({', '.join(map(repr, [usage.file_name, *([plugins] if plugins else [])]))})"
    )
    if shipped.about["data"]["prepared"] or usage.framing.shape[0] not in (1, 3):
        call = "model.network  # It takes images as the author's own code prepared them."
    elif usage.classes:
        call = 'print(model.predict("photo.jpg"))'
    else:
        call = 'print(model.network(model.prepare("photo.jpg")))'
    yield f"```python\nimport bitmill\n\n{loading}\n{call}\n```"


def _origins(about: dict[str, Any], origin: WeightsOrigin | None, scores: Scores | None) -> Iterator[str]:
    yield "## Data and licence"
    name = _component(about, "data")
    data = (
        f"It was trained on {markdown_text(name)}"
        if name
        else "It was trained on its author's choice of images"
    )
    if scores and scores.sizes:
        sizes = ", ".join(f"{count:,} {split}" for split, count in scores.sizes.items())
        yield f"{data}, with {sizes} and {len(scores.images):,} test images."
    else:
        yield f"{data}. Their number was not known when this card was written."
    if origin is None:
        yield "The file names no published weights that it descends from, and this card states no licence."
        return
    url = origin["url"] or ""
    link = f" (<{url}>)" if re.fullmatch(r"https://[\w./~%+-]+", url) else ""
    licence = markdown_text(origin["licence"] or "not known")
    yield (
        f"It descends from the published weights {markdown_text(origin['name'])}{link}, whose licence is "
        f"{licence}{', which is non-commercial' if is_non_commercial(origin) else ''}. "
        "The images that either was trained on may have terms of their own."
    )
