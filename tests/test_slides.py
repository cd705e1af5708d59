import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import openslide
import pytest
import tifffile
from PIL import ExifTags, Image

from lungtmb.errors import InputError
from lungtmb.slides import Slide
from lungtmb.slides.formats import bare_name, companion_files, one_file_per_slide
from lungtmb.slides.reading import opening, reader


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


def write_scaled(path, pixels, mpp, power):
    notes = f"Aperio Image Library\n|MPP = {mpp}" + (f"|AppMag = {power}" if power else "")
    tifffile.imwrite(path, pixels, tile=(64, 64), description=notes, metadata=None)
    return path


@pytest.mark.parametrize(
    ("mpp", "power"), [(0.025, None), (0.05, None), (0.0504, 20), (0.055, 40), (0.1, 10)]
)
def test_a_tenth_of_the_true_scale_is_refused_until_one_is_given(tmp_path, pink_noise, mpp, power):
    path = write_scaled(tmp_path / "a.svs", pink_noise(256, 256), mpp, power)
    with pytest.raises(InputError, match=f"a.svs: its scale of {mpp} µm/px .* tenth .*--mpp"):
        Slide(path)
    assert Slide(path, 10 * mpp).width == int(2560 * mpp)
    assert Slide(path, 0.055).width == 14


@pytest.mark.parametrize(
    ("mpp", "power"), [(0.055, 100), (0.069, None), (0.091, 60), (0.1, None), (0.12, 20)]
)
def test_the_finest_real_scales_open(tmp_path, pink_noise, mpp, power):
    assert Slide(write_scaled(tmp_path / "a.svs", pink_noise(256, 256), mpp, power)).mpp == mpp


def test_a_file_that_is_no_slide_is_refused_by_name(tmp_path):
    (tmp_path / "notes.svs").write_text("not a slide")
    with pytest.raises(InputError, match=r"notes\.svs: not a readable slide"):
        Slide(tmp_path / "notes.svs")


def test_only_tiles_near_tissue_are_stored(tiled, pink_noise):
    pixels = np.full((128, 1280, 3), 243, np.uint8)
    pixels[:, :128] = pink_noise(128, 128)
    slide = tiled(pixels, size_px=128)
    assert sorted(path.name for path in slide.folder.glob("*.jpg")) == [
        f"{n}.jpg" for n in range(4)
    ]
    assert 16 * 16 <= slide.tissue_patches <= 16 * 18


def write_tiff(path, pixels, mpp_x, mpp_y):
    resolution = (1e4 / mpp_x, 1e4 / mpp_y)
    tifffile.imwrite(path, pixels, tile=(64, 64), resolution=resolution, resolutionunit=3)
    return path


def test_pixels_that_are_not_square_are_refused(tmp_path, pink_noise):
    assert Slide(write_tiff(tmp_path / "a.tif", pink_noise(64, 64), 0.5, 0.502)).mpp == 0.5
    with pytest.raises(InputError, match=r"b\.tif: its pixels are not square"):
        Slide(write_tiff(tmp_path / "b.tif", pink_noise(64, 64), 0.5, 0.6))


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.tif"])
def test_the_dpi_of_a_plain_image_is_no_scale(tmp_path, pink_noise, name):
    Image.fromarray(pink_noise(64, 64)).save(tmp_path / name, dpi=(25400, 25400))
    with pytest.raises(InputError, match="states no scale"):
        Slide(tmp_path / name)
    assert Slide(tmp_path / name, 1).width == 64


def test_a_jpeg_that_viewers_would_turn_is_refused(tmp_path, pink_noise):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 3
    Image.fromarray(pink_noise(64, 64)).save(tmp_path / "a.jpg", exif=exif)
    with pytest.raises(InputError, match="EXIF orientation"):
        Slide(tmp_path / "a.jpg", 1)


def test_sizes_over_the_limits_are_refused(tmp_path, monkeypatch, pink_noise):
    Image.new("1", (100_001, 8)).save(tmp_path / "long.png")
    with pytest.raises(InputError, match="limit of 100 mm"):
        Slide(tmp_path / "long.png", 1)
    monkeypatch.setattr(opening, "LARGEST_DECODE_MPX", 0.004)
    for path in (tmp_path / "long.png", write_tiff(tmp_path / "a.tif", pink_noise(64, 64), 1, 1)):
        with pytest.raises(InputError, match="megapixels in one piece"):
            Slide(path, 1)


def test_a_file_with_one_level_is_read_in_bounded_pieces(tmp_path, monkeypatch, pink_noise):
    slide = Slide(write_tiff(tmp_path / "a.tif", pink_noise(512, 704), 0.5, 0.5))
    whole = slide.overview(), slide.read(0, 0, 352, 256)
    sizes, read_region = [], openslide.OpenSlide.read_region

    def recording(self, location, level, size):
        sizes.append(max(size))
        return read_region(self, location, level, size)

    monkeypatch.setattr(openslide.OpenSlide, "read_region", recording)
    monkeypatch.setattr(reader, "LARGEST_READ_PX", 128)
    assert abs(slide.overview().astype(int) - whole[0]).max() <= 1
    assert abs(slide.read(0, 0, 352, 256).astype(int) - whole[1]).max() <= 1
    assert max(sizes) <= 128 + 64  # with the filter's reach


def test_transparency_is_white(tmp_path):
    pixels = np.zeros((32, 32, 4), np.uint8)
    pixels[:, 16:] = (200, 100, 180, 255)
    Image.fromarray(pixels).save(tmp_path / "a.png")
    seen = Slide(tmp_path / "a.png", 1).read(0, 0, 32, 32)
    assert (seen[:, :16] == 255).all()
    assert (seen[:, 16:] == (200, 100, 180)).all()


def test_coordinates_start_at_the_bounds(tmp_path, monkeypatch, pink_noise):
    pixels = pink_noise(256, 256)
    path = write_tiff(tmp_path / "a.tif", pixels, 1, 1)
    bounds = {"x": "40", "y": "72", "width": "160", "height": "96"}
    properties = dict(openslide.OpenSlide(path).properties)
    properties |= {f"openslide.bounds-{key}": value for key, value in bounds.items()}
    monkeypatch.setattr(openslide.OpenSlide, "properties", properties)
    slide = Slide(path)
    assert (slide.origin, slide.width, slide.height) == ([40, 72], 160, 96)
    assert (slide.read(0, 0, 160, 96) == pixels[72:168, 40:200]).all()


@pytest.mark.parametrize("name", ["a.svs", "a.tif", "a.png", "a.jpg"])
@pytest.mark.parametrize("kept", [0, 0.1, 0.6])
def test_a_truncated_file_is_refused_by_name(tmp_path, write_svs, pink_noise, name, kept):
    path = tmp_path / name
    if name in {"a.svs", "a.tif"}:
        write_svs(path, pink_noise(512, 512), 1)
    else:
        Image.fromarray(pink_noise(512, 512)).save(path)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(InputError, match=f"{name}: (not a readable slide|damaged)"):
        Slide(path, 1).overview()


def dicom_header(series, refers_to=b"9.9\0"):
    elements = ((0x0E, refers_to), (0x0D, b"1.2\0"), (0x0E, series))
    body = (struct.pack("<HH2sH", 0x20, tag, b"UI", len(uid)) + uid for tag, uid in elements)
    return bytes(128) + b"DICM" + b"".join(body)


def test_a_slide_that_spans_files_is_listed_once(tmp_path):
    (tmp_path / "m").mkdir()
    files = {
        "a.dcm": dicom_header(b"1.10"),
        "b.dcm": dicom_header(b"1.2\0"),
        "c.dcm": dicom_header(b"1.10"),
        "m.mrxs": b"",
        "m/Data0000.dat": b"",
        "m/Slidedat.ini": b"",
        "u.jpg": b"",
        "v.vms": b"[Virtual Microscope Specimen]\r\nImageFile=u.jpg\r\n",
        "w.svs": b"",
    }
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    slides = one_file_per_slide(tmp_path / name for name in files)
    assert {path.name: [file.name for file in companion_files(path)] for path in slides} == {
        "a.dcm": ["c.dcm"],
        "b.dcm": [],
        "m.mrxs": ["Data0000.dat", "Slidedat.ini"],
        "v.vms": ["u.jpg"],
        "w.svs": [],
    }


def test_the_two_parts_of_an_ome_suffix_go_together():
    names = ["S.1.svs", "S.1.ome.tif", "S.1.OME.BTF", "S.1.home.tif"]
    assert [bare_name(Path(name)) for name in names] == ["S.1", "S.1", "S.1", "S.1.home"]


def test_listing_files_imports_nothing_heavy():
    code = "import sys, lungtmb.slides.formats; print({'numpy', 'openslide'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("tcga-cr-7395-01a-01-ts1.svs", "states no scale"),
        ("CropBreastSlide.tiff", "264.583 µm/px is too coarse"),
        ("dicom_jpeg/overview.dcm", "28.969 µm/px is too coarse"),
    ],
)
def test_real_slides_with_a_doubtful_scale_open_once_given_one(real_data, name, message):
    path = real_data / "slides" / name
    with pytest.raises(InputError, match=message):
        Slide(path)
    expected = openslide.OpenSlide(path).read_region((400, 400), 0, (200, 200)).convert("RGB")
    assert (Slide(path, 1).read(400, 400, 200, 200) == np.asarray(expected)).all()
