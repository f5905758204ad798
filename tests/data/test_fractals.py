import colorsys
import os
import pickle
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import torch

from bitmill import InputError
from bitmill.data.augmentation.views import Views
from bitmill.data.fractals import kernels
from bitmill.data.fractals.source import Fractals
from bitmill.data.fractals.systems import sample_systems
from bitmill.data.images import Sampling
from bitmill.data.loader import Loader, make_batch
from support.experiments import assert_resumes_exactly, settings_of, train

PUBLISHED = "multifractal_224_cls-100000_sys-100000_mnobjs-5_genaugs-2_colormode-random_w-imgaug_wo-bg"
SMALL = {"name": "fractals", "image_size": 16, "classes": 6, "size": 100}
SIERPINSKI = np.array([[[0.5, 0, x], [0, 0.5, y]] for x, y in [(0, 0), (0.5, 0), (0, 0.5)]])
WHOLE_CANVASES = Views(min_area=1.0)


def stream(key=0):
    return np.array([key], np.uint64)


def fractals(**settings):
    return Fractals(**{"image_size": 16, "classes": 6, "size": 100} | settings).load()


def data_settings(data, recipe="simsiam"):
    return settings_of({"data": data, "model": "cnn", "recipe": recipe}).data


def test_sampled_systems_contract_and_spend_their_sigma_factor():
    systems = sample_systems(0, 12_000)
    sigmas = np.linalg.svd(systems.maps[..., :2], compute_uv=False)
    excess = (sigmas @ [1, 2]).sum(1) - (5 + systems.counts) / 2
    assert sigmas.max() <= 1 + 1e-6 and np.abs(systems.maps[..., 2]).max() <= 1
    assert [excess.min(), excess.mean(), excess.max()] == pytest.approx([0, 0.25, 0.5], abs=0.005)
    assert np.bincount(systems.counts) / 12_000 == pytest.approx([0, 0, 1 / 3, 1 / 3, 1 / 3], abs=0.02)
    assert (np.linalg.det(systems.maps[:, 0, :, :2]) < 0).mean() == pytest.approx(0.5, abs=0.02)
    assert np.array_equal(sample_systems(0, 10).maps, systems.maps[:10])
    assert not np.array_equal(sample_systems(1, 10).maps, systems.maps[:10])


def test_the_chaos_game_stays_in_its_triangle_and_picks_maps_by_area():
    (x, y), box = kernels.iterate(SIERPINSKI, 20_000, stream())
    assert min(x.min(), y.min()) >= 0 and (x + y).max() <= 1 + 1e-6
    assert box == pytest.approx((0, 0, 1, 1), abs=0.02)
    halves = np.array([[[0.2, 0, 0], [0, 1, 0]], [[0.6, 0, 0.4], [0, 1, 0]]])
    assert (kernels.iterate(halves, 20_000, stream())[0][0] < 0.3).mean() == pytest.approx(0.25, abs=0.01)


def test_jitter_scales_one_map_and_never_makes_it_stretch():
    system = np.array([[[0.99, 0, 0.3], [0, 0.5, 0.2]], [[0, 0.5, 0.1], [0.4, 0, 0.7]]])
    for key in range(200):
        changed = kernels.jittered(system, stream(key))
        least, most = sorted(changed[:, 0, 2] / system[:, 0, 2], key=lambda factor: abs(factor - 1))
        assert least == 1 and 0.8 <= most <= 1.1 and changed[0, 0, 0] <= 1


def test_no_object_is_blank_even_of_a_degenerate_system():
    for system in (SIERPINSKI, np.zeros((2, 2, 3)), np.array([[[1.0, 0, 0], [0, 1, 0]]])):
        assert {kernels.render(system, 50, 8, stream(key)).max() for key in range(1500)} == {1}
    images = make_batch(fractals(background=False, classes=500, size=1500).train, np.arange(1500)).images
    assert images.flatten(1).amax(1).min() > 0


def test_colours_follow_the_eight_bit_hue_convention():
    expected = [colorsys.hsv_to_rgb(2 * hue % 360 / 360, 0.7, 200) for hue in range(256)]
    assert kernels._palette(0.7, 200.0) == pytest.approx(np.array(expected), abs=1e-3)


def test_backgrounds_are_smooth_and_softening_is_a_gaussian_blur():
    from torchvision.transforms.v2.functional import gaussian_blur

    heights = kernels.diamond_square(50, stream())
    assert heights.shape == (65, 65)
    assert 0 < np.abs(np.diff(heights)).mean() < np.abs(heights[8:] - heights[:-8]).mean() / 2
    canvas = np.random.default_rng(0).integers(0, 256, (9, 9, 3), np.uint8)
    expected = gaussian_blur(torch.tensor(canvas).permute(2, 0, 1).float(), 3, 0.8).permute(1, 2, 0)
    kernels.soften(canvas, 0.8)
    assert np.abs(canvas - expected.numpy()).max() <= 0.501


def test_a_pair_depends_on_its_key_and_index_alone():
    split, sampling, some = fractals(objects=4).train, Views().sampling(1), np.array([31, 2, 77])
    first = make_batch(split, some, sampling).views
    whole = make_batch(fractals(objects=4).train, np.arange(100), sampling).views
    with Loader([split], workers=2) as loader:
        [[_], [from_worker]] = loader.batches(split, [[np.arange(5)], [some]], sampling)
    for ours, of_whole, theirs in zip(first, whole, from_worker.views, strict=True):
        assert torch.equal(ours, of_whole[some]) and torch.equal(ours, theirs)
    next_epoch = make_batch(split, np.arange(100), Views().sampling(2)).views
    assert len(torch.cat([*whole, *next_epoch]).unique(dim=0)) == 400


def test_a_cast_has_its_own_class_first_and_then_distinct_others():
    scenes = fractals(objects=5).train.scenes
    casts = [scenes.cast(key, 3) for key in range(2000)]
    assert all(cast[0] == 3 and len(set(cast)) == len(cast) for cast in casts)
    assert np.bincount([len(cast) for cast in casts]) / 2000 == pytest.approx([0, 0, *[0.25] * 4], abs=0.03)
    assert np.bincount([cast[1] for cast in casts]) / 2000 == pytest.approx(
        [0.2, 0.2, 0.2, 0, 0.2, 0.2], abs=0.03
    )
    assert sorted(fractals(objects=9, classes=2).train.scenes.cast(0, 1)) == [0, 1]


def test_both_views_show_one_cast_on_one_canvas_or_two(monkeypatch):
    def pair(**settings):
        return make_batch(fractals(**settings).train, np.arange(3), WHOLE_CANVASES.sampling(0)).views

    assert torch.equal(*pair(canvases=1)) and not torch.equal(*pair(canvases=2))
    drawn, coloured, render = [], kernels.coloured, kernels.render
    monkeypatch.setattr(kernels, "render", lambda *all_: drawn.append([all_[0].tobytes()]) or render(*all_))
    monkeypatch.setattr(kernels, "coloured", lambda *all_: drawn[-1].append(all_[1]) or coloured(*all_))
    for mode in ("jitter", "random"):
        drawn.clear()
        pair(objects=3, colour_mode=mode)
        first, second = drawn[: len(drawn) // 2], drawn[len(drawn) // 2 :]
        assert [each[0] for each in first] == [each[0] for each in second]
        assert (first == second) == (mode == "jitter")


def test_the_splits_share_no_image_and_scored_ones_never_change():
    data = fractals()
    images = [make_batch(split, np.arange(10)).images for split in data.splits]
    assert len(torch.cat(images).unique(dim=0)) == 40
    assert torch.equal(make_batch(fractals().val, np.arange(10)).images, images[1])
    few = fractals(train_size=2)
    assert set(few.bank.labels.tolist()) == set(few.test.labels.tolist())
    assert data.train.labels[:8].tolist() == [0, 1, 2, 3, 4, 5, 0, 1]


@pytest.mark.parametrize(("side", "channels"), [(4, 3), (33, 1), (101, 3)])
def test_any_size(side, channels):
    split = fractals(image_size=side, channels=channels).train
    assert make_batch(split, np.arange(2), Views().sampling(0)).images.shape == (2, channels, side, side)


def test_memory_is_bounded_at_100000_classes():
    split = fractals(classes=100_000, size=100_000).train
    make_batch(split, np.arange(2), Views().sampling(0))
    tracemalloc.start()
    for start in range(0, 100_000, 10_000):
        make_batch(split, start + np.arange(20), Views().sampling(0))
    kept = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert kept < 100_000 and split.scenes.systems.maps.nbytes < 20e6


def test_the_published_string_is_accepted_as_written():
    spelled = {"classes": 100_000, "objects": 5, "background": False}
    assert data_settings(PUBLISHED).identity() == data_settings({"name": "fractals"} | spelled).identity()
    other = data_settings({"name": "multifractal_32_colormode-jitter_genaugs-1_sys-7_cls-7", "points": 50})
    assert (other.image_size, other.colour_mode, other.canvases, other.points) == (32, "jitter", 1, 50)
    assert len(other.read().train) == 7 * 142_857


@pytest.mark.parametrize(
    ("name", "part"),
    [
        ("multifractal", "size"),
        ("multifractal_big", "size"),
        ("multifractal_224_cls-10", "must be equal"),
        ("multifractal_224_mnobjs-1", "from 2 to"),
        ("multifractal_224_genaugs-3", "from 1 to 2"),
        ("multifractal_224_wo-bgg", "Did you mean 'wo-bg'"),
        ("multifractal_224_wo-imgaug", "not supported"),
        ("multifractal_224_w-bg_wo-bg", "Keep one"),
        ("multifractal_224_colormode-x", "no part"),
    ],
)
def test_bad_strings_are_refused(name, part):
    with pytest.raises(InputError, match=part):
        data_settings(name)


def write_systems(systems):
    Path("ifs.pkl").write_bytes(
        pickle.dumps({"params": [{"system": each} for each in systems], "hparams": {}})
    )
    return Path("ifs.pkl").absolute()


def test_a_systems_file_counts_by_content():
    sampled = sample_systems(0, 8)
    ours = fractals(systems=write_systems([sampled[number] for number in range(8)]))
    assert torch.equal(
        *(make_batch(each.train, np.arange(9), Sampling(1)).images for each in (ours, fractals()))
    )
    assert fractals(systems=write_systems([SIERPINSKI] * 6)).fingerprint != ours.fingerprint


class RunsCode:
    def __reduce__(self):
        return os.mkdir, ("ran",)


@pytest.mark.parametrize(
    ("systems", "part"),
    [
        ([SIERPINSKI] * 5, "has 5 systems"),
        ([SIERPINSKI] * 5 + [RunsCode()], "mkdir"),
        ([SIERPINSKI] * 5 + [SIERPINSKI[:, :, :2]], "as system 5"),
        ([SIERPINSKI] * 5 + [SIERPINSKI * np.nan], "as system 5"),
        ([SIERPINSKI] * 5 + [SIERPINSKI * 3], "stretches in system 5"),
    ],
)
def test_a_bad_systems_file_is_refused_and_runs_no_code(systems, part):
    with pytest.raises(InputError, match=part):
        fractals(systems=write_systems(systems))
    assert not Path("ran").exists()


@pytest.mark.parametrize("recipe", ["supervised", {"name": "simsiam", "dim": 16}])
def test_fractal_runs_resume_exactly(recipe):
    assert_resumes_exactly(train, data=SMALL | {"loader_workers": 0}, recipe=recipe)


def test_single_objects_can_be_classified_and_pair_settings_are_refused_with_labels():
    thin = np.array([[[0.5, 0, shift], [0, 0.5, shift]] for shift in (0, 0.5)])
    data = SMALL | {"classes": 2, "size": 600, "background": False, "objects": 1, "loader_workers": 0}
    data["systems"] = write_systems([thin, SIERPINSKI])
    assert train(data=data, model="cnn", optimizer={"name": "adam", "lr": 3e-3})["best"]["val/top1"] > 85
    with pytest.raises(InputError, match=r"data\.objects: shapes pairs"):
        data_settings(SMALL | {"objects": 2}, "supervised")
