"""`lungtmb fetch`: download TCGA-LUAD into a study."""

from pathlib import Path
from typing import Annotated

import typer


def fetch(
    tables_only: Annotated[
        bool, typer.Option("--tables-only", help="Stop before the slides.")
    ] = False,
    cases: Annotated[
        int | None,
        typer.Option(min=1, help="Only the slides of so many cases. A larger number adds to them."),
    ] = None,
    slides_from: Annotated[
        Path | None,
        typer.Option(
            exists=True,
            file_okay=False,
            help="A folder that gdc-client filled. Its slides are verified and linked.",
        ),
    ] = None,
    refresh: Annotated[
        bool, typer.Option("--refresh", help="Replace the pinned tables with today's.")
    ] = False,
    connections: Annotated[int, typer.Option(min=1, max=16, help="Downloads at a time.")] = 4,
    gdc_url: Annotated[
        str, typer.Option(envvar="LUNGTMB_GDC_URL", help="The GDC's API.")
    ] = "https://api.gdc.cancer.gov",
    cbioportal_url: Annotated[
        str, typer.Option(envvar="LUNGTMB_CBIOPORTAL_URL", help="cBioPortal's API.")
    ] = "https://www.cbioportal.org/api",
) -> None:
    """Download TCGA-LUAD's tables and diagnostic slides (413 GB) into this study."""
    if tables_only and (cases or slides_from):
        raise typer.BadParameter("--cases and --slides-from choose slides; --tables-only gets none")
    from lungtmb.fetch.services import Service
    from lungtmb.fetch.study import fetch_into_study

    fetch_into_study(
        Service(gdc_url),
        Service(cbioportal_url),
        refresh=refresh,
        with_slides=not tables_only,
        cases=cases,
        slides_from=slides_from,
        connections=connections,
    )
