"""TCGA-LUAD's clinical data and list of slides, from the GDC's search API."""

import json
from collections.abc import Iterable
from itertools import product
from typing import Generic, TypeVar

from pydantic import AliasPath, BaseModel, Field

from lungtmb.errors import InputError
from lungtmb.fetch.manifest import RemoteSlide
from lungtmb.fetch.services import Service
from lungtmb.tables import tcga

Hit = TypeVar("Hit", bound=BaseModel)
Node = dict[str, str | bool | int | float | None]

PROJECT = "TCGA-LUAD"
PAGE_SIZE = 500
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


def data_release(gdc: Service) -> str:
    return gdc.get_json("status", _Status).data_release


def diagnostic_slides(gdc: Service) -> list[RemoteSlide]:
    """Those of primary tumours, by name."""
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
        "size": PAGE_SIZE,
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
