from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from lungtmb.errors import InputError
from lungtmb.pipeline.files import write_json
from lungtmb.pipeline.stage import run_stage
from lungtmb.slides import drawing
from lungtmb.slides.reading.reader import Slide
from lungtmb.slides.settings import TileSettings
from lungtmb.slides.tiles import tile_slide
from lungtmb.slides.tissue.survey import DARK_FIELD, NO_TISSUE, survey
from stages.tiles import tiles

SETTINGS = TileSettings(size_px=128, jpeg_quality=95)


def test_a_corrupt_tile_fails_its_own_read_and_no_other(tmp_path, write_damaged, pink_noise):
    pixels = pink_noise(640, 640)
    slide = Slide(write_damaged(tmp_path / "a.tif", pixels, [44]).path, 1)
    with pytest.raises(InputError, match=r"a\.tif: damaged"):
        slide.read(250, 250, 100, 100)
    assert (slide.read(400, 400, 99, 99) == pixels[400:499, 400:499]).all()


def test_a_corrupt_tile_is_counted_and_is_not_tissue(tmp_path, write_damaged, pink_noise):
    slide = tile_slide(write_damaged(tmp_path / "a.tif", pink_noise(640, 640), [44]), SETTINGS)
    assert slide.missing()[32:40, 32:40].all()
    assert slide.missing_patches == slide.missing().sum() <= 9 * 64
    assert (slide.tissue() == ~slide.missing()).all()
    assert slide.tissue_patches == 80 * 80 - slide.missing_patches


@pytest.mark.parametrize("tissue_px", [640, 128])
def test_too_much_damage_fails_the_slide(tmp_path, write_damaged, pink_noise, tissue_px):
    pixels = np.full((640, 640, 3), 243, np.uint8)
    pixels[:tissue_px, :tissue_px] = pink_noise(tissue_px, tissue_px)
    corrupt = range(30) if tissue_px == 640 else [0]
    with pytest.raises(InputError, match=r"a\.tif: damaged.*cannot be read"):
        tile_slide(write_damaged(tmp_path / "a.tif", pixels, corrupt), SETTINGS)


@pytest.mark.parametrize("size_px", [64, 72])
def test_tiles_are_cut_from_blocks_in_the_right_places(
    monkeypatch, tiled, stored_pixels, pink_noise, size_px
):
    monkeypatch.setattr("lungtmb.slides.tiles.BLOCK_PX", 1100)
    monkeypatch.setattr("lungtmb.slides.tiles.BAND_PX", 250)
    pixels = np.full((1301, 1499, 3), 243, np.uint8)
    for seed, (y, x) in enumerate([(0, 0), (0, 1000), (1181, 1379)]):
        pixels[y : y + 120, x : x + 120] = pink_noise(120, 120, seed)
    slide = tiled(pixels, size_px)
    stored = np.fromfile(slide.folder / "stored.bin", bool).reshape(-(-1301 // size_px), -1)
    assert {int(path.stem) for path in slide.folder.glob("*.jpg")} == set(np.flatnonzero(stored))
    kept = stored.repeat(size_px, 0).repeat(size_px, 1)[:1301, :1499]
    assert kept[pixels[..., 1] < 243].all()
    assert kept.mean() < 0.5
    assert abs(stored_pixels(slide).astype(int) - pixels)[kept].max() <= 4


def test_a_damaged_slide_does_not_disturb_others_tiled_beside_it(
    tmp_path, write_damaged, pink_noise
):
    damage = [range(30), [], [44]]
    files = [
        write_damaged(tmp_path / f"{number}.tif", pink_noise(640, 640), corrupt)
        for number, corrupt in enumerate(damage)
    ]
    with ThreadPoolExecutor(3) as threads:
        ruined, whole, scratched = [threads.submit(tile_slide, file, SETTINGS) for file in files]
    assert isinstance(ruined.exception(), InputError)
    assert whole.result().missing_patches == 0 < scratched.result().missing_patches <= 9 * 64


def test_glass_and_fluorescence_get_a_reason_and_no_tissue(tiled, pink_noise):
    glowing, padded = np.zeros((2, 512, 256, 3), np.uint8)
    glowing[64:192, 64:192] = pink_noise(128, 128)
    padded[:256] = 243
    padded[:64] = pink_noise(64, 256)
    slides = [tiled(pixels) for pixels in (np.full_like(glowing, 240), glowing, padded)]
    assert [slide.unusable for slide in slides] == [NO_TISSUE, DARK_FIELD, None]
    assert [slide.tissue_patches > 0 for slide in slides] == [False, False, True]


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("1065626.svs", NO_TISSUE),
        ("test3-TRITC 2 (560).ndpi", DARK_FIELD),
        ("CMU-1-Small-Region.svs", None),
    ],
)
def test_real_slides_are_usable_or_say_why_not(real_data, name, reason):
    found = survey(Slide(real_data / "slides" / name))
    assert (found.unusable, found.tissue.any()) == (reason, reason is None)


def test_the_stage_redraws_its_pictures_without_the_slides(tmp_path, monkeypatch, pink_noise):
    monkeypatch.chdir(tmp_path)
    params = {"inputs": {"source": "own", "annotations": "drawn"}, "tiles": SETTINGS.model_dump()}
    write_json(tmp_path / "params.yaml", params)
    declared = {"deps": [], "params": ["inputs.source", "inputs.annotations", "tiles"]}
    write_json(tmp_path / "dvc.yaml", {"stages": {"tiles": declared}})
    write_json(tmp_path / "data/split/status.json", {})
    fields = {"é 1.2": pink_noise(96, 96), "glass": np.full((96, 96, 3), 240, np.uint8)}
    paths = [tmp_path / f"{name}.png" for name in fields]
    for path, pixels in zip(paths, fields.values(), strict=True):
        Image.fromarray(pixels).save(path, icc_profile=bytes(1000))
    rows = {"slide_id": list(fields), "case_id": "a", "path": paths, "md5": ["a", "b"], "mpp": 1}
    pd.DataFrame(rows).to_csv("data/split/slides.csv", index=False)
    run_stage(tiles)
    for path in (*paths, *tmp_path.glob("data/tiles/**/*.jpg")):
        path.unlink()
    run_stage(tiles)

    assert list(pd.read_csv("data/tiles/tissue.csv").unscored.fillna("")) == ["", NO_TISSUE]
    for name in ("pictures/é 1.2.jpg", "pictures/glass.jpg", "contact_sheet.jpg"):
        with Image.open(tmp_path / "data/tiles" / name) as picture:
            assert picture.width >= 320
            assert "icc_profile" not in picture.info


def test_contact_sheets_hold_every_slide_once_and_in_order(tmp_path, monkeypatch):
    monkeypatch.setattr(drawing, "SHEET_SLIDES", 4)
    blank, greys = np.zeros((8, 8), bool), [0, 40, 80, 120, 160]
    overviews = [Image.new("RGB", (8, 8), (grey,) * 3) for grey in greys]
    entries = [drawing.thumbnail(each, blank, blank, "a", "") for each in overviews]
    drawing.save_contact_sheets(entries, "", tmp_path)
    sheets = [Image.open(tmp_path / f"contact_sheet{end}.jpg").convert("L") for end in ("", "_2")]
    shown = [sheet.getpixel((96 + 192 * column, 140)) for sheet in sheets for column in range(4)]
    assert shown == pytest.approx([*greys, 255, 255, 255], abs=2)
