"""Scales the trials up to the stages that train or run networks."""

from collections import Counter
from typing import Any

import pandas as pd

from lungtmb.encoders.study import read_computed
from lungtmb.errors import LungtmbError
from lungtmb.learning.device import describe_device, why_no_gpu
from lungtmb.learning.startup import start_tensorflow
from lungtmb.models.embeddings.model import ENCODERS_STAGE, EmbeddingsModel
from lungtmb.models.histology.model import LungCnnHisto
from lungtmb.models.ws_s1.model import WsS1
from lungtmb.pipeline.locations import output_folder
from lungtmb.pipeline.stage import why_not_run
from lungtmb.planning.costs import GB, Cost, Measured, run_apart
from lungtmb.planning.result import Plan, StagePlan
from lungtmb.study.parameters import Parameters

COPIES_OF_WEIGHTS = 4  # in the store, the stage's folder, the saved model and DVC's cache


def stage_plan(cost: Cost, peak_gb: float, **others: Any) -> StagePlan:
    """An estimate from what was measured on this machine."""
    seconds, cpu_seconds = cost.round(1).tolist()
    figures = {"seconds": seconds, "cpu_seconds": cpu_seconds, "peak_gb": round(peak_gb, 2)}
    return StagePlan(**{"basis": "measured", "least_seconds": seconds} | figures | others)


def share_to_do(lacking: Counter[str], kind: str, items: int) -> float:
    """The share of a stage's slides or cases without a result; all, if the stage was not tried.

    One that is not yet decoded stops at its tiles, before it asks for its result.
    """
    return min((lacking[kind] + lacking["tiles"]) / items, 1) if lacking else 1


class Estimates:
    """Estimates by stage. It adds the device, the rates and the disk that they need to `plan`."""

    def __init__(self, params: Parameters, slides: pd.DataFrame, plan: Plan) -> None:
        self._params, self._slides, self._plan = params, slides, plan
        self._trials: dict[str, Measured[dict[str, Any]] | None] = {}

    def of(self, stage: str, lacking: Counter[str]) -> StagePlan:
        """A stage's estimate. `lacking` counts the store's missing entries, if that is known."""
        try:
            estimate = self._of(stage, lacking)
        except _FailedTrialError:
            estimate = StagePlan(note="not timed: see below")
        self._plan.device = self._plan.device or run_apart(_device).result  # if no trial has told
        return estimate

    def _of(self, stage: str, lacking: Counter[str]) -> StagePlan:
        params, slides = self._params, self._slides
        folds, search = params.split.weak_folds, params.search
        match stage:
            case "train_histology":
                replicas = lacking[LungCnnHisto.name] or params.train_histology.replicas
                return self._training(stage, replicas)
            case "train_weak":
                return self._training(stage, lacking[WsS1.name] or folds + 1)
            case "train_attention":
                return self._training(stage, min(lacking[EmbeddingsModel.name], folds + 1))
            case "encode":
                return self._encoding(lacking)
            case "encoder_models":
                every = len(params.encoders) * (folds + 1)
                members = min(lacking[EmbeddingsModel.name], every) if lacking else every
                return self._training(stage, members)
            case "calibrate" | "map_slides":
                self._require("train_histology")
                figures, start, peak_gb = self._trial("map_slides")
                pixels = figures["histo_calibration"]
                if stage == "map_slides":
                    share = share_to_do(lacking, "maps", len(slides))
                    pixels = figures["histo_test"] + share * slides.block_px.sum()
                    self._plan.rates["map_slides.seconds_per_block"] = figures["block"][0]
                cost = start + figures["once"] + pixels * figures["pixel"]
                return stage_plan(cost, peak_gb, gpu_gb=figures.get("gpu_gb"))
            case "score_weak":
                self._require("train_weak")
                figures, start, peak_gb = self._trial(stage)
                self._plan.rates["score_weak.seconds_per_tile"] = figures["tile"][0]
                share = share_to_do(lacking, "tile_scores", slides.case_id.nunique())
                cost = start + figures["once"] + share * figures["all"]
                return stage_plan(cost, peak_gb, gpu_gb=figures.get("gpu_gb"))
            case "cross_validate":
                return self._nested()
            case "search_histology":
                return self._further("train_histology", (1 + len(search.histology)) * search.folds)
            case "search_weak":
                return self._further("train_weak", (1 + len(search.weak)) * search.folds)
            case "titration":
                return self._further(
                    "train_weak", len({*params.titration.shares} - {1}) * (folds + 1)
                )
        return StagePlan(note="not timed: the plan cannot try a model that was added")

    def _encoding(self, lacking: Counter[str]) -> StagePlan:
        """The networks' own time, since threads read the tiles meanwhile."""
        figures, start, peak_gb = self._trial("encode")
        wanted = len(self._slides) * len(read_computed(output_folder("inventory")))
        share = share_to_do(lacking, "encoded", wanted)
        self._plan.disk_needed_gb["embeddings"] = share * figures["bytes"] / GB
        self._plan.rates |= {f"encode.{n}.seconds_per_tile": s for n, s in figures["rates"].items()}
        note = f"about {share * figures['tiles']:,.0f} tiles to encode; reading them is on top"
        cost = start + figures["once"] + share * figures["all"]
        return stage_plan(cost, peak_gb, note=note, gpu_gb=figures.get("gpu_gb"))

    def _training(self, stage: str, members: int) -> StagePlan:
        figures, start, peak_gb = self._trial(stage)
        disk = self._plan.disk_needed_gb
        weights_gb = members * COPIES_OF_WEIGHTS * figures["weights_bytes"] / GB
        disk["networks"] = disk.get("networks", 0) + weights_gb
        if "unpacked_bytes" in figures:
            disk["unpacked training pixels"] = figures["unpacked_bytes"] / GB
        note = f"{members} to train"
        if "step" in figures:
            self._plan.rates[f"{stage}.seconds_per_step"] = figures["step"][0]
            note += f", {figures['step'][0]:.2g} s a step"
        if stage == "train_histology" and self._params.train_histology.network.probe:
            note += "; the probe comes on top, here and in the maps"
        fixed = start + figures.get("once", 0) + figures.get("all", 0)
        least = fixed + members * figures.get("least_member", figures["member"])
        others = {"least_seconds": round(float(least[0]), 1), "gpu_gb": figures.get("gpu_gb")}
        return stage_plan(fixed + members * figures["member"], peak_gb, note=note, **others)

    def _further(self, trial: str, members: int) -> StagePlan:
        estimate = self._training(trial, members)
        estimate.note = f"{members} to train, each taken to cost as in {trial}; scoring is on top"
        return estimate

    def _nested(self) -> StagePlan:
        nested = self._params.stage_two.nested
        members = (nested.repeats or 1) * nested.folds * (nested.folds + 1) // 2
        if nested.retrain_ws_s1 and not why_not_run(WsS1.trained_in):
            return self._further(WsS1.trained_in, members)  # beside which the others are quick
        has_folder = not why_not_run(EmbeddingsModel.trained_in)
        if encoders := len(self._params.encoders) + has_folder:
            trial = EmbeddingsModel.trained_in if has_folder else ENCODERS_STAGE
            return self._further(trial, encoders * members)
        return StagePlan(note="not timed")

    def _require(self, trial: str) -> None:
        if self._trials.get(trial, True) is None:
            raise _FailedTrialError

    def _trial(self, name: str) -> Measured[dict[str, Any]]:
        """Each trial runs once, and a failed one is a problem of the plan."""
        if name not in self._trials:
            try:
                self._trials[name] = done = run_apart(_trial, name, self._params, self._slides)
                self._plan.device = done.result["device"]
            except LungtmbError as error:
                self._trials[name] = None
                self._plan.problems.append(f"The trial of `{name}` stopped. {error}")
        if (measured := self._trials[name]) is None:
            raise _FailedTrialError
        return measured


class _FailedTrialError(Exception):
    """A trial that this estimate needs has failed, which the plan already reports."""


def _device() -> str:
    reason = why_no_gpu()
    return describe_device() + (f". No GPU was found: {reason}" if reason else "")


def _trial(name: str, params: Parameters, slides: pd.DataFrame) -> dict[str, Any]:
    start_tensorflow()
    from lungtmb.planning.trials import run_trial

    return run_trial(name, params, slides) | {"device": _device()}
