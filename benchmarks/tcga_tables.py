"""The clinical model on real TCGA-LUAD tables: alone, with published patterns and with pack-years.

TABLES_DIR holds the four files named below. Prints JSON as the last line.
"""

import argparse
import json
import tempfile
from pathlib import Path

from studies import new_study, reproduce

from lungtmb.pipeline.files import read_json
from lungtmb.pipeline.frames import read_frame
from lungtmb.study.profiles import set_params

TABLES = ["cbioportal_download.tsv", "biotab_patient.txt"]
MANIFEST = "gdc_manifest_luad_dx.txt"
PATTERNS = "pattern_percentages.csv"  # Al-Rubaian et al., GPS-TILs
COLUMNS = ["Lepidic_per", "Acinar_per", "Papillary_per", "Solid_per", "avg_TILs", "avg_necro"]
CLINICAL = {"inputs.source": "tcga", "inputs.tables": TABLES, "inputs.manifest": MANIFEST}
CLINICAL |= dict.fromkeys(["inputs.slides", "inputs.slide_list", "inputs.annotations"])
CLINICAL |= {"stage_two.nested.repeats": 20, "stage_two.select_features": False}
WITH_PATTERNS = {
    "inputs.features": {"published": {"file": PATTERNS, "columns": COLUMNS}},
    "stage_two.models.with_patterns": ["published", "clinical"],
}
PACK_YEARS = {"file": TABLES[1], "columns": ["tobacco_smoking_pack_years_smoked"]}
WITH_PACK_YEARS = {
    "inputs.features.exposure": PACK_YEARS,
    "stage_two.models.with_pack_years": ["exposure", "clinical"],
}


def summary(study: Path, models: list[str]) -> dict[str, object]:
    everything = read_json(study / "metrics/tmb.json")
    metrics, nested = everything["primary"], everything["nested"]["primary"]
    aucs = {m: {subset: each["auc"] for subset, each in metrics[m].items()} for m in models}
    paired = metrics["paired_tests"].get("with_patterns_vs_clinical")
    lines = read_frame(study / "data/analyze_tmb/calibration_line.csv")
    lines = lines.query("threshold == 'primary' and subset == 'test'")
    return {
        "cases": metrics["cases"],
        "auc": aucs,
        "paired": paired,
        "nested": nested,
        "calibration": lines[["model", "measure", "value", "ci_low", "ci_high"]].to_dict("records"),
        "burden_correlation": {m: metrics[m]["test"]["burden_correlation"] for m in models},
    }


def run_study(study: Path, tables: Path) -> dict[str, object]:
    inputs = new_study(study, CLINICAL)
    for name in [*TABLES, MANIFEST, PATTERNS]:
        (inputs / name).symlink_to((tables / name).resolve())
    reproduce(study)
    alone = summary(study, ["clinical"])
    set_params(study, WITH_PATTERNS)
    set_params(study, WITH_PACK_YEARS)
    reproduce(study)
    return {
        "alone": alone,
        "with_patterns": summary(study, ["clinical", "with_patterns"]),
        "with_pack_years": summary(study, ["with_pack_years"])["auc"],
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables_dir", type=Path)
    with tempfile.TemporaryDirectory() as scratch:
        print(json.dumps(run_study(Path(scratch), parser.parse_args().tables_dir)))
