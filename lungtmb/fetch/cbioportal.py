"""The PanCancer Atlas's mutation counts and clinical values, from cBioPortal's API."""

from pydantic import BaseModel, Field

from lungtmb.fetch.services import Service

STUDY = "luad_tcga_pan_can_atlas_2018"
PAGE_SIZE = 100_000  # within the API's limit, so one page holds the study's 566 samples
# The GDC has these too, but lacks the stage of six cases with a slide.
PATIENT_ATTRIBUTES = ["AGE", "SEX", "AJCC_PATHOLOGIC_TUMOR_STAGE"]


class _Study(BaseModel):
    imported: str | None = Field(None, alias="importDate")


class _Datum(BaseModel):
    patient: str = Field(alias="patientId")
    sample: str = Field("", alias="sampleId")
    value: str


def import_date(cbioportal: Service) -> str | None:
    """cBioPortal has no data releases: a study changes when it is imported again."""
    return cbioportal.get_json(f"studies/{STUDY}", _Study).imported


def atlas_rows(cbioportal: Service) -> list[dict[str, object]]:
    """A row for each sample with a count, then one for each patient."""
    counts = _clinical_data(cbioportal, "SAMPLE", "MUTATION_COUNT")
    by_patient: dict[str, dict[str, object]] = {}
    for attribute in PATIENT_ATTRIBUTES:
        for datum in _clinical_data(cbioportal, "PATIENT", attribute):
            by_patient.setdefault(datum.patient, {})[attribute] = datum.value
    blank = dict.fromkeys(["PATIENT_ID", "SAMPLE_ID", "MUTATION_COUNT", *PATIENT_ATTRIBUTES])
    return [
        blank | {"PATIENT_ID": c.patient, "SAMPLE_ID": c.sample, "MUTATION_COUNT": c.value}
        for c in sorted(counts, key=lambda count: count.sample)
    ] + [blank | {"PATIENT_ID": patient} | by_patient[patient] for patient in sorted(by_patient)]


def _clinical_data(cbioportal: Service, kind: str, attribute: str) -> list[_Datum]:
    query: dict[str, str | int] = {
        "clinicalDataType": kind,
        "attributeId": attribute,
        "pageSize": PAGE_SIZE,
    }
    return cbioportal.get_json(f"studies/{STUDY}/clinical-data", list[_Datum], query)
