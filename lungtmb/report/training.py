"""How the networks learnt, and the two optional studies of their training."""

from collections.abc import Iterator
from functools import partial

from lungtmb.models.embeddings.model import ENCODERS_STAGE
from lungtmb.models.histology.model import LungCnnHisto
from lungtmb.models.interface import ImageModel
from lungtmb.models.ws_s1.model import WsS1
from lungtmb.pipeline.stage import NotRun
from lungtmb.report.blocks import Block, Picture, Table
from lungtmb.report.charts import Series, loss_curves, titration_curves
from lungtmb.report.plot_files import loss_points
from lungtmb.report.results import Results
from lungtmb.report.wording import by_subset, estimate, tabulate

# By the stage that searches its settings.
SEARCHED: dict[str, type[ImageModel]] = {"search_histology": LungCnnHisto, "search_weak": WsS1}


def training_curves(results: Results, model: type[ImageModel]) -> Iterator[Block]:
    """The figure of an image model's training and validation loss."""
    if model is LungCnnHisto and results.borrows_unchanged:
        raise NotRun("the network is borrowed unchanged")
    history = results.table(model.trained_in, "history")
    if "replica" in history:  # several networks make up each member
        history["member"] = history.groupby(["member", history.pop("replica")]).ngroup()
    points = loss_points(history)
    caption, chart = "One line for each network.", partial(loss_curves, points)
    stage, _, own = model.trained_in.partition("/")
    name = f"encoder_{own}" if stage == ENCODERS_STAGE else own or stage.removeprefix("train_")
    title = f"Loss of {model.title}"
    yield Picture(f"training_{name}", title, caption, chart, points, has_narrow=True)


def search(results: Results, stage: str) -> Iterator[Block]:
    """The table of the AUC for each setting that a search stage tried."""
    values = results.table(stage, "aucs")
    yield Table(
        stage,
        f"Settings of {SEARCHED[stage].title}",
        "Cross-validated among development cases. The study applies none of the changes.",
        tabulate(
            values,
            lambda row: {
                "Changes": row["changes"],
                "Cases": f"{row['cases']}",
                "AUC": estimate(row, 3),
            },
        ),
        values,
    )


def titration(results: Results) -> Iterator[Block]:
    """The figure and the table of WS-S1's AUC by the size of its training set."""
    target = results.target
    values = results.table("titration", "aucs")
    title = "AUC of WS-S1 by the size of its training set"
    if values.value.notna().any():
        series, by_name = [], values.dropna(subset="value").groupby("subset")
        for offset, (subset, rows) in enumerate(by_name, start=-1):
            label = f"{target.label(subset)}, n = {rows.cases.max()}"
            series.append(Series(subset, label, rows.assign(x=100 * rows.share + offset)))
        subtitle = "Bars are 95% intervals."
        if not results.stage.why_not_run("stage_two"):
            subtitle = f"{results.definition('primary')} {subtitle}"
        caption, chart = "Points are set slightly apart.", partial(titration_curves, series)
        yield Picture("titration", title, caption, chart, subtitle=subtitle, has_narrow=True)
    shown = by_subset(
        target,
        values,
        lambda row: {"Share": f"{row['share']:.0%}", "Trained on": f"{row['cases_per_model']:.0f}"},
        lambda row: f"{estimate(row)}\nn = {row['cases']}",
    )
    yield Table(
        "titration", title, "The training cases are the mean for one fold's network.", shown, values
    )
