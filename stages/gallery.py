"""Cuts the report's pictures of tiles and fields from development slides."""

from lungtmb.pipeline.stage import Stage, run_stage


def gallery(stage: Stage) -> None:
    stage.output_of("tiles")

    from lungtmb.gallery import write_gallery
    from lungtmb.models.registry import weakly_supervised_models

    write_gallery(stage, weakly_supervised_models(stage.settings("encoders", dict)).values())


if __name__ == "__main__":
    run_stage(gallery)
