import tracemalloc

import cv2
import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from lungtmb.slides import tissue_mask
from lungtmb.slides.tissue import masks

GLASS = (243, 243, 243)
INKS = {
    "red": (220, 40, 60),
    "pale red": (235, 150, 160),
    "green": (50, 160, 140),
    "blue": (20, 40, 160),
    "black": (45, 25, 45),
    "violet": (110, 40, 170),
    "orange": (245, 160, 40),
}


def glass(height=160, width=240, color=GLASS):
    return np.full((height, width, 3), color, np.uint8)


def grainy(color, shape, grain=0.25):
    absorbance = np.log(np.divide(GLASS, color))
    thickness = np.random.default_rng(0).normal(1, grain, (*shape, 1)).clip(0)
    return (GLASS * np.exp(-absorbance * thickness)).astype(np.uint8)


def with_stroke(picture, color, rows):
    """Ink filters the light, and is blurred as it lies on top of the coverslip."""
    cover = np.zeros(picture.shape[:2], np.float32)
    cover[rows] = 1
    cover = cv2.GaussianBlur(cover, None, 5)[..., None]
    return (picture * (1 - cover + cover * np.divide(color, GLASS)).clip(0, 1)).astype(np.uint8)


def test_pale_stain_and_lumens_are_kept_and_glass_is_not():
    picture = glass()
    picture[20:80, 20:60] = grainy((200, 120, 180), (60, 40))
    picture[48:52, 38:42] = GLASS
    picture[20:80, 80:120] = grainy((238, 226, 234), (60, 40))
    mask = tissue_mask(picture, um_per_px=8)
    assert mask[22:78, 22:58].all()
    assert mask[22:78, 82:118].all()
    assert not mask[:, 122:].any()
    assert not mask[82:].any()


@pytest.mark.parametrize("color", INKS.values(), ids=INKS)
def test_ink_of_any_colour_is_not_tissue(color):
    picture = glass()
    picture[10:50, 20:200] = grainy((200, 120, 180), (40, 180))
    mask = tissue_mask(with_stroke(picture, color, slice(90, 140)), um_per_px=8)
    assert mask[12:48, 22:198].all()
    assert not mask[55:].any()


@pytest.mark.parametrize("ink", ["green", "blue", "black"])
def test_tissue_under_ink_is_dropped(ink):
    picture = with_stroke(grainy((200, 120, 180), (200, 200)), INKS[ink], slice(70, 130))
    mask = tissue_mask(picture, um_per_px=8)
    assert not mask[70:130].any()
    assert mask[:45].all()


@pytest.mark.parametrize("color", [(200, 60, 85), (75, 40, 115)], ids=["blood", "lymphocytes"])
def test_granular_tissue_in_the_colour_of_ink_is_kept(color):
    assert tissue_mask(grainy(color, (100, 100)), um_per_px=8).all()


def test_specks_of_carbon_are_kept():
    picture = grainy((200, 120, 180), (100, 100))
    picture[np.random.default_rng(1).random((100, 100)) < 0.4] = (30, 25, 25)
    assert tissue_mask(picture, um_per_px=8).all()


def test_a_coverslip_edge_on_tinted_glass_is_not_tissue():
    picture = glass(color=(236, 228, 238))
    picture[:, 100:104] = (95, 88, 97)
    assert not tissue_mask(picture, um_per_px=8).any()


@pytest.mark.parametrize("um_per_px", [0.5, 1, 3, 8, 30])
@pytest.mark.parametrize("shape", [(1, 1), (9, 50), (67, 45)])
def test_a_small_field_may_be_all_tissue(pink_noise, shape, um_per_px):
    mask = tissue_mask(pink_noise(*shape), um_per_px)
    assert (mask.shape, mask.dtype) == (shape, bool)
    assert mask.all()


@pytest.mark.parametrize("um_per_px", [1, 8])
def test_real_labelled_lung_is_kept(real_data, um_per_px):
    shares = []
    for path in (real_data / "wsss4luad/train/img").glob("*.png"):
        image = Image.open(path).convert("RGB").reduce(um_per_px)
        labels = Image.open(path.parents[1] / "mask" / path.name).convert("RGB")
        labelled = (np.asarray(labels.resize(image.size, Image.Resampling.NEAREST)) < 255).any(-1)
        shares.append(tissue_mask(np.asarray(image), um_per_px)[labelled].mean())
    assert min(shares) > 0.98


@pytest.mark.parametrize("kind", ["", "-line", "-green-pen", "-red-pen"])
def test_real_tiles_without_tissue_have_none(real_data, kind):
    tile = np.asarray(Image.open(real_data / f"thumbnails/histolab/no-tissue{kind}.png"))
    assert max(tissue_mask(tile, scale).mean() for scale in (0.25, 1, 8, 30)) < 0.02


@pytest.mark.parametrize("band_px", [1, 200, 10**6])
def test_pieces_are_joined_across_bands(monkeypatch, band_px):
    monkeypatch.setattr(masks, "BAND_PX", band_px)
    rng = np.random.default_rng(0)
    for density in (0.2, 0.4, 0.6):
        mask, marks = rng.random((2, 70, 60)) < density
        pieces, _ = ndimage.label(mask, np.ones((3, 3)))
        expected = mask & (np.bincount(pieces.ravel(), marks.ravel()) >= 5)[pieces]
        assert (masks.pieces_holding(mask, marks, 5) == expected).all()


def test_bands_change_no_cell_and_need_a_few_bytes_a_cell(monkeypatch):
    picture = glass(1600, 300)
    blobs = cv2.GaussianBlur(np.random.default_rng(0).normal(size=(1600, 300)), None, 6) > 0
    picture[blobs] = grainy((200, 120, 180), (1600, 300))[blobs]
    picture = with_stroke(picture, INKS["green"], slice(170, 200))
    monkeypatch.setattr(masks, "BAND_PX", picture.size)
    whole = tissue_mask(picture, 8)
    monkeypatch.setattr(masks, "BAND_PX", 6000)
    tracemalloc.start()
    banded = tissue_mask(picture, 8)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert 0.3 < whole.mean() < 0.8
    assert (banded == whole).all()
    assert peak_bytes < 8 * whole.size


@pytest.mark.parametrize(
    ("change", "um_per_px"),
    [(lambda rgb: rgb / 255, 1), (lambda rgb: rgb[..., 0], 8), (np.transpose, 8), (np.copy, 0)],
)
def test_a_picture_or_scale_of_the_wrong_kind_is_refused(pink_noise, change, um_per_px):
    with pytest.raises(ValueError, match="must be"):
        tissue_mask(change(pink_noise(64, 64)), um_per_px)
