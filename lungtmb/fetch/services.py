"""Asks the GDC and cBioPortal for TCGA-LUAD's tables and list of slides."""

import json
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import product
from typing import Generic, TypeVar

import requests
from pydantic import AliasPath, BaseModel, Field, TypeAdapter, ValidationError
from requests.adapters import HTTPAdapter
from urllib3 import Retry

from lungtmb.errors import InputError
from lungtmb.fetch.manifest import RemoteSlide
from lungtmb.tables import tcga

Answer = TypeVar("Answer")

TIMEOUT_S = (30, 120)  # to connect, and between bytes
BACKOFF_S = 1.0  # doubles with each retry, unless the service sends Retry-After
REQUEST_RETRIES = 6
BODY_ATTEMPTS = 4
BUSY_STATUSES = {429, *range(500, 600)}

Hit = TypeVar("Hit", bound=BaseModel)
Node = dict[str, str | bool | int | float | None]

PROJECT = "TCGA-LUAD"
GDC_PAGE_SIZE = 500
CLINICAL_FIELDS = [
    "submitter_id",
    "demographic.age_at_index",
    "demographic.sex_at_birth",
    "demographic.gender",  # its name in earlier data releases
    "diagnoses.diagnosis_is_primary_disease",
    "diagnoses.classification_of_tumor",
    "diagnoses.ajcc_pathologic_stage",
    "exposures.tobacco_smoking_status",
]

STUDY = "luad_tcga_pan_can_atlas_2018"
PORTAL_PAGE_SIZE = 100_000  # within the API's limit, so one page holds the study's 566 samples
# The GDC has these too, but lacks the stage of six cases with a slide.
PATIENT_ATTRIBUTES = ["AGE", "SEX", "AJCC_PATHOLOGIC_TUMOR_STAGE"]


class UnavailableError(InputError):
    """The service cannot be reached, or stays busy."""


class BrokenBodyError(InputError):
    """An answer began well, and was then cut off or garbled."""


@dataclass(frozen=True)
class Service:
    """A web API at a base URL. A request is retried while the service is busy."""

    url: str

    @contextmanager
    def get(
        self,
        path: str,
        query: Mapping[str, str | int] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> Iterator[requests.Response]:
        """A successful answer, whose body is still to be read."""
        url = self.url_of(path)
        retry = Retry(
            REQUEST_RETRIES,
            backoff_factor=BACKOFF_S,
            status_forcelist=BUSY_STATUSES,
            raise_on_status=False,
        )
        with requests.Session() as session:
            for scheme in ("http://", "https://"):
                session.mount(scheme, HTTPAdapter(max_retries=retry))
            try:
                answer = session.get(
                    url, params=query, headers=headers, stream=True, timeout=TIMEOUT_S
                )
            except requests.RequestException as error:
                raise UnavailableError(f"{url} cannot be reached: {error}") from error
            with answer:
                if not answer.ok:
                    fault = UnavailableError if answer.status_code in BUSY_STATUSES else InputError
                    raise fault(f"{url} answered {answer.status_code} {answer.reason}")
                try:
                    yield answer
                except requests.RequestException as error:
                    raise BrokenBodyError(f"{url} broke off its answer") from error

    def get_json(
        self, path: str, model: type[Answer], query: Mapping[str, str | int] | None = None
    ) -> Answer:
        """The answer to a request, validated as `model`. A broken answer is asked for again."""
        # urllib3 retries only until the headers have arrived.
        for attempt in range(BODY_ATTEMPTS):
            back_off(attempt)
            try:
                with self.get(path, query) as answer:
                    return TypeAdapter(model).validate_json(answer.content)
            except BrokenBodyError as error:
                problem = str(error)
            except ValidationError as error:
                fault = error.errors()[0]
                place = ".".join(map(str, fault["loc"])) or "body"
                problem = f"{self.url_of(path)} gave an unexpected answer: {place}: {fault['msg']}"
        raise BrokenBodyError(problem)

    def url_of(self, path: str) -> str:
        """The full URL of a path of this API."""
        return f"{self.url.rstrip('/')}/{path}"


def back_off(failures: int) -> None:
    """Waits before another attempt, twice as long after each failure."""
    time.sleep(BACKOFF_S * (2**failures - 1))


def data_release(gdc: Service) -> str:
    """The name of the GDC's current data release."""
    return gdc.get_json("status", _Status).data_release


def diagnostic_slides(gdc: Service) -> list[RemoteSlide]:
    """TCGA-LUAD's open diagnostic slides of primary tumours, sorted by name."""
    where = {
        "cases.project.project_id": PROJECT,
        "data_type": "Slide Image",
        "experimental_strategy": "Diagnostic Slide",
        "access": "open",
    }
    slides = _search(gdc, "files", _Page[RemoteSlide], where, RemoteSlide.model_fields, "file_id")
    return sorted(
        (s for s in slides if tcga.case_of(s.file_name) and not tcga.slide_exclusion(s.file_name)),
        key=lambda slide: slide.file_name,
    )


def clinical_rows(gdc: Service) -> list[dict[str, object]]:
    """A row for each diagnosis of each case, as in the portal's own export."""
    where = {"project.project_id": PROJECT}
    cases = _search(gdc, "cases", _Page[_Case], where, CLINICAL_FIELDS, "case_id")
    return [
        {
            "submitter_id": case.submitter_id,
            "age_at_index": case.demographic.get("age_at_index"),
            "sex": case.demographic.get("sex_at_birth") or case.demographic.get("gender"),
            "diagnosis_is_primary_disease": diagnosis.get("diagnosis_is_primary_disease"),
            "classification_of_tumor": diagnosis.get("classification_of_tumor"),
            "ajcc_pathologic_stage": diagnosis.get("ajcc_pathologic_stage"),
            "tobacco_smoking_status": exposure.get("tobacco_smoking_status"),
        }
        for case in sorted(cases, key=lambda case: case.submitter_id)
        for diagnosis, exposure in product(case.diagnoses or [{}], case.exposures or [{}])
    ]


def import_date(cbioportal: Service) -> str | None:
    """When cBioPortal last imported the PanCancer Atlas study, if it says.

    cBioPortal has no data releases: a study changes when it is imported again.
    """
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


class _Status(BaseModel):
    data_release: str


class _Case(BaseModel):
    submitter_id: str
    demographic: Node = {}
    diagnoses: list[Node] = []
    exposures: list[Node] = []


class _Page(BaseModel, Generic[Hit]):
    hits: list[Hit] = Field(validation_alias=AliasPath("data", "hits"))
    total: int = Field(validation_alias=AliasPath("data", "pagination", "total"))


class _Study(BaseModel):
    imported: str | None = Field(None, alias="importDate")


class _Datum(BaseModel):
    patient: str = Field(alias="patientId")
    sample: str = Field("", alias="sampleId")
    value: str


def _search(
    gdc: Service,
    endpoint: str,
    page_model: type[_Page[Hit]],
    where: dict[str, str],
    fields: Iterable[str],
    order: str,
) -> list[Hit]:
    tests = [{"op": "in", "content": {"field": f, "value": [value]}} for f, value in where.items()]
    query: dict[str, str | int] = {
        "filters": json.dumps({"op": "and", "content": tests}),
        "fields": ",".join(fields),
        "sort": f"{order}:asc",  # or pages may overlap
        "size": GDC_PAGE_SIZE,
    }
    hits: list[Hit] = []
    while True:
        page = gdc.get_json(endpoint, page_model, query | {"from": len(hits)})
        hits += page.hits
        if not page.hits or len(hits) >= page.total:
            break
    if (distinct := len({hit.model_dump_json() for hit in hits})) != page.total:
        raise InputError(
            f"{gdc.url_of(endpoint)} announced {page.total} {endpoint}, "
            f"but its pages held {distinct}. Try again later"
        )
    return hits


def _clinical_data(cbioportal: Service, kind: str, attribute: str) -> list[_Datum]:
    query: dict[str, str | int] = {
        "clinicalDataType": kind,
        "attributeId": attribute,
        "pageSize": PORTAL_PAGE_SIZE,
    }
    return cbioportal.get_json(f"studies/{STUDY}/clinical-data", list[_Datum], query)
