"""Times reading at 1 µm/px beside OpenSlide, fastslide and LazySlide, and then the tile store.

    python -m venv PEERS && PEERS/bin/pip install -r benchmarks/peers.txt
    python benchmarks/reading.py WSSS4LUAD_DIR PEERS/bin/python

The slides are generated from real tissue, one at a time, in up to 2 GB of the temporary folder.
Readers take turns on the same cores and places, with the file in the page cache. To repeat one row
quickly, add `--only "JPEG 40x" --keep SLIDES_DIR`.
"""

import argparse
import itertools
import json
import multiprocessing
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import peers
from slides import write_slide

from lungtmb.slides.reading.reader import SlideFile
from lungtmb.slides.settings import PATCH_MM2, TileSettings
from lungtmb.slides.tiles import TiledSlide, tile_slide

CODECS = {"JPEG": "jpeg", "JPEG 2000": "jpeg2000"}
SCALES = {"40x": 0.2527, "20x": 0.5016}
SIZES_PX = {"small": (31_600, 25_300), "large": (100_000, 80_000)}  # tenfold in area
TISSUE_SHARE = 0.25
SQUARE_UM = 2048  # in the middle of the slide, where all is tissue
ROUNDS = {"JPEG": 5, "JPEG 2000": 1}  # the best counts
PEERS = [name for name in peers.READERS if name != "lungtmb"]
CLOCKS = {"rate": "Mpx per CPU second", "wall_rate": "Mpx a second, with one read at a time,"}
MOST_DIFFERENCE = 4  # grey levels between thumbnails; peers round places to whole pixels
STORE = TileSettings(size_px=512, jpeg_quality=95)  # the paper profile's


def patterns(x: int, y: int) -> dict[str, list[tuple[int, int, int]]]:
    """Places to read in the square whose corner is given."""

    def grid(side: int, step: int) -> list[tuple[int, int, int]]:
        steps = range(0, SQUARE_UM, step)
        return [(x + right, y + down, side) for down in steps for right in steps]

    return {
        "2048 px": grid(2048, 2048),
        "512 px, adjacent": grid(512, 512),
        "256 px, apart": grid(256, 768),
    }


def start_workers(peers_python: Path, release: Path | None) -> dict[str, tuple[str, Any]]:
    """By the name of its column, each reader and the process that runs it."""

    def worker(python: str | Path, **variables: str) -> Any:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        return subprocess.Popen([python, peers.__file__], env=os.environ | variables, **pipes)

    workers = {"lungtmb": ("lungtmb", worker(sys.executable))}
    if release:
        workers[release.name] = "lungtmb", worker(sys.executable, PYTHONPATH=str(release))
    return workers | {name: (name, worker(peers_python)) for name in PEERS}


def side_by_side(
    workers: dict[str, tuple[str, Any]], path: Path, places: list, rounds: int
) -> dict[str, dict[str, float]]:
    """The best rate of each reader, by each of `CLOCKS`."""
    rates, thumbnails = {clock: dict.fromkeys(workers, 0.0) for clock in CLOCKS}, {}
    for _, (name, (reader, worker)) in itertools.product(range(rounds), workers.items()):
        print(json.dumps([reader, str(path), places]), file=worker.stdin, flush=True)
        result = json.loads(worker.stdout.readline() or sys.exit(f"{name} failed"))
        for clock, best in rates.items():
            best[name] = max(best[name], result[clock])
        thumbnails[name] = np.array(result["thumbnail"])
        if abs(thumbnails[name] - thumbnails["lungtmb"]).mean() > MOST_DIFFERENCE:
            sys.exit(f"{name} and lungtmb read different pictures from {path.name}")
    return rates


def in_new_process(function: Callable[..., Any], *arguments: object) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def tiling(path: Path, mpp: float, store: Path) -> tuple[TiledSlide, list[str]]:
    started_s, started_cpu_s = time.perf_counter(), time.process_time()
    slide = tile_slide(SlideFile(path, path.name, mpp), STORE, store)
    wall_s, cpu_s = time.perf_counter() - started_s, time.process_time() - started_cpu_s
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    peak_mb = peak / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
    tissue_mm2 = slide.tissue_patches * PATCH_MM2
    store_mb = sum(file.stat().st_size for file in slide.folder.iterdir()) / 1e6
    figures = [f"{slide.width * slide.height / 1e6:.0f}", f"{tissue_mm2:.0f}", f"{wall_s:.1f}"]
    figures += [f"{tissue_mm2 / cpu_s:.1f}", f"{peak_mb:.0f}", f"{store_mb / tissue_mm2:.2f}"]
    return slide, figures


def from_the_store(slides: list[tuple[TiledSlide, dict[str, list]]]) -> list[dict[str, float]]:
    """Through the function that mapping reads with."""
    from lungtmb.learning.startup import start_tensorflow

    start_tensorflow()
    from lungtmb.learning.windows import read_block

    def rate(slide: TiledSlide, places: list) -> float:
        def read(x: int, y: int, side: int) -> np.ndarray:
            return read_block(slide, (y, x), (side, side))

        return peers.timed(read, places * 4)["rate"]  # it keeps nothing between reads

    return [{name: rate(slide, at) for name, at in reads.items()} for slide, reads in slides]


def print_table(title: str, header: list[str], rows: list[list[str]]) -> None:
    print(f"\n{title}\n")
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(row)} |")


def main(
    tissue_dir: Path,
    peers_python: Path,
    only: str,
    keep: Path | None,
    release: Path | None,
    folder: Path,
) -> None:
    workers, reading = start_workers(peers_python, release), {clock: [] for clock in CLOCKS}
    tilings, stored, fastest_peer = [], {}, {}
    for codec, scale, size in itertools.product(CODECS, SCALES, SIZES_PX):
        name, mpp, sides = f"{codec} {scale}, {size}", SCALES[scale], SIZES_PX[size]
        if not name.startswith(only):
            continue
        if not (path := (keep or folder) / f"{name}.svs").exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            write_slide(path, tissue_dir, *sides, mpp, CODECS[codec], TISSUE_SHARE)
        reads = patterns(*(round(side * mpp - SQUARE_UM) // 2 for side in sides))
        for pattern, places in reads.items():
            for clock, rates in side_by_side(workers, path, places, ROUNDS[codec]).items():
                best = fastest_peer[clock, name, pattern] = max(rates[peer] for peer in PEERS)
                figures = [f"{rate:.1f}" for rate in rates.values()]
                reading[clock].append([name, pattern, *figures, f"{rates['lungtmb'] / best:.2f}"])
        if codec == "JPEG" or size == "small":  # the large JPEG 2000 slides would take minutes
            slide, figures = in_new_process(tiling, path, mpp, folder)
            tilings.append([name, *figures])
            if codec == "JPEG 2000":
                stored[name] = slide, reads
        if not keep:
            path.unlink()
    for _, worker in workers.values():
        worker.communicate()

    header = ["Slide", "Reads", *workers, "lungtmb / fastest peer"]
    for clock, unit in CLOCKS.items():
        print_table(f"{unit} at 1 µm/px:", header, reading[clock])
    header = ["Slide", "mm²", "Tissue mm²", "Seconds", "Tissue mm² per CPU second", "Peak MB"]
    print_table("Filling the tile store:", [*header, "Stored MB per tissue mm²"], tilings)
    if not stored:
        return
    rows = [
        [name, pattern, f"{rate:.1f}", f"{rate / fastest_peer['rate', name, pattern]:.1f}"]
        for name, rates in zip(
            stored, in_new_process(from_the_store, [*stored.values()]), strict=True
        )
        for pattern, rate in rates.items()
    ]
    header = ["Slide", "Reads", "Store", "Store / fastest peer"]
    print_table("Mpx per CPU second from the tile store:", header, rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("tissue_dir", type=Path, metavar="WSSS4LUAD_DIR")
    parser.add_argument("peers_python", type=Path, metavar="PEERS_PYTHON")
    parser.add_argument("--only", default="", help="the slides whose names start so")
    parser.add_argument("--keep", type=Path, help="a folder that keeps the slides for another run")
    parser.add_argument("--release", type=Path, help="a clone of another version, to time as well")
    with tempfile.TemporaryDirectory() as scratch:
        main(**vars(parser.parse_args()), folder=Path(scratch))
