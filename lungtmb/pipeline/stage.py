"""The wrapper around every DVC stage: its parameters, its folder, and skipping.

It imports no slow library, so that a stage can say in a tenth of a second that it will not run.
"""

import errno
import os
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from lungtmb.errors import LungtmbError
from lungtmb.pipeline.code import files_in_use
from lungtmb.pipeline.deps import code_deps, update_deps
from lungtmb.pipeline.files import file_md5, read_json, write_json
from lungtmb.pipeline.locations import (
    SCHEDULER_VARIABLE,
    SYNTHETIC,
    inputs_folder,
    output_folder,
    warn_if_experiments_would_hang,
)
from lungtmb.pipeline.params import PARAMS_FILE, Model, lookup, parse, read_yaml
from lungtmb.pipeline.sources import CODE_ROOT
from lungtmb.pipeline.store import recording_uses
from lungtmb.pipeline.timings import record_timing, timings_table

STATUS_FILE = "status.json"
REPORT_PAGE = output_folder("report") / "report.html"
STAGES_SETUP = CODE_ROOT / "stages/__init__.py"
TABLE_VARIABLE = "LUNGTMB_TIMINGS_FOLLOW"  # set by `make repro`, which shows them itself


class NotRun(Exception):  # noqa: N818 - an outcome, not an error
    """The study lacks the data for this stage. The message is the reason."""


class Stage:
    """One stage of `dvc.yaml`. It can read only the parameters that it declares there."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.folder = output_folder(name)
        stages = read_yaml(Path("dvc.yaml"))["stages"]
        self.every_stage, self._declared = list(stages), stages[name]
        self._params, self._code = self._snapshot()
        self.source: str = self._params["inputs.source"]
        self.inputs = inputs_folder(self.source)

    def settings(self, key: str, model: type[Model]) -> Model:
        """A declared parameter, or a section within one, checked against `model`."""
        return parse(model, self._value(key), key)

    def is_set(self, key: str) -> bool:
        """Whether a declared parameter is anything but null, false or empty."""
        return bool(self._value(key))

    def why_not_run(self, stage: str) -> str | None:
        """An earlier stage's reason for not running, or None if it ran."""
        return why_not_run(stage)

    def output_of(self, stage: str) -> Path:
        """An earlier stage's folder. If that stage did not run, neither does this one."""
        if reason := self.why_not_run(stage):
            raise NotRun(reason)
        return output_folder(stage)

    def write_metrics(self, content: dict[str, Any]) -> None:
        """Writes every figure to the stage's file under `metrics/`."""
        self._write(self._metrics_files(), content)

    def write_summary(self, content: dict[str, Any]) -> None:
        """Writes the few figures that `dvc metrics` shows. None may come from a test set."""
        self._write(declared_paths(self._declared.get("metrics", [])), content)

    def run(self, work: Callable[["Stage"], None]) -> None:
        """Calls `work`, and records in `status.json` whether it ran or why not."""
        self.folder.mkdir(parents=True, exist_ok=True)
        status = {"source": self.source}
        try:
            with recording_uses(self.name):
                work(self)
        except NotRun as reason:
            print(f"Not run: {reason}.")
            status["not_run"] = str(reason)
            self.write_metrics(status)
            self.write_summary(status)
        else:
            if self.source == SYNTHETIC and self._metrics_files():
                print("These metrics come from synthetic data.")
        # DVC records code and parameters after the run, and would pair them with older results.
        if self._snapshot() != (self._params, self._code):
            raise LungtmbError(f"Code or parameters changed while `{self.name}` ran. Run it again.")
        write_json(self.folder / STATUS_FILE, status)

    def complete_deps(self) -> None:
        """Adds any code that the stage uses and does not declare, or DVC would miss its edits."""
        if Path.cwd() != CODE_ROOT or self._declared["cmd"] != f"python -m stages.{self.name}":
            return
        # Following every name is slow, and needless if all the code that ran is declared.
        ran = (file for file in files_in_use() if file != STAGES_SETUP and file.stat().st_size)
        if SCHEDULER_VARIABLE not in os.environ and self._declares(ran):
            return
        if not self._declares(CODE_ROOT / dep for dep in code_deps(self.name)):
            update_deps(Path("dvc.yaml"))
            print(f"Added the code that `{self.name}` uses to its deps in dvc.yaml.")

    def _value(self, key: str) -> Any:
        if key in self._params:
            return self._params[key]
        section, _, name = key.rpartition(".")
        return (self._params[section] or {}).get(name, {})

    def _declares(self, code: Iterable[Path]) -> bool:
        declared = {CODE_ROOT / dep for dep in declared_paths(self._declared["deps"])}
        return all(declared & {path, *path.parents} for path in code)

    def _metrics_files(self) -> list[Path]:
        return [
            path for path in declared_paths(self._declared["outs"]) if path.parts[0] == "metrics"
        ]

    def _write(self, paths: list[Path], content: dict[str, Any]) -> None:
        for path in paths:
            write_json(path, {"source": self.source, **content})

    def _snapshot(self) -> tuple[dict[str, Any], list[str]]:
        params = read_yaml(PARAMS_FILE)
        deps = [path for path in declared_paths(self._declared["deps"]) if path.parts[0] != "data"]
        code = [p for dep in deps for p in (dep, *sorted(dep.rglob("[!.]*"))) if p.suffix == ".py"]
        return (
            {key: lookup(params, key) for key in self._declared["params"]},
            [file_md5(path) for path in code],
        )


def run_stage(work: Callable[[Stage], None]) -> None:
    """Runs the stage that `work` is named after, and notes its time and memory."""
    try:
        stage = Stage(work.__name__)
        if stage.name == stage.every_stage[0]:
            warn_if_experiments_would_hang(Path())
        stage.run(work)
        stage.complete_deps()
        record_timing(stage.name)
        if stage.name == stage.every_stage[-1] and TABLE_VARIABLE not in os.environ:
            print(closing_summary())
    except LungtmbError as error:
        sys.exit(str(error))
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        sys.exit("The disk is full. Make room, as with `lungtmb store --prune`, and run again.")


def closing_summary() -> str:
    """What ends a run: the time and memory of each stage with work to do, and the report's path."""
    stages = read_yaml(Path("dvc.yaml"))["stages"]
    finished = [name for name in stages if (output_folder(name) / STATUS_FILE).exists()]
    table = timings_table([name for name in finished if not why_not_run(name)])
    return f"{table}\n\nThe report is {REPORT_PAGE}." if REPORT_PAGE.exists() else table


def why_not_run(stage: str) -> str | None:
    """The reason that a stage recorded for not running, or None if it ran."""
    reason: str | None = read_json(output_folder(stage) / STATUS_FILE).get("not_run")
    return reason


def declared_paths(entries: list[str | dict[str, Any]]) -> list[Path]:
    """The paths in a stage's `deps` or `outs`, without their options."""
    return [Path(entry if isinstance(entry, str) else next(iter(entry))) for entry in entries]
