"""A whole study on a pan-cancer workbook, as it comes."""

import numpy as np
import openpyxl
import pytest

from lungtmb.errors import InputError
from lungtmb.pipeline.files import read_json
from lungtmb.pipeline.frames import read_frame
from lungtmb.study.profiles import set_params
from tests.studies import NO_SLIDES

pytestmark = pytest.mark.slow

CHANGES = NO_SLIDES | {
    "inputs.source": "ward",
    "inputs.tables": ["export.xlsx"],
    "tables.unit": "per_megabase",
    "tables.sheet": ["Patients", "Samples"],
    "tables.where": {"Code": "LUAD"},
    "tables.values": {"sex": {"1": "male", "2": "female"}},
    "thresholds.primary": 10,
}


def test_every_row_is_used_or_counted(tmp_path, new_study, run_stages):
    rng, workbook = np.random.default_rng(0), openpyxl.Workbook()
    patients, samples = workbook.create_sheet("Patients"), workbook.create_sheet("Samples")
    patients.append(["Patient", "Age", "Sex", "Stage", "Smoking"])
    samples.append(["Patient", "Sample", "Sample type", "Code", "TMB"])
    rows = [("Primary", "LUAD", rate) for rate in rng.uniform(1, 20, 60).round(1)]
    rows += [("Primary", "LUAD", bound) for bound in ("<1", ">50", "<8", ">8")]
    rows += [("Metastasis", "LUAD", 30)] * 3 + [("Skin", "SKCM", "odd")] * 5
    for number, row in enumerate(rows):
        patients.append([f"P{number}", 40 + number % 37, 1 + number % 2, 1 + number % 3, "never"])
        samples.append([f"P{number}", f"S{number}", *row])
    workbook.save(tmp_path / "export.xlsx")
    study = new_study(tmp_path, CHANGES, [tmp_path / "export.xlsx"])
    with pytest.raises(InputError, match=r"thresholds\.secondary"):
        run_stages(study)
    set_params(study, {"thresholds.secondary": 6})
    run_stages(study)

    metrics = read_json(study / "metrics/cohort.json")
    assert metrics["rows_set_aside"] == {"metastasis": 3, "not selected": 10}
    assert metrics["exclusions"]["cases"] == {"no primary tumour": 3, "no TMB value": 1}
    predictions = read_frame(study / "data/stage_two/predictions.csv")
    high = predictions.set_index(["case_id", "threshold"]).high
    assert high["P60"].tolist() == [False, False] and high["P61"].tolist() == [True, True]
    assert high["P62"].to_dict() == {"primary": False}
    assert "Rows of tables set aside" in (study / "data/report/report.html").read_text()
