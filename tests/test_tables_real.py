import pandas as pd
import pytest

from lungtmb.tables import tcga
from lungtmb.tables.cases import read_cases
from lungtmb.tables.settings import TableSettings

EXOMES = TableSettings(unit="count", zero_is_unknown=True, columns={})


def read(real_data, *names, settings=EXOMES):
    paths = [real_data / "tables" / name for name in names]
    return read_cases(paths, settings).cases.set_index("case_id")


def read_expected(real_data, like):
    types = {"case_id": "string", **like.dtypes}
    return pd.read_csv(real_data / "tables/expected_cases.csv", dtype=types).set_index("case_id")


def test_tcga_luad(real_data):
    cases = read(real_data, "cbioportal_download.tsv", "biotab_patient.txt")
    manifest = tcga.read_manifest(real_data / "tables/gdc_manifest_luad_lusc.txt")
    diagnostic = [tcga.case_of(name) for name in manifest if not tcga.slide_exclusion(name)]
    cohort = cases[cases.index.isin(diagnostic)]

    pd.testing.assert_frame_equal(cohort, read_expected(real_data, like=cases))
    assert sum(case in cases.index for case in diagnostic) == 540
    assert (len(cohort), len(cohort.dropna())) == (478, 440)


@pytest.mark.parametrize(
    ("names", "absent_cases", "differences"),
    [
        (["cbioportal_download.tsv"], 7, {}),
        (["biotab_patient.txt"], 0, {}),
        (["xena_clinical_matrix"], 1, {"stage": 6}),  # [Discrepancy]
        (["gdc_2025/clinical.tsv", "gdc_2025/exposure.tsv"], 0, {"age": 2, "stage": 6}),
    ],
)
def test_each_export_agrees(real_data, names, absent_cases, differences):
    cases = read(real_data, *names).dropna(axis="columns", how="all")
    expected = read_expected(real_data, like=cases)
    shared = expected.index.intersection(cases.index)
    ours, theirs = (t.loc[shared, cases.columns].astype("string") for t in (cases, expected))
    counts = (ours.fillna("") != theirs.fillna("")).sum()

    assert len(expected) - len(shared) == absent_cases
    assert counts[counts > 0].to_dict() == differences


@pytest.mark.parametrize(("zero_is_unknown", "zeros"), [(None, 0), (False, 5)])
def test_tcgas_failed_exomes_are_unknown_per_megabase_too(real_data, zero_is_unknown, zeros):
    settings = TableSettings(unit="per_megabase", zero_is_unknown=zero_is_unknown)
    rates = read(real_data, "cbioportal_download.tsv", settings=settings).mutations_per_mb
    counts = read(real_data, "cbioportal_download.tsv").mutation_count
    assert (rates == 0).sum() == zeros
    assert rates.count() == counts.count() + zeros


def test_study_files_join(real_data):
    cases = read(
        real_data,
        "cbioportal_ovarian/data_clinical_patient.txt",
        "cbioportal_ovarian/data_clinical_sample.txt",
        settings=TableSettings(unit="per_megabase", zero_is_unknown=False, columns={}),
    )
    assert cases[["site", "age", "mutations_per_mb"]].count().tolist() == [585, 483, 521]
