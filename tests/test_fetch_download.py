import time
from threading import Event
from types import SimpleNamespace

import pytest

from lungtmb.cohort.inventory import SUFFIXES
from lungtmb.errors import InputError, LungtmbError
from lungtmb.fetch import services, slides
from lungtmb.fetch import services as gdc
from lungtmb.fetch.manifest import RemoteSlide
from lungtmb.fetch.services import Service
from lungtmb.fetch.slides import SlideFolder, StoppedError, download, partial_path

from .test_fetch_server import SLIDE_BYTES, Portals


@pytest.fixture
def portals(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(services, "BACKOFF_S", 0)
    with Portals() as portals:
        yield portals


@pytest.fixture
def path(tmp_path):
    return tmp_path / "slide.svs"


def download_first(portals, path, *faults, stop=None):
    portals.faults["/data/id-0"] = list(faults)
    download(Service(portals.url), RemoteSlide(**portals.files[0]), path, stop or Event())
    return path.read_bytes()


def download_all(portals, folder, connections=3):
    wanted = [RemoteSlide(**file) for file in portals.files]
    slides.download_slides(Service(portals.url), wanted, SlideFolder(folder), connections)


@pytest.mark.parametrize(
    "faults",
    [
        ["hang up", 500, 502, 503, 504],
        ["drop"] * 5,  # more than the attempts allowed, but each gets further
        ["corrupt", "too long"],
        ["drop", "corrupt"],
    ],
)
def test_a_slide_arrives_whole_despite_faults(portals, path, faults):
    assert download_first(portals, path, *faults) == portals.bodies["id-0"]
    assert len(portals.requests) == len(faults) + 1
    assert not partial_path(path).exists()


@pytest.mark.parametrize("faults", [[], ["ignore range"]])
def test_an_earlier_run_is_continued(portals, path, faults):
    partial_path(path).write_bytes(portals.bodies["id-0"][:1000])
    assert download_first(portals, path, *faults) == portals.bodies["id-0"]
    assert portals.ranges_asked("id-0") == [f"bytes=1000-{SLIDE_BYTES - 1}"]


def test_retry_after_is_obeyed(portals, path):
    start = time.monotonic()
    download_first(portals, path, 429)
    assert time.monotonic() - start >= 1


@pytest.mark.parametrize(
    ("faults", "message"),
    [(["corrupt"] * 4, "MD5"), (["drop", 404], "404"), (["drop"] + [503] * 7, "503")],
)
def test_a_failed_slide_leaves_nothing_that_looks_like_one(portals, path, faults, message):
    with pytest.raises(InputError, match=message):
        download_first(portals, path, *faults)
    assert len(portals.requests) == len(faults)
    assert not [file for file in path.parent.iterdir() if file.suffix in SUFFIXES["slides"]]


def test_an_interrupted_download_keeps_its_bytes(portals, path):
    stop = SimpleNamespace(is_set=iter([False, True]).__next__)
    with pytest.raises(StoppedError):
        download_first(portals, path, stop=stop)
    assert 0 < partial_path(path).stat().st_size < SLIDE_BYTES


def test_failures_are_listed_and_stop_no_other_slide(portals, tmp_path):
    portals.faults.update({"/data/id-0": [404], "/data/id-3": ["corrupt"] * 4})
    with pytest.raises(InputError, match=r"id-0.svs: .*404.*\n.*id-3.svs: its MD5"):
        download_all(portals, tmp_path / "slides")
    assert len(list(tmp_path.glob("slides/*.svs"))) == len(portals.files) - 2


def test_a_service_that_is_down_ends_the_run(portals, tmp_path):
    portals.faults.update({f"/data/{file_id}": [503] * 7 for file_id in portals.bodies})
    with pytest.raises(LungtmbError, match="not serving"):
        download_all(portals, tmp_path / "slides", connections=1)


def test_the_disk_is_checked_first(portals, tmp_path):
    portals.files[0]["file_size"] = 10**18
    with pytest.raises(InputError, match=r"No room for 9 slides, 1\.0 EB"):
        download_all(portals, tmp_path / "slides")
    assert not portals.requests


def test_pages_are_gathered_despite_faults(portals):
    portals.faults["/files"] = [503, "drop", None, "corrupt", "hang up"]
    found = gdc.diagnostic_slides(Service(portals.url))
    assert sorted(slide.file_id for slide in found) == [f"id-{index}" for index in range(7)]


def test_overlapping_pages_are_refused(portals):
    portals.faults["/cases"] = [None, "first page"]
    with pytest.raises(InputError, match="announced 6 cases, but its pages held 4"):
        gdc.clinical_rows(Service(portals.url))


def test_a_name_that_leaves_the_folder_is_refused(portals):
    portals.files[0]["file_name"] = "TCGA-Z0-0000/../../slide.svs"
    with pytest.raises(InputError, match=r"unexpected answer: data\.hits\.0\.file_name"):
        gdc.diagnostic_slides(Service(portals.url))
