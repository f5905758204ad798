"""Images that are no files."""

import numpy as np
import pytest
import torch
from PIL import Image

import bitmill
from support.experiments import train
from support.photos import picture, save, write_photo_set


@pytest.fixture
def model():
    return bitmill.load(train(data=write_photo_set(), batch_size=8)["run_dir"])


def test_an_image_in_memory_gives_what_its_file_does(model):
    photo = picture(0, (40, 200, 40), size=(90, 60))
    file, array = save("photo.png", photo), np.asarray(photo)
    tensor = torch.from_numpy(array.copy()).permute(2, 0, 1)
    forms = [file, photo, photo.convert("RGBA"), array, array / 255, array.astype(np.uint16) * 257]
    forms += [tensor, (tensor / 255).requires_grad_()]
    expected = model.prepare([file])
    assert all(torch.equal(model.prepare(each), expected) for each in (*forms, array[None], tensor[None]))
    answers = model.predict(iter(forms))
    assert [each["image"] for each in answers] == ["photo.png", *range(1, len(forms))]
    assert {each["class"] for each in answers} == {"b"}
    assert len(model.predict(np.stack([array] * 70))) == 70 and model.predict([]) == []

    grey = np.asarray(photo.convert("L"))
    expected = model.prepare(save("grey.png", photo.convert("L")))
    assert all(torch.equal(model.prepare(each), expected) for each in (grey, grey[None], grey / 255))

    exif = Image.Exif()
    exif[0x0112] = 6
    with Image.open(turned := save("turned.png", photo, exif=exif)) as opened:
        assert torch.equal(model.prepare(opened), model.prepare(turned))
    with Image.open(save("large.jpg", photo)) as opened:
        assert model.predict(opened)[0]["class"] == "b" and opened.size == (90, 60)


def test_what_is_no_image_is_named(model):
    for wrong, cause in (
        (np.zeros((8, 8, 7), np.uint8), r"has the shape \(8, 8, 7\)"),
        (np.zeros((8, 8, 3), int), "holds int64"),
        (torch.full((3, 8, 8), -1.0), "has floats outside 0 to 1"),
        (np.full((8, 8, 3), np.nan), "has floats outside 0 to 1"),
        (np.full((8, 8), 200.0), "has values outside 0 to 1"),
        (b"\xff\xd8", "is of the type bytes"),
        (None, "is of the type NoneType"),
    ):
        with pytest.raises(bitmill.InputError, match=f"image 1 {cause}"):
            model.predict([picture(0), wrong])
