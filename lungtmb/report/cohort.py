"""Where every case went."""

from collections.abc import Iterator, Mapping
from functools import partial
from textwrap import wrap

import pandas as pd

from lungtmb.pipeline.files import read_json
from lungtmb.report import paper
from lungtmb.report.blocks import Block, Picture, Table, folded
from lungtmb.report.gaps import case_rules
from lungtmb.report.panels import GREY, LETTERS_PER_INCH, NARROW_INCHES, WIDTH_INCHES, Panels
from lungtmb.report.patients import characteristics
from lungtmb.report.results import Results
from lungtmb.report.wording import NamedTarget, Row, counted, tabulate

SPLITS = {
    "histo_train": ("Histo-Train", "trains LungCNN-Histo"),
    "histo_calibration": ("Histo-Calibration", "reweights its classes"),
    "tmb_train": ("{target}-Train", "fits the regressions"),
    "ws_train": ("WS-Train", "trains WS-S1"),
    "histo_test": ("Histo-Test", "tests LungCNN-Histo"),
    "tmb_test": ("{target}-Test", "tests the {target} models"),
    "unseen_sites": ("Unseen sites", "part of {target}-Test"),
}
UNUSED_IF_BORROWED = ("histo_train", "histo_calibration")
LINE_INCHES = 0.17
LOSSES_SHARE = 0.62  # of a flow chart's width, on its right
Losses = Mapping[str, Mapping[str, int]]  # counts by what was lost, and then by reason


def cohort(results: Results) -> Iterator[Block]:
    """The flow of cases, the splits and their patients, and the exclusions."""
    target = results.target
    metrics = results.metrics("cohort")
    held_out = results.table("features", "cases").held_out
    yield _flow(metrics, int((~held_out).sum()), int(held_out.sum()), target)
    sizes = pd.DataFrame([{"split": name, **size} for name, size in metrics["splits"].items()])
    sources = [
        f"{source}, {counted(size['slides'], 'slide')}"
        for source, size in metrics["histo_test_by_source"].items()
    ]
    by_source = f"Histo-Test by source: {'; '.join(sources)}." if sources else ""
    yield Table(
        "splits",
        "Splits (the paper's Table 1)",
        by_source,
        tabulate(sizes, partial(_split_cells, target=target, borrowed=results.borrows_unchanged)),
        sizes,
    )
    names = {split: _name_and_use(split, target)[0] for split in SPLITS}
    yield folded("Patient characteristics", characteristics(results, names))
    if not results.stage.why_not_run("tiles"):
        limits = read_json(results.stage.output_of("features") / "limits.json")
        tumor = f", with {limits['min_tumor_mm2']:.3g} mm² of tumour"
        yield (
            f"An image-based score needs {limits['min_tissue_mm2']:.3g} mm² of tissue"
            f"{'' if results.stage.why_not_run('map_slides') else tumor}."
        )
    yield from case_rules(results)
    yield folded("Exclusions", exclusions(_losses(metrics)))


def _name_and_use(split: str, target: NamedTarget) -> list[str]:
    return [text.format(target=target.name) for text in SPLITS[split]]


def _split_cells(row: Row, target: NamedTarget, borrowed: bool) -> dict[str, str]:
    name, use = _name_and_use(row["split"], target)
    if borrowed and row["split"] in UNUSED_IF_BORROWED:
        use = "none, as LungCNN-Histo is borrowed"
    theirs = paper.SPLITS[row["split"]]
    if not row["split"].startswith("histo"):
        theirs = paper.on_tmb(target, paper.SPLITS, row["split"])
    sizes = {"Cases": str(row["cases"]), "Slides": str(row["slides"])}
    return {"Split": name, "Use": use, **sizes, paper.HEADING: theirs}


def _losses(metrics: Row) -> Losses:
    return {
        "Excluded cases": metrics["exclusions"]["cases"],
        "Excluded slides": metrics["exclusions"]["slides"],
        "Cases kept, but given no image-based score": metrics["unscored"],
        "Rows of tables set aside": metrics["rows_set_aside"],
    }


def exclusions(losses: Losses) -> Iterator[Block]:
    """The table of how many were lost for each reason."""
    values = pd.DataFrame(
        {"what": what, "reason": reason, "count": count}
        for what, reasons in losses.items()
        for reason, count in reasons.items()
    )
    if values.empty:
        yield "No case or slide was excluded."
        return
    caption = "A slide of an excluded case is excluded for the same reason."
    shown = values.astype(str).rename(columns=str.capitalize)
    yield Table("exclusions", "Exclusions", caption, shown, values)


def _flow(metrics: Row, development: int, held_out: int, target: NamedTarget) -> Picture:
    sizes = [
        f"{_name_and_use(name, target)[0]}: {n['cases']}" for name, n in metrics["splits"].items()
    ]
    found = metrics["found"]
    return flow_chart(
        "A development case may serve in several splits. No held-out case serves in any of them. "
        f"Unseen sites are a part of {target.label('test')}.",
        f"Found: {counted(found['cases'], 'case')}, {counted(found['slides'], 'slide')}",
        _losses(metrics),
        [f"Held out: {counted(held_out, 'case')}", "", *sizes[4:]],
        [f"Development: {counted(development, 'case')}", "", *sizes[:4]],
    )


def flow_chart(
    caption: str, top: str, lost: Losses, tested: list[str], development: list[str] | None = None
) -> Picture:
    """The figure of a flow of cases, from the box at the top to those of the cases in use."""
    losses = [
        line
        for what, reasons in lost.items()
        if reasons
        for line in [f"{what}: {sum(reasons.values())}", *_indented(reasons)]
    ] or ["No exclusions"]
    chart = partial(_boxes, top, losses, tested, development)
    return Picture("flow", "Flow of cases", caption, chart, has_narrow=True)


def _boxes(
    top: str,
    losses: list[str],
    tested: list[str],
    development: list[str] | None,
    narrow: bool = False,
) -> Panels:
    """The chart, drawn in lines of text from the top so that it grows with the exclusions."""
    inches = NARROW_INCHES if narrow else WIDTH_INCHES
    letters = int(inches * LOSSES_SHARE * LETTERS_PER_INCH) - 2
    losses = [part for line in losses for part in wrap(line, letters, subsequent_indent="   ")]
    stem, fork = 0.29, len(losses) + 4
    ends = [stem, stem + 1.8 / inches] if development else [stem]
    height = fork + 3 + len(development or tested)
    panels = Panels(1, 1, inches - 0.1, height * LINE_INCHES + 0.2)
    (axes,) = panels.plots
    axes.set(xlim=(0, 1), ylim=(height, -1.2))
    axes.set_axis_off()

    def box(x: float, y: float, lines: list[str], color: str, beside: bool = False) -> None:
        frame = {"boxstyle": "round,pad=0.7", "facecolor": color, "edgecolor": GREY}
        ha, va = ("left", "center") if beside else ("center", "top")
        axes.text(x, y, "\n".join(lines), ha=ha, va=va, linespacing=1.4, bbox=frame)

    axes.hlines([fork / 2 + 0.5, fork], stem, [1 - LOSSES_SHARE, ends[-1]], GREY, linewidth=1)
    axes.vlines(stem, 0, fork, GREY, linewidth=1)
    axes.vlines(ends, fork, fork + 2, GREY, linewidth=1)
    box(stem, 0, [top], "#f1f4f7")
    box(1 - LOSSES_SHARE, fork / 2 + 0.5, losses, "white", beside=True)
    if development:
        box(ends[0], fork + 2, development, "#f1f4f7")
    box(ends[-1], fork + 2, tested, "#e2f0f9")
    return panels


def _indented(reasons: Mapping[str, int]) -> list[str]:
    return [f"\N{BULLET} {reason}: {count}" for reason, count in reasons.items()]
