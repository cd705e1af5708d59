import numpy as np
import openslide
import pytest
from PIL import Image

from lungtmb.errors import InputError
from lungtmb.slides import Slide, tissue_mask


def waves(y_um, x_um):
    """A picture defined in microns, so that any misplacement or wrong scale shows."""
    y, x = np.meshgrid(y_um, x_um, indexing="ij")
    return np.stack([128 + 100 * np.sin(x / 6), 128 + 100 * np.sin(y / 7), 0 * x + 90], axis=-1)


@pytest.mark.parametrize("mpp", [0.2325, 0.2527, 0.5016, 1.0])
def test_reads_at_exactly_one_micron_a_pixel(tmp_path, write_svs, mpp):
    centres = (np.arange(1600) + 0.5) * mpp
    pixels = waves(centres[:1200], centres).round().astype(np.uint8)
    slide = Slide(write_svs(tmp_path / "a.svs", pixels, mpp))
    expected = waves(np.arange(130, 270) + 0.5, np.arange(200, 360) + 0.5)
    assert (slide.width, slide.height) == (int(1600 * mpp), int(1200 * mpp))
    assert abs(slide.read(200, 130, 160, 140) - expected).max() < 3


def test_a_level_slightly_coarser_than_asked_for_is_used(tmp_path, write_svs):
    fine, coarse = np.zeros((512, 512, 3), np.uint8), np.full((128, 128, 3), 77, np.uint8)
    assert (
        Slide(write_svs(tmp_path / "a.svs", fine, 0.2527, coarse)).read(0, 0, 99, 99) == 77
    ).all()
    assert (Slide(write_svs(tmp_path / "b.svs", fine, 0.5, coarse)).read(0, 0, 99, 99) == 0).all()


def test_neighbouring_reads_join_without_a_seam(tmp_path, write_svs, pink_noise):
    slide = Slide(write_svs(tmp_path / "a.svs", pink_noise(400, 400), 0.4942))
    halves = np.hstack([slide.read(0, 0, 77, 150), slide.read(77, 0, 73, 150)])
    assert abs(halves.astype(int) - slide.read(0, 0, 150, 150)).max() <= 1


def test_beyond_the_scan_is_white(tmp_path, write_svs, pink_noise):
    pixels = Slide(write_svs(tmp_path / "a.svs", pink_noise(128, 128), 0.5)).read(-20, 50, 40, 40)
    assert (pixels[:, :17] == 255).all()
    assert (pixels[17:] == 255).all()
    assert (pixels[:10, 23:, 1] < 150).all()


@pytest.mark.parametrize(("mpp", "message"), [(None, "states no scale"), (264, "too coarse")])
def test_a_doubtful_scale_is_refused_until_one_is_given(
    tmp_path, write_svs, pink_noise, mpp, message
):
    path = write_svs(tmp_path / "odd.svs", pink_noise(128, 128), mpp)
    with pytest.raises(InputError, match=f"odd.svs: .*{message}.*`mpp`"):
        Slide(path)
    assert Slide(path, mpp=0.5).width == 64


def test_a_file_that_is_no_slide_is_refused_by_name(tmp_path):
    (tmp_path / "notes.svs").write_text("not a slide")
    with pytest.raises(InputError, match=r"notes\.svs: not a readable slide"):
        Slide(tmp_path / "notes.svs")


def test_tissue_keeps_pale_stain_and_lumens_but_not_glass_or_ink():
    picture = np.full((100, 200, 3), 243, np.uint8)
    picture[20:80, 20:60] = (200, 120, 180)
    picture[48:52, 38:42] = 243
    picture[20:80, 80:120] = (238, 226, 234)
    picture[20:80, 140:150], picture[20:80, 170:180] = (20, 40, 160), (40, 25, 40)
    mask = tissue_mask(picture, um_per_px=8)
    assert mask[22:78, 22:58].all()
    assert mask[22:78, 82:118].all()
    assert not mask[:, 125:].any()
    assert not mask[:15].any()


def test_only_tiles_near_tissue_are_stored(tiled, pink_noise):
    pixels = np.full((128, 1280, 3), 243, np.uint8)
    pixels[:, :128] = pink_noise(128, 128)
    slide = tiled(pixels, size_px=128)
    assert sorted(path.name for path in slide.folder.glob("*.jpg")) == [
        f"{n}.jpg" for n in range(4)
    ]
    assert 16 * 16 <= slide.tissue_cells <= 16 * 18


@pytest.mark.parametrize("name", ["CMU-1-Small-Region.svs", "1065626.svs"])
def test_real_slides_match_a_plain_read_of_level_zero(real_data, name):
    slide = Slide(real_data / "slides" / name)
    box = tuple(edge / slide.mpp for edge in (400, 400, 700, 700))
    whole = openslide.OpenSlide(slide.path).read_region((0, 0), 0, (1500, 1500)).convert("RGB")
    expected = np.asarray(whole.resize((300, 300), Image.Resampling.BICUBIC, box), int)
    assert abs(slide.read(400, 400, 300, 300) - expected).max() <= 1
