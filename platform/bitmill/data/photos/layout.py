"""Telling how a folder of images is divided into splits."""

import logging
from pathlib import Path

from bitmill.config.errors import InputError
from bitmill.data.listings.scan import entries, image_folders, is_flat, loose_images, subfolders
from bitmill.data.listings.split_names import SPLIT_BY_NAME, other_words, split_hinted_by
from bitmill.data.photos.labelling import lacks_classes, only_one
from bitmill.data.tables.discovery import label_files
from bitmill.data.tables.table import LIST_ENDINGS
from bitmill.data.tables.workbook import WORKBOOK_ENDINGS, is_workbook

_REMEDY = "Name the splits with data.train, data.val and data.test."

log = logging.getLogger(__name__)


def find_splits(
    root: Path, needs_train: bool = True, has_user_folders: bool = False, unlabelled: Path | None = None
) -> dict[str, Path]:
    """The class folders or list file of each split that `root` has. It may itself be the only one."""
    if not root.is_dir():
        raise InputError(f"there is no folder {root}.", "data.root")
    folders = image_folders(root)
    for folder in subfolders(root):
        if folder.name.lower() in SPLIT_BY_NAME and folder not in folders:
            log.warning("%s has no images, and is passed over.", folder)
    lists = [Path(entry.path) for entry in entries(root) if entry.name.lower().endswith(LIST_ENDINGS)]
    lists += [file for file in label_files(root) if is_workbook(file) and not _has_classes_for(file, folders)]
    candidates: dict[str, list[Path]] = {}
    for place in (*folders, *lists):
        if split := SPLIT_BY_NAME.get((place.name if place in folders else place.stem).lower()):
            candidates.setdefault(split, []).append(place)
    folders = [folder for folder in folders if not (unlabelled and folder.resolve() == unlabelled.resolve())]
    others = [folder for folder in folders if folder.name.lower() not in SPLIT_BY_NAME]
    _add_label_files(root, folders, candidates)

    # Beside `bus` and `car`, a folder of pictures called `train` is a class.
    only_train = [*candidates] == ["train"] and len(candidates["train"]) == 1
    if not candidates or (
        only_train and others and candidates["train"][0].is_dir() and is_flat(candidates["train"][0])
    ):
        if label_files(root) and len(folders) < 2:
            return {"train": only_one(label_files(root), "data.root")}
        if len(folders) == 1 and not is_flat(folders[0]):
            raise InputError(
                f"{root} holds only the folder {folders[0].name}. Did you mean {folders[0]}?", "data.root"
            )
        _refuse_splits_within_classes(folders)
        _refuse_splits_as_classes(root, folders, has_user_folders)
        return {"train": root}
    splits = {split: _choose(split, places) for split, places in candidates.items()}
    if "train" not in splits and needs_train:
        names = ", ".join(place.name for place in splits.values())
        raise InputError(f"{root} has {names} but no train, so its layout is unclear. {_REMEDY}", "data.root")
    if others and all(place.is_dir() for place in splits.values()):
        problem = f"{root} has {others[0].name} beside its splits, so its layout is unclear. {_REMEDY}"
        keys = "data.unlabelled, or as data.unlabelled_test"
        raise InputError(f"{problem} If it holds images without labels, name it as {keys}.", "data.root")
    return splits


def _has_classes_for(file: Path, folders: list[Path]) -> bool:
    """Then the file is compared with the class folders."""
    return any(each.name.lower() == file.stem.lower() and not lacks_classes(each) for each in folders)


def _add_label_files(root: Path, folders: list[Path], candidates: dict[str, list[Path]]) -> None:
    """Such as `trainLabels.csv`, or a `labels.csv` for a flat `train`, where a split has no other labels."""
    files = [file for file in label_files(root) if file.stem.lower() not in SPLIT_BY_NAME]
    hinted = {
        split: [file for file in files if split_hinted_by(file.stem) == split]
        for split in (*SPLIT_BY_NAME.values(), None)
    }
    has_classes = len([folder for folder in folders if not split_hinted_by(folder.name)]) > 1
    has_flat_train = any(split_hinted_by(each.name) == "train" and lacks_classes(each) for each in folders)
    if has_classes and not has_flat_train:
        return  # The files are then compared with the class folders.
    if has_flat_train and not has_classes:
        hinted["train"] = hinted["train"] or hinted[None]
    for split in ("train", "val", "test"):
        places, own = candidates.get(split, []), hinted[split]
        if split != "train" and not places:  # Only the twin of the training file, as `testLabels.csv` is.
            twins = [other_words(each.stem) for each in candidates.get("train", ()) if each.is_file()]
            own = [file for file in own if other_words(file.stem) in twins]
        if own and all(each.is_dir() and lacks_classes(each) and not label_files(each) for each in places):
            candidates[split] = [*places, only_one(own, "data.root")]


def find_training_place(root: Path, unlabelled: Path | None = None) -> Path:
    """The training split of `root`, or else `root` itself."""
    try:
        places = [Path(entry.path) for entry in entries(root)]
    except OSError as error:
        raise InputError(f"cannot read the folder {root}: {error.strerror}.", "data.root") from None
    lists = (place.stem for place in places if place.suffix.lower() in (*LIST_ENDINGS, *WORKBOOK_ENDINGS))
    names = (*lists, *(place.name for place in places if place.is_dir()))
    if not any(SPLIT_BY_NAME.get(name.lower()) == "train" for name in names):
        return root
    place = find_splits(root, unlabelled=unlabelled)["train"]
    if place.is_dir() and place != root and (loose := loose_images(root)):
        problem = f"{loose[0]} lies beside {place.name}, so the folder's layout is unclear."
        raise InputError(f"{problem} Name the training folder with data.train.", "data.root")
    return place


def _choose(split: str, places: list[Path]) -> Path:
    if any(place.is_file() for place in places):
        # A list gives the labels that a flat folder lacks.
        places = [place for place in places if place.is_file() or not lacks_classes(place)]
    if len(places) > 1:
        both = " and ".join(place.name for place in places)
        raise InputError(f"{places[0].parent} has both {both} for the {split} split. {_REMEDY}", "data.root")
    return places[0]


def _refuse_splits_within_classes(folders: list[Path]) -> None:
    """Read as plain class folders, `cat/train` and `cat/test` would be mixed without a word."""
    for folder in folders:
        inner = [each.name for each in subfolders(folder) if each.name.lower() in SPLIT_BY_NAME]
        if len(inner) > 1:
            problem = f"{folder} has {' and '.join(inner)} inside it, and splits must be above the classes."
            raise InputError(f"{problem} Name that folder as data.root, or use list files.", "data.root")


def _refuse_splits_as_classes(root: Path, folders: list[Path], has_user_folders: bool) -> None:
    """`training_set` and `test_set` would otherwise be what the model learns to tell apart."""
    hinted = {split_hinted_by(folder.name) for folder in folders} - {None}
    inside = {frozenset(each.name for each in subfolders(folder)) for folder in folders}
    have_same_subfolders = len(folders) > 1 and len(inside) == 1 and len(min(inside)) > 1
    if (have_same_subfolders and not has_user_folders) or (len(hinted) > 1 and len(folders) <= 4):
        names = " and ".join(folder.name for folder in folders[:2])
        raise InputError(
            f"{names} in {root} look like splits, not classes. {_REMEDY} "
            f"If they are classes, set data.train={root}. "
            "If they are patients or users, see data.group_folder and data.user_folder.",
            "data.root",
        )
