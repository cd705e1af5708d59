import pandas as pd

from lungtmb.fetch import study as pinned
from lungtmb.fetch.manifest import read_remote_slides
from lungtmb.fetch.services import Service
from lungtmb.fetch.study import EXOMES
from lungtmb.tables import tcga
from lungtmb.tables.cases import read_cases

from .test_fetch_server import Portals

ATLAS_HEADINGS = {
    ("SAMPLE", "MUTATION_COUNT"): "Mutation Count",
    ("PATIENT", "AGE"): "Diagnosis Age",
    ("PATIENT", "SEX"): "Sex",
    ("PATIENT", "AJCC_PATHOLOGIC_TUMOR_STAGE"): (
        "Neoplasm Disease Stage American Joint Committee on Cancer Code"
    ),
}


def read(path):
    return pd.read_csv(path, sep="\t", dtype=str, na_values=["'--"])


def nodes_by_case(table, kind):
    nodes = table.filter(regex=rf"^({kind}\.|cases\.submitter_id)").dropna(axis=1, how="all")
    by_case = {}
    for case, row in nodes.drop_duplicates().set_index("cases.submitter_id").iterrows():
        node = {name.split(".")[1]: value for name, value in row.dropna().items()}
        by_case.setdefault(case, []).append(node)
    return by_case


def serve_exports(portals, folder):
    clinical = read(folder / "gdc_2025/clinical.tsv")
    diagnoses = nodes_by_case(clinical, "diagnoses")
    exposures = nodes_by_case(read(folder / "gdc_2025/exposure.tsv"), "exposures")
    portals.cases = [
        {"submitter_id": case, "demographic": demographic}
        | {"diagnoses": diagnoses[case], "exposures": exposures.get(case, [])}
        for case, [demographic] in nodes_by_case(clinical, "demographic").items()
    ]
    atlas = read(folder / "cbioportal_download.tsv")
    for attribute, heading in ATLAS_HEADINGS.items():
        values = atlas[["Patient ID", "Sample ID", heading]].dropna()
        values.columns = ["patientId", "sampleId", "value"]
        portals.atlas[attribute] = values.to_dict("records")
    files = read(folder / "gdc_manifest_luad_dx.txt")
    files.columns = ["file_id", "file_name", "md5sum", "file_size", "state"]
    portals.files, portals.page_limit = files.to_dict("records"), 200


def test_the_real_tables_give_the_440_usable_cases(real_data, tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with Portals() as portals:
        serve_exports(portals, real_data / "tables")
        pinned.pin_tables(tmp_path, Service(portals.url), Service(f"{portals.url}/api"), False)
    slides = read_remote_slides(tmp_path / pinned.MANIFEST)
    cases = read_cases([tmp_path / pinned.ATLAS, tmp_path / pinned.CLINICAL], EXOMES).cases
    cohort = cases[cases.case_id.isin({tcga.case_of(slide.file_name) for slide in slides})]
    expected = pd.read_csv(real_data / "tables/expected_cases.csv", dtype=dict(cases.dtypes))

    assert (len(slides), len(cohort), len(cohort.dropna())) == (540, 478, 440)
    pd.testing.assert_frame_equal(cohort.reset_index(drop=True), expected)
