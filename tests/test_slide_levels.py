"""Pyramids whose levels are padded to whole tiles. The oracle is a picture defined in microns."""

import struct

import numpy as np
import pytest
import tifffile

from lungtmb.slides import Slide
from lungtmb.slides.formats import SLIDE_SUFFIXES
from lungtmb.slides.reading.levels import downsamples

TILE_PX, MPP = 128, 0.5
WIDTH_PX, HEIGHT_PX = 1100, 820


def picture(mpp, height, width):
    y, x = (np.indices((height, width)) + 0.5) * mpp
    grey = 128 + 50 * np.sin(x / 25) + 50 * np.sin(y / 25)
    return (grey[..., None] + (20, -20, 5)).round().astype(np.uint8)


def padded(downsample, to_px=TILE_PX):
    pixels = picture(MPP * downsample, int(HEIGHT_PX / downsample), int(WIDTH_PX / downsample))
    return np.pad(pixels, [(0, -side % to_px) for side in pixels.shape[:2]] + [(0, 0)], "edge")


def assert_in_place(slide, expected_downsamples):
    assert [mpp / MPP for *_, mpp in slide.levels] == pytest.approx(expected_downsamples)
    assert abs(slide.read(0, 0, 540, 400).astype(int) - picture(1, 400, 540)).mean() < 1
    assert abs(slide.overview()[:50, :67].astype(int) - picture(8, 50, 67)).mean() < 1


def write_tiff(path, steps, stated=lambda step: MPP * step, to_px=TILE_PX, first=None, **options):
    with tifffile.TiffWriter(path) as file:
        for step in steps:
            file.write(
                padded(step, to_px),
                tile=(TILE_PX, TILE_PX),
                resolution=(1e4 / stated(step),) * 2,
                resolutionunit="centimeter",
                subfiletype=int(step > 1),
                **{"metadata": None} | options | (first or {} if step == 1 else {}),
            )
    return path


def dicom_elements(*elements):
    """Explicit VR, little endian."""
    encoded = b""
    for tag, kind, value in elements:
        if kind in {"US", "UL"}:
            value = struct.pack("<H" if kind == "US" else "<I", value)
        elif kind == "SQ":
            value = struct.pack("<HHI", 0xFFFE, 0xE000, len(value)) + value
        elif kind != "OB":
            value = value.encode() + (b"\0" if kind == "UI" else b" ") * (len(value) % 2)
        length = struct.pack("<xxI" if kind in {"SQ", "OB"} else "<H", len(value))
        encoded += struct.pack("<HH2s", tag >> 16, tag & 0xFFFF, kind.encode()) + length + value
    return encoded


def write_dicom(path, pixels, mpp, flavor="VOLUME\\NONE"):
    height, width, _ = pixels.shape
    tiles = pixels.reshape(height // TILE_PX, TILE_PX, -1, TILE_PX, 3).swapaxes(1, 2)
    whole_slide = "1.2.840.10008.5.1.4.1.1.77.1.6"
    meta = dicom_elements((0x20002, "UI", whole_slide), (0x20010, "UI", "1.2.840.10008.1.2.1"))
    spacing = dicom_elements((0x280030, "DS", f"{mpp / 1000:g}\\{mpp / 1000:g}")) if mpp else b""
    content = dicom_elements(
        (0x80008, "CS", f"ORIGINAL\\PRIMARY\\{flavor}"),
        (0x80016, "UI", whole_slide),
        (0x80018, "UI", f"1.3.{width}"),
        (0x20000D, "UI", "1.1"),
        (0x20000E, "UI", "1.2"),
        (0x209311, "CS", "TILED_FULL"),
        (0x280002, "US", 3),
        (0x280004, "CS", "RGB"),
        (0x280006, "US", 0),
        (0x280008, "IS", str(height * width // TILE_PX**2)),
        *((tag, "US", TILE_PX) for tag in (0x280010, 0x280011)),
        *((0x280100 + at, "US", value) for at, value in enumerate([8, 8, 7, 0])),
        (0x480006, "UL", width),
        (0x480007, "UL", height),
        (0x52009229, "SQ", dicom_elements((0x289110, "SQ", spacing))),
        (0x7FE00010, "OB", tiles.tobytes()),
    )
    length = dicom_elements((0x20000, "UL", len(meta)))
    path.write_bytes(bytes(128) + b"DICM" + length + meta + content)


@pytest.mark.parametrize(
    ("steps", "stated"), [([1, 2, 4, 8], True), ([1, 2.5, 6], True), ([1, 2, 4, 8], False)]
)
def test_padded_dicom_levels_are_in_place(tmp_path, steps, stated):
    for step in steps:
        write_dicom(tmp_path / f"{step}.dcm", padded(step), MPP * step * (stated or step == 1))
    write_dicom(tmp_path / "label.dcm", np.zeros((128, 128, 3), np.uint8), 30, "LABEL\\NONE")
    assert_in_place(Slide(tmp_path / f"{steps[-1]}.dcm"), steps)


@pytest.mark.parametrize("compression", ["zlib", "jpeg"])
@pytest.mark.parametrize(
    ("steps", "to_px"), [([1, 2, 4, 8, 16], 128), ([1, 2.5, 6], 128), ([1, 2, 4, 8], 256)]
)
def test_padded_tiff_levels_have_the_scale_that_they_state(tmp_path, steps, to_px, compression):
    options = {
        "compression": compression,
        "compressionargs": {"level": 9 if "z" in compression else 98},
    }
    assert_in_place(Slide(write_tiff(tmp_path / "a.tif", steps, to_px=to_px, **options)), steps)


def test_a_given_scale_carries_over_to_the_levels(tmp_path):
    path = write_tiff(tmp_path / "a.tif", [1, 2.5, 6], stated=lambda step: step * MPP / 10)
    assert_in_place(Slide(path, MPP), [1, 2.5, 6])


def test_padded_ome_levels_are_in_place(tmp_path):
    first = {"subifds": 2, "metadata": {"PhysicalSizeX": MPP}}
    assert_in_place(
        Slide(write_tiff(tmp_path / "a.ome.tif", [1, 2.5, 6], first=first)), [1, 2.5, 6]
    )


def test_ome_levels_that_padding_gave_one_size_keep_their_own_scales(tmp_path):
    steps, first = [1, 2, 4, 8, 16], {"subifds": 4, "metadata": {"PhysicalSizeX": MPP}}
    slide = Slide(write_tiff(tmp_path / "a.ome.tif", steps, first=first, to_px=512))
    assert len(slide.levels) > 2
    assert_in_place(slide, steps[: len(slide.levels)])


@pytest.mark.parametrize(
    "stated",
    [lambda step: MPP, lambda step: MPP / step, lambda step: MPP if step == 1 else 25400 / 72],
    ids=["repeated", "inverted", "72 dpi"],
)
@pytest.mark.parametrize("to_px", [1, 16, 128])
def test_levels_that_state_no_true_scale_are_in_place(tmp_path, stated, to_px):
    assert_in_place(Slide(write_tiff(tmp_path / "a.tif", [1, 2, 4], stated, to_px)), [1, 2, 4])


def test_a_level_that_could_be_at_two_scales_is_not_used(tmp_path):
    assert_in_place(Slide(write_tiff(tmp_path / "a.tif", [1, 2, 12], lambda _: MPP)), [1, 2])


def test_no_unstated_pyramid_is_given_a_wrong_scale():
    rng, known = np.random.default_rng(0), []
    for _ in range(1000):
        full, step, tile = (
            rng.integers(2000, 200_000, 2),
            rng.integers(2, 5),
            rng.choice([256, 512]),
        )
        true = step ** np.arange(int(np.log(full.max() / tile) / np.log(step)) + 1)
        sizes = [tuple(-(-(full // each) // tile) * tile) for each in true]
        presumed = [np.divide(sizes[0], size).mean() for size in sizes]
        found = downsamples(sizes, (tile, tile), presumed, {})
        assert found == pytest.approx(true[: len(found)], rel=1e-3)
        known.append(len(found) / len(true))
    assert np.mean(known) > 0.9


def test_philips_tiff_levels_have_the_scale_of_its_xml(tmp_path):
    def attribute(name, content):
        return f'<Attribute Name="{name}">{content}</Attribute>'

    def array(name, kind, items):
        objects = "".join(f'<DataObject ObjectType="{kind}">{item}</DataObject>' for item in items)
        return attribute(name, f"<Array>{objects}</Array>")

    steps = [1, 2, 4, 8]
    spacings = [attribute("DICOM_PIXEL_SPACING", f'"{n / 2e3}" "{n / 2e3}"') for n in steps]
    levels = array("PIIM_PIXEL_DATA_REPRESENTATION_SEQUENCE", "PixelDataRepresentation", spacings)
    scan = attribute("PIM_DP_IMAGE_TYPE", "WSI") + spacings[0] + levels
    scans = array("PIM_DP_SCANNED_IMAGES", "DPScannedImage", [scan])
    xml = f'<DataObject ObjectType="DPUfsImport">{scans}</DataObject>'
    first = {"description": xml, "software": "Philips DP v1.0"}
    slide = Slide(write_tiff(tmp_path / "a.tiff", steps, lambda _: 1, first=first))
    assert slide.vendor == "philips"
    assert_in_place(slide, steps)


def test_an_argos_file_is_a_slide(tmp_path):
    xml = "<Argos.Scan.Metadata><MinZ>0</MinZ><MaxZ>0</MaxZ></Argos.Scan.Metadata>"
    first = {"extratags": [(65000, "s", 0, xml, True)]}
    slide = Slide(write_tiff(tmp_path / "a.avs", [1, 4], to_px=1, first=first))
    assert (slide.vendor, slide.path.suffix in SLIDE_SUFFIXES) == ("argos", True)
    assert_in_place(slide, [1, 4])
