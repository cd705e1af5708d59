"""Brings TCGA-LUAD into a study: the tables, then the slides, then the parameters."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import pandas as pd
from filelock import FileLock, Timeout
from rich.filesize import decimal

from lungtmb.errors import InputError
from lungtmb.fetch import services
from lungtmb.fetch.manifest import RemoteSlide, manifest_rows, of_first_cases, read_remote_slides
from lungtmb.fetch.services import Service
from lungtmb.fetch.slides import SlideFolder, download_slides
from lungtmb.pipeline.files import file_md5, read_json, replacing, write_json
from lungtmb.pipeline.locations import SYNTHETIC, inputs_folder
from lungtmb.pipeline.params import PARAMS_FILE, lookup, parse, read_yaml
from lungtmb.study.parameters import Parameters
from lungtmb.study.profiles import read_profile, set_params
from lungtmb.tables import tcga
from lungtmb.tables.cases import read_cases
from lungtmb.tables.settings import TableSettings

EXOMES = TableSettings(unit="count", zero_is_unknown=True)

ATLAS = "pancancer_atlas.tsv"
CLINICAL = "gdc_clinical.tsv"
MANIFEST = "manifest.txt"
RECORD = "fetched.json"
FILES = [ATLAS, CLINICAL, MANIFEST]
OPTIONAL_COLUMNS = {"state", "classification_of_tumor"}

SOURCE = "tcga"  # also its folder among the inputs
SLIDES = "slides"
SLIDES_KEY = "inputs.slides"
TABLES = {
    "inputs.source": SOURCE,
    "inputs.tables": [f"{SOURCE}/{ATLAS}", f"{SOURCE}/{CLINICAL}"],
    "inputs.manifest": f"{SOURCE}/{MANIFEST}",
    "tables.unit": "count",
    "tables.zero_is_unknown": True,
}
NOTHING_ELSE: dict[str, Any] = {
    "inputs.slide_list": None,
    "inputs.annotations": None,
    "inputs.features": {},
    "tables.columns": {},
}


def fetch_into_study(
    gdc: Service,
    cbioportal: Service,
    *,
    refresh: bool,
    with_slides: bool,
    cases: int | None,
    slides_from: Path | None,
    connections: int,
) -> None:
    """Fetches TCGA-LUAD into the study in the working directory, and names it in its params."""
    parse(Parameters, read_yaml(PARAMS_FILE))  # a fault there must not wait for the download
    with _exclusive(inputs_folder(SOURCE) / SOURCE) as root:
        pin_tables(root, gdc, cbioportal, refresh)
        slides = of_first_cases(read_remote_slides(root / MANIFEST), cases)
        print(_describe(slides, root), flush=True)
        if with_slides:
            folder = SlideFolder(root / SLIDES)
            if lacking := folder.lacking(slides, slides_from):
                download_slides(gdc, lacking, folder, connections)
            print(f"All {len(slides)} slides are in {folder.path}, with the manifest's MD5.")
        _point_params(Path(), with_slides)


def pin_tables(folder: Path, gdc_api: Service, cbioportal_api: Service, refresh: bool) -> None:
    """Fetches the tables into `folder`, unless an earlier fetch has and `refresh` is off."""
    if refresh or not any((folder / name).exists() for name in (*FILES, RECORD)):
        _fetch_tables(folder, gdc_api, cbioportal_api)
    try:
        record = read_json(folder / RECORD)
        edited = [name for name in FILES if file_md5(folder / name) != record["md5"][name]]
        print(f"Tables pinned on {record['fetched'][:10]}: GDC {record['gdc']['data_release']}.")
    except (FileNotFoundError, KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{folder} does not hold a whole earlier fetch. Run again with --refresh, "
            f"which replaces {', '.join(FILES)}"
        ) from error
    for name in edited:
        print(f"{folder / name} has been edited since. --refresh replaces it.")


@contextmanager
def _exclusive(root: Path) -> Iterator[Path]:
    try:
        root.mkdir(parents=True, exist_ok=True)
        with FileLock(root / ".lock", timeout=0):
            yield root
    except Timeout as error:
        raise InputError(f"Another `lungtmb fetch` is writing to {root}") from error
    except OSError as error:
        raise InputError(f"{error.filename or root}: {error.strerror}") from error


def _describe(slides: list[RemoteSlide], root: Path) -> str:
    case_ids = {tcga.case_of(slide.file_name) for slide in slides}
    cases = read_cases([root / ATLAS, root / CLINICAL], EXOMES).cases
    complete = cases.dropna().case_id.isin(case_ids).sum()
    return (
        f"{len(case_ids)} cases have {len(slides)} diagnostic slides "
        f"({decimal(sum(slide.file_size for slide in slides))}); "
        f"{complete} have a mutation count and all four clinical values."
    )


def _fetch_tables(folder: Path, gdc_api: Service, cbioportal_api: Service) -> None:
    """Nothing is written until every answer is in, so a failed refresh keeps the old tables."""
    print(f"Fetching tables from {gdc_api.url} and {cbioportal_api.url}", flush=True)
    record = {
        "fetched": datetime.now(UTC).isoformat(timespec="seconds"),
        "gdc": {
            "url": gdc_api.url,
            "project": services.PROJECT,
            "data_release": services.data_release(gdc_api),
        },
        "cbioportal": {
            "url": cbioportal_api.url,
            "study": services.STUDY,
            "import_date": services.import_date(cbioportal_api),
        },
    }
    tables = {
        ATLAS: _filled(services.atlas_rows(cbioportal_api), "mutation counts"),
        CLINICAL: _filled(services.clinical_rows(gdc_api), "clinical data"),
        MANIFEST: _filled(manifest_rows(services.diagnostic_slides(gdc_api)), "diagnostic slides"),
    }
    for name, table in tables.items():
        with replacing(folder / name) as scratch:
            table.to_csv(scratch, sep="\t", index=False, lineterminator="\n")
    write_json(folder / RECORD, record | {"md5": {n: file_md5(folder / n) for n in tables}})


def _filled(rows: list[dict[str, object]], content: str) -> pd.DataFrame:
    """The rows as a table. Raises for an empty column, as a service may drop a field silently."""
    table = pd.DataFrame(rows, dtype=object)
    blank = [name for name in table if name not in OPTIONAL_COLUMNS and table[name].isna().all()]
    if table.empty or blank:
        raise InputError(
            f"The service gave no {', '.join(blank) or content}, so its API may have changed. "
            "Export the tables from the portals instead, and name them in params.yaml"
        )
    return table


def _point_params(study: Path, with_slides: bool) -> None:
    """Names the fetched inputs in `params.yaml`, or prints how to if it names the user's own."""
    params = read_yaml(study / PARAMS_FILE)

    def unmet(wanted: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in wanted.items() if lookup(params, key) != value}

    slides = f"{SOURCE}/{SLIDES}"
    wanted = TABLES | {SLIDES_KEY: slides if with_slides else None}
    synthetic = lookup(params, "inputs.source") == SYNTHETIC
    ours = not unmet(TABLES | NOTHING_ELSE) and lookup(params, SLIDES_KEY) in (None, slides)
    # What the user has added to our inputs, such as annotations, can stay while there are slides.
    changes = unmet(wanted if with_slides and not unmet(TABLES) else wanted | NOTHING_ELSE)
    if not changes:
        print(f"{PARAMS_FILE} already names these inputs.")
    elif synthetic or ours:
        set_params(study, changes)
        print(f"{PARAMS_FILE} now names these inputs:\n{_as_yaml(changes)}")
    else:
        print(f"{PARAMS_FILE} names inputs of your own, so it is unchanged. To use these, set:")
        print(_as_yaml(changes))
    if with_slides and unmet(read_profile(study, "paper")):
        print("The study's sizes are not the paper's. `lungtmb profile paper` sets those.")
    elif not with_slides:
        print(
            "Only the clinical model runs without slides. With them, use `lungtmb profile paper`."
        )


def _as_yaml(changes: dict[str, Any]) -> str:
    sections: dict[str, str] = {}
    for dotted_key, value in changes.items():
        section, key = dotted_key.split(".")
        sections[section] = sections.get(section, f"{section}:") + f"\n  {key}: {json.dumps(value)}"
    return "\n".join(sections.values())
