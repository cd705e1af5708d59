"""Follows the TCGA guide to its end against a loopback server, and checks `lungtmb plan`.

The cases' names and clinical values and the pattern masks are real. The slides are generated:
each has the size and format of one of TCGA's, and a little real tissue on much glass. Networks,
windows and batches have the profile's sizes, but train for one step, so no accuracy means anything.
"""

import argparse
import hashlib
import json
import math
import mmap
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Iterator
from itertools import cycle, product
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import tifffile
from PIL import Image
from slides import TILE_PX, write_slide
from studies import environment, profile_parameters

from lungtmb.cohort.splits import split_cases
from lungtmb.cohort.target import Target
from lungtmb.pipeline.files import read_json
from lungtmb.pipeline.sources import CODE_ROOT
from lungtmb.slides.settings import PATCH_MM2
from lungtmb.study.profiles import set_params

sys.path.append(str(CODE_ROOT / "tests"))
from test_fetch_server import Portals

ONE_STEP = {"rounds": 1, "steps_per_round": 1, "normalization_batches": 1}
CUTS = {
    "train_histology.replicas": 1,
    "split.weak_folds": 2,
    **{f"{s}.fit.{k}": v for s in ("train_histology", "train_weak") for k, v in ONE_STEP.items()},
}
# The smoke profile's networks are small enough to keep their steps, on slides a quarter as wide.
SCALES = {"paper": 1, "smoke": 0.25}
CASES_PER_CLASS = 6  # for development: the fewest with which two folds can train
ANNOTATED_FOR_DEVELOPMENT = 5  # the fewest of which one is kept for calibration
MASK_UM, LARGEST_MASK_MM2 = 4, 1.0  # a mask's pixel is taken to be 16 pixels of a 40x scan
# Every slide has this much tissue: two by four tiles of WS-S1, which make a full bag.
TISSUE_CORNER_UM, TISSUE_SHAPE_UM = 2048, (1150, 2048)
FORMATS = [*product((0.25, 0.5), ("jpeg2000", "jpeg"))]
THUMBNAILS, BLANK = ["TCGA-05-4384", "TCGA-05-4390"], "TCGA-05-4244"
SMOKING = {
    "never": "Lifelong Non-Smoker",
    "current": "Current Smoker",
    "former_over_15y": "Current Reformed Smoker for > 15 yrs",
    "former_within_15y": "Current Reformed Smoker for < or = 15 yrs",
}
# Mapping computes margins too: 1.16 times the tissue for an oval, and more for a ragged outline.
FULL_STUDY = {"slides": 540, "tissue_mm2_each": 200, "computed_over_tissue": 1.25}
# Loaded by every Python process of the run, so that the measure is not the product's own.
STAGE_WATCH = """
import atexit, json, resource, sys, time

def record(started=time.perf_counter()):
    own = resource.getrusage(resource.RUSAGE_SELF)
    figures = {"seconds": time.perf_counter() - started, "peak_gb": own.ru_maxrss * 1024 / 1e9}
    figures["cpu_seconds"] = own.ru_utime + own.ru_stime
    print(json.dumps({sys.orig_argv[-1][7:]: figures}), file=open(__file__ + ".log", "a"))

if sys.orig_argv[-1].startswith("stages."):
    atexit.register(record)
"""


def rehearse(data: Path, scratch: Path, profile: str) -> dict[str, object]:
    study, steps = scratch / "luad", {}

    def run(step: str, *command: object, cwd: Path = study, **variables: str) -> str:
        print(f"== {step}", file=sys.stderr, flush=True)
        started = time.monotonic()
        variables = environment() | {"LUNGTMB_ALLOW_CPU": "1"} | variables
        done = subprocess.run(
            list(map(str, command)), cwd=cwd, env=variables, stdout=subprocess.PIPE, text=True
        )
        steps[step] = round(time.monotonic() - started, 1)
        print(done.stdout, file=sys.stderr)
        done.check_returncode()
        return done.stdout

    started = time.monotonic()
    with zipfile.ZipFile(data / "annotations/tcga_luad_pattern_masks.zip") as archive:
        archive.extractall(scratch / "masks")
    masks = sorted((scratch / "masks").rglob("*.png"))
    cases = choose_cases(data, masks)
    files = dict(write_slides(cases, masks, data, scratch / "gdc", SCALES[profile]))
    steps["writing the slides"] = round(time.monotonic() - started, 1)

    run("init", "lungtmb", "init", study, cwd=scratch)
    with stocked(Portals(cases=0), real_cases(data), files) as portals:
        urls = "--gdc-url", portals.url, "--cbioportal-url", f"{portals.url}/api"
        run("fetch", "lungtmb", "fetch", *urls)
    run("profile", "lungtmb", "profile", profile)
    (study / "local/inputs/masks").mkdir()
    for mask in masks:  # of a slide that is here, only the mask that its tissue was laid under
        if mask.name[:12] not in files or mask in set(cases["mask"]):
            (study / "local/inputs/masks" / mask.name).symlink_to(mask)
    set_params(study, {"inputs.annotations": "masks"} | (CUTS if profile == "paper" else {}))

    plan = json.loads(run("plan", "lungtmb", "plan", "--json"))
    (scratch / "sitecustomize.py").write_text(STAGE_WATCH)
    store_gb = size_gb(study / "local/work")
    run("repro", "dvc", "repro", PYTHONPATH=str(scratch))
    case = cases[cases.held_out].iloc[-1]
    values = [f"--{name}={case[name]}" for name in ("age", "sex", "stage", "smoking")]
    options = "--model", "data/model", "-o", scratch / "prediction"
    run("predict", "lungtmb", "predict", files[case.case_id], *values, *options)

    lines = (scratch / "sitecustomize.py.log").read_text().splitlines()
    measured = {name: each for line in lines for name, each in json.loads(line).items()}
    fitted = read_json(study / "data/stage_two/models.json")["primary"]["models"]
    return {
        "data": "generated slides of real tissue; real masks, names and clinical values",
        "profile": profile,
        "device": plan["device"],
        "slides": plan["slides"] | {"served": len(files)},
        "excluded": pd.read_csv(study / "data/cohort/slides.csv").excluded.dropna().tolist(),
        "regressions": {
            "planned": sorted(name for name, why in plan["regressions"].items() if not why),
            "fitted": sorted(fitted),
        },
        "report_bytes": (study / "data/report/report.html").stat().st_size,
        "prediction": sorted(path.name for path in (scratch / "prediction").iterdir()),
        "seconds": steps,
        "stages": compared(plan["stages"], measured),
        "disk_gb": {
            "planned": plan["disk_needed_gb"],
            "store_grew_by": round(size_gb(study / "local/work") - store_gb, 3),
            "unpacked": round(size_gb(study / "local/work/pixels"), 3),
        },
        "full_study": full_study(plan, measured) if profile == "paper" else None,
    }


def compared(planned: dict[str, dict], measured: dict[str, dict]) -> dict[str, dict]:
    """For each stage and for all: each figure as planned and as measured, and their ratio."""
    totals = {"seconds": sum, "cpu_seconds": sum, "peak_gb": max}
    planned, measured = (
        stages
        | {"all": {key: join(s[key] or 0 for s in stages.values()) for key, join in totals.items()}}
        for stages in (planned, measured)
    )
    return {
        name: {"basis": planned[name].get("basis")}
        | {
            key: {
                "planned": round(planned[name][key], 2),
                "measured": round(real[key], 2),
                "ratio": round(planned[name][key] / real[key], 2),
            }
            for key in totals
        }
        for name, real in measured.items()
    }


def full_study(plan: dict, measured: dict[str, dict]) -> dict[str, object]:
    """Hours on this device, from the plan's rates, each corrected by how far its stage was off."""
    paper, cut = profile_parameters("paper"), profile_parameters("paper", CUTS)
    histology, weak, members = paper.train_histology, paper.train_weak, paper.split.weak_folds + 1
    mm2 = FULL_STUDY["slides"] * FULL_STUDY["tissue_mm2_each"]
    block_mm2 = paper.map_slides.block_cells**2 * PATCH_MM2
    blocks = mm2 * FULL_STUDY["computed_over_tissue"] / block_mm2
    tiles = mm2 / (weak.network.tile_px / 1000) ** 2
    amounts = {
        "tiles.seconds_per_mm2": mm2,
        "train_histology.seconds_per_step": histology.replicas
        * histology.fit.rounds
        * histology.fit.steps_per_round,
        "map_slides.seconds_per_block": blocks * histology.replicas / cut.train_histology.replicas,
        "train_weak.seconds_per_step": members * weak.fit.rounds * weak.fit.steps_per_round,
        "score_weak.seconds_per_tile": tiles * members / (cut.split.weak_folds + 1),
    }
    hours = {}
    for rate, amount in amounts.items():
        stage = rate.split(".")[0]
        correction = measured[stage]["seconds"] / plan["stages"][stage]["seconds"]
        hours[stage] = round(plan["rates"][rate] * correction * amount / 3600, 1)
    assumptions = [
        "every network runs all its rounds; validation and the short stages are left out",
        "decoding costs as much a pixel as on these slides, which are mostly glass",
    ]
    return {"hours": hours, "assumed": FULL_STUDY, "assumptions": assumptions}


def real_cases(data: Path) -> pd.DataFrame:
    """TCGA-LUAD's cases that have all their values and a slide DX1, with that file's name."""
    cases = pd.read_csv(data / "tables/expected_cases.csv", dtype={"site": str}).dropna()
    names = pd.read_csv(data / "tables/gdc_manifest_luad_dx.txt", sep="\t").filename
    first = {name[:12]: name for name in names if "-01Z-00-DX1." in name}
    cases = cases.assign(file_name=cases.case_id.map(first)).dropna()
    return cases[cases.smoking.isin(SMOKING)].astype({"age": int, "stage": int})


def choose_cases(data: Path, masks: list[Path]) -> pd.DataFrame:
    """The fewest cases with which every model runs. Some have a small `mask` of one pattern."""
    paper, cases = profile_parameters("paper"), real_cases(data)
    cases = cases[~cases.case_id.isin([*THUMBNAILS, BLANK])]
    cases = cases.assign(source="tcga", split=None, excluded=None, burden=cases.mutation_count)
    target = Target(paper.thresholds.primary)
    cases = split_cases(cases, {}, "tcga", paper.split, target)
    small, held_out = {}, dict(zip(cases.case_id, cases.held_out, strict=True))
    wanted = {False: ANNOTATED_FOR_DEVELOPMENT, True: 1}
    for mask in sorted(masks, key=lambda mask: math.prod(Image.open(mask).size)):
        side = held_out.get(case := mask.name[:12])
        # Without normal tissue, even a network that has learnt nothing finds enough tumour.
        is_wanted = wanted.get(side) and case not in small and "Normal" not in mask.name
        if is_wanted and marked(mask).sum() * MASK_UM**2 < LARGEST_MASK_MM2 * 1e6:
            small[case] = mask
            wanted[side] -= 1
    cases = cases.assign(high=target.is_high(cases), mask=cases.case_id.map(small))
    has_mask, development = cases["mask"].notna(), ~cases.held_out
    plain = cases[~cases.case_id.isin(mask.name[:12] for mask in masks)]
    plain = plain.sample(frac=1, random_state=0)
    learnt = pd.concat([cases[has_mask & development], plain[~plain.held_out]])
    tested = cases[has_mask & ~development], plain[plain.held_out].groupby("high").head(1)
    return pd.concat([learnt.groupby("high").head(CASES_PER_CLASS), *tested])


def marked(mask: Path) -> np.ndarray:
    return cv2.imread(str(mask), cv2.IMREAD_GRAYSCALE) > 127


def write_slides(
    cases: pd.DataFrame, masks: list[Path], data: Path, folder: Path, scale: float
) -> Iterator[tuple[str, Path]]:
    """Each case with its file. Two more have only a thumbnail, and one has bare glass."""
    folder.mkdir()
    names, fields = real_cases(data).set_index("case_id").file_name, data / "wsss4luad"
    sizes = iter(dict.fromkeys(Image.open(mask).size for mask in masks))  # of real slides
    wanted = [*zip(cases.case_id, cases["mask"], strict=True), (BLANK, None)]
    for (case, mask), (mpp, codec) in zip(wanted, cycle(FORMATS), strict=False):
        size = Image.open(mask).size if isinstance(mask, Path) else next(sizes)
        width, height = (round(side * MASK_UM * scale / mpp) for side in size)
        tissue = np.zeros((math.ceil(height / TILE_PX), math.ceil(width / TILE_PX)), bool)
        if isinstance(mask, Path):
            tissue |= (
                cv2.resize(
                    marked(mask).astype("f4"), tissue.shape[::-1], None, 0, 0, cv2.INTER_AREA
                )
                > 0
            )
        start, *ends = (
            (TISSUE_CORNER_UM + um) * scale / (TILE_PX * mpp) for um in (0, *TISSUE_SHAPE_UM)
        )
        tissue[math.ceil(start) : int(ends[0]), math.ceil(start) : int(ends[1])] = case != BLANK
        yield case, write_slide(folder / names[case], fields, width, height, mpp, codec, 1, tissue)
    pictures = sorted(fields.glob("**/img/*.png"))
    for case, picture, stated in zip(THUMBNAILS, pictures, ["", "|MPP = 0.2325"], strict=False):
        pixels = np.asarray(Image.open(picture).convert("RGB").resize((2500, 1900)))
        options = {"tile": (TILE_PX, TILE_PX), "compression": "jpeg", "metadata": None}
        description = f"Aperio Image Library\n2500x1900{stated}"
        tifffile.imwrite(folder / names[case], pixels, description=description, **options)
        yield case, folder / names[case]


def stocked(portals: Portals, cases: pd.DataFrame, files: dict[str, Path]) -> Portals:
    """The stand-in for the GDC and cBioPortal, with these cases' values and slides."""
    portals.files.clear()
    for case in cases[cases.case_id.isin(files)].itertuples():
        stage = f"Stage {['I', 'II', 'III', 'IV'][case.stage - 1]}"
        portals.cases.append(
            {
                "submitter_id": case.case_id,
                "demographic": {"age_at_index": case.age, "sex_at_birth": case.sex},
                "diagnoses": [
                    {"diagnosis_is_primary_disease": True, "ajcc_pathologic_stage": stage}
                ],
                "exposures": [{"tobacco_smoking_status": SMOKING[case.smoking]}],
            }
        )
        values = {"AGE": case.age, "SEX": case.sex, "AJCC_PATHOLOGIC_TUMOR_STAGE": stage}
        for name, value in values.items():
            portals.atlas["PATIENT", name].append({"patientId": case.case_id, "value": str(value)})
        count = {"sampleId": f"{case.case_id}-01", "value": f"{case.mutation_count:.0f}"}
        portals.atlas["SAMPLE", "MUTATION_COUNT"].append({"patientId": case.case_id} | count)
        with files[case.case_id].open("rb") as file:
            body = portals.bodies[case.case_id] = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
        listed = {"file_id": case.case_id, "file_name": case.file_name, "file_size": len(body)}
        portals.files.append(listed | {"md5sum": hashlib.md5(body).hexdigest()})
    return portals


def size_gb(folder: Path) -> float:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) / 1e9


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="with annotations/, tables/ and wsss4luad/")
    parser.add_argument("--profile", choices=SCALES, default="paper")
    parser.add_argument("--keep", type=Path, help="a new folder in which to leave the study")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        folder = (arguments.keep or Path(temporary)).resolve()
        folder.mkdir(exist_ok=True)
        print(json.dumps(rehearse(arguments.data.resolve(), folder, arguments.profile)))
