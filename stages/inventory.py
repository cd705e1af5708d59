"""Lists the input files with their checksums. It always runs; later stages follow its output."""

from lungtmb.cohort.inventory import count_unread, take_inventory
from lungtmb.cohort.settings import InputSettings
from lungtmb.pipeline.files import read_json, write_json
from lungtmb.pipeline.stage import Stage, run_stage
from lungtmb.tables.settings import TableSettings


def inventory(stage: Stage) -> None:
    inputs = stage.settings("inputs", InputSettings)
    record = stage.folder / "inputs.json"
    linked = stage.inputs.is_dir() and any(stage.inputs.iterdir())
    if not linked and record.exists() and InputSettings(**read_json(record)) == inputs:
        print("The inputs are not on this machine, so the inventory stays as it is.")
        return
    tables = stage.settings("tables", TableSettings)
    for kind, digests in take_inventory(stage.inputs, inputs, tables).items():
        write_json(stage.folder / f"{kind}.json", digests)
    write_json(stage.folder / "unread.json", count_unread(stage.inputs, inputs))
    write_json(record, inputs.model_dump())


if __name__ == "__main__":
    run_stage(inventory)
