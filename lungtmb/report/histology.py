"""LungCNN-Histo against the raters, and the raters against each other."""

from collections.abc import Iterator
from functools import partial

import pandas as pd

from lungtmb.pipeline.stage import NotRun
from lungtmb.report import paper
from lungtmb.report.blocks import Block, Picture, Table
from lungtmb.report.charts import heatmaps
from lungtmb.report.plot_files import confusion_shares
from lungtmb.report.results import Results
from lungtmb.report.wording import Row, counted, estimate, percentile_interval, tabulate

KAPPAS = {
    "all": "Every class",
    "tumor_or_not": "Tumour or not",
    "tumor_subtypes": "Among tumour patterns",
    "non_tumor": "Among other tissue",
}
INTERVALS = (
    "Intervals are from a jackknife over cases. The percentile bootstrap beside them is the "
    "paper's method, which is too narrow for a class found on few slides."
)


def histology_aucs(results: Results) -> Iterator[Block]:
    """For each test source, the table of each class's AUC beside the paper's."""
    for index, (source, metrics) in enumerate(results.metrics("histology").items(), start=1):
        values = _estimates(metrics["auc"], "class").assign(source=source, cases=metrics["cases"])
        values["cases_with"] = values["class"].map(metrics["cases_with"]).astype("Int64")
        published = "TCGA" if source.casefold() == results.stage.source.casefold() else "external"
        shown = tabulate(values, lambda row: {"Class": row["class"], **_intervals(row, "AUC", 3)})
        shown["Cases with it"] = values.cases_with.astype("string").fillna("")
        theirs = values["class"].map(paper.HISTOLOGY_AUCS[published]).fillna("")
        yield Table(
            f"histology_aucs_{index}",
            f"LungCNN-Histo on slides from {source} (the paper's Table 2)",
            f"Each class against the rest, on {metrics['cells']:,} patches where all raters "
            f"agree, from {counted(metrics['cases'], 'case')}. "
            f"The model has {metrics['model_classes']} classes. "
            "The mean is of those with an AUC. " + (INTERVALS if index == 1 else ""),
            shown.assign(**{f"{paper.HEADING}, {published}": theirs}),
            values,
        )


def confusion(results: Results) -> Iterator[Block]:
    """The confusion matrix of each test source."""
    values = confusion_shares(results.table("evaluate_histology", "confusion"))
    names, by_title = results.classes.names, {}
    for source, rows in values.groupby("source"):
        shares = rows.share.to_numpy().reshape(len(names), len(names))
        by_title[f"{source}\nn = {rows.cells.sum():,} patches"] = pd.DataFrame(shares, names, names)
    chart = partial(heatmaps, by_title, "Blues", 0, x="Model", y="Consensus")
    caption = "The share of each row's patches. A grey row has none on which all raters agree."
    title = "Confusion matrix of LungCNN-Histo against the raters"
    yield Picture("confusion", title, caption, chart, values)


def raters(results: Results) -> Iterator[Block]:
    """The tables of Fleiss' kappa and of each class's consensus."""
    metrics = results.metrics("concordance")
    if not metrics["cells"]:
        raise NotRun("no patch was labelled by two or more raters")
    kappas = _estimates(metrics["kappa"], "question")
    yield Table(
        "kappa",
        "Fleiss' kappa",
        f"On {metrics['cells']:,} patches that all of a slide's raters labelled.",
        tabulate(
            kappas,
            lambda row: {
                "Question": KAPPAS[row["question"]],
                **_intervals(row, "Kappa"),
                paper.HEADING: paper.KAPPAS[row["question"]],
            },
        ),
        kappas,
    )
    shares = _estimates(metrics["consensus"], "class")
    yield Table(
        "consensus",
        "Consensus",
        "Of the patches that any rater gave a class, the share that all gave it.",
        tabulate(shares, lambda row: {"Class": row["class"], **_intervals(row, "Share")}),
        shares,
    )


def _estimates(by_name: Row, key: str) -> pd.DataFrame:
    return pd.DataFrame({key: name, **fields} for name, fields in by_name.items())


def _intervals(row: Row, heading: str, digits: int = 2) -> dict[str, str]:
    return {heading: estimate(row, digits), "Percentile interval": percentile_interval(row, digits)}
