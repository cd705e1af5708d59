# Data moves down this file. Every stage owns the folder data/<its name>; one that lacks its data
# writes only a status with the reason, so no study needs to edit the stages.
# Under `deps` the data comes first, and then the code, which `make deps` lists. A stage that reruns
# for an edit finds in the work store whatever that edit cannot have changed.

stages:
  # The cohort: read, check and split the inputs

  check:
    desc: Refuse unknown keys and impossible values
    cmd: python -m stages.check
    deps: [params.yaml,
      stages/check.py, lungtmb/cohort, lungtmb/encoders, lungtmb/errors.py, lungtmb/evaluation,
      lungtmb/learning, lungtmb/models, lungtmb/pipeline, lungtmb/settings.py, lungtmb/slides,
      lungtmb/stats, lungtmb/study, lungtmb/synthetic, lungtmb/tables, lungtmb/tmb, lungtmb/tuning]
    params: [inputs.source]
    outs: [data/check]

  borrow:
    desc: Check a colleague's saved model, if one is named, and take its LungCNN-Histo
    cmd: python -m stages.borrow
    deps: [data/check,
      stages/borrow.py, lungtmb/cohort, lungtmb/encoders, lungtmb/errors.py, lungtmb/evaluation,
      lungtmb/learning, lungtmb/models, lungtmb/pipeline, lungtmb/prediction, lungtmb/report,
      lungtmb/settings.py, lungtmb/slides, lungtmb/stats, lungtmb/tables, lungtmb/tmb]
    params: [inputs.source, borrow, classes, train_histology.network]
    outs: [data/borrow]

  synthesize:
    desc: Generate the synthetic cohort
    cmd: python -m stages.synthesize
    deps: [data/check,
      stages/synthesize.py, lungtmb/errors.py, lungtmb/pipeline, lungtmb/settings.py,
      lungtmb/synthetic]
    params: [inputs.source, synthesize]
    outs: [data/synthesize]

  inventory:
    desc: List the input files with their checksums, and fetch and check any encoders' weights
    cmd: python -m stages.inventory
    deps: [data/check, data/synthesize,
      stages/inventory.py, lungtmb/cohort, lungtmb/encoders, lungtmb/errors.py, lungtmb/learning,
      lungtmb/pipeline, lungtmb/settings.py, lungtmb/slides, lungtmb/tables]
    params: [inputs.source, inputs, encoders, tables]
    always_changed: true
    outs:
      - data/inventory: {persist: true}

  cohort:
    desc: Join tables, slides and annotations
    cmd: python -m stages.cohort
    deps: [data/inventory,
      stages/cohort.py, lungtmb/cohort, lungtmb/encoders, lungtmb/errors.py, lungtmb/learning,
      lungtmb/pipeline, lungtmb/settings.py, lungtmb/slides, lungtmb/tables]
    params: [inputs.source, inputs, encoders, tables, classes, tiles]
    outs: [data/cohort]

  validate:
    desc: Check the cohort with Great Expectations
    cmd: python -m stages.validate
    deps: [data/cohort,
      stages/validate.py, lungtmb/cohort, lungtmb/errors.py, lungtmb/pipeline, lungtmb/settings.py,
      lungtmb/tables]
    params: [inputs.source, tables, thresholds]
    outs: [data/validate, data/data_docs/validate]

  split:
    desc: Split by case, and fail on a leak
    cmd: python -m stages.split
    deps: [data/cohort, data/validate,
      stages/split.py, lungtmb/cohort, lungtmb/errors.py, lungtmb/pipeline, lungtmb/settings.py,
      lungtmb/tables]
    params: [inputs.source, split, tables, thresholds]
    outs: [data/split, data/data_docs/split]

  tiles:
    desc: Find tissue, and decode it at 1 µm/px if a network reads pixels
    cmd: python -m stages.tiles
    deps: [data/borrow/status.json, data/split/slides.csv,
      stages/tiles.py, lungtmb/errors.py, lungtmb/pipeline, lungtmb/settings.py, lungtmb/slides]
    params: [inputs.source, inputs.annotations, tiles, train_weak.enabled]
    outs: [data/tiles]

  encode:
    desc: Run the encoders, if any are named, over each slide's tissue
    cmd: python -m stages.encode
    deps: [data/inventory/encoders.json, data/split/slides.csv, data/tiles,
      stages/encode.py, lungtmb/cohort, lungtmb/encoders, lungtmb/errors.py, lungtmb/learning,
      lungtmb/models/embeddings, lungtmb/models/interface.py, lungtmb/pipeline, lungtmb/settings.py,
      lungtmb/slides]
    params: [inputs.source]
    outs: [data/encode]

  # LungCNN-Histo: from annotations to a map of patterns on each slide

  train_histology:
    desc: Train the replicas of LungCNN-Histo
    cmd: python -m stages.train_histology
    deps: [data/borrow, data/validate, data/split/histo_train.csv, data/tiles/status.json,
      stages/train_histology.py, lungtmb/errors.py, lungtmb/learning, lungtmb/models/histology,
      lungtmb/models/interface.py, lungtmb/pipeline, lungtmb/settings.py, lungtmb/slides]
    params: [inputs.source, borrow, classes, tiles, train_histology]
    outs: [data/train_histology]

  calibrate:
    desc: Reweight the class scores
    cmd: python -m stages.calibrate
    deps: [data/split/histo_calibration.csv, data/train_histology,
      stages/calibrate.py, lungtmb/errors.py, lungtmb/learning, lungtmb/models/histology,
      lungtmb/models/interface.py, lungtmb/pipeline, lungtmb/settings.py, lungtmb/slides]
    params: [inputs.source, classes, tiles, calibrate, map_slides]
    outs: [data/calibrate]

  map_slides:
    desc: Map every slide and score Histo-Test
    cmd: python -m stages.map_slides
    deps: [data/split/slides.csv, data/split/histo_test.csv, data/train_histology, data/calibrate,
      stages/map_slides.py, lungtmb/errors.py, lungtmb/learning, lungtmb/models/histology,
      lungtmb/models/interface.py, lungtmb/pipeline, lungtmb/settings.py, lungtmb/slides]
    params: [inputs.source, classes, tiles, map_slides]
    outs: [data/map_slides]

  # The image models that learn from the cases' labels

  train_weak:
    desc: Train WS-S1 for each fold, and on all of them
    cmd: python -m stages.train_weak
    deps: [data/validate, data/split/ws_train.csv, data/tiles/status.json,
      stages/train_weak.py, lungtmb/cohort, lungtmb/encoders, lungtmb/errors.py, lungtmb/learning,
      lungtmb/models/embeddings, lungtmb/models/interface.py, lungtmb/models/telling_tiles.py,
      lungtmb/models/tile_layers.py, lungtmb/models/weakly_supervised.py, lungtmb/models/ws_s1,
      lungtmb/pipeline, lungtmb/settings.py, lungtmb/slides]
    params: [inputs.source, split.weak_folds, tiles, train_weak]
    outs: [data/train_weak]

  score_weak:
    desc: Score every case with WS-S1
    cmd: python -m stages.score_weak
    deps: [data/split/slides.csv, data/tiles/status.json, data/train_weak,
      stages/score_weak.py, lungtmb/cohort, lungtmb/encoders, lungtmb/errors.py, lungtmb/learning,
      lungtmb/models/embeddings, lungtmb/models/interface.py, lungtmb/models/telling_tiles.py,
      lungtmb/models/tile_layers.py, lungtmb/models/weakly_supervised.py, lungtmb/models/ws_s1,
      lungtmb/pipeline, lungtmb/settings.py, lungtmb/slides]
    params: [inputs.source, tiles]
    outs: [data/score_weak]

  train_attention:
    desc: Train the model on inputs.embeddings, if there are any, and score every case
    cmd: python -m stages.train_attention
    deps: [data/validate, data/split/embeddings.csv, data/tiles,
      stages/train_attention.py, lungtmb/cohort, lungtmb/encoders, lungtmb/errors.py,
      lungtmb/learning, lungtmb/models/embeddings, lungtmb/models/interface.py,
      lungtmb/models/telling_tiles.py, lungtmb/models/weakly_supervised.py, lungtmb/pipeline,
      lungtmb/settings.py, lungtmb/slides]
    params: [inputs.source, split.weak_folds, train_weak]
    outs: [data/train_attention]

  encoder_models:
    desc: Train the same model for each named encoder, and score every case
    cmd: python -m stages.encoder_models
    deps: [data/validate, data/split/embeddings.csv, data/split/slides.csv, data/split/ws_train.csv, data/tiles, data/encode,
      stages/encoder_models.py, lungtmb/cohort, lungtmb/encoders, lungtmb/errors.py,
      lungtmb/learning, lungtmb/models/embeddings, lungtmb/models/interface.py,
      lungtmb/models/telling_tiles.py, lungtmb/models/weakly_supervised.py, lungtmb/pipeline,
      lungtmb/settings.py, lungtmb/slides]
    params: [inputs.source, encoders, split.weak_folds, train_weak]
    outs: [data/encoder_models]

  added_models:
    desc: Train any image model that was added to lungtmb/models, and score every case
    cmd: python -m stages.added_models
    deps: [data/validate, data/split, data/tiles, data/encode,
      stages/added_models.py, lungtmb/cohort, lungtmb/encoders, lungtmb/errors.py, lungtmb/learning,
      lungtmb/models, lungtmb/pipeline, lungtmb/settings.py, lungtmb/slides]
    params: [inputs.source, split.weak_folds, tiles, added_models]
    outs: [data/added_models]

  cross_validate:
    desc: Deal the folds of nested cross-validation, and train the image models again in each
    cmd: python -m stages.cross_validate
    deps: [data/split, data/tiles, data/encode, data/train_weak/status.json, data/train_attention, data/encoder_models, data/added_models,
      stages/cross_validate.py, lungtmb/cohort, lungtmb/encoders, lungtmb/errors.py,
      lungtmb/learning, lungtmb/models, lungtmb/pipeline, lungtmb/settings.py, lungtmb/slides,
      lungtmb/stats, lungtmb/tables, lungtmb/tmb]
    params: [inputs.source, encoders, tiles, train_weak, added_models, stage_two.nested]
    outs: [data/cross_validate]

  # Stage two: regressions on image features and clinical values

  features:
    desc: Gather one row of features a case
    cmd: python -m stages.features
    deps: [data/inventory/inputs.json, data/cohort/features.csv, data/split/cases.csv, data/split/targets.json, data/tiles, data/map_slides, data/score_weak, data/train_attention, data/encoder_models, data/added_models, data/cross_validate,
      stages/features.py, lungtmb/cohort, lungtmb/encoders, lungtmb/errors.py, lungtmb/learning,
      lungtmb/models, lungtmb/pipeline, lungtmb/scoring.py, lungtmb/settings.py, lungtmb/slides,
      lungtmb/tables, lungtmb/tmb]
    params: [inputs.source, encoders, classes, features]
    outs: [data/features]

  stage_two:
    desc: Fit the logistic regressions
    cmd: python -m stages.stage_two
    deps: [data/features,
      stages/stage_two.py, lungtmb/cohort, lungtmb/encoders, lungtmb/errors.py, lungtmb/learning,
      lungtmb/models, lungtmb/pipeline, lungtmb/settings.py, lungtmb/slides, lungtmb/stats,
      lungtmb/tables, lungtmb/tmb]
    params: [inputs.source, stage_two]
    outs: [data/stage_two]

  # Measurements

  evaluate_cohort:
    desc: Count splits and exclusions
    cmd: python -m stages.evaluate_cohort
    deps: [data/cohort, data/split/cases.csv, data/features,
      stages/evaluate_cohort.py, lungtmb/cohort, lungtmb/errors.py, lungtmb/evaluation,
      lungtmb/pipeline, lungtmb/settings.py, lungtmb/tables]
    params: [inputs.source]
    outs:
      - data/evaluate_cohort
      - metrics/cohort.json: {cache: false}

  evaluate_histology:
    desc: Measure LungCNN-Histo
    cmd: python -m stages.evaluate_histology
    deps: [data/calibrate, data/map_slides,
      stages/evaluate_histology.py, lungtmb/cohort, lungtmb/errors.py, lungtmb/evaluation,
      lungtmb/models/histology, lungtmb/pipeline, lungtmb/settings.py, lungtmb/slides,
      lungtmb/stats, lungtmb/tables]
    params: [inputs.source, classes, statistics]
    outs:
      - data/evaluate_histology
      - metrics/histology.json: {cache: false}
    metrics:
      - metrics/summary/histology.json: {cache: false}

  evaluate_raters:
    desc: Measure agreement among raters
    cmd: python -m stages.evaluate_raters
    deps: [data/split/histo_test.csv,
      stages/evaluate_raters.py, lungtmb/cohort, lungtmb/errors.py, lungtmb/evaluation,
      lungtmb/pipeline, lungtmb/settings.py, lungtmb/slides, lungtmb/stats, lungtmb/tables]
    params: [inputs.source, classes, statistics]
    outs:
      - data/evaluate_raters
      - metrics/concordance.json: {cache: false}

  evaluate_tmb:
    desc: Measure and compare the TMB models
    cmd: python -m stages.evaluate_tmb
    deps: [data/features, data/stage_two,
      stages/evaluate_tmb.py, lungtmb/cohort, lungtmb/encoders, lungtmb/errors.py,
      lungtmb/evaluation, lungtmb/learning, lungtmb/models, lungtmb/pipeline, lungtmb/settings.py,
      lungtmb/slides, lungtmb/stats, lungtmb/tables, lungtmb/tmb]
    params: [inputs.source, question, statistics]
    outs:
      - data/evaluate_tmb
      - metrics/tmb.json: {cache: false}
    metrics:
      - metrics/summary/tmb.json: {cache: false}

  analyze_tmb:
    desc: Coefficients, calibration, triage and subgroups
    cmd: python -m stages.analyze_tmb
    deps: [data/features, data/stage_two,
      stages/analyze_tmb.py, lungtmb/cohort, lungtmb/encoders, lungtmb/errors.py,
      lungtmb/evaluation, lungtmb/learning, lungtmb/models, lungtmb/pipeline, lungtmb/settings.py,
      lungtmb/slides, lungtmb/stats, lungtmb/tables, lungtmb/tmb]
    params: [inputs.source, classes.tumor, question, analyze_tmb, statistics]
    outs: [data/analyze_tmb]

  # The paper's two costly studies, which are off by default

  search_histology:
    desc: Cross-validate settings of LungCNN-Histo, if any are listed
    cmd: python -m stages.search_histology
    deps: [data/borrow, data/split/histo_train.csv, data/train_histology/status.json,
      stages/search_histology.py, lungtmb/cohort, lungtmb/errors.py, lungtmb/evaluation,
      lungtmb/learning, lungtmb/models/histology, lungtmb/models/interface.py, lungtmb/pipeline,
      lungtmb/settings.py, lungtmb/slides, lungtmb/stats, lungtmb/tables, lungtmb/tuning]
    params: [inputs.source, classes, split.seed, tiles, train_histology, map_slides, search.folds, search.histology, statistics]
    outs: [data/search_histology]

  search_weak:
    desc: Cross-validate settings of WS-S1, if any are listed
    cmd: python -m stages.search_weak
    deps: [data/split/ws_train.csv, data/train_weak/status.json,
      stages/search_weak.py, lungtmb/cohort, lungtmb/encoders, lungtmb/errors.py,
      lungtmb/evaluation, lungtmb/learning, lungtmb/models/embeddings, lungtmb/models/interface.py,
      lungtmb/models/telling_tiles.py, lungtmb/models/tile_layers.py,
      lungtmb/models/weakly_supervised.py, lungtmb/models/ws_s1, lungtmb/pipeline,
      lungtmb/settings.py, lungtmb/slides, lungtmb/stats, lungtmb/tables, lungtmb/tuning]
    params: [inputs.source, split.seed, tiles, train_weak, search.folds, search.weak, statistics]
    outs: [data/search_weak]

  titration:
    desc: Train WS-S1 on shares of its cases, if any are listed
    cmd: python -m stages.titration
    deps: [data/split/cases.csv, data/split/slides.csv, data/split/targets.json, data/train_weak/status.json,
      stages/titration.py, lungtmb/cohort, lungtmb/encoders, lungtmb/errors.py, lungtmb/evaluation,
      lungtmb/learning, lungtmb/models/embeddings, lungtmb/models/interface.py,
      lungtmb/models/telling_tiles.py, lungtmb/models/tile_layers.py,
      lungtmb/models/weakly_supervised.py, lungtmb/models/ws_s1, lungtmb/pipeline,
      lungtmb/settings.py, lungtmb/slides, lungtmb/stats, lungtmb/tables, lungtmb/tuning]
    params: [inputs.source, split.weak_folds, tiles, train_weak, titration, statistics]
    outs: [data/titration]

  # What a study hands on: the saved model, plots and the report

  model:
    desc: Save all that `lungtmb predict` needs in one folder
    cmd: python -m stages.model
    deps: [data/split, data/tiles, data/encode, data/train_histology, data/calibrate, data/train_weak, data/train_attention, data/encoder_models, data/added_models, data/features, data/stage_two, metrics/cohort.json, metrics/histology.json, metrics/tmb.json,
      stages/model.py, lungtmb/cohort, lungtmb/encoders, lungtmb/errors.py, lungtmb/evaluation,
      lungtmb/learning, lungtmb/models, lungtmb/pipeline, lungtmb/prediction, lungtmb/report,
      lungtmb/settings.py, lungtmb/slides, lungtmb/stats, lungtmb/tables, lungtmb/tmb]
    params: [inputs.source, encoders, classes, tables, thresholds, tiles, map_slides]
    outs: [data/model]

  plots:
    desc: Write the points that `dvc plots` draws
    cmd: python -m stages.plots
    deps: [data/train_histology, data/calibrate, data/train_weak, data/stage_two,
      stages/plots.py, lungtmb/cohort, lungtmb/encoders, lungtmb/errors.py, lungtmb/evaluation,
      lungtmb/learning, lungtmb/models, lungtmb/pipeline, lungtmb/report, lungtmb/settings.py,
      lungtmb/slides, lungtmb/stats, lungtmb/tables, lungtmb/tmb]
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

  gallery:
    desc: Cut the report's pictures of tiles and fields from development slides
    cmd: python -m stages.gallery
    deps: [data/split, data/tiles, data/encode, data/map_slides, data/train_weak, data/score_weak, data/train_attention, data/encoder_models, data/added_models,
      stages/gallery.py, lungtmb/cohort, lungtmb/encoders, lungtmb/errors.py, lungtmb/evidence.py,
      lungtmb/gallery.py, lungtmb/learning, lungtmb/models, lungtmb/pipeline, lungtmb/settings.py,
      lungtmb/slides]
    params: [inputs.source, encoders, tiles]
    outs: [data/gallery]

  report:
    desc: Write the report, with its figures and tables
    cmd: python -m stages.report
    deps: [params.yaml, data/split, data/tiles/status.json, data/encode, data/train_histology, data/map_slides, data/train_weak, data/train_attention, data/encoder_models, data/added_models, data/features, data/stage_two, data/evaluate_histology, data/evaluate_tmb, data/analyze_tmb, data/search_histology, data/search_weak, data/titration, data/gallery, metrics/cohort.json, metrics/histology.json, metrics/concordance.json, metrics/tmb.json, lungtmb/report/templates/report.html, lungtmb/report/templates/gallery.html, lungtmb/report/templates/report.css,
      stages/report.py, lungtmb/cohort, lungtmb/encoders, lungtmb/errors.py, lungtmb/evaluation,
      lungtmb/learning, lungtmb/models, lungtmb/pipeline, lungtmb/report, lungtmb/settings.py,
      lungtmb/slides, lungtmb/stats, lungtmb/tables, lungtmb/tmb]
    params: [inputs.source]
    outs: [data/report]

artifacts:
  lungtmb:
    path: data/model
    type: model
    desc: The image models and regressions that `lungtmb predict` loads
