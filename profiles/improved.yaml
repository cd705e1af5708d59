# For whole slides, with ImageNet weights in both networks. LungCNN-Histo has the settings that did
# best on real tissue; the other sizes are the paper's. See docs/reference.md.
synthesize.cases: 480
synthesize.annotated_cases: 116
synthesize.external_cases: 50
synthesize.sites: 30
synthesize.slide_um: 3000
split.calibration_share: 0.0
split.weak_folds: 5
tiles.size_px: 512
train_histology.network.context_px: 123
train_histology.network.width: 1.0
train_histology.network.pretrained:
  name: timm/mobilenetv2_100.ra_in1k
  sha256: 55ea4fb3a96010b933710ebf44fc965b070d5cd054d3f35e44f2d1320b4a714e
train_histology.network.orientations: 1
train_histology.network.probe:
  backbone: MobileNetV2
  pretrained:
    name: timm/mobilenetv2_100.ra_in1k
    sha256: 55ea4fb3a96010b933710ebf44fc965b070d5cd054d3f35e44f2d1320b4a714e
  radii_cells: [0, 4, 12, 48]
  windows: 200
  penalty: 4.0
train_histology.replicas: 2
train_histology.window_cells: 16
train_histology.class_balance: 1.0
train_histology.fit.rounds: 5
train_histology.fit.steps_per_round: 100
train_histology.fit.batch_size: 8
train_histology.fit.learning_rate: 0.002
train_histology.fit.normalization_batches: 20
map_slides.block_cells: 256
train_weak.network.tile_px: 512
train_weak.network.width: 1.0
train_weak.network.pretrained:
  name: timm/mobilenetv2_100.ra_in1k
  sha256: 55ea4fb3a96010b933710ebf44fc965b070d5cd054d3f35e44f2d1320b4a714e
train_weak.network.blocks: 17
train_weak.bag_tiles: 8
train_weak.validation_tiles: 64
train_weak.patience_rounds: 5
train_weak.fit.rounds: 40
train_weak.fit.steps_per_round: 200
train_weak.fit.batch_size: 8
train_weak.fit.learning_rate: 0.0005
train_weak.fit.normalization_batches: 20
features.min_tissue_mm2: 1.0
features.min_tumor_mm2: 0.25
statistics.draws: 1000
