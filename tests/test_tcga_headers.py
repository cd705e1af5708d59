"""TCGA files that are no usable scans: a study excludes and counts them; `predict` refuses."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile

from lungtmb.cli.inspect import inspect
from lungtmb.cohort.assembly import assemble_cohort, overview
from lungtmb.cohort.inventory import take_inventory
from lungtmb.errors import InputError
from lungtmb.pipeline.files import file_md5, read_json
from lungtmb.prediction import Predictor, predict_table
from lungtmb.prediction.case import open_slides, single_case
from lungtmb.report.cohort import _flow
from lungtmb.report.wording import NamedTarget
from lungtmb.slides.reading.header import GDC_SLIDE_NAME
from lungtmb.tables import tcga

NO_SCALE, TOO_FEW = "no scale in the file", "too few pixels for a whole slide"
COARSE, IMPOSSIBLE = "a scale too coarse for 1 µm/px", "an impossible scale in the file"
INPUTS = {
    "inputs.source": "tcga",
    "inputs.tables": ["cases.csv"],
    "inputs.manifest": "manifest.txt",
    "inputs.slides": "slides",
    "inputs.slide_list": None,
    "inputs.annotations": None,
}


@pytest.fixture
def scan(tmp_path, write_svs, pink_noise):
    """Writes a strip of a slide under a name like the GDC's. By default it is 2.1 mm long."""
    (tmp_path / "slides").mkdir()

    def write(case, mpp=0.5, width=4200, number=1):
        uuid = "CA68BF29-0000-4C8E-B48B-554431a9ee13"
        path = tmp_path / f"slides/TCGA-ZZ-{case:04}-01Z-00-DX{number}.{uuid}.svs"
        return write_svs(path, pink_noise(64, width, 10 * case + number), mpp)

    return write


def list_as_fetched(folder):
    """Writes the manifest and the table of the slides as they are, and returns both."""
    slides = sorted((folder / "slides").iterdir())
    rows = [f"{n}\t{p.name}\t{file_md5(p)}\t{p.stat().st_size}" for n, p in enumerate(slides)]
    (folder / "manifest.txt").write_text("\n".join(["id\tfilename\tmd5\tsize", *rows]))
    cases = sorted({path.name[:12] for path in slides})
    rows = [f"{case},{100 + 400 * (n % 2)}" for n, case in enumerate(cases)]
    (folder / "cases.csv").write_text("\n".join(["case_id,mutation count", *rows]))
    return [folder / "manifest.txt", folder / "cases.csv"]


@pytest.fixture
def assemble(tmp_path, profile):
    def run(**changes):
        params = profile("smoke", INPUTS | {f"inputs.{k}": v for k, v in changes.items()})
        files = take_inventory(tmp_path, params.inputs, params.tables)
        return assemble_cohort(tmp_path, files, params.inputs, params.tables, params.classes)

    return run


@pytest.mark.parametrize(
    ("mpp", "reason"),
    [(None, NO_SCALE), (0.25, TOO_FEW), (0.5, TOO_FEW), (8, COARSE), (0.025, IMPOSSIBLE)],
)
def test_a_fetched_overview_is_excluded_with_its_reason(tmp_path, scan, assemble, mpp, reason):
    scan(1, mpp, 2500), scan(2), scan(2, mpp, 2500, number=2)
    list_as_fetched(tmp_path)
    cohort = assemble()
    assert cohort.slides.excluded.fillna("").tolist() == [reason, "", reason]
    assert cohort.cases.excluded.fillna("").tolist() == [reason, ""]
    cases, slides, advice, *_ = overview(cohort, [])
    assert f"1 {reason}" in cases and f"2 {reason}" in slides and "no usable scans: 2" in advice


def test_a_tiff_with_a_screens_resolution_is_too_coarse(tmp_path, scan, assemble):
    pixels = np.full((256, 2500, 3), 200, np.uint8)
    tifffile.imwrite(scan(1), pixels, tile=(256, 256), resolution=(72, 72), resolutionunit="inch")
    list_as_fetched(tmp_path)
    assert assemble().slides.excluded.tolist() == [COARSE]


def test_a_scale_in_the_slide_list_wins(tmp_path, scan, assemble):
    rows = [f"{scan(1, None).name},0.25", f"{scan(2, 0.5, 2500).name},0.5"]
    list_as_fetched(tmp_path)
    (tmp_path / "list.csv").write_text("\n".join(["slide,mpp", *rows]))
    slides = assemble(slide_list="list.csv").slides
    assert slides.excluded.isna().all() and slides.mpp.tolist() == [0.25, 0.5]


def test_a_slide_that_no_checksum_vouches_for_is_the_users_own(tmp_path, scan, assemble):
    small, unscaled = scan(1, 0.5, 2500), scan(2, None)
    manifest, _ = list_as_fetched(tmp_path)
    manifest.write_text(f"filename\n{small.name}\n{unscaled.name}\n")
    for name in (None, manifest.name):
        with pytest.raises(InputError, match=r"^TCGA-ZZ-0002\S+: the file states no scale; give"):
            assemble(manifest=name)
    unscaled.unlink()
    assert assemble().slides.excluded.isna().all()


@pytest.mark.parametrize("damage", [lambda file: file[:2000], lambda file: file + b"\0"])
def test_a_damaged_download_is_an_error(tmp_path, scan, assemble, damage):
    path = scan(1, None, 2500)
    list_as_fetched(tmp_path)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match="download is damaged or incomplete") as raised:
        assemble()
    assert "mpp" not in str(raised.value)


@pytest.mark.slow
def test_a_study_counts_them_in_its_metrics_and_flow(tmp_path, scan, new_study, run_stages, capsys):
    scan(1, None, 2500), scan(2, 0.5, 2500), scan(3, 0.25, 2500, number=2)
    for case in range(3, 13):
        scan(case)
    links = [tmp_path / "slides", *list_as_fetched(tmp_path)]
    study = new_study(tmp_path, INPUTS | {"split.held_out_sites": []}, links)
    run_stages(study, "check", "synthesize", "inventory", "cohort", "validate", "split")
    assert f"Slides: 10 in use, 2 {TOO_FEW}, 1 {NO_SCALE}." in capsys.readouterr().out
    # The image models have no say in exclusions, so what they would add is left blank.
    (study / "data/features").mkdir()
    (study / "data/features/cases.csv").write_text("case_id,unscored\n")
    for name in ("status.json", "targets.json"):
        shutil.copy(study / "data/split" / name, study / "data/features")
    run_stages(study, "evaluate_cohort")
    metrics = read_json(study / "metrics/cohort.json")
    assert metrics["exclusions"] == {
        "cases": {NO_SCALE: 1, TOO_FEW: 1},
        "slides": {NO_SCALE: 1, TOO_FEW: 2},
    }
    (axes,) = _flow(metrics, 0, 0, NamedTarget()).chart().plots
    drawn = "\n".join(text.get_text() for text in axes.texts).replace("\n   ", " ")
    assert f"Excluded cases: 2\n\N{BULLET} {NO_SCALE}: 1\n\N{BULLET} {TOO_FEW}: 1" in drawn


@pytest.mark.parametrize(("mpp", "reason"), [(None, NO_SCALE), (0.5, TOO_FEW), (8, COARSE)])
def test_predict_and_inspect_refuse_one_without_inviting_a_guess(tmp_path, scan, mpp, reason):
    path = scan(1, mpp, 2500)
    shutil.unpack_archive(Path(__file__).parent / "fixtures/synthetic_format_1.zip", tmp_path)
    predictor = Predictor(tmp_path / "model")
    for command in (lambda: predictor.predict(path, tmp_path / "out"), lambda: inspect(path)):
        with pytest.raises(InputError, match=rf"not a usable scan \({reason}\)") as raised:
            command()
        assert "mpp" not in str(raised.value)
    (tmp_path / "cases.csv").write_text(f"case_id,slide\nTCGA-ZZ-0001,slides/{path.name}\n")
    predict_table(predictor, tmp_path / "cases.csv", tmp_path / "batch")
    assert reason in (tmp_path / "batch/predictions.csv").read_text(encoding="utf-8")


def test_predict_keeps_a_cases_usable_slide_a_given_scale_and_a_users_field(tmp_path, scan):
    usable, small = scan(1), scan(1, 0.5, 2500, number=2)
    embeddings = [path.with_suffix(".h5") for path in (usable, small)]
    case = single_case([usable, small, *embeddings], None, None, {})
    assert case.paths == [usable, embeddings[0]]
    assert case.notices[0] == f"{small.name} is set aside: {TOO_FEW}."
    field = Path(shutil.copy(small, tmp_path / "TCGA-ZZ-0001-01Z-00-DX2.field.svs"))
    for path, given, read in [(small, 0.25, 0.25), (field, None, 0.5)]:
        (opened,) = open_slides(single_case([path], given, None, {}), {})
        assert opened.file.mpp == read


def test_every_real_slide_is_known_by_its_name(real_data):
    md5s = tcga.read_manifest(real_data / "tables/gdc_manifest_luad_dx.txt")
    assert len(md5s) > 500 and all(map(GDC_SLIDE_NAME.fullmatch, md5s))
    assert {len(md5) for md5 in md5s.values()} == {32}
