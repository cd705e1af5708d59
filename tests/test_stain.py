"""H&E, however old, against other stains."""

import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import gaussian_filter
from skimage.data import immunohistochemistry

from lungtmb.slides import Slide
from lungtmb.slides.tissue.survey import BROWN, NOT_PINK, survey, why_not_h_and_e

GLASS = (245, 245, 245)
# The share of the dyes that is left, and the colour of the glass.
AGES = [(1, GLASS), (0.4, GLASS), (1, (238, 231, 205)), (0.4, (238, 231, 205))]
AGES += [(0.5, (235, 220, 175))]


def aged(pixels, dye, glass):
    return (np.array(glass) * (pixels / 245) ** dye).clip(0, 255).astype(np.uint8)


def section(cytoplasm=(220, 140, 190), nuclei=(105, 65, 150)):
    """320 x 320 µm of mottled tissue with nuclei, amid glass."""
    rng = np.random.default_rng(0)
    mottle, dots = (gaussian_filter(rng.normal(size=(320, 320)), side) for side in (8, 3))
    pixels = 245 * (np.array(cytoplasm) / 245) ** (1 + mottle / mottle.std() / 4)[..., None]
    pixels[dots > 1.3 * dots.std()] = nuclei
    return np.pad(pixels, ((96, 96), (96, 96), (0, 0)), constant_values=245)


@pytest.fixture
def as_slide(tmp_path):
    def save(pixels):
        Image.fromarray(pixels).save(tmp_path / "field.png", compress_level=0)
        return Slide(tmp_path / "field.png", 1)

    return save


def stain_of(slide):
    return why_not_h_and_e(slide, np.ones(slide.patch_shape, bool))


@pytest.mark.parametrize("age", AGES)
def test_old_h_and_e_is_usable_and_keeps_its_area(as_slide, age):
    found = survey(as_slide(aged(section(), *age)))
    assert found.unusable is None
    assert found.tissue.sum() == pytest.approx(40 * 40, rel=0.05)


@pytest.mark.parametrize("age", AGES)
def test_immunohistochemistry_is_refused_at_any_age(as_slide, age):
    for pixels in (immunohistochemistry(), section((170, 125, 85), (90, 100, 170))):
        assert stain_of(as_slide(aged(pixels, *age))) == BROWN
    brown_nuclei = section((190, 165, 215), (130, 85, 50))
    brown_nuclei[96:-96:12, 96:-96] = (130, 85, 50)
    assert survey(as_slide(aged(brown_nuclei, *age))).unusable


def test_brown_throughout_does_not_pass_for_yellowed_glass(as_slide):
    pixels = np.full((200, 200, 3), (140, 100, 60), np.uint8)
    pixels[::4] = (105, 65, 150)
    assert stain_of(as_slide(pixels)) == BROWN


def test_a_blue_stain_is_not_h_and_e_but_blood_is(as_slide, pink_noise):
    pixels = pink_noise(200, 200)
    pixels[::3] = (215, 90, 70)
    assert stain_of(as_slide(pixels)) is None
    pixels[1::3] = pixels[2::3] = (70, 110, 190)
    assert stain_of(as_slide(pixels)) == NOT_PINK


def test_real_lung_fields_pass_as_h_and_e_when_new_and_when_old(real_data, as_slide):
    paths = list((real_data / "wsss4luad/test/img").iterdir())
    assert len(paths) == 34
    for path in paths:
        assert stain_of(Slide(path, 1)) is None
        pixels = np.asarray(Image.open(path).convert("RGB"))[:400, :400]
        assert survey(as_slide(aged(pixels, 0.4, (238, 231, 205)))).unusable is None
