"""Spatial features of drawn maps, whose answers can be counted by eye."""

import tracemalloc

import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import distance_transform_edt

from lungtmb.errors import InputError
from lungtmb.models.interface import Findings, PatternMap
from lungtmb.scoring import case_features
from lungtmb.slides.settings import NOT_TISSUE
from lungtmb.tmb.settings import FeatureSettings, SpatialSettings
from lungtmb.tmb.spatial import spatial_features, within

CLASSES = ["other", "solid", "necrosis", "acinar", "leukocytes"]
TUMOR = ["acinar", "lepidic", "solid"]
CODES = {name[0]: index for index, name in enumerate(CLASSES)} | {".": NOT_TISSUE}


def drawn(*rows):
    return np.array([[CODES[letter] for letter in row] for row in rows], np.uint8)


def measure(*maps, classes=CLASSES, **settings):
    features = spatial_features(iter(maps), classes, TUMOR, SpatialSettings(**settings))
    return {name.removeprefix("spatial_"): value for name, value in features.items()}


def test_stripes_have_the_features_that_their_widths_give():
    # 50 µm reaches six patches: of the margin's six columns two are leukocytes, and they
    # reach two of the tumour's sixteen.
    assert measure(drawn(*["..ssssssssaaaaaaaaoooollllll"] * 5)) == pytest.approx(
        {
            "leukocytes_near_tumor": 2 / 6,
            "tumor_near_leukocytes": 2 / 16,
            "necrosis_at_border": 0,
            "border_mm_per_mm2": 0.040 / (0.040 * 0.128),
            "pattern_entropy_bits": 1,
            "pattern_mixing": 5 / (5 * 15 + 4 * 16),
        }
    )


def test_only_necrosis_that_touches_tumour_counts_and_glass_is_no_border():
    patches = drawn(
        "ooooonn",
        ".sssoon",
        ".snsooo",
        ".sssnoo",
        ".....oo",
    )
    assert measure(patches)["necrosis_at_border"] == (4 + 1) / (4 + 1 + 3 + 2)


def test_the_same_shares_mix_differently():
    halves, board = measure(drawn("ssaa", "ssaa")), measure(drawn("sasa", "asas"))
    assert halves["pattern_entropy_bits"] == board["pattern_entropy_bits"] == 1
    assert (halves["pattern_mixing"], board["pattern_mixing"]) == (0.2, 1)


@pytest.mark.parametrize("radius", [1, 1.5, 5, 6.25, 40])
@pytest.mark.parametrize("shape", [(45, 60), (3, 50), (50, 1)])
def test_nearness_is_euclidean(radius, shape):
    mask = np.random.default_rng(0).random(shape) < 0.01
    mask[1, 0] = True
    assert (within(mask, radius) == (distance_transform_edt(~mask) <= radius)).all()


def test_slides_pool_as_if_they_lay_far_apart_on_one_glass_either_way_up():
    rng = np.random.default_rng(0)
    large = rng.integers(5, size=(6, 6), dtype=np.uint8).repeat(9, 0).repeat(9, 1)
    small = rng.integers(5, size=(9, 7), dtype=np.uint8)
    no_tumor = drawn("llnn")
    glass = np.full((90, 54), NOT_TISSUE, np.uint8)
    glass[:54], glass[65:74, :7], glass[-1, :4] = large, small, no_tumor
    pooled = measure(large, small, no_tumor)
    assert pooled == pytest.approx(measure(glass))
    assert pooled == pytest.approx(measure(np.rot90(glass)))
    assert pooled != pytest.approx(measure(large))


def test_any_tumour_has_a_value_for_every_feature_and_none_has_none():
    assert set(measure(drawn("s")).values()) == {0}
    assert measure(drawn("ol.n")) == measure() == {}


def test_a_class_that_the_model_lacks_gives_null_and_not_zero():
    features = measure(drawn("ssoo"), classes=CLASSES[:2])
    assert [name for name, value in features.items() if value is not None] == ["border_mm_per_mm2"]


def test_other_class_names_and_distances_can_be_set():
    features = measure(drawn("sonn"), leukocytes="necrosis", necrosis=None, near_um=16)
    assert (features["leukocytes_near_tumor"], features["necrosis_at_border"]) == (0.5, None)


def test_a_whole_slide_needs_a_few_bytes_a_patch():
    coarse = np.random.default_rng(0).integers(5, size=(150, 125), dtype=np.uint8)
    patches = coarse.repeat(20, 0).repeat(20, 1)
    tracemalloc.start()
    measure(patches)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 10 * patches.size


@pytest.mark.parametrize("enabled", [False, True])
def test_a_case_gets_them_only_when_they_are_switched_on(profile, enabled, tmp_path):
    spatial = SpatialSettings(enabled=enabled)
    limits = FeatureSettings(min_tissue_mm2=0, min_tumor_mm2=0, spatial=spatial)
    patches = dict(zip(CLASSES, [1, 2, 1, 0, 0], strict=True))
    Image.fromarray(drawn("ossn")).save(tmp_path / "map.png")
    found = Findings(maps=[PatternMap(tmp_path / "map.png", patches, [])])
    features = case_features(1, [None], [found], profile("smoke").classes, limits)
    assert features.get("spatial_necrosis_at_border") == (0.5 if enabled else None)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"stage_two.models.mine": ["spatial"]}, "set features.spatial.enabled to true"),
        ({"features.spatial": {"enabled": True, "leukocytes": "tils"}}, "spatial.leukocytes"),
        ({"features.spatial": {"enabled": True, "necrosis": "solid"}}, "spatial.necrosis"),
    ],
)
def test_settings_that_could_measure_nothing_are_refused(profile, changes, message):
    with pytest.raises(InputError, match=message):
        profile("smoke", changes)
