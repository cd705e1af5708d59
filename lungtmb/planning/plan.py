"""Works out a study's plan: what will run, and the time, memory and disk that it will take.

Stage by stage, it asks whether DVC will run it, and runs it in a scratch copy with the costly
work deferred. What the work store turns out to lack is estimated from a trial.
"""

import shutil
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
from distributed.system import MEMORY_LIMIT

from lungtmb.cohort.inventory import SUFFIXES, parts_of
from lungtmb.encoders.study import CHECKED_KIND
from lungtmb.errors import LungtmbError
from lungtmb.models.embeddings.model import ENCODERS_STAGE
from lungtmb.models.histology.borrowed import Borrowed
from lungtmb.models.histology.model import LungCnnHisto
from lungtmb.models.registry import added_models, image_models, weakly_supervised_models
from lungtmb.pipeline.checksums import remembered_md5s
from lungtmb.pipeline.files import read_json, write_json
from lungtmb.pipeline.frames import read_frame, write_frame
from lungtmb.pipeline.locations import inputs_folder, output_folder, work_folder
from lungtmb.pipeline.params import PARAMS_FILE, parse, read_yaml
from lungtmb.pipeline.stage import STATUS_FILE, why_not_run
from lungtmb.planning import slides
from lungtmb.planning.costs import GB, Cost, run_apart, timed
from lungtmb.planning.estimates import Estimates, stage_plan
from lungtmb.planning.models import regressions, why_too_few
from lungtmb.planning.rehearsal import Attempt, Rehearsal, rehearsing
from lungtmb.planning.result import Plan, StagePlan
from lungtmb.slides.settings import PATCH_MM2
from lungtmb.study.parameters import Parameters

MOST_CHECKSUMMED_BYTES = 2e9
WORTH_REPEATING_CPU_SECONDS = 3
# These are run to their end. Each may do these kinds of work, which the real run then finds done.
FIRST_STAGES = {
    "check": (),
    "borrow": (),
    "synthesize": ("synthetic",),
    "inventory": (CHECKED_KIND,),
    "cohort": ("labels", "embeddings"),
    "validate": (),
    "split": (),
}
# These run networks. Each can be tried only with the true output of the stage named beside it.
NETWORK_STAGES = {
    **dict.fromkeys(["encode", "train_histology", "train_weak", "train_attention"], "split"),
    **dict.fromkeys([ENCODERS_STAGE, "added_models"], "split"),
    **dict.fromkeys(["cross_validate", "search_histology", "search_weak", "titration"], "split"),
    "calibrate": "train_histology",
    "map_slides": "calibrate",
    "score_weak": "train_weak",
}


def plan_study() -> Plan:
    """The plan of the study in the working directory. Progress goes to standard error."""
    params, plan = parse(Parameters, read_yaml(PARAMS_FILE)), Plan(memory_gb=MEMORY_LIMIT / GB)
    with rehearsing() as rehearsal:
        _Planner(rehearsal, params, plan).run()
        work_folder().mkdir(parents=True, exist_ok=True)
        plan.disk_free_gb = shutil.disk_usage(work_folder()).free / GB
    plan.problems += why_it_will_not_fit(plan)
    return plan


def why_it_will_not_fit(plan: Plan) -> list[str]:
    """A sentence for the disk, if it is too small, and for each stage that needs more memory."""
    problems = [
        f"`{name}` needs about {stage.peak_gb:.1f} GB of memory, and this machine allows "
        f"{plan.memory_gb:.1f} GB."
        for name, stage in plan.stages.items()
        if stage.peak_gb and stage.peak_gb > plan.memory_gb
    ]
    if (needed_gb := sum(plan.disk_needed_gb.values())) > plan.disk_free_gb:
        problems.append(
            f"The run needs about {needed_gb:.1f} GB of disk, and {plan.disk_free_gb:.1f} GB is "
            "free. Make room, or set LUNGTMB_WORK to a folder on a larger disk."
        )
    return problems


class _Planner:
    """Fills a plan, stage by stage."""

    def __init__(self, rehearsal: Rehearsal, params: Parameters, plan: Plan) -> None:
        self.rehearsal, self.params, self.plan = rehearsal, params, plan
        self.slides = pd.DataFrame(columns=["case_id", "unusable"])
        self.estimates = Estimates(params, self.slides, plan)
        self.short_stages: list[Attempt] = []  # as measured, to stand for those that are not
        self.unread_slides: list[Path] = []

    def run(self) -> None:
        rehearsal, plan = self.rehearsal, self.plan
        try:
            for name in rehearsal.stages:
                if not rehearsal.is_to_do(name):
                    rehearsal.keep(name)
                    plan.up_to_date.append(name)
                elif name in FIRST_STAGES:
                    self._first_stage(name)
                elif name == "tiles":
                    self._tiles()
                elif name in NETWORK_STAGES:
                    self._network_stage(name)
                else:
                    self._short_stage(name)
                if name == "borrow":
                    self._take_borrowed_sizes()
                if name == "tiles":
                    self._size_up_slides()
        except LungtmbError as error:
            plan.problems.append(f"The run will stop at `{name}`:\n{error}")
            return
        models = image_models(self.params.encoders)
        plan.image_models = {name: why_not_run(each.trained_in) for name, each in models.items()}
        plan.regressions = regressions(self.params, plan.image_models, self.slides)

    def _attempt(self, name: str, *allowed: str) -> Attempt:
        print(f"Trying {name}", file=sys.stderr)
        return self.rehearsal.attempt(name, *allowed)

    def _first_stage(self, name: str) -> None:
        if name == "inventory":  # which stays as it is on a machine without the inputs
            self.rehearsal.keep(name)
        attempt = self._attempt(name, *FIRST_STAGES[name])
        if name == "inventory":
            self._checksum_all_but_large_slides()
            attempt = self._attempt(name, *FIRST_STAGES[name])
        elif FIRST_STAGES[name] and attempt.cost[1] > WORTH_REPEATING_CPU_SECONDS:
            shutil.rmtree(output_folder(name))
            attempt = self._attempt(name)  # with the store filled, as the run will find it
        self.short_stages.append(attempt)
        self.plan.stages[name] = stage_plan(attempt.cost, attempt.peak_gb)

    def _take_borrowed_sizes(self) -> None:
        """A network that is borrowed unchanged maps at its own size, not that of the parameters."""
        borrowed = Borrowed.recorded_in(lent := output_folder("borrow"))
        if borrowed and not borrowed.trained_further:
            built = LungCnnHisto.read_architecture(lent)
            sizes = {"network": built.network, "replicas": built.members}
            settings = self.params.train_histology.model_copy(update=sizes)
            self.params = self.params.model_copy(update={"train_histology": settings})

    def _checksum_all_but_large_slides(self) -> None:
        root, folder = inputs_folder(self.params.inputs.source), output_folder("inventory")
        files = {
            kind: [root / path for path in read_json(folder / f"{kind}.json")]
            for kind in ["tables", *SUFFIXES]
        }
        if slides.unread_bytes(files["slides"]) > MOST_CHECKSUMMED_BYTES:
            self.unread_slides = files.pop("slides")
        parts = [part for paths in files.values() for path in paths for part in parts_of(path)]
        remembered_md5s(list(filter(Path.exists, parts)))

    def _tiles(self) -> None:
        """Runs the stage on a sample, and then again, to tell decoding from drawing."""
        rows, table = slides.split_rows("slides"), output_folder("split") / "slides.csv"
        if rows.empty:
            attempt = self._attempt("tiles")
            self.plan.stages["tiles"] = stage_plan(attempt.cost, attempt.peak_gb)
            return
        sample = slides.sample_to_decode(self.params)
        self._checksum(sample)
        rows = slides.split_rows("slides")
        write_frame(table, rows[rows.slide_id.isin(sample)])
        new = sorted({*sample} - {*slides.stored_slides(rows, self.params)})
        first = self._attempt("tiles", "tiles")
        again = self._attempt("tiles") if new else first
        write_frame(table, rows)
        if len(sample) < len(rows):
            self.rehearsal.assume_run("tiles")
        sized = self._size_up_slides()
        start = np.minimum(min(self.short_stages, key=lambda each: each.cost[1]).cost, again.cost)
        drawing = start + (again.cost - start) * len(rows) / len(sample)
        self.plan.stages["tiles"] = stage_plan(drawing, first.peak_gb)
        if (waiting := sized[~sized.stored]).empty:
            return
        pixel = (first.cost - again.cost).clip(0) / sized.read_px[new].sum()
        self.plan.rates["tiles.seconds_per_mm2"] = pixel[0] * 1000**2
        annotations = read_frame(output_folder("cohort") / "annotations.csv")
        early = waiting.index.isin(annotations.slide_id)  # `cohort` checks these against the tissue
        self._add("cohort", pixel * waiting.read_px[early].sum(), first.peak_gb * early.any())
        self._add("tiles", pixel * waiting.read_px[~early].sum())
        self.plan.stages["tiles"].note = f"{len(waiting)} slides to decode"
        decoded = slides.stored_slides(rows[rows.slide_id.isin(new)], self.params).values()
        size_bytes = sum(file.stat().st_size for each in decoded for file in each.folder.iterdir())
        share = waiting.read_px.sum() / sized.read_px[new].sum()
        self.plan.disk_needed_gb["tiles"] = size_bytes * share / GB

    def _checksum(self, sample: list[str]) -> None:
        """Reads the sample, and from that estimates the checksums of the other slides."""
        before = slides.unread_bytes(self.unread_slides)
        with timed() as cost:
            slides.settle_checksums(sample, self.params)
        if before > (left := slides.unread_bytes(self.unread_slides)) > 0:
            self._add("inventory", cost * left / (before - left))
            self.plan.stages["inventory"].note = f"{left / GB:.1f} GB to checksum"

    def _add(self, name: str, cost: Cost, peak_gb: float = 0) -> None:
        known = self.plan.stages.get(name, StagePlan())
        cost = cost + np.array([known.seconds or 0, known.cpu_seconds or 0])
        self.plan.stages[name] = stage_plan(cost, max(peak_gb, known.peak_gb or 0))

    def _size_up_slides(self) -> pd.DataFrame:
        if self.slides.empty and not slides.split_rows("slides").empty:
            print("Looking at the slides", file=sys.stderr)
            sized = self.slides = run_apart(slides.size_up, self.params).result
            self.estimates = Estimates(self.params, sized, self.plan)
            self.plan.slides = {
                "count": len(sized),
                "gb": float(sized.bytes.sum() / GB),
                "tissue_mm2": float(sized.tissue_patches.sum() * PATCH_MM2),
                "seen": int(sized.seen.sum()),
                "decoded": int(sized.stored.sum()),
                "unusable": int(sized.unusable.count()),
            }
        return self.slides

    def _network_stage(self, name: str) -> None:
        rehearsal, lacking = self.rehearsal, Counter[str]()
        models = weakly_supervised_models(self.params.encoders).values()
        if self._can_try(name):
            cost, peak_gb, lacking = self._attempt(name, "labels")
            if lacking["tiles"] and "tiles" in self.plan.up_to_date:  # the store was emptied
                self.plan.up_to_date.remove("tiles")
                shutil.rmtree(output_folder("tiles"))
                self.slides = self.slides.head(0)
                self._tiles()
            # A model lacks tiles before it can count its cases, so the plan counts them instead.
            own = [model for model in models if model.trained_in == name]
            if own and lacking["tiles"] and (why := why_too_few(own[0], self.params, self.slides)):
                rehearsal.assume_run(name, not_run=why)
                lacking.clear()
            if not lacking:
                self.plan.stages[name] = stage_plan(cost, peak_gb, note=_not_run_note(name))
                return
        rehearsal.assume_run(name)
        for model in (each for each in models if each.trained_in.startswith(f"{name}/")):
            if not (output_folder(model.trained_in) / STATUS_FILE).exists():
                why = why_too_few(model, self.params, self.slides) if lacking["tiles"] else None
                write_json(output_folder(model.trained_in) / STATUS_FILE, {"not_run": why})
        print(f"Timing {name}", file=sys.stderr)
        self.plan.stages[name] = self.estimates.of(name, lacking)

    def _can_try(self, name: str) -> bool:
        needed, added = [NETWORK_STAGES[name]], name == "added_models" and added_models()
        nested = name == "cross_validate" and self.params.stage_two.nested.repeats != 0
        if added or nested or name == ENCODERS_STAGE:
            needed.append("encode")
        return all(self.rehearsal.is_known(each) or why_not_run(each) for each in needed)

    def _short_stage(self, name: str) -> None:
        self.rehearsal.assume_run(name)
        cost = np.mean([each.cost for each in self.short_stages], axis=0)
        peak_gb = max(each.peak_gb for each in self.short_stages)
        self.plan.stages[name] = stage_plan(cost, peak_gb, basis="assumed")
        if last := self.rehearsal.last_run.get(name):
            seconds, peak_gb = last["seconds"], last["peak_gb"]
            self.plan.stages[name] = StagePlan("last run", seconds, seconds, None, peak_gb)


def _not_run_note(stage: str) -> str | None:
    return f"not run: {reason}" if (reason := why_not_run(stage)) else None
