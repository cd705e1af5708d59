"""OME-TIFF in the layouts of QuPath, bfconvert and raw2ometiff. The oracle is what was written."""

import copy
import tracemalloc

import numpy as np
import pytest
import tifffile
from PIL import Image

from lungtmb.errors import InputError
from lungtmb.slides import Slide
from lungtmb.slides.reading import ome, opening, stored
from lungtmb.slides.tissue.survey import DARK_FIELD, survey

HALF_MICRON = {"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5}
CODECS = {
    "raw": {},
    "lzw": {"compression": "lzw"},
    "zlib": {"compression": "zlib", "predictor": True},
    "jpeg": {"compression": "jpeg", "compressionargs": {"level": 98}},
    "jpeg2000": {"compression": 33003},  # YCbCr to Aperio, but RGB to Bio-Formats
}
PIECES = {"tiles": {"tile": (128, 128)}, "strips": {"rowsperstrip": 48}}


def picture(mpp, height=410, width=602):
    """Defined in microns, and unlike in each channel."""
    y, x = (np.indices((height, width)) + 0.5) * mpp
    channels = [
        190 + 40 * np.sin(x / 20),
        90 + 40 * np.sin(y / 20),
        150 + 40 * np.sin((x - y) / 30),
    ]
    return np.dstack(channels).round().astype(np.uint8)


def add_scan(file, levels, layout="interleaved", metadata=HALF_MICRON, **options):
    colors = {
        "interleaved": {"photometric": "rgb"},
        "planar": {"photometric": "rgb", "planarconfig": "separate"},
        "grey planes": {"photometric": "minisblack"},
    }[layout]
    axes = {"axes": "CYX"} if layout == "grey planes" else {}
    for depth, pixels in enumerate(levels):
        place = {"subifds": len(levels) - 1, "metadata": metadata | axes}
        file.write(
            pixels if layout == "interleaved" else np.moveaxis(pixels, 2, 0),
            **colors
            | copy.deepcopy(options)
            | ({"subfiletype": 1, "metadata": None} if depth else place),
        )


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.ome.tif"


def write(path, levels, *, byteorder="<", bigtiff=False, **options):
    with tifffile.TiffWriter(path, ome=True, byteorder=byteorder, bigtiff=bigtiff) as file:
        add_scan(file, levels, **options)
    return path


def retag(path, **values):
    with tifffile.TiffFile(path, mode="r+") as file:
        for name, value in values.items():
            tag = file.pages.first.tags[name]
            tag.overwrite(value(tag.value) if callable(value) else value)


def assert_shows_the_picture(slide):
    assert (slide.vendor, slide.width, slide.height) == ("ome-tiff", 301, 205)
    assert abs(slide.read(0, 0, 301, 205).astype(int) - picture(1, 205, 301)).mean() < 1
    assert abs(slide.overview().astype(int) - picture(8, 25, 37)).mean() < 1.5


@pytest.mark.parametrize("codec", CODECS)
@pytest.mark.parametrize("pieces", PIECES)
@pytest.mark.parametrize("layout", ["interleaved", "planar", "grey planes"])
def test_every_layout_gives_the_same_picture(path, layout, pieces, codec):
    levels = [picture(0.5), picture(2, 102, 150)]
    slide = Slide(write(path, levels, layout=layout, **PIECES[pieces], **CODECS[codec]))
    assert slide.levels == [(602, 410, 0.5), (150, 102, 2)]
    assert_shows_the_picture(slide)


@pytest.mark.parametrize("bigtiff", [False, True])
@pytest.mark.parametrize("codec", ["lzw", "jpeg"])
def test_big_endian_files_are_read(tmp_path, bigtiff, codec):
    options = {"byteorder": ">", "bigtiff": bigtiff, **PIECES["tiles"], **CODECS[codec]}
    assert_shows_the_picture(Slide(write(tmp_path / "a.ome.btf", [picture(0.5)], **options)))


def test_bfconverts_jpeg_planes_are_rgb_though_tagged_ycbcr(path):
    write(path, [picture(0.5)], layout="planar", **PIECES["tiles"], **CODECS["jpeg"])
    retag(path, PhotometricInterpretation=6)
    assert_shows_the_picture(Slide(path))


def test_a_jpeg_tiles_own_colour_space_outranks_the_tag(path):
    write(path, [picture(0.5)], **PIECES["tiles"], **CODECS["jpeg"])
    retag(path, PhotometricInterpretation=2)
    assert_shows_the_picture(Slide(path))


@pytest.mark.parametrize(
    "channels", [{"Name": ["Blue", "Green", "Red"]}, {"Color": [65535, 16711935, -16776961]}]
)
def test_grey_planes_are_ordered_as_the_xml_says(path, channels):
    metadata = HALF_MICRON | {"Channel": channels}
    write(path, [picture(0.5)[..., ::-1]], layout="grey planes", metadata=metadata)
    assert_shows_the_picture(Slide(path))


@pytest.mark.parametrize(("size", "unit"), [(500, "nm"), (0.0005, "mm"), (5e-7, "m"), (0.5, "µm")])
def test_the_scale_is_the_xmls_in_its_unit(path, size, unit):
    scale = {
        f"PhysicalSize{axis}{end}": v for axis in "XY" for end, v in [("", size), ("Unit", unit)]
    }
    write(path, [picture(0.5)], metadata=scale, resolution=(72, 72), resolutionunit="inch")
    assert Slide(path).stated_mpp == pytest.approx(0.5)
    assert Slide(path).width == 301


def test_without_a_scale_in_the_xml_the_tags_serve_or_it_is_refused(path):
    write(path, [picture(0.5)], metadata={}, resolution=(2e4, 2e4), resolutionunit="centimeter")
    assert Slide(path).mpp == 0.5
    write(path, [picture(0.5)], metadata={"PhysicalSizeX": 1, "PhysicalSizeXUnit": "pixel"})
    with pytest.raises(InputError, match="states no scale"):
        Slide(path)
    assert_shows_the_picture(Slide(path, 0.5))


def test_the_finest_scale_needs_its_objective(path):
    write(path, [picture(0.5)], metadata={"PhysicalSizeX": 0.055})
    with pytest.raises(InputError, match="too fine"):
        Slide(path)
    objective = '<Instrument><Objective NominalMagnification="100.0"/></Instrument><Image '
    retag(path, ImageDescription=lambda xml: xml.replace("<Image ", objective).encode())
    assert Slide(path).mpp == 0.055


@pytest.mark.parametrize(
    "side_images",
    [
        [{"Name": "label image", **HALF_MICRON}, {"Name": "macro image"}],
        [{"Name": "Series 1"}, {"Name": "Series 2", "PhysicalSizeX": 40}],
    ],
)
def test_a_label_and_a_macro_image_are_never_the_scan(path, side_images):
    label, macro = side_images
    with tifffile.TiffWriter(path, ome=True) as file:
        add_scan(file, [np.zeros((500, 900, 3), np.uint8)], metadata=label)
        add_scan(file, [picture(0.5)], layout="grey planes", metadata=HALF_MICRON | {"Name": "a"})
        add_scan(file, [np.zeros((205, 301, 3), np.uint8)], metadata=macro)
    assert len(Slide(path).levels) == 1
    assert_shows_the_picture(Slide(path))


def test_levels_that_bfconvert_flattened_into_series_are_used(path):
    with tifffile.TiffWriter(path, ome=True) as file:
        add_scan(file, [picture(0.5)], metadata=HALF_MICRON | {"Name": "a.svs #1"})
        add_scan(file, [picture(2, 102, 150)], metadata={"Name": "a.svs #2"})
        add_scan(file, [np.zeros((60, 40, 3), np.uint8)], metadata={"Name": "a.svs #3"})
    assert [mpp for *_, mpp in Slide(path).levels] == [0.5, 2]
    assert_shows_the_picture(Slide(path))


@pytest.mark.parametrize("shape", [(410, 602), (205, 301), (90, 90)])
def test_a_second_scan_is_not_dropped_in_silence(path, shape):
    with tifffile.TiffWriter(path, ome=True) as file:
        add_scan(file, [picture(0.5)])
        add_scan(file, [picture(0.5, *shape)])
    with pytest.raises(InputError, match=r"a\.ome\.tif: holds 2 scans.*-series"):
        Slide(path)


@pytest.mark.parametrize(
    ("shape", "dtype", "metadata", "cause"),
    [
        ((64, 64), "u1", {"axes": "YX"}, "1 channel.*grey"),
        ((5, 64, 64), "u1", {"axes": "CYX"}, "5 channel.*fluorescence"),
        ((4, 64, 64), "u1", {"axes": "CYX"}, "4 channel.*fluorescence"),
        (
            (3, 64, 64),
            "u1",
            {"axes": "CYX", "Channel": {"ContrastMethod": ["Fluorescence"] * 3}},
            "fluo",
        ),
        ((64, 64, 3), "u2", {"axes": "YXS"}, "uint16, not 8-bit"),
        ((3, 64, 64, 3), "u1", {"axes": "ZYXS"}, "3 focal planes"),
        ((2, 64, 64, 3), "u1", {"axes": "TYXS"}, "2 time points"),
    ],
)
def test_what_is_no_rgb_scan_is_refused_with_the_cause(path, shape, dtype, metadata, cause):
    colors = "rgb" if "S" in metadata["axes"] else "minisblack"
    tifffile.imwrite(path, np.ones(shape, dtype), photometric=colors, metadata=metadata)
    with pytest.raises(InputError, match=f"a.ome.tif: .*{cause}"):
        Slide(path, 1)


def test_unmarked_fluorescence_is_known_by_its_black_background(path):
    pixels = np.zeros((410, 602, 3), np.uint8)
    pixels[:200, :200] = picture(0.5, 200, 200)
    assert survey(Slide(write(path, [pixels], layout="grey planes"))).unusable == DARK_FIELD


def test_one_part_of_several_files_is_refused(path):
    write(path, [picture(0.5)], layout="grey planes")
    parts = "".join(f'<TiffData FirstC="{c}" IFD="0"><UUID>{c}</UUID></TiffData>' for c in range(3))
    whole = '<TiffData IFD="0" PlaneCount="3"/>'
    retag(path, ImageDescription=lambda xml: xml.replace(whole, parts).encode())
    with pytest.raises(InputError, match="several files"):
        Slide(path)


@pytest.mark.parametrize("layout", ["interleaved", "planar"])
def test_transparent_and_empty_tiles_are_white(path, layout):
    pixels = np.dstack([picture(1), np.full((410, 602), 255, np.uint8)])
    pixels[200:, :, 3] = 0
    write(path, [pixels], layout=layout, **PIECES["tiles"], **CODECS["lzw"])
    retag(path, TileByteCounts=lambda lengths: [n * bool(i % 20) for i, n in enumerate(lengths)])
    pixels[:128, :128] = pixels[200:] = 255
    assert (Slide(path, 1).read(0, 0, 602, 410) == pixels[..., :3]).all()


@pytest.mark.parametrize("codec", CODECS)
def test_a_damaged_tile_is_missing_and_spoils_no_other(path, codec):
    write(path, [picture(1, 640, 640)], layout="planar", **PIECES["tiles"], **CODECS[codec])
    retag(path, TileByteCounts=lambda lengths: [n >> (i == 37) for i, n in enumerate(lengths)])
    slide = Slide(path, 1)
    with pytest.raises(InputError, match="damaged"):
        slide.read(300, 300, 9, 9)
    pixels = slide.read(0, 0, 640, 640, skip_damage=True).astype(int)
    assert slide.missing[32:48, 32:48].all()
    assert slide.missing.mean() < 0.1
    assert abs(pixels - picture(1, 640, 640))[:200].mean() < 1


@pytest.mark.parametrize("kept", [0.1, 0.5, 0.99])
def test_a_truncated_file_is_not_taken_for_a_grey_picture(path, kept):
    write(path, [picture(0.5)], layout="grey planes", **PIECES["tiles"], **CODECS["lzw"])
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(InputError, match=r"not a readable slide.*incomplete"):
        Slide(path, 0.5)


@pytest.mark.parametrize("options", [{}, {"compression": "zlib", "rowsperstrip": 1}])
def test_wide_strips_are_decoded_about_once_in_little_memory(path, monkeypatch, options):
    pixels = np.tile(picture(1, 2048, 128), (1, 32, 1))
    write(path, [pixels], **options)
    decoded, decode = [], ome.Segments.decode
    monkeypatch.setattr(ome.Segments, "decode", lambda *given: decoded.append(1) or decode(*given))
    monkeypatch.setattr(opening, "LARGEST_DECODE_MPX", 1)
    monkeypatch.setattr(stored, "CACHE_BYTES", 2**20)
    monkeypatch.setenv("LUNGTMB_THREADS", "1")
    slide = Slide(path, 1)
    tracemalloc.start()
    overview = slide.overview()
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    expected = Image.fromarray(pixels).resize((512, 256), Image.Resampling.BICUBIC)
    assert abs(overview - np.asarray(expected, int)).max() <= 1
    assert peak_bytes < pixels.nbytes / 3
    assert len(decoded) < 1.1 * len(pixels)


def test_one_compressed_strip_over_the_limit_is_refused(path, monkeypatch):
    write(path, [picture(0.5)], compression="zlib", rowsperstrip=410)
    monkeypatch.setattr(opening, "LARGEST_DECODE_MPX", 0.1)
    with pytest.raises(InputError, match="megapixels in one piece"):
        Slide(path)


@pytest.mark.parametrize(
    ("name", "mpp", "mm2"),
    [
        ("ome-big-endian/a_bioformats_jpeg.ome.tif", 0.5, 0.24),
        ("ome-codecs/a_bfconvert_jpeg.ome.tif", 1, 0.06),
    ],
)
def test_files_that_bio_formats_wrote(real_data, name, mpp, mm2):
    slide = Slide(real_data / "faults" / name)
    assert slide.mpp == mpp
    assert survey(slide).tissue.sum() * 64e-6 == pytest.approx(mm2, rel=0.1)
