# Every seed and setting of the study. Unknown keys and impossible values stop the run at once.
# `lungtmb profile NAME` sets the sizes together; docs/method.md says which values are the paper's.

# Names inside local/inputs, where you link your files. The source `synthetic` generates them.
inputs:
  source: synthetic # the cohort's name; slides of any other source are an external test set
  tables: [clinical.csv] # or folders of MAFs; joined by case, and where they disagree the first wins
  manifest: null # a GDC manifest, which limits the cohort to cases with a diagnostic slide
  slides: slides # a folder; or null, if the slide list gives the paths or there are no slides
  slide_list: slide_list.csv # case, source and scale of each slide; TCGA names need none
  annotations: annotations # a folder of outlines or masks, with a subfolder for each rater; or null
  features: {} # further blocks for stage two, such as {genes: {file: genes.csv, columns: [TP53]}}
  embeddings: null # or a folder of tile features (.h5, .pt or .npy), for two more models

# Pretrained encoders, each under a name of your own, which gives two more models: <name> and
# <name>_tmb. One is run here, or its features are in a folder of local/inputs. See docs/encoders.md.
encoders: {} # such as {uni: {name: uni_v2, sha256: "..."}, titan: {folder: titan_features}}

tables:
  unit: count # or per_megabase; nothing converts between them
  zero_is_unknown: null # a 0 is a failed exome if it is a count or TCGA's; a panel's 0 is real
  columns: {} # your own column names, such as {age: Age at surgery}
  values: {} # what other values mean, by field: {stage: {Stage 0: null}, sex: {"1": male, "2": female}}
  sheet: null # the worksheet to read, or a list of them, where a workbook has several
  where: {} # keeps only some rows, such as {Oncotree Code: LUAD}
  target: null # a binary column to predict in place of TMB, such as EGFR
  target_values: {} # its further spellings, such as {L858R: true, none: false, equivocal: null}

# TMB-high is this much or more, in the tables' unit. WS-S1 learns the primary one.
# In place of a number, p70 is the 70th percentile of the development cases.
thresholds:
  primary: 323
  secondary: 200

classes:
  names: [acinar, lepidic, solid, papillary, micropapillary, cribriform, necrosis, leukocytes, other]
  tumor: [acinar, lepidic, solid, papillary, micropapillary, cribriform]
  # Other spellings in annotation files. null ignores one, as in {ink: null}.
  aliases: {TILs: leukocytes, leukocyte aggregates: leukocytes, normal: other, stroma: other}
  colors: {} # each class's colour or pixel value in label images: {solid: "#004080", acinar: 2}

# The synthetic cohort. Ignored for any other source.
synthesize:
  seed: 0
  cases: 240
  annotated_cases: 40 # of those cases, each by three simulated raters
  external_cases: 8
  sites: 10
  slide_um: 704 # the typical side of a slide

split:
  seed: 2 # one with which the demo and TCGA-LUAD both have held-out sites
  held_out_share: 0.4 # of cases in all, by hashes of site and case
  held_out_site_share: 0.2 # of sites, which are held out whole
  held_out_sites: null # a list replaces the hash of sites; [] holds out no whole site
  site_groups: # codes that are one submitter; these are TCGA-LUAD's
    washington_university: ["69", "93", "95", "97", "99", "MP", "NJ", "O1"]
    oicr: ["75", "80"]
    abs: ["91", "J2"]
  calibration_share: 0.105 # of annotated development cases: 8 of 76 in the paper
  weak_folds: 3 # for out-of-fold scores of WS-S1 and embeddings; of whole sites, if there are enough
  stage_two_folds: 10

# The store of decoded tissue at 1 µm/px.
tiles:
  size_px: 128
  jpeg_quality: 95

# LungCNN-Histo from a colleague's saved model, with which a study needs no annotations.
borrow:
  model: null # or the name of that model's folder in local/inputs
  sha256: null # pins the model; the first run prints the value to paste
  train_further: false # true starts from its weights, and trains on this study's annotations

train_histology:
  network:
    context_px: 143 # what one 8 µm patch sees: 143, 239, 335, 431 or 527; or 123 for MobileNetV2
    width: 0.1 # times the filters of Inception V3, or of MobileNetV2
    pretrained: null # or starting weights, which need width 1.0; see docs/method.md
    dropout: 0.1
    orientations: 1 # or 8: maps average over turns and flips, in eight times the time
    probe: null # or a linear model that sees further, averaged in; see docs/method.md
  replicas: 2
  window_cells: 16 # a training window labels this many patches squared
  class_balance: 1.0 # 1 centres as many windows on each class; 0 follows their areas
  fit:
    seed: 0
    rounds: 4 # each ends in a checkpoint
    steps_per_round: 100
    batch_size: 8 # windows
    learning_rate: 0.01 # AdamW's peak, between a warm-up and a cosine decay
    weight_decay: 0.01
    normalization_batches: 20 # from which batch-norm statistics are measured afresh
    perturbation: # augmentation: the largest change of each kind, besides the eight orientations
      brightness: 0.06
      contrast: 0.19
      saturation: 0.06
      hue: 0.01 # of a full turn
      stain: 0.15 # of each Lab channel's distance from white
      blur_px: 0.7

calibrate:
  shrinkage: 0.01 # pulls the class weights towards 1

map_slides:
  block_cells: 128 # a block is up to 4 times this many patches a side; changes only speed and memory
  quick_from_mm2: null # check predict's quick route on cases this large; null: where the full one is slow

train_weak:
  enabled: true # false leaves out WS-S1, as a study of encoders alone may
  network:
    tile_px: 64
    min_tissue_share: 0.5 # of a tile
    width: 0.35 # times MobileNetV2's filters
    pretrained: null # as for train_histology
    blocks: 4 # of its 17
    dropout: 0.2
    attention_units: 0 # 0 takes the tiles' mean, as the paper does; 64 weighs them by attention
  bag_tiles: 8
  validation_share: 0.2 # of each fold's training cases, kept for early stopping
  validation_tiles: 32 # for each of those cases
  patience_rounds: 3
  fit:
    seed: 0
    rounds: 6
    steps_per_round: 25
    batch_size: 12 # bags
    learning_rate: 0.005
    weight_decay: 0.05
    normalization_batches: 6
    perturbation:
      brightness: 0.06
      contrast: 0.19
      saturation: 0.06
      hue: 0.01
      stain: 0.15
      blur_px: 0.7
  embeddings: # the model on each encoder's vectors; WS-S1 ignores these. See docs/method.md
    network:
      hidden_units: 128
      attention_units: 64 # 0 takes the mean
      dropout: 0.25
    replicas: 2 # attention networks, each stopped early on other cases
    inverse_penalty: 1.0 # of the linear model beside them: scikit-learn's C times the vectors' width
    bag_tiles: 512
    validation_share: 0.2
    validation_tiles: 4096
    patience_rounds: 10
    fit:
      seed: 0
      rounds: 20
      steps_per_round: 25
      batch_size: 8 # bags
      learning_rate: 0.001
      weight_decay: 0.05

# The settings of each image model that you add to lungtmb/models, under its name.
# See docs/adding-a-model.md.
added_models: {}

# A case with less than this over all its slides gets no image-based score.
features:
  min_tissue_mm2: null # null: a tenth of the median training case's, from 0.02 to 1
  min_tumor_mm2: null # null: a quarter of that, from 0.01 to 0.25
  spatial: # measures of the maps, which a model can then use as the block `spatial`
    enabled: false
    near_um: 50
    leukocytes: leukocytes # the names of these two classes, or null
    necrosis: necrosis

stage_two:
  inverse_penalties: [0.01, 0.1, 1, 10] # scikit-learn's C; cross-validation picks one
  models: # each from blocks of features
    clinical: [clinical]
    histology: [patterns]
    lungcnn_tmb: [patterns, clinical]
    ws_s1: [ws_s1]
    ws_tmb: [ws_s1, clinical]
    hybrid: [ws_s1, patterns, clinical]
  select_features: true # adds the model `selected`, whose inputs cross-validation picks from these
  nested: # cross-validation of the whole study, with whole sites left out
    repeats: null # 0 is off; null is one repeat if the study has an encoder, and otherwise off
    folds: 5
    seed: 0
    cases: development # or all, which spends the held-out cases too
    retrain_ws_s1: false # true includes its models, for up to 15 more networks a repeat

# What the study sets out to test. Commit it before you look at a held-out result.
question:
  model: null # null: lungcnn_tmb, or else the nearest model that can run
  baseline: null # null: clinical, or else chance
  planned_tests: null # null: as in the paper; or such as [{model: hybrid, baseline: ws_tmb, sides: 2}]

analyze_tmb:
  calibration_bins: 5
  triage_sensitivities: [0.8, 0.9, 0.95] # shares of TMB-high patients who must still be sequenced
  min_cases_per_class: 5 # for the AUC of a site, a sex or a smoking level

# The paper's two costly studies. Each is off while its lists are empty.
search: # cross-validates the settings above beside each set of changes; it applies none
  folds: 5
  histology: [] # changes to train_histology, such as [{fit.learning_rate: 0.003}]
  weak: [] # changes to train_weak, such as [{network.dropout: 0.5, bag_tiles: 16}]
titration:
  shares: [] # of WS-S1's training cases, such as [0.25, 0.5, 1]

statistics:
  seed: 0
  draws: 1000 # for each bootstrap and permutation test
