"""`lungtmb plan`: what a study will run, and the time, memory and disk that it will take."""

import json
import sys
from contextlib import redirect_stdout
from dataclasses import asdict
from typing import Annotated

import typer

from lungtmb.planning.result import Plan, StagePlan

SHORT_SECONDS = 60  # quicker stages share one row, unless they are of note


def plan(
    as_json: Annotated[bool, typer.Option("--json", help="Print the plan as JSON.")] = False,
) -> None:
    """Say what this study will run, on which device, and its time, memory and disk."""
    from lungtmb.planning.plan import plan_study

    with redirect_stdout(sys.stderr):
        found = plan_study()
    if as_json:
        print(json.dumps(asdict(found), indent=2))
    else:
        _show(found)
    raise typer.Exit(1 if found.problems else 0)


def _show(found: Plan) -> None:
    from lungtmb.models.registry import image_model

    if slides := found.slides:
        print(
            f"Slides: {slides['count']} ({_size(slides['gb'])}), with about "
            f"{slides['tissue_mm2']:,.0f} mm² of tissue. Of the {slides['seen']} that were looked "
            f"at, {slides['unusable']} are unusable."
        )
    titles = {image_model(name).title: why for name, why in found.image_models.items()}
    for heading, reasons in {"Image models": titles, "Regressions": found.regressions}.items():
        if reasons:
            will_run = [name for name, why in reasons.items() if not why]
            print(f"{heading} that will run: {', '.join(will_run) or 'none'}.")
        for why in dict.fromkeys(filter(None, reasons.values())):
            print(f"  Not {', '.join(name for name in reasons if reasons[name] == why)}: {why}.")
    if found.regressions:  # otherwise the run stops before its long stages
        print(f"Device: {found.device or 'none is needed, as no network is left to run'}.\n")
        _show_stages(found)
        parts = ", ".join(f"{what} {_size(gb)}" for what, gb in found.disk_needed_gb.items())
        print(
            f"Disk: about {_size(sum(found.disk_needed_gb.values()))} more"
            f"{f' ({parts})' if parts else ''}; {found.disk_free_gb:,.0f} GB is free."
        )
    verdict = "\nDo not start the run yet." if found.problems else "\nNothing stands in the way."
    print(verdict, *found.problems, sep="\n")


def _show_stages(found: Plan) -> None:
    from rich.console import Console
    from rich.table import Table

    table, short = Table("Stage", "Time", "Memory", "", box=None, pad_edge=False), []
    for name, stage in found.stages.items():
        is_quick = stage.seconds is not None and stage.seconds < SHORT_SECONDS
        if is_quick and (stage.note or "not run").startswith("not run") and not stage.gpu_gb:
            short.append(stage)
        else:
            table.add_row(name, *_cells([stage]), stage.note)
    if short:
        table.add_row(f"{len(short)} short stages", *_cells(short), "a rough figure")
    table.add_row("In all", *_cells([*found.stages.values()]), f"{found.memory_gb:.0f} GB is there")
    Console(markup=False, highlight=False).print(table)
    if found.up_to_date:
        print(f"Stages that are up to date: {len(found.up_to_date)}.")


def _cells(stages: list[StagePlan]) -> tuple[str, str]:
    """The time that some stages take together, and their largest peak of memory."""
    timed = [stage for stage in stages if stage.seconds is not None]
    if not timed:
        return "", ""
    least = _duration(sum(stage.least_seconds or 0 for stage in timed))
    most = _duration(sum(stage.seconds or 0 for stage in timed))
    time = most if least == most else f"{least} to {most}"
    memory = f"{max(stage.peak_gb or 0 for stage in timed):.1f} GB"
    if gpu_gb := max(stage.gpu_gb or 0 for stage in timed):
        memory += f", {gpu_gb:.1f} GB on the GPU"
    return time if len(timed) == len(stages) else f"over {least}", memory


def _size(gb: float) -> str:
    return f"{gb:,.1f} GB" if gb >= 1 else f"{gb * 1000:.0f} MB"


def _duration(seconds: float) -> str:
    for unit, length in {"days": 86_400, "h": 3600, "min": 60}.items():
        if seconds >= 2 * length:
            return f"{seconds / length:.{0 if seconds >= 10 * length else 1}f} {unit}"
    return f"{seconds:.0f} s"
