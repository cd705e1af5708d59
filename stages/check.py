"""Refuses unknown keys and impossible values in `params.yaml`, before any work is done."""

from lungtmb.pipeline.params import PARAMS_FILE, parse, read_yaml
from lungtmb.pipeline.stage import Stage, run_stage
from lungtmb.study.parameters import Parameters


def check(stage: Stage) -> None:
    parse(Parameters, read_yaml(PARAMS_FILE))


if __name__ == "__main__":
    run_stage(check)
