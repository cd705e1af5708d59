"""The wrapper around every DVC stage: its parameters, its folder, and skipping."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from lungtmb.errors import LungtmbError
from lungtmb.pipeline.files import file_md5, read_json, write_json
from lungtmb.pipeline.locations import SYNTHETIC, inputs_folder, output_folder
from lungtmb.pipeline.params import PARAMS_FILE, Model, lookup, parse, read_yaml

STATUS_FILE = "status.json"


class NotRun(Exception):  # noqa: N818 - an outcome, not an error
    """The study lacks the data for this stage. The message is the reason."""


class Stage:
    """One stage of `dvc.yaml`. It can read only the parameters that it declares there."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.folder = output_folder(name)
        self._declared = read_yaml(Path("dvc.yaml"))["stages"][name]
        self._params, self._code = self._snapshot()
        self.source = self.settings("inputs.source", str)
        self.inputs = inputs_folder(self.source)

    def settings(self, key: str, model: type[Model]) -> Model:
        return parse(model, self._params[key], key)

    def why_not_run(self, stage: str) -> str | None:
        reason: str | None = read_json(output_folder(stage) / STATUS_FILE).get("not_run")
        return reason

    def output_of(self, stage: str) -> Path:
        """An earlier stage's folder. If that stage did not run, neither does this one."""
        if reason := self.why_not_run(stage):
            raise NotRun(reason)
        return output_folder(stage)

    def write_metrics(self, content: dict[str, Any]) -> None:
        for path in _paths(self._declared.get("metrics", [])):
            write_json(path, {"source": self.source, **content})

    def run(self, work: Callable[["Stage"], None]) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        status = {"source": self.source}
        try:
            work(self)
        except NotRun as reason:
            print(f"Not run: {reason}.")
            status["not_run"] = str(reason)
            self.write_metrics(status)
        else:
            if self.source == SYNTHETIC and "metrics" in self._declared:
                print("These metrics come from synthetic data.")
        # DVC records code and parameters after the run, and would pair them with older results.
        if self._snapshot() != (self._params, self._code):
            raise LungtmbError(f"Code or parameters changed while `{self.name}` ran. Run it again.")
        write_json(self.folder / STATUS_FILE, status)

    def _snapshot(self) -> tuple[dict[str, Any], list[str]]:
        params = read_yaml(PARAMS_FILE)
        code = [path for path in _paths(self._declared["deps"]) if path.suffix == ".py"]
        return (
            {key: lookup(params, key) for key in self._declared["params"]},
            [file_md5(path) for path in code],
        )


def run_stage(work: Callable[[Stage], None]) -> None:
    """Runs the stage that `work` is named after."""
    try:
        Stage(work.__name__).run(work)
    except LungtmbError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit("Interrupted. The next run continues from the work that was finished.")


def _paths(entries: list[str | dict[str, Any]]) -> list[Path]:
    return [Path(entry if isinstance(entry, str) else next(iter(entry))) for entry in entries]
