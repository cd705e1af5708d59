"""Each stage's wall time and peak memory. `python -m lungtmb.pipeline.timings` shows them.

They are kept in `local/timings.json`, because a stage's outputs must be the same in every run.
"""

import resource
import sys
import time
from pathlib import Path

from lungtmb.pipeline.deferring import is_rehearsal
from lungtmb.pipeline.files import read_json, write_json
from lungtmb.pipeline.locations import local_folder

STARTED = time.monotonic()  # a stage imports this module before its slow libraries
BYTES_PER_RSS_UNIT = 1 if sys.platform == "darwin" else 1024


def read_timings() -> dict[str, dict[str, float]]:
    """For each stage, the `seconds` and `peak_gb` of its latest finished run."""
    return dict(read_json(_file())) if _file().exists() else {}


def record_timing(stage: str) -> None:
    """Notes this process's time and memory so far as the stage's. Dask workers are left out."""
    if is_rehearsal():
        return
    processes = resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN
    peak_bytes = max(resource.getrusage(each).ru_maxrss for each in processes) * BYTES_PER_RSS_UNIT
    timing = {
        "seconds": round(time.monotonic() - STARTED, 1),
        "peak_gb": round(peak_bytes / 1e9, 2),
    }
    write_json(_file(), read_timings() | {stage: timing})


def timings_table(stages: list[str]) -> str:
    """A line for each of `stages` that has a timing, and one for them all."""
    timings = read_timings()
    rows = [(n, timings[n]["seconds"], timings[n]["peak_gb"]) for n in stages if n in timings]
    if not rows:
        return "No stage has run on this machine yet."
    rows.append(("All", sum(row[1] for row in rows), max(row[2] for row in rows)))
    lines = [f"{name:<24}{duration(seconds):>12}{gb:>10.2f} GB" for name, seconds, gb in rows]
    return "\n".join([f"{'Stage, when it last ran':<24}{'Time':>12}{'Peak memory':>13}", *lines])


def duration(seconds: float) -> str:
    """A length of time in words, such as `42 s`, `3 min 5 s` or `26 h 10 min`."""
    minutes, rest = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60} min"
    return f"{minutes} min {rest} s" if minutes else f"{rest} s"


def _file() -> Path:
    return local_folder() / "timings.json"


if __name__ == "__main__":
    from lungtmb.pipeline.stage import closing_summary

    print(closing_summary())
