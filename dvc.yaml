# Data moves down this file. Every stage owns the folder data/<its name>; one that lacks its data
# writes only a status with the reason, so no study needs to edit the stages.
# `make deps` lists the code from each stage's imports. A stage that trains lists nothing else.

stages:
  check:
    desc: Refuse unknown keys and impossible values
    cmd: python -m stages.check
    deps:
      - params.yaml
      - lungtmb/cohort/settings.py
      - lungtmb/errors.py
      - lungtmb/evaluation/settings.py
      - lungtmb/histology/settings.py
      - lungtmb/learning/pretrained_settings.py
      - lungtmb/learning/settings.py
      - lungtmb/pipeline
      - lungtmb/settings.py
      - lungtmb/slides/settings.py
      - lungtmb/stats/settings.py
      - lungtmb/study/parameters.py
      - lungtmb/synthetic/settings.py
      - lungtmb/tables/fields.py
      - lungtmb/tables/settings.py
      - lungtmb/tmb/limits.py
      - lungtmb/tmb/settings.py
      - lungtmb/tuning/settings.py
      - lungtmb/weak/settings.py
      - stages/check.py
    params: [inputs.source]
    outs: [data/check]

  synthesize:
    desc: Generate the synthetic cohort
    cmd: python -m stages.synthesize
    deps:
      - data/check
      - lungtmb/errors.py
      - lungtmb/pipeline
      - lungtmb/settings.py
      - lungtmb/synthetic
      - stages/synthesize.py
    params: [inputs.source, synthesize]
    outs: [data/synthesize]

  inventory:
    desc: List the input files with their checksums
    cmd: python -m stages.inventory
    deps:
      - data/check
      - data/synthesize
      - lungtmb/cohort/embedding_table.py
      - lungtmb/cohort/inventory.py
      - lungtmb/cohort/settings.py
      - lungtmb/cohort/slide_list.py
      - lungtmb/errors.py
      - lungtmb/pipeline
      - lungtmb/settings.py
      - lungtmb/slides/annotations/kinds.py
      - lungtmb/slides/annotations/names.py
      - lungtmb/slides/embeddings
      - lungtmb/slides/formats.py
      - lungtmb/slides/settings.py
      - lungtmb/tables
      - stages/inventory.py
    params: [inputs.source, inputs, tables]
    always_changed: true
    outs:
      - data/inventory:
          persist: true

  cohort:
    desc: Join tables, slides and annotations
    cmd: python -m stages.cohort
    deps:
      - data/inventory
      - lungtmb/cohort
      - lungtmb/errors.py
      - lungtmb/pipeline
      - lungtmb/settings.py
      - lungtmb/slides
      - lungtmb/tables
      - stages/cohort.py
    params: [inputs.source, inputs, tables, classes, tiles]
    outs: [data/cohort]

  validate:
    desc: Check the cohort with Great Expectations
    cmd: python -m stages.validate
    deps:
      - data/cohort
      - lungtmb/cohort/clinical.py
      - lungtmb/cohort/expectations.py
      - lungtmb/cohort/gate.py
      - lungtmb/cohort/settings.py
      - lungtmb/cohort/target.py
      - lungtmb/errors.py
      - lungtmb/pipeline
      - lungtmb/settings.py
      - lungtmb/tables/fields.py
      - lungtmb/tables/settings.py
      - stages/validate.py
    params: [inputs.source, tables, thresholds.primary, thresholds.secondary]
    outs: [data/validate, data/data_docs/validate]

  split:
    desc: Split by case, and fail on a leak
    cmd: python -m stages.split
    deps:
      - data/cohort
      - data/validate
      - lungtmb/cohort/clinical.py
      - lungtmb/cohort/folds.py
      - lungtmb/cohort/gate.py
      - lungtmb/cohort/settings.py
      - lungtmb/cohort/split_expectations.py
      - lungtmb/cohort/splits.py
      - lungtmb/cohort/target.py
      - lungtmb/errors.py
      - lungtmb/pipeline
      - lungtmb/settings.py
      - lungtmb/tables/faults.py
      - lungtmb/tables/fields.py
      - lungtmb/tables/settings.py
      - lungtmb/tables/spelling.py
      - stages/split.py
    params: [inputs.source, split, tables, thresholds.primary]
    outs: [data/split, data/data_docs/split]

  tiles:
    desc: Find tissue and decode it at 1 µm/px
    cmd: python -m stages.tiles
    deps:
      - data/split/slides.csv
      - lungtmb/errors.py
      - lungtmb/pipeline
      - lungtmb/settings.py
      - lungtmb/slides
      - stages/tiles.py
    params: [inputs.source, tiles]
    outs: [data/tiles]

  train_histology:
    desc: Train the replicas of LungCNN-Histo
    cmd: python -m stages.train_histology
    deps:
      - data/validate
      - data/split/histo_train.csv
      - data/tiles/status.json
      - lungtmb/errors.py
      - lungtmb/histology/network.py
      - lungtmb/histology/probe.py
      - lungtmb/histology/sampling.py
      - lungtmb/histology/settings.py
      - lungtmb/histology/training.py
      - lungtmb/learning
      - lungtmb/pipeline/checksums.py
      - lungtmb/pipeline/cluster.py
      - lungtmb/pipeline/code.py
      - lungtmb/pipeline/files.py
      - lungtmb/pipeline/frames.py
      - lungtmb/pipeline/locations.py
      - lungtmb/pipeline/names.py
      - lungtmb/pipeline/parallel.py
      - lungtmb/pipeline/params.py
      - lungtmb/pipeline/stage.py
      - lungtmb/pipeline/store.py
      - lungtmb/settings.py
      - lungtmb/slides/annotations/aperio.py
      - lungtmb/slides/annotations/asap.py
      - lungtmb/slides/annotations/files.py
      - lungtmb/slides/annotations/kinds.py
      - lungtmb/slides/annotations/label_images.py
      - lungtmb/slides/annotations/labels.py
      - lungtmb/slides/annotations/names.py
      - lungtmb/slides/annotations/ndpa.py
      - lungtmb/slides/annotations/outlines.py
      - lungtmb/slides/annotations/overlaps.py
      - lungtmb/slides/annotations/qupath.py
      - lungtmb/slides/annotations/records.py
      - lungtmb/slides/formats.py
      - lungtmb/slides/reading
      - lungtmb/slides/settings.py
      - lungtmb/slides/tiles.py
      - lungtmb/slides/tissue
      - stages/train_histology.py
    params: [inputs.source, classes, tiles, train_histology]
    outs: [data/train_histology]

  calibrate:
    desc: Reweight the class scores
    cmd: python -m stages.calibrate
    deps:
      - data/split/histo_calibration.csv
      - data/train_histology
      - lungtmb/errors.py
      - lungtmb/histology
      - lungtmb/learning
      - lungtmb/pipeline
      - lungtmb/settings.py
      - lungtmb/slides
      - stages/calibrate.py
    params: [inputs.source, classes, tiles, calibrate, map_slides]
    outs: [data/calibrate]

  map_slides:
    desc: Map every slide and score Histo-Test
    cmd: python -m stages.map_slides
    deps:
      - data/split/slides.csv
      - data/split/histo_test.csv
      - data/train_histology
      - data/calibrate
      - lungtmb/errors.py
      - lungtmb/histology
      - lungtmb/learning
      - lungtmb/pipeline
      - lungtmb/settings.py
      - lungtmb/slides
      - stages/map_slides.py
    params: [inputs.source, classes, tiles, map_slides]
    outs: [data/map_slides]

  train_weak:
    desc: Train WS-S1 for each fold, and on all of them
    cmd: python -m stages.train_weak
    deps:
      - data/validate
      - data/split/ws_train.csv
      - data/tiles/status.json
      - lungtmb/cohort/folds.py
      - lungtmb/errors.py
      - lungtmb/learning/augment.py
      - lungtmb/learning/batches.py
      - lungtmb/learning/checkpoint.py
      - lungtmb/learning/fit.py
      - lungtmb/learning/pretrained.py
      - lungtmb/learning/pretrained_settings.py
      - lungtmb/learning/runtime.py
      - lungtmb/learning/saved.py
      - lungtmb/learning/settings.py
      - lungtmb/learning/stain.py
      - lungtmb/learning/startup.py
      - lungtmb/learning/unpacking.py
      - lungtmb/learning/windows.py
      - lungtmb/pipeline/checksums.py
      - lungtmb/pipeline/cluster.py
      - lungtmb/pipeline/code.py
      - lungtmb/pipeline/files.py
      - lungtmb/pipeline/frames.py
      - lungtmb/pipeline/locations.py
      - lungtmb/pipeline/parallel.py
      - lungtmb/pipeline/params.py
      - lungtmb/pipeline/stage.py
      - lungtmb/pipeline/store.py
      - lungtmb/settings.py
      - lungtmb/slides/embeddings
      - lungtmb/slides/formats.py
      - lungtmb/slides/reading
      - lungtmb/slides/settings.py
      - lungtmb/slides/tiles.py
      - lungtmb/slides/tissue
      - lungtmb/weak/bags.py
      - lungtmb/weak/folds.py
      - lungtmb/weak/network.py
      - lungtmb/weak/pooling.py
      - lungtmb/weak/scoring.py
      - lungtmb/weak/settings.py
      - lungtmb/weak/training.py
      - stages/train_weak.py
    params: [inputs.source, split.weak_folds, tiles, train_weak]
    outs: [data/train_weak]

  score_weak:
    desc: Score every case with WS-S1
    cmd: python -m stages.score_weak
    deps:
      - data/split/slides.csv
      - data/train_weak
      - lungtmb/cohort/folds.py
      - lungtmb/errors.py
      - lungtmb/learning
      - lungtmb/pipeline
      - lungtmb/settings.py
      - lungtmb/slides
      - lungtmb/weak
      - stages/score_weak.py
    params: [inputs.source, tiles]
    outs: [data/score_weak]

  train_attention:
    desc: Train the model on tile embeddings, if there are any, and score every case
    cmd: python -m stages.train_attention
    deps:
      - data/validate
      - data/split/embeddings.csv
      - data/tiles
      - lungtmb/cohort/folds.py
      - lungtmb/errors.py
      - lungtmb/learning/augment.py
      - lungtmb/learning/batches.py
      - lungtmb/learning/checkpoint.py
      - lungtmb/learning/fit.py
      - lungtmb/learning/pretrained_settings.py
      - lungtmb/learning/runtime.py
      - lungtmb/learning/saved.py
      - lungtmb/learning/settings.py
      - lungtmb/learning/stain.py
      - lungtmb/learning/startup.py
      - lungtmb/pipeline/checksums.py
      - lungtmb/pipeline/cluster.py
      - lungtmb/pipeline/code.py
      - lungtmb/pipeline/files.py
      - lungtmb/pipeline/frames.py
      - lungtmb/pipeline/locations.py
      - lungtmb/pipeline/parallel.py
      - lungtmb/pipeline/params.py
      - lungtmb/pipeline/stage.py
      - lungtmb/pipeline/store.py
      - lungtmb/settings.py
      - lungtmb/slides/embeddings
      - lungtmb/slides/formats.py
      - lungtmb/slides/pictures/attention.py
      - lungtmb/slides/reading
      - lungtmb/slides/settings.py
      - lungtmb/slides/tiles.py
      - lungtmb/slides/tissue
      - lungtmb/weak/bags.py
      - lungtmb/weak/embedded.py
      - lungtmb/weak/folds.py
      - lungtmb/weak/network.py
      - lungtmb/weak/pooling.py
      - lungtmb/weak/settings.py
      - stages/train_attention.py
    params: [inputs.source, split.weak_folds, train_weak]
    outs: [data/train_attention]

  cross_validate:
    desc: Deal the folds of nested cross-validation, and train the networks again in each
    cmd: python -m stages.cross_validate
    deps:
      - data/split
      - data/train_weak/status.json
      - data/train_attention
      - lungtmb/cohort/clinical.py
      - lungtmb/cohort/folds.py
      - lungtmb/cohort/settings.py
      - lungtmb/cohort/target.py
      - lungtmb/errors.py
      - lungtmb/learning/augment.py
      - lungtmb/learning/batches.py
      - lungtmb/learning/checkpoint.py
      - lungtmb/learning/fit.py
      - lungtmb/learning/pretrained.py
      - lungtmb/learning/pretrained_settings.py
      - lungtmb/learning/runtime.py
      - lungtmb/learning/saved.py
      - lungtmb/learning/settings.py
      - lungtmb/learning/stain.py
      - lungtmb/learning/startup.py
      - lungtmb/learning/unpacking.py
      - lungtmb/learning/windows.py
      - lungtmb/pipeline/checksums.py
      - lungtmb/pipeline/cluster.py
      - lungtmb/pipeline/code.py
      - lungtmb/pipeline/files.py
      - lungtmb/pipeline/frames.py
      - lungtmb/pipeline/locations.py
      - lungtmb/pipeline/parallel.py
      - lungtmb/pipeline/params.py
      - lungtmb/pipeline/stage.py
      - lungtmb/pipeline/store.py
      - lungtmb/settings.py
      - lungtmb/slides/embeddings
      - lungtmb/slides/formats.py
      - lungtmb/slides/palette.py
      - lungtmb/slides/reading
      - lungtmb/slides/settings.py
      - lungtmb/slides/tiles.py
      - lungtmb/slides/tissue
      - lungtmb/stats/arrays.py
      - lungtmb/stats/estimate.py
      - lungtmb/stats/thresholds.py
      - lungtmb/tables/fields.py
      - lungtmb/tables/settings.py
      - lungtmb/tmb
      - lungtmb/weak
      - stages/cross_validate.py
    params:
      - inputs.source
      - tables
      - thresholds.primary
      - tiles
      - train_weak
      - stage_two.nested
    outs: [data/cross_validate]

  features:
    desc: Gather one row of features a case
    cmd: python -m stages.features
    deps:
      - data/cohort/features.csv
      - data/split/cases.csv
      - data/tiles
      - data/map_slides
      - data/score_weak
      - data/train_attention
      - data/cross_validate
      - lungtmb/cohort/clinical.py
      - lungtmb/cohort/settings.py
      - lungtmb/errors.py
      - lungtmb/pipeline
      - lungtmb/settings.py
      - lungtmb/slides/palette.py
      - lungtmb/slides/settings.py
      - lungtmb/tmb/blocks.py
      - lungtmb/tmb/features.py
      - lungtmb/tmb/limits.py
      - lungtmb/tmb/settings.py
      - lungtmb/tmb/spatial.py
      - stages/features.py
    params: [inputs.source, classes, features]
    outs: [data/features]

  stage_two:
    desc: Fit the logistic regressions
    cmd: python -m stages.stage_two
    deps:
      - data/features
      - lungtmb/cohort/clinical.py
      - lungtmb/cohort/folds.py
      - lungtmb/cohort/settings.py
      - lungtmb/cohort/target.py
      - lungtmb/errors.py
      - lungtmb/pipeline
      - lungtmb/settings.py
      - lungtmb/slides/palette.py
      - lungtmb/slides/settings.py
      - lungtmb/stats/arrays.py
      - lungtmb/stats/estimate.py
      - lungtmb/stats/thresholds.py
      - lungtmb/tables/fields.py
      - lungtmb/tables/settings.py
      - lungtmb/tmb
      - stages/stage_two.py
    params: [inputs.source, tables, thresholds, stage_two]
    outs: [data/stage_two]

  evaluate_cohort:
    desc: Count splits and exclusions
    cmd: python -m stages.evaluate_cohort
    deps:
      - data/cohort
      - data/split/cases.csv
      - data/features
      - lungtmb/cohort/clinical.py
      - lungtmb/cohort/folds.py
      - lungtmb/cohort/settings.py
      - lungtmb/cohort/splits.py
      - lungtmb/cohort/target.py
      - lungtmb/errors.py
      - lungtmb/evaluation/cohort.py
      - lungtmb/pipeline
      - lungtmb/settings.py
      - lungtmb/tables/faults.py
      - lungtmb/tables/fields.py
      - lungtmb/tables/settings.py
      - lungtmb/tables/spelling.py
      - stages/evaluate_cohort.py
    params: [inputs.source]
    outs:
      - data/evaluate_cohort
      - metrics/cohort.json:
          cache: false

  evaluate_histology:
    desc: Measure LungCNN-Histo
    cmd: python -m stages.evaluate_histology
    deps:
      - data/calibrate
      - data/map_slides
      - lungtmb/cohort/settings.py
      - lungtmb/cohort/target.py
      - lungtmb/errors.py
      - lungtmb/evaluation/few_cases.py
      - lungtmb/evaluation/histology.py
      - lungtmb/histology/classes.py
      - lungtmb/pipeline
      - lungtmb/settings.py
      - lungtmb/slides/settings.py
      - lungtmb/stats/arrays.py
      - lungtmb/stats/estimate.py
      - lungtmb/stats/resampling.py
      - lungtmb/stats/roc.py
      - lungtmb/stats/settings.py
      - lungtmb/tables/fields.py
      - lungtmb/tables/settings.py
      - stages/evaluate_histology.py
    params: [inputs.source, classes, statistics]
    outs:
      - data/evaluate_histology
      - metrics/histology.json:
          cache: false
    metrics:
      - metrics/summary/histology.json:
          cache: false

  evaluate_raters:
    desc: Measure agreement among raters
    cmd: python -m stages.evaluate_raters
    deps:
      - data/split/histo_test.csv
      - lungtmb/cohort/settings.py
      - lungtmb/cohort/target.py
      - lungtmb/errors.py
      - lungtmb/evaluation/concordance.py
      - lungtmb/evaluation/few_cases.py
      - lungtmb/pipeline
      - lungtmb/settings.py
      - lungtmb/slides
      - lungtmb/stats
      - lungtmb/tables/fields.py
      - lungtmb/tables/settings.py
      - stages/evaluate_raters.py
    params: [inputs.source, classes, statistics]
    outs:
      - data/evaluate_raters
      - metrics/concordance.json:
          cache: false

  evaluate_tmb:
    desc: Measure and compare the TMB models
    cmd: python -m stages.evaluate_tmb
    deps:
      - data/stage_two
      - lungtmb/cohort/clinical.py
      - lungtmb/cohort/folds.py
      - lungtmb/cohort/settings.py
      - lungtmb/cohort/target.py
      - lungtmb/errors.py
      - lungtmb/evaluation/few_cases.py
      - lungtmb/evaluation/nested.py
      - lungtmb/evaluation/rows.py
      - lungtmb/evaluation/tmb.py
      - lungtmb/pipeline
      - lungtmb/settings.py
      - lungtmb/slides/palette.py
      - lungtmb/slides/settings.py
      - lungtmb/stats
      - lungtmb/tables/fields.py
      - lungtmb/tables/settings.py
      - lungtmb/tmb/blocks.py
      - lungtmb/tmb/features.py
      - lungtmb/tmb/limits.py
      - lungtmb/tmb/settings.py
      - lungtmb/tmb/spatial.py
      - stages/evaluate_tmb.py
    params: [inputs.source, statistics]
    outs:
      - data/evaluate_tmb
      - metrics/tmb.json:
          cache: false
    metrics:
      - metrics/summary/tmb.json:
          cache: false

  model:
    desc: Save all that `lungtmb predict` needs in one folder
    cmd: python -m stages.model
    deps:
      - data/split
      - data/tiles
      - data/train_histology
      - data/calibrate
      - data/train_weak
      - data/train_attention
      - data/features/limits.json
      - data/stage_two
      - metrics/cohort.json
      - metrics/histology.json
      - metrics/tmb.json
      - lungtmb/cohort/clinical.py
      - lungtmb/cohort/settings.py
      - lungtmb/cohort/target.py
      - lungtmb/errors.py
      - lungtmb/evaluation/few_cases.py
      - lungtmb/evaluation/tmb.py
      - lungtmb/histology/settings.py
      - lungtmb/learning/pretrained_settings.py
      - lungtmb/learning/settings.py
      - lungtmb/pipeline
      - lungtmb/prediction/model
      - lungtmb/report/quoting.py
      - lungtmb/report/wording.py
      - lungtmb/settings.py
      - lungtmb/slides/color.py
      - lungtmb/slides/embeddings/encoder.py
      - lungtmb/slides/formats.py
      - lungtmb/slides/palette.py
      - lungtmb/slides/settings.py
      - lungtmb/slides/tissue/masks.py
      - lungtmb/stats
      - lungtmb/tables/fields.py
      - lungtmb/tables/settings.py
      - lungtmb/tmb
      - lungtmb/weak/settings.py
      - stages/model.py
    params: [inputs.source, classes, tables, thresholds, tiles, map_slides]
    outs: [data/model]

  analyze_tmb:
    desc: Coefficients, calibration, triage and subgroups
    cmd: python -m stages.analyze_tmb
    deps:
      - data/features
      - data/stage_two
      - lungtmb/cohort/clinical.py
      - lungtmb/cohort/settings.py
      - lungtmb/cohort/target.py
      - lungtmb/errors.py
      - lungtmb/evaluation
      - lungtmb/pipeline
      - lungtmb/settings.py
      - lungtmb/slides/palette.py
      - lungtmb/slides/settings.py
      - lungtmb/stats
      - lungtmb/tables/fields.py
      - lungtmb/tables/settings.py
      - lungtmb/tmb
      - stages/analyze_tmb.py
    params: [inputs.source, classes.tumor, analyze_tmb, statistics]
    outs: [data/analyze_tmb]

  search_histology:
    desc: Cross-validate settings of LungCNN-Histo, if any are listed
    cmd: python -m stages.search_histology
    deps:
      - data/split/histo_train.csv
      - data/train_histology/status.json
      - lungtmb/cohort/clinical.py
      - lungtmb/cohort/folds.py
      - lungtmb/cohort/settings.py
      - lungtmb/cohort/splits.py
      - lungtmb/cohort/target.py
      - lungtmb/errors.py
      - lungtmb/evaluation/few_cases.py
      - lungtmb/evaluation/rows.py
      - lungtmb/histology/ensemble.py
      - lungtmb/histology/network.py
      - lungtmb/histology/probe.py
      - lungtmb/histology/reference.py
      - lungtmb/histology/sampling.py
      - lungtmb/histology/settings.py
      - lungtmb/histology/training.py
      - lungtmb/learning
      - lungtmb/pipeline/checksums.py
      - lungtmb/pipeline/cluster.py
      - lungtmb/pipeline/code.py
      - lungtmb/pipeline/files.py
      - lungtmb/pipeline/frames.py
      - lungtmb/pipeline/locations.py
      - lungtmb/pipeline/names.py
      - lungtmb/pipeline/parallel.py
      - lungtmb/pipeline/params.py
      - lungtmb/pipeline/stage.py
      - lungtmb/pipeline/store.py
      - lungtmb/settings.py
      - lungtmb/slides/annotations/aperio.py
      - lungtmb/slides/annotations/asap.py
      - lungtmb/slides/annotations/files.py
      - lungtmb/slides/annotations/kinds.py
      - lungtmb/slides/annotations/label_images.py
      - lungtmb/slides/annotations/labels.py
      - lungtmb/slides/annotations/names.py
      - lungtmb/slides/annotations/ndpa.py
      - lungtmb/slides/annotations/outlines.py
      - lungtmb/slides/annotations/overlaps.py
      - lungtmb/slides/annotations/qupath.py
      - lungtmb/slides/annotations/records.py
      - lungtmb/slides/formats.py
      - lungtmb/slides/reading
      - lungtmb/slides/settings.py
      - lungtmb/slides/tiles.py
      - lungtmb/slides/tissue
      - lungtmb/stats/arrays.py
      - lungtmb/stats/estimate.py
      - lungtmb/stats/resampling.py
      - lungtmb/stats/roc.py
      - lungtmb/stats/settings.py
      - lungtmb/tables/faults.py
      - lungtmb/tables/fields.py
      - lungtmb/tables/settings.py
      - lungtmb/tables/spelling.py
      - lungtmb/tuning/histology.py
      - lungtmb/tuning/settings.py
      - stages/search_histology.py
    params:
      - inputs.source
      - classes
      - split.seed
      - tiles
      - train_histology
      - map_slides
      - search.folds
      - search.histology
      - statistics
    outs: [data/search_histology]

  search_weak:
    desc: Cross-validate settings of WS-S1, if any are listed
    cmd: python -m stages.search_weak
    deps:
      - data/split/ws_train.csv
      - data/train_weak/status.json
      - lungtmb/cohort/folds.py
      - lungtmb/cohort/settings.py
      - lungtmb/cohort/target.py
      - lungtmb/errors.py
      - lungtmb/evaluation/few_cases.py
      - lungtmb/evaluation/rows.py
      - lungtmb/learning/augment.py
      - lungtmb/learning/batches.py
      - lungtmb/learning/checkpoint.py
      - lungtmb/learning/fit.py
      - lungtmb/learning/pretrained.py
      - lungtmb/learning/pretrained_settings.py
      - lungtmb/learning/runtime.py
      - lungtmb/learning/saved.py
      - lungtmb/learning/settings.py
      - lungtmb/learning/stain.py
      - lungtmb/learning/startup.py
      - lungtmb/learning/unpacking.py
      - lungtmb/learning/windows.py
      - lungtmb/pipeline/checksums.py
      - lungtmb/pipeline/cluster.py
      - lungtmb/pipeline/code.py
      - lungtmb/pipeline/files.py
      - lungtmb/pipeline/frames.py
      - lungtmb/pipeline/locations.py
      - lungtmb/pipeline/parallel.py
      - lungtmb/pipeline/params.py
      - lungtmb/pipeline/stage.py
      - lungtmb/pipeline/store.py
      - lungtmb/settings.py
      - lungtmb/slides/embeddings
      - lungtmb/slides/formats.py
      - lungtmb/slides/reading
      - lungtmb/slides/settings.py
      - lungtmb/slides/tiles.py
      - lungtmb/slides/tissue
      - lungtmb/stats/arrays.py
      - lungtmb/stats/estimate.py
      - lungtmb/stats/resampling.py
      - lungtmb/stats/roc.py
      - lungtmb/stats/settings.py
      - lungtmb/tables/fields.py
      - lungtmb/tables/settings.py
      - lungtmb/tuning/settings.py
      - lungtmb/tuning/weak.py
      - lungtmb/weak/bags.py
      - lungtmb/weak/folds.py
      - lungtmb/weak/network.py
      - lungtmb/weak/pooling.py
      - lungtmb/weak/scoring.py
      - lungtmb/weak/settings.py
      - lungtmb/weak/training.py
      - stages/search_weak.py
    params: [inputs.source, split.seed, tiles, train_weak, search.folds, search.weak, statistics]
    outs: [data/search_weak]

  titration:
    desc: Train WS-S1 on shares of its cases, if any are listed
    cmd: python -m stages.titration
    deps:
      - data/split/cases.csv
      - data/split/slides.csv
      - data/train_weak/status.json
      - lungtmb/cohort/folds.py
      - lungtmb/cohort/settings.py
      - lungtmb/cohort/target.py
      - lungtmb/errors.py
      - lungtmb/evaluation/few_cases.py
      - lungtmb/evaluation/rows.py
      - lungtmb/learning/augment.py
      - lungtmb/learning/batches.py
      - lungtmb/learning/checkpoint.py
      - lungtmb/learning/fit.py
      - lungtmb/learning/pretrained.py
      - lungtmb/learning/pretrained_settings.py
      - lungtmb/learning/runtime.py
      - lungtmb/learning/saved.py
      - lungtmb/learning/settings.py
      - lungtmb/learning/stain.py
      - lungtmb/learning/startup.py
      - lungtmb/learning/unpacking.py
      - lungtmb/learning/windows.py
      - lungtmb/pipeline/checksums.py
      - lungtmb/pipeline/cluster.py
      - lungtmb/pipeline/code.py
      - lungtmb/pipeline/files.py
      - lungtmb/pipeline/frames.py
      - lungtmb/pipeline/locations.py
      - lungtmb/pipeline/parallel.py
      - lungtmb/pipeline/params.py
      - lungtmb/pipeline/stage.py
      - lungtmb/pipeline/store.py
      - lungtmb/settings.py
      - lungtmb/slides/embeddings
      - lungtmb/slides/formats.py
      - lungtmb/slides/reading
      - lungtmb/slides/settings.py
      - lungtmb/slides/tiles.py
      - lungtmb/slides/tissue
      - lungtmb/stats/arrays.py
      - lungtmb/stats/estimate.py
      - lungtmb/stats/resampling.py
      - lungtmb/stats/roc.py
      - lungtmb/stats/settings.py
      - lungtmb/tables/fields.py
      - lungtmb/tables/settings.py
      - lungtmb/tuning/settings.py
      - lungtmb/tuning/weak.py
      - lungtmb/weak/bags.py
      - lungtmb/weak/folds.py
      - lungtmb/weak/network.py
      - lungtmb/weak/pooling.py
      - lungtmb/weak/scoring.py
      - lungtmb/weak/settings.py
      - lungtmb/weak/training.py
      - stages/titration.py
    params:
      - inputs.source
      - tables
      - thresholds.primary
      - split.weak_folds
      - tiles
      - train_weak
      - titration
      - statistics
    outs: [data/titration]

  plots:
    desc: Write the points that `dvc plots` draws
    cmd: python -m stages.plots
    deps:
      - data/train_histology
      - data/calibrate
      - data/train_weak
      - data/stage_two
      - lungtmb/cohort/settings.py
      - lungtmb/cohort/target.py
      - lungtmb/errors.py
      - lungtmb/evaluation/few_cases.py
      - lungtmb/evaluation/histology.py
      - lungtmb/evaluation/tmb.py
      - lungtmb/histology/classes.py
      - lungtmb/pipeline
      - lungtmb/report/curves.py
      - lungtmb/report/plot_files.py
      - lungtmb/settings.py
      - lungtmb/stats
      - lungtmb/tables/fields.py
      - lungtmb/tables/settings.py
      - lungtmb/tmb/settings.py
      - stages/plots.py
    params: [inputs.source]
    outs: [data/plots]
    plots:
      - metrics/plots/roc.csv:
          cache: false
          title: ROC curves of development cases, at the primary threshold
          template: lungtmb/report/templates/roc.vl.json
          x: false_positive_rate
          y: sensitivity
      - metrics/plots/confusion.csv:
          cache: false
          title: Confusion matrix of LungCNN-Histo on the calibration slides
          template: lungtmb/report/templates/confusion.vl.json
          x: predicted
          y: reference
      - metrics/plots/training_histology.csv:
          cache: false
          title: Loss of LungCNN-Histo
          template: lungtmb/report/templates/training.vl.json
          x: step
          y: loss
      - metrics/plots/training_weak.csv:
          cache: false
          title: Loss of WS-S1
          template: lungtmb/report/templates/training.vl.json
          x: step
          y: loss

  report:
    desc: Write the report, with its figures and tables
    cmd: python -m stages.report
    deps:
      - params.yaml
      - data/split
      - data/train_histology
      - data/map_slides
      - data/train_weak
      - data/train_attention
      - data/features
      - data/stage_two
      - data/evaluate_histology
      - data/evaluate_tmb
      - data/analyze_tmb
      - data/search_histology
      - data/search_weak
      - data/titration
      - metrics/cohort.json
      - metrics/histology.json
      - metrics/concordance.json
      - metrics/tmb.json
      - lungtmb/report/templates/report.html
      - lungtmb/report/templates/report.css
      - lungtmb/cohort/clinical.py
      - lungtmb/cohort/settings.py
      - lungtmb/cohort/target.py
      - lungtmb/errors.py
      - lungtmb/evaluation/coefficients.py
      - lungtmb/evaluation/few_cases.py
      - lungtmb/evaluation/rows.py
      - lungtmb/evaluation/tmb.py
      - lungtmb/pipeline
      - lungtmb/report
      - lungtmb/settings.py
      - lungtmb/slides
      - lungtmb/stats
      - lungtmb/tables/fields.py
      - lungtmb/tables/settings.py
      - lungtmb/tmb
      - stages/report.py
    params: [inputs.source]
    outs: [data/report]

artifacts:
  lungtmb:
    path: data/model
    type: model
    desc: The networks and regressions that `lungtmb predict` loads
