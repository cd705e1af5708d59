"""Fetches the tables once, and records where they came from."""

from datetime import UTC, datetime
from pathlib import Path

import pandas as pd

from lungtmb.errors import InputError
from lungtmb.fetch import cbioportal, gdc
from lungtmb.fetch.manifest import manifest_rows
from lungtmb.fetch.services import Service
from lungtmb.pipeline.files import file_md5, read_json, replacing, write_json

ATLAS = "pancancer_atlas.tsv"
CLINICAL = "gdc_clinical.tsv"
MANIFEST = "manifest.txt"
RECORD = "fetched.json"
_FILES = [ATLAS, CLINICAL, MANIFEST]
_OPTIONAL_COLUMNS = {"state", "classification_of_tumor"}


def pin_tables(folder: Path, gdc_api: Service, cbioportal_api: Service, refresh: bool) -> None:
    if refresh or not any((folder / name).exists() for name in (*_FILES, RECORD)):
        _fetch_tables(folder, gdc_api, cbioportal_api)
    try:
        record = read_json(folder / RECORD)
        edited = [name for name in _FILES if file_md5(folder / name) != record["md5"][name]]
        print(f"Tables pinned on {record['fetched'][:10]}: GDC {record['gdc']['data_release']}.")
    except (FileNotFoundError, KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{folder} does not hold a whole earlier fetch. --refresh replaces {', '.join(_FILES)}"
        ) from error
    for name in edited:
        print(f"{folder / name} has been edited since. --refresh replaces it.")


def _fetch_tables(folder: Path, gdc_api: Service, cbioportal_api: Service) -> None:
    """Nothing is written until every answer is in, so a failed refresh keeps the old tables."""
    print(f"Fetching tables from {gdc_api.url} and {cbioportal_api.url}", flush=True)
    record = {
        "fetched": datetime.now(UTC).isoformat(timespec="seconds"),
        "gdc": {
            "url": gdc_api.url,
            "project": gdc.PROJECT,
            "data_release": gdc.data_release(gdc_api),
        },
        "cbioportal": {
            "url": cbioportal_api.url,
            "study": cbioportal.STUDY,
            "import_date": cbioportal.import_date(cbioportal_api),
        },
    }
    tables = {
        ATLAS: _filled(cbioportal.atlas_rows(cbioportal_api), "mutation counts"),
        CLINICAL: _filled(gdc.clinical_rows(gdc_api), "clinical data"),
        MANIFEST: _filled(manifest_rows(gdc.diagnostic_slides(gdc_api)), "diagnostic slides"),
    }
    for name, table in tables.items():
        with replacing(folder / name) as scratch:
            table.to_csv(scratch, sep="\t", index=False, lineterminator="\n")
    write_json(folder / RECORD, record | {"md5": {n: file_md5(folder / n) for n in tables}})


def _filled(rows: list[dict[str, object]], content: str) -> pd.DataFrame:
    """A service may leave out a field that it no longer knows, without an error."""
    table = pd.DataFrame(rows, dtype=object)
    blank = [name for name in table if name not in _OPTIONAL_COLUMNS and table[name].isna().all()]
    if table.empty or blank:
        raise InputError(
            f"The service gave no {', '.join(blank) or content}, so its API may have changed. "
            "Export the tables from the portals instead, and name them in params.yaml"
        )
    return table
