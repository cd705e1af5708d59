"""Trains each image model that was added to `lungtmb/models`, and scores every case with it."""

from lungtmb.models import registry
from lungtmb.pipeline.files import write_json
from lungtmb.pipeline.locations import output_folder
from lungtmb.pipeline.stage import STATUS_FILE, NotRun, Stage, run_stage


def added_models(stage: Stage) -> None:
    if not registry.added_models():
        raise NotRun("no image model was added")
    for model in registry.added_models().values():
        folder, status = output_folder(model.trained_in), {}
        try:
            model.train(stage, folder)
            model.load(folder).record_findings(stage, folder)
        except NotRun as reason:
            print(f"{model.title} was not run: {reason}.")
            status["not_run"] = str(reason)
        write_json(folder / STATUS_FILE, status)


if __name__ == "__main__":
    run_stage(added_models)
