"""Seconds and peak memory of each command, as a user calls it, on small and large inputs.

STUDY is a finished and committed synthetic study, which is copied. TISSUE_DIR holds WSSS4LUAD
fields, from which slides are generated. Needs GNU time, and prints a Markdown table.

With `--beside`, it times only the longest waits, for this code and for another version's. Each
version predicts with its own demo's model, so the rows `small` and `large` bring `demo` with them.
"""

import argparse
import hashlib
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from slides import write_slide
from studies import environment, new_study, reproduce

from lungtmb.pipeline.files import read_json, write_json
from lungtmb.pipeline.sources import CODE_ROOT
from lungtmb.prediction.saved import CHECKSUMS_FILE, DESCRIPTION_FILE
from lungtmb.study.profiles import set_params

SIZES_PX = {"31,600 x 25,300 px": (31_600, 25_300), "100,000 x 80,000 px": (100_000, 80_000)}
CLINICAL = "--age 60 --sex F --stage 2 --smoking never"
ROWS = ["demo", "tables", "small", "large"]
LUNGTMB = "python -c 'from lungtmb.cli.app import main; main()'"  # whichever is on PYTHONPATH
TABLES_ONLY = dict.fromkeys(["inputs.slides", "inputs.slide_list", "inputs.annotations"])
PENALTIES = {"stage_two.inverse_penalties": [0.03, 3]}

Cost = tuple[float, float, float]  # seconds, CPU seconds and peak GB


def cost(folder: Path, command: str, code: Path | str = "") -> Cost:
    variables = environment() | {"PYTHONPATH": str(code), "PYTHONDONTWRITEBYTECODE": ""}
    # GNU time, since a child of this process would inherit its peak memory.
    with tempfile.NamedTemporaryFile("r") as figures:
        timer = ["time", "--format", "%e %U %S %M", "--output", figures.name, *shlex.split(command)]
        subprocess.run(timer, cwd=folder, env=variables, stdout=sys.stderr, check=True)
        seconds, user_s, system_s, peak_kb = map(float, figures.read().split())
    return seconds, user_s + system_s, peak_kb / 1e6


def timed(what: str, folder: Path, command: str) -> None:
    seconds, _, peak_gb = cost(folder, command)
    print(f"| {what} | {seconds:.1f} | {peak_gb:.2f} |", flush=True)


def willing_model(model: Path, copy: Path) -> Path:
    """A synthetic model would refuse real tissue before WS-S1 has run, and so look too quick."""
    shutil.copytree(model, copy)
    write_json(copy / DESCRIPTION_FILE, read_json(copy / DESCRIPTION_FILE) | {"source": "timing"})
    changed = {DESCRIPTION_FILE: hashlib.sha256((copy / DESCRIPTION_FILE).read_bytes()).hexdigest()}
    write_json(copy / CHECKSUMS_FILE, read_json(copy / CHECKSUMS_FILE) | changed)
    return copy


def many_slides(study: Path, count: int) -> None:
    """Fields of bare glass: every stage but the networks handles each of them."""
    inputs = new_study(study, {"inputs.source": "own", "inputs.annotations": None})
    (inputs / "slides").mkdir()
    rng, names = np.random.default_rng(0), [f"case{number}" for number in range(count)]
    for name in names:
        glass = rng.integers(241, 244, (256, 256), np.uint8)
        Image.fromarray(glass).convert("RGB").save(inputs / "slides" / f"{name}.png")
    listed = pd.DataFrame({"slide": names, "case_id": names, "mpp": 1})
    listed.to_csv(inputs / "slide_list.csv", index=False)
    clinical = {"case_id": names, "mutation_count": rng.integers(1, 500, count)}
    clinical |= {"age": rng.integers(40, 90, count), "stage": rng.integers(1, 5, count)}
    clinical |= {"sex": rng.choice(["F", "M"], count)}
    clinical |= {"smoking": rng.choice(["never", "current"], count)}
    pd.DataFrame(clinical).to_csv(inputs / "clinical.csv", index=False)
    reproduce(study)


def waits(
    code: Path, rows: list[str], finished: Path, large: Path, scratch: Path
) -> Iterator[tuple[str, Cost]]:
    """Each chosen row's name and cost, for the version that is checked out in `code`."""
    scratch.mkdir()
    demo, model = scratch / "demo", scratch / "model"
    if set(rows) - {"tables"}:
        cost(scratch, f"{LUNGTMB} init demo --profile demo", code)
        yield "`dvc repro` on the demo", cost(demo, "dvc repro")
        shutil.copytree(demo / "data/model", model)
        set_params(demo, PENALTIES)
        yield "The same after a stage-two parameter", cost(demo, "dvc repro")
    if "tables" in rows:
        cost(scratch, f"{LUNGTMB} init tables --profile demo", code)
        set_params(study := scratch / "tables", {"inputs.source": "own"} | TABLES_ONLY)
        shutil.copy(finished / "data/synthesize/clinical.csv", study / "local/inputs")
        yield "`dvc repro` on the demo's table alone", cost(study, "dvc repro")
        set_params(study, PENALTIES)
        yield "The same after a stage-two parameter", cost(study, "dvc repro")
    cost(scratch, f"python -m compileall -q {code / 'lungtmb'}")  # as installing does
    predict = f"{LUNGTMB} predict {CLINICAL}"
    if "small" in rows:
        small = min(demo.glob("data/synthesize/slides/*"))
        command = f"{predict} {small} --model {model} -o small"
        yield "`lungtmb predict`, one of the demo's slides", cost(scratch, command, code)
    if "large" in rows:
        command = f"{predict} {large} --model {willing_model(model, scratch / 'willing')} -o large"
        yield "`lungtmb predict`, 200 mm²", cost(scratch, command, code)


def beside(other: Path, rows: list[str], finished: Path, tissue_dir: Path, scratch: Path) -> None:
    large = scratch / "slide.svs"
    if "large" in rows:
        write_slide(large, tissue_dir, *max(SIZES_PX.values()), 0.25, "jpeg", 0.4)
    print("| Work | Other: s, CPU s, GB | This: s, CPU s, GB | Share of s | Of CPU s |")
    print("|---|---|---|---|---|")
    versions = {"other": other, "this": CODE_ROOT}
    costs = (waits(code, rows, finished, large, scratch / name) for name, code in versions.items())
    for (what, theirs), (_, ours) in zip(*costs, strict=True):
        figures = [", ".join(f"{value:.1f}" for value in each) for each in (theirs, ours)]
        shares = [f"{ours[kind] / theirs[kind]:.0%}" for kind in (0, 1)]
        print("|", " | ".join([what, *figures, *shares]), "|", flush=True)


def main(finished: Path, tissue_dir: Path, scratch: Path) -> None:
    study = shutil.copytree(finished, scratch / "study", symlinks=True)
    reproduce(study)  # the copies have to be hashed
    small = min(study.glob("data/synthesize/slides/*"))
    print("| Command | Seconds | Peak GB |\n|---|---|---|")
    timed("`lungtmb --help`", scratch, "lungtmb --help")
    timed("`lungtmb init`", scratch, "lungtmb init new")
    for command in ("dvc repro", "lungtmb stale", "lungtmb store"):
        timed(f"`{command}`, up to date", study, command)
    set_params(study, PENALTIES)
    timed("`dvc repro` after a stage-two parameter", study, "dvc repro")
    timed("`lungtmb compare`", study, "lungtmb compare HEAD")
    set_params(study, {"statistics.seed": 1})
    timed("`dvc repro` after a statistics parameter", study, "dvc repro")
    predict = f"lungtmb predict {small} --model data/model -o {scratch / 'small'} {CLINICAL}"
    timed("`lungtmb predict`, one of the study's slides", study, predict)
    timed("The same again", study, predict)
    model = willing_model(study / "data/model", scratch / "model")
    for size, sides in SIZES_PX.items():
        slide = write_slide(scratch / "slide.svs", tissue_dir, *sides, 0.25, "jpeg", 0.4)
        timed(f"`lungtmb inspect`, {size}", scratch, f"lungtmb inspect {slide} -o .")
        predict = f"lungtmb predict {slide} --model {model} -o {sides[0]} {CLINICAL}"
        timed(f"`lungtmb predict`, {size}", scratch, predict)
    for count in (54, 540):
        many_slides(cohort := scratch / f"cohort{count}", count)
        timed(f"`dvc repro`, up to date, {count} slides", cohort, "dvc repro")
        timed(f"`dvc repro --force -s tiles`, {count} slides", cohort, "dvc repro --force -s tiles")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", type=Path)
    parser.add_argument("tissue_dir", type=Path)
    parser.add_argument("--beside", type=Path, help="a checkout of another version")
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=ROWS, help="for --beside")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        inputs = given.study.resolve(), given.tissue_dir, Path(folder)
        if given.beside:
            beside(given.beside.resolve(), given.rows, *inputs)
        else:
            main(*inputs)
