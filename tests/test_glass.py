"""Glass of the wrong colour. Pillow makes the colour-space faults."""

import numpy as np
import pytest
from PIL import Image

from lungtmb.errors import InputError
from lungtmb.slides import Slide
from lungtmb.slides.tissue.glass import color_fault
from lungtmb.slides.tissue.survey import survey

TISSUE_CELLS = 30 * 40


def section(glass=(243, 243, 243), height=512, width=640):
    """Light through the glass, and through a rectangle of stain that varies from cell to cell."""
    rng, absorbance = np.random.default_rng(0), np.zeros((height, width, 3))
    thickness = rng.uniform(0.4, 1.6, (30, 40, 1)).repeat(8, 0).repeat(8, 1)
    absorbance[:240, :320] = thickness * (0.2, 0.7, 0.3)
    return (glass * np.exp(-absorbance)).round().astype(np.uint8)


def ycbcr_read_as_rgb(pixels):
    return np.asarray(Image.fromarray(pixels).convert("YCbCr"))


def rgb_read_as_ycbcr(pixels):
    return np.asarray(
        Image.frombytes("YCbCr", pixels.shape[1::-1], pixels.tobytes()).convert("RGB")
    )


def beside_unscanned(pixels):
    return np.hstack([pixels, np.full_like(pixels, 255)])


@pytest.mark.parametrize(
    "glass",
    [
        (255, 255, 255),
        (160, 160, 160),
        (238, 231, 205),
        (232, 220, 170),
        (240, 212, 235),
        (210, 225, 240),
    ],
)
def test_grey_yellowed_or_faintly_tinted_glass_is_glass(tiled, glass):
    slide = tiled(section(glass))
    assert slide.unusable is None
    assert slide.tissue_patches == pytest.approx(TISSUE_CELLS, rel=0.07)


@pytest.mark.parametrize(
    ("pixels", "cause"),
    [
        (
            ycbcr_read_as_rgb(section()),
            r"\(243, 128, 128\).*colour space .* YCbCr but is read as RGB",
        ),
        (ycbcr_read_as_rgb(section((238, 231, 205))), "YCbCr but"),
        (beside_unscanned(ycbcr_read_as_rgb(section())), "YCbCr but"),
        (ycbcr_read_as_rgb(section(height=240, width=320)), "YCbCr but"),
        (rgb_read_as_ycbcr(section()), "RGB but is read as YCbCr"),
        (section((240, 180, 230)), r"\(240, 180, 230\), far from white.*white balance"),
        (beside_unscanned(section((160, 200, 240))), "far from white"),
        (section((90, 90, 90)), "exposure"),
        (section((250, 200, 215)), "far from white"),
        (section((250, 200, 215), height=240, width=376), "far from white"),  # 15% is glass
        (np.maximum(section((190, 245, 190)), np.uint8([184, 200, 182])), "far from white"),
    ],
)
def test_glass_far_from_white_is_refused_with_the_cause(tiled, pixels, cause):
    with pytest.raises(InputError, match=rf"\.png: .*{cause}"):
        tiled(pixels)


def test_a_field_that_is_all_tissue_has_no_glass(tiled, pink_noise):
    even = np.full((240, 320, 3), (230, 150, 200), np.uint8)
    for pixels in (section(height=240, width=320), pink_noise(240, 320), even):
        assert tiled(pixels).tissue_patches == TISSUE_CELLS


def test_even_stain_on_pure_white_glass_is_not_taken_for_the_glass():
    assert color_fault(beside_unscanned(section((230, 150, 200)))) is None


def test_real_pictures_are_refused_only_once_their_colour_space_is_wrong(real_data):
    for path in [*real_data.glob("wsss4luad/*/img/*.png"), *real_data.glob("thumbnails/pen/*")]:
        pixels = np.asarray(Image.open(path).convert("RGB").reduce(8))
        assert color_fault(pixels) is None
        assert "YCbCr but" in color_fault(ycbcr_read_as_rgb(pixels))


def test_real_fields_that_have_faded_are_not_taken_for_pink_glass(real_data):
    for path in real_data.glob("wsss4luad/*/img/*.png"):
        light = np.asarray(Image.open(path).convert("RGB").reduce(8)) / 255
        for dye in (0.4, 0.15):
            assert color_fault((245 * light**dye).astype(np.uint8)) is None


def test_a_real_conversion_with_the_wrong_colour_space_is_named(real_data):
    with pytest.raises(InputError, match="colour space seems to be YCbCr"):
        survey(Slide(real_data / "dicom_series/level-0-frames-0-30.dcm"))
