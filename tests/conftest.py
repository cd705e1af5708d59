import os
import runpy
import shutil
import subprocess
import sys
from contextlib import chdir
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import tifffile
from filelock import FileLock
from PIL import Image

from lungtmb.errors import InputError
from lungtmb.learning.startup import start_tensorflow
from lungtmb.pipeline.files import file_md5
from lungtmb.pipeline.params import assign, parse, read_yaml
from lungtmb.pipeline.process import tune_process
from lungtmb.slides.reading.reader import SlideFile
from lungtmb.slides.settings import TileSettings
from lungtmb.slides.tiles import tile_slide
from lungtmb.study.creation import create_study
from lungtmb.study.parameters import Parameters
from lungtmb.study.profiles import read_profile, set_params
from tests.studies import copy_of, run_here, stages_of

CHECKOUT = Path(__file__).parents[1]
# Loaded by every Python process of the smoke study. It notes and stops any use of the network.
NETWORK_WATCH = """
import sys

def watch(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.sendto"):
        print(event, arguments, sys.argv, file=open(__file__ + ".log", "a"))
        raise OSError("no network")

open(__file__ + ".log", "a").close()
sys.addaudithook(watch)
"""

SLOW_FIXTURES = {"smoke", "real_data"}
# One process takes the first and third, and makes the smoke study. The other has work that needs
# none until that is ready. Short files come last, so that the two finish together.
FIRST_FILES = [
    *("own_study", "histology", "predict", "weak", "learning", "pretrained", "attention"),
    *("embedding_study", "encoder_study", "package", "plan", "study", "adding_a_model", "review"),
    *("evaluate", "gpu", "docs", "report_browser", "compare", "store_keys_study", "nested"),
]

tune_process()
# Hundreds of subprocesses would each compile lungtmb again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


def pytest_collectstart():
    start_tensorflow()  # only where tests run, and before any of them imports it


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(items):
    for item in items:
        if SLOW_FIXTURES & set(item.fixturenames):
            item.add_marker(pytest.mark.slow)
    places = {f"test_{name}": place for place, name in enumerate(FIRST_FILES)}
    items.sort(key=lambda item: places.get(item.path.stem, len(places)))


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("LUNGTMB_TEST_DATA")
    if not folder:
        pytest.skip("set LUNGTMB_TEST_DATA to the folder of public data to run this test")
    return Path(folder).resolve()


@pytest.fixture(autouse=True)
def own_work_store(tmp_path, monkeypatch):
    monkeypatch.setenv("DVC_ROOT", str(tmp_path))


@pytest.fixture(scope="session")
def profile(tmp_path_factory):
    """The parameters of a named profile, with any changes by dotted key."""

    @cache
    def written(name):
        folder = tmp_path_factory.mktemp("params")
        shutil.copy(CHECKOUT / "params.yaml", folder)
        set_params(folder, read_profile(CHECKOUT, name))
        return folder / "params.yaml"

    def load(name, changes=None):
        params = read_yaml(written(name))
        for dotted_key, value in (changes or {}).items():
            assign(params, dotted_key, value)
        return parse(Parameters, params)

    return load


@pytest.fixture(scope="session")
def downloaded():
    def download(pretrained):
        from lungtmb.learning.pretrained import weights_file

        try:
            return weights_file(pretrained)
        except InputError as error:
            if isinstance(error.__cause__, FileNotFoundError):  # neither online nor in the cache
                pytest.skip("Hugging Face cannot be reached")
            raise

    return download


@pytest.fixture(scope="session")
def write_tiny_encoder():
    """Writes an encoder with random weights into a folder, and returns the pinned choice."""
    return runpy.run_path(CHECKOUT / "tests/tiny_encoder.py")["write_tiny_encoder"]


@pytest.fixture(scope="session")
def write_svs():
    """Writes pixels as a lossless Aperio pyramid with levels 1 and 4."""

    def write(path, pixels, mpp, coarse=None):
        description = "Aperio Image Library\n|AppMag = 20" + (f"|MPP = {mpp}" if mpp else "")
        options = {"tile": (128, 128), "photometric": "rgb", "metadata": None}
        if coarse is None:
            coarse = np.asarray(Image.fromarray(pixels).reduce(4))
        with tifffile.TiffWriter(path) as file:
            for level in (pixels, coarse):
                file.write(level, description=description, **options)
        return path

    return write


@pytest.fixture(scope="session")
def write_damaged():
    """Writes a pyramid at 1 µm/px with the numbered 64 px tiles of its finest level zeroed."""

    def write(path, pixels, corrupt):
        options = {"tile": (64, 64), "compression": "zlib", "metadata": None}
        with tifffile.TiffWriter(path) as file:
            file.write(pixels, **options)
            file.write(pixels[::8, ::8], subfiletype=1, **options)
        with tifffile.TiffFile(path) as file, path.open("r+b") as content:
            for number in corrupt:
                content.seek(file.pages[0].dataoffsets[number])
                content.write(bytes(100))
        return SlideFile(path, file_md5(path), 1.0)

    return write


@pytest.fixture
def tiled(tmp_path):
    """Puts an image at 1 µm/px into the tile store."""

    def store(pixels, size_px=64):
        path = tmp_path / f"field{len(list(tmp_path.iterdir()))}.png"
        Image.fromarray(pixels).save(path)
        settings = TileSettings(size_px=size_px, jpeg_quality=100)
        return tile_slide(SlideFile(path, file_md5(path), 1.0), settings)

    return store


@pytest.fixture(scope="session")
def pink_noise():
    """Pixels that all count as tissue."""

    def draw(height, width, seed=0):
        rng = np.random.default_rng(seed)
        return rng.integers((170, 60, 140), (250, 140, 200), (height, width, 3), np.uint8)

    return draw


@pytest.fixture(scope="session")
def stored_pixels():
    """A tiled slide put together by Pillow: the oracle for what TensorFlow reads."""

    def read(slide):
        across, whole = (
            -(-slide.width // slide.tile_px),
            Image.new("RGB", (slide.width, slide.height)),
        )
        for path in slide.folder.glob("*.jpg"):
            row, column = divmod(int(path.stem), across)
            with Image.open(path) as tile:
                whole.paste(tile, (column * slide.tile_px, row * slide.tile_px))
        return np.asarray(whole)

    return read


@pytest.fixture(scope="session")
def run():
    """Runs a command as a user with this environment active would, and returns its output."""

    def run(folder, *command, fails=False, **variables):
        environment = {name: value for name, value in os.environ.items() if name != "DVC_ROOT"}
        environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{environment['PATH']}"
        done = subprocess.run(
            command,
            cwd=folder,
            env=environment | variables,
            text=True,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        assert bool(done.returncode) == fails, done.stdout
        return done.stdout

    return run


@pytest.fixture(scope="session")
def run_stages():
    """Runs a study's stages, or the named ones, in this process: much quicker than `dvc repro`."""

    def run_stages(study, *names):
        with chdir(study), pytest.MonkeyPatch.context() as patch:
            patch.setenv("DVC_ROOT", str(study))
            run_here(names or stages_of(study))

    return run_stages


@pytest.fixture(scope="session")
def run_own_stages(run):
    """The same with the study's own copy of the code, in one new process. Returns its output."""
    return lambda study, *names: run(
        study, "python", "-m", "tests.studies", *names, PYTHONPATH=str(CHECKOUT)
    )


@pytest.fixture(scope="session")
def new_study():
    def create(parent, changes=None, links=()):
        create_study(parent / "study", "smoke")
        for path in links:
            (parent / "study/local/inputs" / path.name).symlink_to(path)
        set_params(parent / "study", changes or {})
        return parent / "study"

    return create


@pytest.fixture(scope="session")
def smoke(tmp_path_factory, worker_id, run):
    """A finished study with the smoke profile, made once for all test processes."""
    if reused := os.environ.get("LUNGTMB_TEST_STUDY"):
        return Path(reused).resolve()
    base = tmp_path_factory.getbasetemp()
    parent = (base if worker_id == "master" else base.parent) / "smoke"
    with FileLock(parent.with_suffix(".lock")):
        if not parent.exists():
            parent.mkdir()
            (parent / "sitecustomize.py").write_text(NETWORK_WATCH)
            run(parent, "lungtmb", "init", "study", "--profile", "smoke")
            run(parent / "study", "dvc", "repro", PYTHONPATH=str(parent), CI="")  # as at home
    return parent / "study"


@pytest.fixture
def smoke_copy(smoke, tmp_path):
    return copy_of(smoke, tmp_path)
