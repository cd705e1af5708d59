"""`lungtmb encode`, and the files that it writes."""

import os
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

from lungtmb.cli.app import app
from lungtmb.cohort.embedding_table import EmbeddingIndex
from lungtmb.encoders import encoding, running
from lungtmb.encoders.catalog import resolve_encoder
from lungtmb.encoders.encoding import encode_slide
from lungtmb.encoders.trident import encode_slides
from lungtmb.errors import InputError, LungtmbError
from lungtmb.pipeline.files import file_md5
from lungtmb.slides.embeddings.store import store_embeddings
from lungtmb.slides.reading.reader import SlideFile


@pytest.fixture(scope="module")
def tiny(tmp_path_factory, write_tiny_encoder):
    return write_tiny_encoder(tmp_path_factory.mktemp("tiny"))


@pytest.fixture
def scan(tmp_path, monkeypatch, write_svs, pink_noise):
    """Writes a different slide each time, in the working directory."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    seeds = iter(range(100))

    def write(name, mpp=0.2527, side=640):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        return write_svs(Path(name), pink_noise(side, side + 64, next(seeds)), mpp)

    return write


def visible(folder):
    return sorted(p.relative_to(folder).as_posix() for p in Path(folder).rglob("[!.]*.h5"))


def left_behind(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {path.name for path in files if path.suffix not in (".h5", ".lock")}


def test_a_file_has_tridents_layout_and_is_imported_as_what_a_study_computes(scan, tiny):
    slide = scan("é 1.2.svs")
    arguments = ["encode", str(slide), "--encoder", tiny.file, "--tile-um", "32"]
    arguments += ["-o", str(Path("out").absolute())]
    assert CliRunner().invoke(app, arguments, catch_exceptions=False).exit_code == 0
    with h5py.File(path := Path("out/é 1.2.h5")) as file:
        features, coords, stated = (
            file["features"][:],
            file["coords"][:],
            dict(file["coords"].attrs),
        )
        assert file["features"].attrs["name"] == "é 1.2"
    assert (features.shape, features.dtype, coords.dtype) == ((30, 16), np.float32, np.int64)
    assert stated == {
        "patch_size": 32,
        "patch_size_level0": 127,
        "target_magnification": 10,
        "level0_magnification": pytest.approx(10 * 127 / 32),
        "overlap": 0,
        "level0_width": 704,
        "level0_height": 640,
        "name": "é 1.2",
        "savetodir": ".",
    }
    assert left_behind("out") == {".gitignore", "md5.txt"}
    assert os.fsencode(Path.cwd()) not in path.read_bytes()

    encoder = resolve_encoder(tiny.model_copy(update={"tile_um": 32.0}))
    computed = encode_slide(SlideFile(slide, file_md5(slide), 0.2527), *encoder)
    imported = store_embeddings(path, file_md5(path))
    for fact in ("encoder", "key", "side", "in_microns"):
        assert getattr(imported, fact) == getattr(computed, fact)
    assert np.array_equal(imported.corners(), computed.corners())


def test_bad_slides_are_named_and_stop_no_other(scan, tiny, write_svs):
    scan("in/a.svs"), scan("in/deep/z.svs"), scan("in/coarse.svs", 1), scan("in/bare.svs", None)
    write_svs("in/glass.svs", np.full((256, 256, 3), 240, np.uint8), 0.5)
    Path("in/cut.svs").write_bytes(Path("in/a.svs").read_bytes()[:100])
    Path("in/notes.txt").write_text("not a slide")
    with pytest.raises(InputError) as raised:
        encode_slides(["in", "in/../in/a.svs", "absent.svs"], "out", tiny)
    faults = ["absent.svs: no such", "bare.svs: the file states no scale", "cut.svs: not a read"]
    faults += ["coarse.svs: 1 µm/px is too coarse", "glass.svs: not encoded: no H&E", "2 of 7"]
    assert all(fault in line for fault, line in zip(faults, raised.value.problems, strict=True))
    assert visible("out") == ["a.h5", "z.h5"]
    assert not list(Path("out").rglob("*.jp*g"))


def test_namesakes_get_files_of_their_own_that_a_study_finds(scan, tiny):
    slides = [scan(name) for name in ("in/x/a.svs", "in/y/a.svs", "in/b.svs", "in/b.tif")]
    files = encode_slides("in", "out", tiny)
    assert visible("out") == ["b.svs.h5", "b.tif.h5", "x/a.h5", "y/a.h5"]
    index = EmbeddingIndex(map(str, files.values()))
    assert [index.matches(str(slide)) for slide in slides[:2]] == [["out/x/a.h5"], ["out/y/a.h5"]]


def test_a_finished_slide_is_kept_unless_its_scale_is_corrected(scan, tiny, capsys):
    [file] = encode_slides(scan("a.svs"), "out", tiny).values()
    first = file.stat().st_ino, file.read_bytes()
    shutil.move("a.svs", Path(scan("moved/b.svs")).with_name("a.svs"))
    encode_slides("moved", "out", tiny)
    assert (file.stat().st_ino, file.read_bytes()) == first
    for choice, mpp, side_px in [(tiny.model_copy(update={"mpp": 0.5}), 0.5, 32), (tiny, 0.2, 80)]:
        encode_slides("moved/a.svs", "out", choice, mpp=mpp)
        assert "overrides its own 0.2527" in capsys.readouterr().err
        with h5py.File(file) as redone:
            assert redone["coords"].attrs["patch_size_level0"] == side_px


def test_the_scale_to_encode_at_is_not_taken_for_the_scanners(scan, tiny):
    with pytest.raises(InputError, match=r"states 0\.2527 µm/px.*--tile-mpp"):
        encode_slides(scan("a.svs"), "out", tiny, mpp=0.5)
    assert not Path("out").exists()


def test_a_scale_for_the_slides_that_lack_one_spoils_no_other(scan, tiny):
    scan("in/20x.svs", 0.5), scan("in/40x.svs", 0.2325), scan("in/bare.svs", None)
    with pytest.raises(InputError, match=r"bare\.svs: the file states no scale"):
        encode_slides("in", "out", tiny)
    finished = {path: path.read_bytes() for path in Path("out").glob("*.h5")}
    with pytest.raises(InputError, match=r"20x\.svs: not encoded, as it states 0\.5 "):
        encode_slides("in", "out", tiny, mpp=0.25)
    assert visible("out") == ["20x.h5", "40x.h5", "bare.h5"]
    assert [path.read_bytes() for path in finished] == list(finished.values())


def test_nothing_else_is_overwritten_or_mixed_in(scan, tiny, tmp_path, write_tiny_encoder):
    encode_slides(scan("a.svs"), "out", tiny)
    Path("out/b.h5").write_text("someone's")
    before = {path: path.read_bytes() for path in Path("out").glob("*.h5")}
    with pytest.raises(InputError, match=r"(?s)a\.h5 is of another slide.*b\.h5 was not written"):
        encode_slides([scan("new/a.svs"), scan("new/b.svs")], "out", tiny)
    retrained = write_tiny_encoder(tmp_path / "retrained", seed=1)
    for other in (retrained, tiny.model_copy(update={"tile_um": 20.0})):
        with pytest.raises(InputError, match="its own output folder"):
            encode_slides(scan("c.svs"), "out", other)
    assert {path: path.read_bytes() for path in Path("out").glob("*.h5")} == before
    with pytest.raises(LungtmbError, match="another output folder"):
        encode_slides("c.svs", "a.svs", tiny)


def test_an_interruption_leaves_vectors_to_go_on_from_and_no_picture(scan, tiny, monkeypatch):
    slide, call, seen = scan("a.svs", 0.5), running.RunningEncoder.__call__, []

    def interrupting(self, tiles):
        seen.append(len(tiles))
        if len(seen) == 3:
            assert not list(Path("out").rglob("*.jp*g"))  # as a kill would find it
            raise KeyboardInterrupt
        return call(self, tiles)

    monkeypatch.setattr(encoding, "CHECKPOINT_INTERVAL_S", 0)
    monkeypatch.setattr(running.RunningEncoder, "__call__", interrupting)
    with pytest.raises(KeyboardInterrupt):
        encode_slides(slide, "out", tiny)
    assert not list(Path("out").rglob("*.h5"))
    encode_slides(slide, "out", tiny)
    with h5py.File("out/a.h5") as file:
        assert len(file["features"]) == sum(seen) - seen[2] == 20 * 22
    assert left_behind("out") == {".gitignore", "md5.txt"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--encoder", "nonesuch"], "No encoder is called nonesuch"),
        (["--encoder", "dino-vit16"], "Is it dino-vits16"),
        (["--encoder", "absent.safetensors"], "absent.safetensors is neither a file"),
        (["--encoder", "models/uni"], "opens no PyTorch checkpoint"),
        (["--tile-um", "-3"], "--tile-um: Input should be greater"),
        (["--sha256", "A" * 64], "a" * 64),
    ],
)
def test_a_wrong_option_is_explained_before_anything_is_written(scan, tiny, options, message):
    Image.new("RGB", (64, 64)).save("a.png")
    Path("models/uni").mkdir(parents=True)
    Path("models/uni/pytorch_model.bin").write_bytes(b"PK\x03\x04")
    arguments = ["encode", "a.png", "--mpp", "0.5", "--encoder", tiny.file, "-o", "out", *options]
    with pytest.raises(InputError, match=message):
        CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert not Path("out").exists()
