import shutil
from pathlib import Path

import pytest
from filelock import FileLock
from typer.testing import CliRunner

from lungtmb.cli.app import app, main
from lungtmb.cohort.inventory import take_inventory
from lungtmb.errors import InputError
from lungtmb.fetch import services
from lungtmb.pipeline import checksums
from lungtmb.pipeline.files import file_md5, read_json
from lungtmb.pipeline.params import PARAMS_FILE, parse, read_yaml
from lungtmb.pipeline.sources import CODE_ROOT
from lungtmb.study.parameters import Parameters
from lungtmb.study.profiles import set_params
from lungtmb.tables.cases import read_cases

from .test_fetch_server import STUDY, Portals

INPUTS = Path("local/inputs")
TCGA = INPUTS / "tcga"


@pytest.fixture(autouse=True)
def portals(tmp_path, monkeypatch):
    shutil.copyfile(CODE_ROOT / PARAMS_FILE, tmp_path / PARAMS_FILE)
    shutil.copytree(CODE_ROOT / "profiles", tmp_path / "profiles")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(services, "BACKOFF_S", 0)
    with Portals() as portals:
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("LUNGTMB_GDC_URL", portals.url)
        monkeypatch.setenv("LUNGTMB_CBIOPORTAL_URL", f"{portals.url}/api")
        yield portals


def fetch(*options):
    result = CliRunner().invoke(app, ["fetch", *map(str, options)], catch_exceptions=False)
    assert result.exit_code == 0
    return result.output


def params():
    return parse(Parameters, read_yaml(PARAMS_FILE))


def cases():
    return read_cases([INPUTS / name for name in params().inputs.tables], params().tables).cases


def slides():
    return sorted(TCGA.glob("slides/*.svs"))


def as_gdc_client(portals, folder, files):
    paths = [folder / file["file_id"] / file["file_name"] for file in files]
    for path in paths:
        path.parent.mkdir(parents=True)
        path.write_bytes(portals.bodies[path.parent.name])
    return paths


def test_tables_alone_make_a_study():
    comments = PARAMS_FILE.read_text().count("#")
    assert "6 cases have 7 diagnostic slides (2.8 MB); 5 have" in fetch("--tables-only")
    assert cases().to_csv(index=False, header=False).splitlines()[:3] == [
        "TCGA-Z0-0000,Z0,50.0,female,1,,",
        "TCGA-Z1-0001,Z1,51.0,male,1,current,100",
        "TCGA-Z2-0002,Z2,70.0,female,2,current,200",
    ]
    assert (params().inputs.slides, slides()) == (None, [])
    assert PARAMS_FILE.read_text().count("#") == comments


def test_more_cases_extend_the_choice_and_fetch_nothing_twice(portals):
    fetch("--tables-only")
    portals.requests.clear()
    assert "lungtmb profile paper" in fetch("--cases", 2)
    first = slides()
    assert {path.name[:12] for path in first} == {"TCGA-Z2-0002", "TCGA-Z4-0004"}
    fetch("--cases", 4)
    assert len({path.name[:12] for path in slides()}) == 4
    fetch()
    assert sorted(portals.requests) == [(f"/data/id-{index}", None) for index in range(7)]
    assert INPUTS / params().inputs.slides == first[0].parent


def test_tables_stay_pinned_until_a_refresh_succeeds(portals):
    fetch("--tables-only")
    portals.release = "Data Release 2.0"
    portals.atlas["SAMPLE", "MUTATION_COUNT"][1]["value"] = "7"
    portals.faults["/files"] = [400]
    with pytest.raises(InputError, match="400"):
        fetch("--tables-only", "--refresh")
    assert "Release 1.0" in fetch("--tables-only") and cases().mutation_count[1] == 100
    assert "Release 2.0" in fetch("--tables-only", "--refresh") and cases().mutation_count[1] == 7
    digests = read_json(TCGA / "fetched.json")["md5"]
    assert digests == {path.name: file_md5(path) for path in TCGA.glob("*.t*")}


def test_edited_and_missing_tables_are_noticed():
    fetch("--tables-only")
    (TCGA / "gdc_clinical.tsv").write_text("submitter_id\nTCGA-Z0-0000\n")
    assert "clinical.tsv has been edited" in fetch("--tables-only")
    (TCGA / "fetched.json").unlink()
    with pytest.raises(InputError, match="--refresh"):
        fetch("--tables-only")


def test_a_field_that_the_service_dropped_is_not_pinned(portals):
    for case in portals.cases:
        case.pop("exposures", None)
    with pytest.raises(InputError, match="no tobacco_smoking_status"):
        fetch("--tables-only")
    portals.faults[STUDY] = [404]
    with pytest.raises(InputError, match="404"):
        fetch("--tables-only")
    assert not list(TCGA.glob("*.t*")) and params().inputs.source == "synthetic"


def test_slides_from_gdc_client_are_linked_if_sound_and_never_changed(portals, tmp_path):
    *sound, damaged = as_gdc_client(portals, tmp_path / "gdc", portals.files[:3])
    damaged.write_bytes(zeros := bytes(damaged.stat().st_size))
    assert f"{damaged} does not match" in fetch("--slides-from", "gdc")
    assert [path.readlink() for path in slides() if path.is_symlink()] == sound
    assert [len(portals.ranges_asked(f"id-{index}")) for index in range(4)] == [0, 0, 1, 1]
    assert damaged.read_bytes() == zeros

    (tmp_path / "gdc").rename("moved")
    with pytest.raises(InputError, match="which is gone"):
        fetch()
    assert "To download" not in fetch("--slides-from", "moved")
    with pytest.raises(InputError, match="holds none"):
        fetch("--slides-from", "profiles")


def test_the_inventory_does_not_read_fetched_slides_again(portals, tmp_path, monkeypatch):
    as_gdc_client(portals, tmp_path / "gdc", portals.files[:3])
    fetch("--slides-from", "gdc")
    reads = []
    monkeypatch.setattr(checksums, "file_md5", lambda path: reads.append(path) or file_md5(path))
    digests = take_inventory(INPUTS, params().inputs)["slides"]
    assert list(digests.values()) == [file_md5(path) for path in slides()]
    assert {path.suffix for path in reads} == {".tsv", ".txt"}


def test_a_slide_damaged_later_is_fetched_again():
    fetch("--cases", 1)
    path = slides()[0]
    content = path.read_bytes()
    path.write_bytes(content[::-1])
    fetch("--cases", 1)
    assert path.read_bytes() == content


def test_a_file_that_fetch_did_not_download_is_never_deleted():
    fetch("--cases", 1)
    path = next((TCGA / "slides").glob("*.svs"))
    path.write_bytes(b"the user's own")
    (TCGA / "slides.json").unlink()
    with pytest.raises(InputError, match="Move it away"):
        fetch("--cases", 1)
    assert path.read_bytes() == b"the user's own"


def test_the_users_own_inputs_are_left_alone():
    set_params(Path(), {"inputs.source": "ward"})
    before = PARAMS_FILE.read_text()
    assert 'inputs:\n  source: "tcga"\n' in fetch("--tables-only")
    assert PARAMS_FILE.read_text() == before


def test_annotations_added_to_a_fetch_survive_the_next():
    fetch("--cases", 1)
    set_params(Path(), {"inputs.annotations": "masks"})
    assert "already names" in fetch("--cases", 2)
    assert "annotations: null" in fetch("--tables-only")
    assert params().inputs.annotations == "masks"


def test_it_needs_a_study_to_itself(portals, monkeypatch, tmp_path_factory):
    with FileLock(TCGA / ".lock"), pytest.raises(InputError, match="Another"):
        fetch()
    monkeypatch.chdir(tmp_path_factory.mktemp("elsewhere"))
    monkeypatch.setattr("sys.argv", ["lungtmb", "fetch"])
    with pytest.raises(SystemExit, match="lungtmb init"):
        main()
    assert not portals.requests
