"""A slide's tissue through an encoder, with OpenSlide and Pillow as the oracle of each tile."""

import pickle
import subprocess
import sys
from functools import partial

import numpy as np
import openslide
import pytest
from PIL import Image

from lungtmb.encoders import encoding, running
from lungtmb.encoders.catalog import EncoderChoice, resolve_encoder
from lungtmb.encoders.encoding import NO_TILE, described, encode_slide
from lungtmb.encoders.network import load_encoder
from lungtmb.encoders.tiling import TileGrid
from lungtmb.encoders.trident import encode_slides
from lungtmb.errors import InputError, LungtmbError
from lungtmb.pipeline.files import file_md5
from lungtmb.pipeline.parallel import PARTS_AHEAD, map_with_progress, read_ahead
from lungtmb.pipeline.sources import CODE_ROOT
from lungtmb.slides import Slide, tiles
from lungtmb.slides.embeddings.store import store_embeddings
from lungtmb.slides.reading.reader import SlideFile
from lungtmb.slides.settings import TileSettings
from lungtmb.slides.tissue.survey import DARK_FIELD, NO_TISSUE, survey
from tests.dask_cluster import dask_cluster

EVERY = slice(None)


@pytest.fixture(scope="module")
def tiny(tmp_path_factory, write_tiny_encoder):
    """An encoder of 32 px tiles at 1 µm/px, and its weights."""
    return resolve_encoder(write_tiny_encoder(tmp_path_factory.mktemp("tiny"), mpp=1.0))


@pytest.fixture
def field(tmp_path):
    def write(pixels, mpp=1.0):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.png"
        Image.fromarray(pixels).save(path)
        return SlideFile(path, file_md5(path), mpp)

    return write


@pytest.fixture
def batches(monkeypatch):
    """The size of each batch that the network is given."""
    sizes, call = [], running.RunningEncoder.__call__

    def counting(self, tiles):
        sizes.append(len(tiles))
        return call(self, tiles)

    monkeypatch.setattr(running.RunningEncoder, "__call__", counting)
    return sizes


def on_glass(tissue, height, width, y=0, x=0):
    pixels = np.full((height, width, 3), 243, np.uint8)
    pixels[y : y + len(tissue), x : x + tissue.shape[1]] = tissue
    return pixels


def through_openslide(path, corners, side, tile_px):
    with openslide.OpenSlide(path) as file:
        regions = [file.read_region((x, y), 0, (side, side)) for x, y in np.int64(corners).tolist()]
    white, size = Image.new("RGBA", (side, side), "white"), (tile_px, tile_px)
    opaque = (Image.alpha_composite(white, region).convert("RGB") for region in regions)
    return np.array([tile.resize(size, Image.Resampling.BICUBIC) for tile in opaque])


def test_each_vector_is_that_of_the_pixels_at_its_corner(field, pink_noise, tiny):
    pixels = on_glass(pink_noise(160, 1280), 256, 1408, y=64, x=32)  # wider than a stripe
    found = encode_slide(field(pixels), *tiny)
    corners = found.corners().astype(int).tolist()
    whole = {(x, y) for x in range(32, 1312, 32) for y in range(64, 224, 32)}
    near = {(x, y) for x in range(0, 1344, 32) for y in range(32, 256, 32)}
    assert whole <= set(map(tuple, corners)) <= near
    assert len(set(map(tuple, corners))) == found.tiles
    expected = load_encoder(*tiny)(np.array([pixels[y : y + 32, x : x + 32] for x, y in corners]))
    assert found.read(EVERY) == pytest.approx(np.asarray(expected), abs=1e-4)
    assert found.mean() == pytest.approx(np.mean(expected, axis=0), abs=1e-4)
    assert (found.side, found.in_microns, found.unusable) == (32, False, None)


@pytest.mark.parametrize(
    ("name", "mpp", "tile_um"),
    [
        ("CMU-1-Small-Region.svs", None, 112),
        ("CMU-1-Small-Region.svs", None, 256),
        ("CMU-1-Small-Region.svs", 0.2527, 112),
        ("tcga-cr-7395-01a-01-ts1.svs", 0.4942, 112),
        ("CropBreastSlide.tiff", 0.5016, 128),
    ],
)
def test_real_tiles_are_what_openslide_has_at_their_corners(real_data, name, mpp, tile_um):
    slide = Slide(real_data / "slides" / name, mpp)
    found, grid = survey(slide), TileGrid(slide, 224, tile_um)
    places = grid.on_tissue(found.tissue, found.ink)
    places = places[:: len(places) // 12 + 1]
    [read] = grid.batches(places, 12)

    def difference(shift_px, binning=1):
        corners = grid.corners(places) + shift_px
        expected = through_openslide(slide.path, corners, grid.side_file_px, 224)
        bins = (read - expected.astype(int)).reshape(-1, binning, 224 // binning, binning, 3)
        return abs(bins.mean(axis=(1, 3))).mean()

    assert grid.side_file_px * slide.mpp == pytest.approx(tile_um, abs=slide.mpp / 2)
    assert difference(0, binning=4) < 1.5  # filters differ in the finest detail
    assert difference(0) < min(map(difference, [(1, 0), (-1, 0), (0, 1), (0, -1)]))


@pytest.mark.parametrize(
    ("mpp", "side_px"), [(0.499, 224), (0.5016, 224), (0.4942, 227), (0.2325, 482)]
)
def test_only_a_scan_within_one_percent_of_the_scale_gives_its_own_pixels(
    field, pink_noise, mpp, side_px
):
    pixels = pink_noise(300, 500)
    grid = TileGrid(Slide(field(pixels).path, mpp), 224, 112)
    [[tile]] = grid.batches(np.array([[1, 0]]), 1)
    assert grid.side_file_px == side_px
    assert np.array_equal(tile, pixels[:224, 224:448]) == (side_px == 224)


def test_reading_keeps_only_a_little_way_ahead():
    started = []
    for taken, part in enumerate(read_ahead(lambda n: started.append(n) or n, range(500))):
        assert part == taken
        assert len(started) <= taken + 1 + PARTS_AHEAD


def test_corners_count_from_the_files_corner_and_not_the_scanned_areas(
    tmp_path, write_svs, pink_noise, tiny, monkeypatch
):
    path, usual = write_svs(tmp_path / "a.svs", pink_noise(256, 256), 1), openslide.OpenSlide
    bounds = {"x": 50, "y": 20, "width": 192, "height": 128}
    bounds = {f"openslide.bounds-{name}": str(value) for name, value in bounds.items()}
    properties = property(lambda self, of=usual.properties.fget: dict(of(self)) | bounds)
    monkeypatch.setattr(usual, "properties", properties)
    found = encode_slide(SlideFile(path, "a", 1.0), *tiny)
    assert (found.tiles, found.corners().min(axis=0).tolist()) == (24, [50, 20])
    expected = load_encoder(*tiny)(through_openslide(path, found.corners(), 32, 32))
    assert found.read(EVERY) == pytest.approx(np.asarray(expected), abs=1e-4)


def test_a_tile_under_a_pen_mark_is_left_out(field, pink_noise, tiny):
    grainy, (encoder, weights) = pink_noise(120, 160).repeat(8, 0).repeat(8, 1), tiny
    pixels = on_glass(grainy, 1280, 1280)
    pixels[:, 540:740] = 20, 110, 70  # the two columns of tiles that it crosses are half tissue
    found = encode_slide(field(pixels), encoder.model_copy(update={"tile_um": 320.0}), weights)
    assert set(found.corners()[:, 0]) == {0, 960}


def test_a_slide_without_a_tile_gets_a_reason_and_never_the_network(
    field, pink_noise, tiny, batches
):
    glowing, (encoder, weights) = np.zeros((512, 256, 3), np.uint8), tiny
    glowing[64:192, 64:192] = pink_noise(128, 128)
    speck, glass = on_glass(pink_noise(96, 96), 512, 512), np.full_like(glowing, 240)
    large = encoder.model_copy(update={"tile_um": 256.0})
    found = [encode_slide(field(pixels), large, weights) for pixels in (glass, glowing, speck)]
    assert [each.unusable for each in found] == [NO_TISSUE, DARK_FIELD, NO_TILE]
    assert {(each.tiles, each.read(EVERY).shape, each.corners().shape) for each in found} == {
        (0, (0, 16), (0, 2))
    }
    assert not batches


def test_a_scan_coarser_than_the_encoders_scale_is_refused(field, pink_noise, tiny):
    encoder, weights = tiny
    with pytest.raises(InputError, match=r"0\.png: 1 µm/px is too coarse .* 0\.5 µm/px.* 32 µm"):
        encode_slide(field(pink_noise(96, 96)), encoder.model_copy(update={"tile_um": 16}), weights)


def test_damaged_tiles_are_left_out_and_too_many_fail_the_slide(
    tmp_path, write_damaged, pink_noise, tiny
):
    whole, scratched, ruined = (
        write_damaged(tmp_path / f"{len(corrupt)}.tif", pink_noise(640, 640), corrupt)
        for corrupt in ([], [44], range(30))
    )
    whole, scratched = (
        dict(zip(map(tuple, found.corners()), found.read(EVERY), strict=True))
        for found in (encode_slide(whole, *tiny), encode_slide(scratched, *tiny))
    )
    lost = whole.keys() - scratched.keys()
    assert {(x, y) for x in (256, 288) for y in (256, 288)} <= lost
    assert len(lost) <= 36
    assert all(np.allclose(whole[corner], row, atol=1e-5) for corner, row in scratched.items())
    with pytest.raises(InputError, match=r"30\.tif: damaged"):
        encode_slide(ruined, *tiny)


@pytest.mark.parametrize("replaced", [False, True])
def test_an_interrupted_slide_goes_on_to_the_same_result(
    tmp_path, write_damaged, pink_noise, tiny, batches, monkeypatch, replaced
):
    file = write_damaged(tmp_path / "a.tif", pink_noise(640, 1280), [3])
    encoder, weights = tiny[0].model_copy(update={"tile_um": 35.0}), tiny[1]
    undisturbed, every_batch = encode_slide(file, encoder, weights, tmp_path / "other"), batches[:]
    monkeypatch.setattr(encoding, "CHECKPOINT_INTERVAL_S", 0)
    flushes = iter([None, None, None])
    with monkeypatch.context() as patch, pytest.raises(StopIteration):
        patch.setattr(encoding, "flush", lambda _: next(flushes))  # the fourth batch is written
        encode_slide(file, encoder, weights)
    if replaced:
        file.path.write_bytes(file.path.read_bytes())
    batches.clear()
    resumed = encode_slide(file, encoder, weights)
    assert batches == every_batch[0 if replaced else 3 :]
    assert resumed.key == undisturbed.key
    assert np.array_equal(resumed.corners(), undisturbed.corners())


def test_only_what_shapes_the_vectors_is_encoded_again(
    tmp_path, field, pink_noise, tiny, batches, write_tiny_encoder
):
    file, (encoder, weights) = field(pink_noise(96, 96)), tiny
    first = encode_slide(file, *tiny)
    renamed = encoder.model_copy(update={"name": "mine", "licence": "MIT", "gated": False})
    moved = SlideFile(tmp_path / "absent.png", file.md5, file.mpp)
    again = encode_slide(moved, renamed, tmp_path / "absent.safetensors")
    assert (again.folder, again.encoder.name, len(batches)) == (first.folder, "mine", 1)

    retrained, other_weights = resolve_encoder(write_tiny_encoder(tmp_path, seed=1, mpp=1.0))
    scaling = encoder.preprocessing.model_copy(update={"mean": [0.5] * 3})
    changes = [{"sha256": retrained.sha256}, {"tile_um": 40.0}, {"preprocessing": scaling}]
    for change, file_of_weights in zip(changes, [other_weights, weights, weights], strict=True):
        other = encode_slide(file, encoder.model_copy(update=change), file_of_weights)
        assert other.key != first.key
        assert other.encoder != first.encoder == described(encoder)


def test_tiles_and_encoders_share_one_survey(field, pink_noise, tiny, monkeypatch):
    overviews, overview = [], Slide.overview
    monkeypatch.setattr(Slide, "overview", lambda self: overviews.append(self) or overview(self))
    found = encode_slide(file := field(pink_noise(96, 96)), *tiny)
    assert not list(found.folder.parents[1].rglob("*.jpg"))
    tiles.tile_slide(file, TileSettings(size_px=64, jpeg_quality=90))
    assert len(overviews) == 1


def test_vectors_that_are_not_numbers_are_never_stored(field, pink_noise, tiny):
    encoder, weights = tiny
    scaling = encoder.preprocessing.model_copy(update={"sd": [1e-44] * 3})
    overflowing = encoder.model_copy(update={"preprocessing": scaling})
    with pytest.raises(LungtmbError, match="NaN or infinite"):
        encode_slide(field(pink_noise(96, 96)), overflowing, weights)


def test_a_gpu_gets_one_shape_and_float16(pink_noise, tiny, monkeypatch):
    for module in ("lungtmb.learning.runtime", "lungtmb.encoders.running"):
        monkeypatch.setattr(f"{module}.configure", lambda: "GPU")
    network, pixels = running.RunningEncoder(*tiny), pink_noise(32 * 5, 32).reshape(5, 32, 32, 3)
    vectors = np.vstack([network(pixels[:2]), network(pixels[2:])])
    assert network._network._compiled.experimental_get_tracing_count() == 1
    monkeypatch.undo()
    assert 1e-4 < np.abs(vectors - load_encoder(*tiny)(pixels)).max() < 0.02


@pytest.mark.slow
def test_a_cluster_encodes_what_a_process_without_tensorflow_then_finds(
    tmp_path, field, pink_noise, tiny, batches, monkeypatch
):
    files, (encoder, weights) = [field(pink_noise(96, 128, seed)) for seed in range(3)], tiny
    encode = partial(encode_slide, encoder=encoder, weights=weights)
    with dask_cluster(tmp_path, CODE_ROOT) as (address, _):
        monkeypatch.setenv("LUNGTMB_SCHEDULER", address)
        found = map_with_progress(encode, files, "Encoding", distributed=True)
        choice = EncoderChoice(file=str(weights), mpp=1.0)
        written = encode_slides([file.path for file in files], tmp_path / "out", choice, mpp=1)
    imported = [store_embeddings(written[file.path], file.md5) for file in files]
    assert [each.key for each in imported] == [each.key for each in found]
    assert [encode(file) for file in files] == found
    assert not batches
    assert [encode(file, store=tmp_path / "here").key for file in files] == [e.key for e in found]

    program = (
        "import pickle, sys; encode, file = pickle.load(sys.stdin.buffer); "
        "print(encode(file).key, 'tensorflow' in sys.modules)"
    )
    given = pickle.dumps((encode, files[0]))
    printed = subprocess.check_output([sys.executable, "-c", program], input=given, cwd=CODE_ROOT)
    assert printed.decode().split() == [found[0].key, "False"]
