"""Stored tiles decoded directly, with OpenSlide and Pillow as the oracle."""

import io
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import imagecodecs
import numpy as np
import openslide
import pytest
import tifffile
from PIL import Image

from lungtmb.errors import InputError
from lungtmb.pipeline.parallel import read_ahead
from lungtmb.slides import Slide
from lungtmb.slides.reading.codecs import Jpeg2000

TILE_PX = 128
CODECS = ["jpeg rgb", "jpeg 420", "jpeg 422", "jpeg2000 rgb", "jpeg2000 ycbcr"]


def waves(y_um, x_um):
    """Defined in microns. A misplacement of 0.1 µm changes it by up to 2.5 grey levels."""
    y, x = np.meshgrid(y_um, x_um, indexing="ij")
    grey = 128 + 50 * np.sin(x / 4) + 50 * np.sin(y / 4)
    return grey[..., None] + (20, -20, 5)


def scanned(mpp, height=640, width=768):
    centres = ((np.arange(side) + 0.5) * mpp for side in (height, width))
    return waves(*centres).round().astype(np.uint8)


def encode(tile, codec):
    family, colors = codec.split()
    if family == "jpeg":
        layout = {"outcolorspace": "rgb"} if colors == "rgb" else {"subsampling": colors}
        return imagecodecs.jpeg8_encode(tile, 98, colorspace="rgb", **layout)
    if colors == "ycbcr":
        jfif = [[0.299, 0.587, 0.114], [-0.1687, -0.3313, 0.5], [0.5, -0.4187, -0.0813]]
        tile = (tile @ np.transpose(jfif) + (0, 128, 128)).round().astype(np.uint8)
    file, picture = io.BytesIO(), Image.fromarray(tile)
    layers = {"quality_layers": [20, 5, 1]} if colors == "layered" else {}
    picture.save(file, "JPEG2000", no_jp2=True, irreversible=True, **layers)
    return file.getvalue()


def write_aperio(path, levels, mpp, codec, change=lambda level, number, data: data):
    """`change` may alter the bytes of any tile."""
    options = {
        "compression": {"jpeg2000 ycbcr": 33003}.get(codec, 33005 if "2000" in codec else 7),
        "description": f"Aperio Image Library\n|MPP = {mpp}",
        "photometric": "rgb",
        "tile": (TILE_PX, TILE_PX),
        "dtype": np.uint8,
        "metadata": None,
    }
    if codec == "jpeg rgb":
        options["compressionargs"] = {"outcolorspace": "rgb"}
    elif codec == "jpeg 422":
        options["subsampling"] = (2, 1)
    with tifffile.TiffWriter(path) as file:
        for level, pixels in enumerate(levels):
            height, width, _ = pixels.shape
            padded = np.pad(pixels, ((0, TILE_PX), (0, TILE_PX), (0, 0)))
            corners = [(y, x) for y in range(0, height, TILE_PX) for x in range(0, width, TILE_PX)]
            tiles = (
                change(level, number, encode(padded[y : y + TILE_PX, x : x + TILE_PX], codec))
                for number, (y, x) in enumerate(corners)
            )
            file.write(tiles, shape=pixels.shape, **options)
    return path


def through_openslide(slide, width, height, um_per_px=1):
    """From the top left corner."""
    file = openslide.OpenSlide(slide.path)
    level = file.get_best_level_for_downsample(1.03 * um_per_px / slide.mpp)
    step = um_per_px / slide.mpp / file.level_downsamples[level]
    size = np.minimum(np.add((width, height), 3) * step, file.level_dimensions[level]).astype(int)
    region = file.read_region((0, 0), level, tuple(size))
    opaque = Image.alpha_composite(Image.new("RGBA", region.size, "white"), region).convert("RGB")
    box = (0, 0, *np.minimum((width * step, height * step), size))
    return np.asarray(opaque.resize((width, height), Image.Resampling.BICUBIC, box), int)


@pytest.fixture
def openslide_reads(monkeypatch):
    reads, read_region = [], openslide.OpenSlide.read_region

    def recording(self, *place):
        reads.append(place)
        return read_region(self, *place)

    monkeypatch.setattr(openslide.OpenSlide, "read_region", recording)
    return reads


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "scales"),
    [
        ("CMU-1-Small-Region.svs", [None, 0.2527, 1]),
        ("1065626.svs", [None, 0.2527]),
        ("tcga-cr-7395-01a-01-ts1.svs", [0.2325, 0.2527, 0.5016, 1]),
        ("CropBreastSlide.tiff", [0.2325, 0.2527, 0.4942, 1]),
        ("test3-TRITC 2 (560).ndpi", [None]),
        ("dicom_jpeg/overview.dcm", [0.5, 1]),
    ],
)
def test_every_real_slide_agrees_with_openslide(real_data, openslide_reads, name, scales):
    for mpp in scales:
        slide = Slide(real_data / "slides" / name, mpp)
        width, height = min(slide.width, 1200), min(slide.height, 1200)
        openslide_reads.clear()
        pixels, overview = slide.read(0, 0, width, height), slide.overview()
        assert bool(openslide_reads) == name.endswith((".ndpi", ".dcm"))
        assert abs(pixels - through_openslide(slide, width, height)).mean() < 2
        assert abs(overview - through_openslide(slide, *slide.patch_shape[::-1], 8)).mean() < 1


def test_dense_real_tissue_at_20x_agrees_with_openslide_halved_alike(real_data):
    slide = Slide(real_data / "slides" / "CMU-1-Small-Region.svs")
    whole = openslide.OpenSlide(slide.path).read_region((0, 0), 0, (1500, 1500)).convert("RGB")
    box = tuple(edge / slide.mpp / 2 for edge in (400, 400, 700, 700))
    expected = np.asarray(whole.reduce(2).resize((300, 300), Image.Resampling.BICUBIC, box), int)
    assert abs(slide.read(400, 400, 300, 300) - expected).mean() < 2


@pytest.mark.parametrize("codec", [*CODECS, "jpeg2000 layered"])
@pytest.mark.parametrize("mpp", [0.2325, 0.2527, 0.35, 0.46, 0.5, 0.5016, 1.011])
def test_place_and_colour_are_right_without_openslide(tmp_path, openslide_reads, codec, mpp):
    levels = [scanned(mpp, 384, 512), scanned(4 * mpp, 96, 128)]
    slide = Slide(write_aperio(tmp_path / "a.svs", levels, mpp, codec))
    width, height = slide.width - 30, slide.height - 20
    expected = waves(np.arange(height) + 13.5, np.arange(width) + 21.5)
    assert abs(slide.read(21, 13, width, height) - expected).mean() < 0.9
    assert not openslide_reads


@pytest.mark.parametrize("codec", ["jpeg rgb", "jpeg2000 rgb"])
@pytest.mark.parametrize("mpp", [0.2527, 0.5016])
def test_place_and_colour_are_right_at_any_scale(tmp_path, codec, mpp):
    levels = [scanned(mpp, 384, 512), scanned(4 * mpp, 96, 128)]
    slide = Slide(write_aperio(tmp_path / "a.svs", levels, mpp, codec))
    for um_per_px in (0.2, mpp, 0.4, 0.5, 0.57, 0.8, 256 / 224, 1.5):
        width, height = np.subtract(slide.size_at(um_per_px), (30, 20))
        expected = waves(
            (np.arange(height) + 13.5) * um_per_px, (np.arange(width) + 21.5) * um_per_px
        )
        pixels = slide.read(21, 13, width, height, um_per_px=um_per_px)
        assert abs(pixels - expected).mean() < 0.9, um_per_px


@pytest.mark.parametrize("mpp", [0.2325, 0.2527, 0.499, 1.1])
def test_at_its_own_scale_a_scan_gives_its_own_pixels(tmp_path, pink_noise, mpp):
    slide = Slide(write_aperio(tmp_path / "a.svs", [pink_noise(300, 1301)], mpp, "jpeg rgb"))
    whole = openslide.OpenSlide(slide.path).read_region((0, 0), 0, (1301, 300)).convert("RGB")
    expected = np.pad(whole, ((0, 5), (0, 5), (0, 0)), constant_values=255)[7:, 9:]
    assert (slide.read(9, 7, 1297, 298, um_per_px=mpp) == expected).all()


@pytest.mark.parametrize("codec", ["jpeg rgb", "jpeg2000 rgb"])
def test_a_20x_scan_is_decoded_at_half_size(tmp_path, monkeypatch, codec):
    slide = Slide(write_aperio(tmp_path / "a.svs", [scanned(0.5, 256, 256)], 0.5, codec))
    kind, shapes = type(slide._stored[0].codec), []

    def recording(*arguments, decode=kind.decode):
        shapes.append((pixels := decode(*arguments)).shape)
        return pixels

    monkeypatch.setattr(kind, "decode", recording)
    for x in (0, 50):
        slide.read(x, 0, 50, 128)
    assert shapes == [(64, 64, 3)] * 4  # and each tile only once


@pytest.mark.parametrize("halvings", [1, 2, 3])
@pytest.mark.parametrize(
    "style",
    [{}, {"irreversible": True, "mct": 1}, {"progression": "RPCL", "precinct_size": (64, 64)}],
)
def test_a_shortened_header_gives_openjpegs_own_reduction(pink_noise, halvings, style):
    file = io.BytesIO()
    Image.fromarray(pink_noise(128, 192)).save(file, "JPEG2000", no_jp2=True, **style)
    with Image.open(file) as expected:
        expected.reduce = halvings
        expected.load()
        pixels = Jpeg2000((128, 192), ycbcr=False).decode(file.getvalue(), halvings)
        assert abs(pixels - np.asarray(expected, int)).max() <= 1


@pytest.mark.parametrize("mpp", [0.4942, 0.4995, 0.5, 0.9995, 1.011])
def test_reads_in_any_order_from_many_threads_join_without_a_seam(tmp_path, pink_noise, mpp):
    path = write_aperio(tmp_path / "a.svs", [pink_noise(300, 1501)], mpp, "jpeg rgb")
    slide = Slide(path)
    whole = Slide(path).read(-9, -9, 37 * 44, 320)
    with ThreadPoolExecutor(4) as threads:
        strips = list(threads.map(lambda n: slide.read(37 * n - 9, -9, 37, 320), range(44)))
    assert abs(np.hstack(strips).astype(int) - whole).max() <= 1
    inside = np.zeros(whole.shape[:2], bool)
    inside[9 : 9 + slide.height, 9 : 9 + slide.width] = True
    assert (whole[~inside] == 255).all()
    assert whole[inside][:, 0].min() > 100  # the black that pads the last tiles never shows


def test_a_read_that_threads_share_gives_the_pixels_of_one_thread(tmp_path, pink_noise):
    slide = Slide(write_aperio(tmp_path / "a.svs", [pink_noise(128, 2600)], 0.4942, "jpeg rgb"))
    place = 0, 0, slide.width, slide.height
    (in_turn,) = read_ahead(lambda place: slide.read(*place), [place])  # from within the pool
    assert (slide.read(*place) == in_turn).all()


@pytest.mark.slow
def test_a_forked_worker_can_read_after_its_parent_has(tmp_path, pink_noise):
    path = write_aperio(tmp_path / "a.svs", [pink_noise(128, 2600)], 1, "jpeg rgb")
    program = f"""
import multiprocessing
from lungtmb.slides import Slide
def read(): return Slide({str(path)!r}).read(0, 0, 2600, 128).tobytes()
pixels = read()
with multiprocessing.get_context("fork").Pool(1) as workers:
    assert workers.apply_async(read).get(timeout=60) == pixels
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def spoiled(data, rng):
    at = rng.integers(len(data) if rng.random() < 0.5 else 200)
    harm = [b"", bytes(60), rng.bytes(60), b"\xff\xd9"][rng.integers(4)]
    return data[:at] + harm + (data[at + len(harm) :] if harm else b"\0")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("codec", "mpp"), [("jpeg rgb", 0.5), ("jpeg 420", 1), ("jpeg2000 rgb", 1)]
)
def test_damage_is_reported_exactly_when_openslide_reports_it(tmp_path, pink_noise, codec, mpp):
    rng, verdicts = np.random.default_rng(0), []
    for _ in range(60):
        path = write_aperio(
            tmp_path / "a.svs",
            [pink_noise(128, 256)],
            mpp,
            codec,
            lambda _, number, data: spoiled(data, rng) if number else data,
        )
        slide = Slide(path)
        try:
            through_openslide(slide, slide.width, slide.height)
        except openslide.OpenSlideError:
            with pytest.raises(InputError, match=r"a\.svs: damaged"):
                slide.read(0, 0, slide.width, slide.height)
            verdicts.append("damaged")
        else:
            slide.read(0, 0, slide.width, slide.height)
            verdicts.append("readable")
    assert set(verdicts) == {"damaged", "readable"}


@pytest.mark.parametrize("codec", ["jpeg rgb", "jpeg2000 rgb"])
def test_a_damaged_tile_is_missing_for_every_thread_and_spoils_no_other(tmp_path, codec):
    def cut_short(level, number, data):
        return data[: len(data) // 2] + data[-2:] if number == 14 else data

    slide = Slide(write_aperio(tmp_path / "a.svs", [scanned(0.5)], 0.5, codec, cut_short))
    with ThreadPoolExecutor(4) as threads:
        strips = threads.map(lambda n: slide.read(0, 32 * n, 384, 32, skip_damage=True), range(10))
        pixels = np.vstack(list(strips))
    assert slide.missing[16:24, 16:24].all()
    assert slide.missing.sum() <= 16 * 16
    assert (pixels[128:192, 128:192] == 255).all()
    intact = ~slide.missing.repeat(8, 0).repeat(8, 1)
    assert abs(pixels - waves(np.arange(320) + 0.5, np.arange(384) + 0.5))[intact].mean() < 1


@pytest.mark.parametrize("mpp", [0.25, 1])
def test_an_empty_tile_and_those_above_it_are_left_to_openslide(tmp_path, mpp):
    garbled = scanned(4 * mpp, 160, 192)
    garbled[:128, :128] = 0
    path = write_aperio(
        tmp_path / "a.svs",
        [scanned(mpp), garbled],
        mpp,
        "jpeg rgb",
        lambda level, number, data: b"" if (level, number) == (0, 7) else data,
    )
    slide = Slide(path)
    pixels = slide.read(0, 0, 150, 150)
    assert abs(pixels - through_openslide(slide, 150, 150)).max() <= 1
    assert pixels.min() > 0
    assert (pixels == 255).any()
