"""Runs Great Expectations suites, and reports to the terminal and to Data Docs."""

import re
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

import pandas as pd

from lungtmb.errors import InputError


@contextmanager
def _postponed(name: str) -> Iterator[None]:
    """A context in which importing this module gives a stand-in, which imports it on first use."""
    stand_in = ModuleType(name)
    vars(stand_in)["__getattr__"] = lambda attribute: getattr(import_module(name), attribute)
    vars(stand_in)["__path__"] = []  # which `import` itself looks up
    sys.modules.setdefault(name, stand_in)
    try:
        yield
    finally:
        if sys.modules[name] is stand_in:
            del sys.modules[name]


# These are a third of its start-up, and serve only expectations on whole distributions.
with _postponed("scipy.stats"), _postponed("altair"):
    import great_expectations as gx
    from great_expectations.data_context.types.base import (
        DataContextConfig,
        InMemoryStoreBackendDefaults,
        ProgressBarsConfig,
    )
    from great_expectations.expectations.expectation import Expectation
    from great_expectations.expectations.metadata_types import FailureSeverity

CRITICAL, WARNING = FailureSeverity.CRITICAL, FailureSeverity.WARNING  # only the first stops a run
EXAMPLES_SHOWN = 10
# Data Docs are in dvc.lock, so the same cohort must give the same files, in the same folders.
UNDATED_RUN = gx.RunIdentifier("study", datetime.fromtimestamp(0, UTC))
PAGE_EDITS = {
    # The logo is fetched with a time stamp, which would tell its host of each reading.
    r"https://great-expectations-web-assets[^\"')]*": "data:,",
    r"[./]+static/images/favicon.ico": "data:,",
    r"(?<!/)\d{4}-?\d\d-?\d\d[T ][\d:.]+(Z| UTC)": "undated",
    r"(?<=collapse-body)-[0-9a-f-]{36}": "",
}


@dataclass(frozen=True)
class Suite:
    """A table, and the rules that it must meet.

    `frame` holds none of the user's text, as Data Docs would show it unescaped.
    """

    name: str
    frame: pd.DataFrame
    places: pd.Series  # tells the user, in the terminal, which row is meant
    expectations: list[Expectation]


def anonymous(names: pd.Series) -> pd.Series:
    """A number in place of each name. Equal names get equal numbers."""
    return pd.Series(pd.factorize(names)[0], names.index).where(names.notna())


def enforce(suites: list[Suite], docs: Path) -> None:
    """Checks the suites, and writes the Data Docs into the folder `docs`.

    Prints the warnings, and raises `InputError` with every other broken rule at once.
    """
    context = gx.get_context(_config(docs), mode="ephemeral")
    source = context.data_sources.add_pandas("study")
    problems = []
    for suite in suites:
        if not suite.expectations:
            continue
        definition = gx.ValidationDefinition(
            name=suite.name,
            data=source.add_dataframe_asset(suite.name).add_batch_definition_whole_dataframe("all"),
            suite=context.suites.add(gx.ExpectationSuite(suite.name, suite.expectations)),
        )
        outcomes = context.validation_definitions.add(definition).run(
            batch_parameters={"dataframe": suite.frame},
            result_format="COMPLETE",
            run_id=UNDATED_RUN,
        )
        for outcome in outcomes.results:
            if outcome.success or (rule := outcome.expectation_config) is None:
                continue
            line = f"{suite.name}: {rule.description}{_where(outcome.result, suite.places)}"
            if rule.severity == WARNING:
                print(f"Warning: {line}")
            else:
                problems.append(line)

    shutil.rmtree(docs, ignore_errors=True)
    context.build_data_docs()
    shutil.rmtree(docs / "static")  # 4 MB of fonts and animations that no page shows
    for page in docs.rglob("*.html"):
        text = page.read_bytes().decode()
        for pattern, replacement in PAGE_EDITS.items():
            text = re.sub(pattern, replacement, text)
        page.write_bytes(text.encode())
    if problems:
        raise InputError(*problems, f"Every rule and its result: {docs / 'index.html'}")


def _where(result: dict[str, Any], places: pd.Series) -> str:
    rows = result.get("unexpected_index_list")
    if not rows:
        found = result.get("observed_value")
        found = round(found, 2) if isinstance(found, float) else found
        return "" if found is None else f" (found {found})"
    lines = list(places[rows[:EXAMPLES_SHOWN]])
    if len(rows) > EXAMPLES_SHOWN:
        lines.append(f"and {len(rows) - EXAMPLES_SHOWN} more")
    return "".join(f"\n  {line}" for line in lines)


def _config(docs: Path) -> DataContextConfig:
    site = {
        "class_name": "SiteBuilder",
        "show_how_to_buttons": False,
        "site_index_builder": {"class_name": "DefaultSiteIndexBuilder"},
        "store_backend": {
            "class_name": "TupleFilesystemStoreBackend",
            "base_directory": str(docs.resolve()),
        },
    }
    return DataContextConfig(
        store_backend_defaults=InMemoryStoreBackendDefaults(),
        data_docs_sites={"study": site},
        progress_bars=ProgressBarsConfig(globally=False),
        analytics_enabled=False,
    )
