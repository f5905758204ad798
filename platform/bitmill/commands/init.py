"""`bitmill init`."""

import math
import os
import textwrap
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from bitmill.cluster.capacity import this_machine
from bitmill.commands.init_model import OwnModel, read_own_model
from bitmill.commands.init_trial import try_model
from bitmill.config.errors import InputError
from bitmill.config.sources import Overrides, expand_path, read_source
from bitmill.config.yaml_text import to_yaml
from bitmill.data.images import ImageData
from bitmill.data.listings.reading import one_reading
from bitmill.data.photos.folder import Folder
from bitmill.data.pictures.decode import BadImage, decode
from bitmill.data.source import reading_files
from bitmill.data.splitting.holding_out import held_out_by_default
from bitmill.data.tables.page_saves import require_answers
from bitmill.experiment.reading import read_experiment
from bitmill.experiment.small_models import LARGE, PROBED, fine_tuning
from bitmill.stats.power import unpaired_resolution

_STEPS_FROM_SCRATCH = 3000
_SAMPLED_IMAGES = 32
_LONG, _VERY_LONG = 1.6, 2
"""A typical picture's aspect, or that of one in ten, from which the centre shows too little."""
_TYPICAL_ACCURACY = 0.9
_IMBALANCED = 3
_FEWEST_TO_FINE_TUNE = 8
"""Labels for each class. With fewer, fine-tuning is not shown to beat a probe, which takes seconds."""
_PATH_KEYS = ("root", "train", "val", "test", "unlabelled", "unlabelled_test", "init_from", "model", "name")


def init(
    folder: str | os.PathLike[str],
    output: str | os.PathLike[str],
    overrides: Overrides = (),
    *,
    scratch: bool = False,
    model: str | os.PathLike[str] | None = None,
) -> dict[str, Any]:
    """Look at a folder of labelled photos, and write an experiment file with settings that suit them.

    Args:
        folder: The photos, in any layout that `data: folder` reads, or a label file that lists them.
        output: The YAML file to write. One that exists is never replaced.
        overrides: Settings under `data`, such as `data.label_column=breed`. They go into the file.
            With another program's state dict, also its architecture, as `model=timm/resnet18`.
        scratch: Train a small model from random weights, in place of a pretrained one.
        model: A trained model of your own, which the experiment scores as it is: an ONNX file, a run
            folder, an exported file or a state dict. `remarks` says what had to be assumed about it.

    Returns:
        The `file`, its `settings`, each split's `counts` by class, the `imbalance` between the largest and
        the smallest class, and `remarks`. `resolution` gives, for validation and test, the smallest
        difference in points of accuracy that so many images can show.

    Raises:
        InputError: The photos or their labels cannot be read, the model does not fit them, or the file
            cannot be written.

    Example:
        >>> bitmill.init("photos", "my.yaml")["counts"]["train"]  # doctest: +SKIP
        {'cat': 270, 'dog': 270}
    """
    file, root = (expand_path(os.fspath(each), Path()).absolute() for each in (output, folder))
    if os.path.lexists(file):
        raise InputError(f"{file} exists. Remove it, or name another file.", "-o")
    place = "train" if root.is_file() else "root"
    if place == "train":
        with reading_files():
            require_answers(root)
    source = read_source({"data": {"name": "folder", place: root}, "model": "cnn"}, overrides)
    if model and scratch:
        raise InputError("trains a new model, and --model names a trained one. Keep one.", "--scratch")
    others = (each for each in source.overrides if each.target[0] != "data" or not each.target[1:])
    if other := next((each for each in others if not (model and each.target[0] == "model")), None):
        raise InputError("is for the file itself. init takes only settings under data.", ".".join(other.path))
    typed = read_experiment(source)[0].data
    assert isinstance(typed, Folder)
    own = read_own_model(expand_path(os.fspath(model), Path.cwd()), source, typed) if model else None
    given = own.prepared(typed) if own else typed
    with one_reading():
        chosen = _data_settings(given, scratch)
        if own and not own.is_foreign and chosen.pop("val_size", None) and own.val_size is not None:
            chosen["val_size"] = own.val_size
        data = given.model_copy(update=chosen).load()
    chosen |= {key: each for key, each in data.train.framing.choices().items() if not getattr(given, key)}
    settings = _settings(given, chosen, data, scratch, own)
    trial = try_model(settings, own, typed) if own else None
    found = _describe(trial.data if trial else data)
    if trial:
        settings["data"] |= {key: list(each) for key, each in trial.better.items()}
        found["remarks"] += trial.remarks
    settings = _moving_with(file.parent.resolve(), settings)
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.open("x", encoding="utf-8", errors="backslashreplace") as stream:
            stream.write(_commented(settings, found, scratch))
    except OSError as error:
        raise InputError(f"cannot write {file}: {error.strerror}.", "-o") from None
    return {"file": str(file), "settings": settings} | found


def _sampled_sizes(paths: list[str]) -> list[tuple[int, int]]:
    sizes = []
    for path in paths[:: max(1, len(paths) // _SAMPLED_IMAGES)]:
        with suppress(BadImage):  # Reading the data names it.
            sizes.append(decode(path, 1, shorter_side=1, value_range=(0, 1))[1])
    return sizes or [(1, 1)]


def _data_settings(given: Folder, scratch: bool) -> dict[str, Any]:
    listings = given.listed()
    train, sizes = listings["train"], _sampled_sizes(listings["train"].paths)
    side, aspects = np.median(np.min(sizes, 1)), np.max(sizes, 1) / np.min(sizes, 1)
    are_long = np.median(aspects) >= _LONG or np.quantile(aspects, 0.9) >= _VERY_LONG
    is_whole = given.view == "whole" or (are_long and not (given.view or given.val_resize or given.crop_pct))
    if is_whole:
        side = np.median(np.max(sizes, 1))
    # A pretrained network shrinks its input 32-fold, so small images are enlarged for it.
    least, most = (8, 64) if scratch else (64, 224 if this_machine().nodes[0].gpus else 128)
    size = given.image_size if "image_size" in given.model_fields_set else int(min(most, max(least, side)))
    chosen: dict[str, Any] = {"image_size": size}
    if is_whole:
        chosen["view"] = "whole"
    elif side <= most and not given.crop_pct:
        chosen["val_resize"] = size
    if column := next(filter(None, (each.group_column for each in listings.values())), None):
        chosen["group_column"] = column
    if not {"val", "test"} <= listings.keys():
        images, classes = len(train.paths), len(set(train.labels))
        chosen["val_size"] = max(held_out_by_default(images), min(2 * classes, images // 5))
    return {key: value for key, value in chosen.items() if key not in given.model_fields_set}


def _moving_with(folder: Path, settings: dict[str, Any]) -> dict[str, Any]:
    """Paths within the file's folder become relative, so that the two can move together."""

    def moved(key: str, value: Any) -> Any:
        if isinstance(value, dict):
            return _moving_with(folder, value)
        is_within = key in _PATH_KEYS and value and Path(value).is_relative_to(folder)
        return os.path.relpath(value, folder) if is_within else value

    return {key: moved(key, value) for key, value in settings.items()}


def _settings(
    given: Folder, chosen: dict[str, Any], data: ImageData, scratch: bool, own: OwnModel | None
) -> dict[str, Any]:
    typed = {key: value for key, value in given.resolved().items() if key in given.model_fields_set}
    images, are_tiny = len(data.train), "val_resize" in chosen
    if images < 4 and not own:
        raise InputError(f"has only {images} images left to train on. Add more.", "data")
    is_whole = data.train.framing.view == "whole"
    # A small crop of a long picture would often miss what shows its class.
    augment = {"min_area": 0.7 if are_tiny or is_whole else 0.6, "flip": not are_tiny}
    default = Folder.model_fields["augment"].default.resolved()
    augment |= {key: each for key, each in given.augment.resolved().items() if each != default[key]}
    source = {"name": "folder", **{key: each for key, each in typed.items() if key != "augment"}}
    source |= {key: list(each) if isinstance(each, tuple) else each for key, each in chosen.items()}
    training = fine_tuning(images, len(data.val))
    if own:
        del training["recipe"]
        training = own.settings | training | {"optimizer": {"name": "adamw", "lr": own.rate}, "epochs": 0}
    elif scratch:
        training = _from_scratch(training, images, has_unlabelled=bool(data.pool))
    elif data.pool and images < _FEWEST_TO_FINE_TUNE * len(data.classes):
        return {"data": source, "recipe": "label-propagation", "model": {"name": PROBED, "pretrained": True}}
    else:
        training = LARGE.settings() | training
        if not (is_whole or {"val_resize", "crop_pct"} & source.keys()):
            source["crop_pct"] = 1.0  # As wide as these crops are in training.
    return {"data": source | {"augment": augment}} | training


def _from_scratch(fine_tuning: dict[str, Any], images: int, has_unlabelled: bool) -> dict[str, Any]:
    epochs = min(100, max(30, math.ceil(_STEPS_FROM_SCRATCH / (images // fine_tuning["batch_size"]))))
    recipe = (
        {"recipe": "fixmatch", "steps_per_epoch": _STEPS_FROM_SCRATCH // epochs} if has_unlabelled else {}
    )
    kept = {key: each for key, each in fine_tuning.items() if key != "recipe"}
    return (
        recipe | {"model": "resnet20"} | kept | {"optimizer": {"name": "adamw", "lr": 3e-3}, "epochs": epochs}
    )


def _describe(data: ImageData) -> dict[str, Any]:
    counts = {}
    for split in ("train", "val", "test"):
        by_class = np.bincount(getattr(data, split).labels, minlength=len(data.classes))
        counts[split] = dict(zip(data.classes, by_class.tolist(), strict=True))
    sizes = {split: sum(each.values()) for split, each in counts.items()}
    independent = {"val": data.val.group_count, "test": data.test.group_count}
    resolution = {
        split: unpaired_resolution(count, _TYPICAL_ACCURACY) for split, count in independent.items()
    }
    train = counts["train"]
    smallest, largest = min(train, key=train.__getitem__), max(train, key=train.__getitem__)
    imbalance = train[largest] / max(1, train[smallest])
    fewest, most = (f"{train[name]:,} ({name!r})" for name in (smallest, largest))
    remarks = [
        f"{len(train):,} classes, with {sizes['train']:,} training, {sizes['val']:,} validation and "
        f"{sizes['test']:,} test images.",
        f"The classes have between {fewest} and {most} training images.",
        f"Near 90% accuracy, two models must differ by about {resolution['val']:.1f} points for the "
        f"validation images to tell them apart, and by {resolution['test']:.1f} for the test images.",
    ]
    if independent["test"] < sizes["test"]:
        remarks.append(
            f"The test images are of {independent['test']:,} groups, and that figure counts those."
        )
    remarks += [each.sentence() for each in data.left_out]
    if data.pool:
        remarks.append(f"{len(data.pool) - len(data.train):,} more training images have no label.")
    if imbalance >= _IMBALANCED:
        remarks.append(
            f"The classes are imbalanced, {imbalance:.0f} to 1, so read balanced_top1 beside top1."
        )
    for split in ("train", "val", "test"):
        if absent := sum(not count for count in counts[split].values()):
            remarks.append(f"{absent:,} of the classes have no image in the {split} split.")
    return {"counts": counts, "imbalance": imbalance, "resolution": resolution, "remarks": remarks}


def _commented(settings: dict[str, Any], found: dict[str, Any], scratch: bool) -> str:
    comments = {
        "image_size": "Larger is slower, and often better",
        "crop_pct": "Photos are scored on the largest square from their centre",
        "val_resize": "Small images are validated whole",
        "view": "`whole` stretches all of a picture to a square, and `centre` cuts one out",
        "background": "What transparent pictures are laid on",
        "value_range": "The values that become black and white",
        "group_column": "Photos with the same value stay in one split, and count once in intervals",
        "val_size": "Training images held out for validation",
        "augment": "Turn flip off if left and right matter, as in text",
        "model": "From random weights" if scratch else "ImageNet weights, fetched once",
        "freeze": "The first stages stay as they are, which is quicker",
        "schedule": "The rate rises, then falls, at each step",
        "validation": "So few validation images would pick the best epoch by luck",
    }
    if isinstance(settings.get("recipe"), str):
        comments["recipe"] = "It learns from the unlabelled images too"
    if settings.get("epochs") == 0:
        comments["model"] = "Your own"
        comments["optimizer"] = "A low rate, to fine-tune it. A new model needs a higher one"
        comments["image_size"] = "As the model takes its images"
        comments["epochs"] = "It is scored as it is. The settings of training wait for more epochs"

    def line(key: str, value: Any, indent: str = "") -> str:
        text = f"{indent}{key}: {to_yaml([value], one_line=True).strip()[1:-1]}"
        return f"{text}  # {comments[key]}" if key in comments else text

    lines = [f"# {part}" for remark in found["remarks"] for part in textwrap.wrap(remark, 100)]
    lines += ["data:", *(line(key, value, "  ") for key, value in settings["data"].items())]
    lines += [line(key, value) for key, value in settings.items() if key != "data"]
    return "\n".join(lines) + "\n"
