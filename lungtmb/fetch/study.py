"""Brings TCGA-LUAD into a study: the tables, then the slides, then the parameters."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout
from rich.filesize import decimal

from lungtmb.errors import InputError
from lungtmb.fetch.folder import SlideFolder
from lungtmb.fetch.manifest import RemoteSlide, of_first_cases, read_remote_slides
from lungtmb.fetch.params import SLIDES, SOURCE, point_params
from lungtmb.fetch.pinned import ATLAS, CLINICAL, MANIFEST, pin_tables
from lungtmb.fetch.services import Service
from lungtmb.fetch.slides import download_slides
from lungtmb.pipeline.locations import inputs_folder
from lungtmb.pipeline.params import PARAMS_FILE, parse, read_yaml
from lungtmb.study.parameters import Parameters
from lungtmb.tables import tcga
from lungtmb.tables.cases import read_cases
from lungtmb.tables.settings import TableSettings

EXOMES = TableSettings(unit="count", zero_is_unknown=True, columns={})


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
    """The study is the working directory."""
    if not PARAMS_FILE.is_file():
        raise InputError(f"{Path.cwd()} is not a study. Make one with `lungtmb init`, and go there")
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
        point_params(Path(), with_slides)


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
