top:
  low_bit: null
  epochs: 10
  steps_per_epoch: null
  batch_size: 128
  seed: 0
  precision: fp32
  loss_scale: null
  compile: false
  accumulate: 1
  sync_batch_norm: false
  group_norm: null
  ema: null
  patience: null
  target: {}
  stop_at_target: false
  max_bytes: null
  validation: {per_epoch: 1, keep: best}
  init: default
  distillation: {weight: 0.5, temperature: 1.0}
  freeze: []
  max_steps_per_epoch: null
recipe=supervised: {label_smoothing: 0.0, mixup: 0.0}
recipe=binarized:
  label_smoothing: 0.0
  mixup: 0.0
  epochs_per_layer: 1
  order: forward
  reverse: false
  order_seed: 0
  probe_epochs: null
  keep_float: []
  scale: false
  clip: false
  activations: float
recipe=quantized:
  label_smoothing: 0.0
  mixup: 0.0
  bits: 4
  activation_bits: null
  per_channel: false
  layer_bits: {}
  grid: symmetric
  max_bytes: null
  max_bytes_of: all
  calibration_batches: 100
recipe=post-training:
  bits: 4
  activation_bits: auto
  per_channel: true
  layer_bits: {}
  grid: zero
  max_bytes: null
  max_bytes_of: all
  calibration_images: 1024
  rounding: gptq
  rounding_steps: 500
  max_download_bytes: null
recipe=fixmatch: {label_smoothing: 0.0, mixup: 0.0, unlabelled_ratio: 3, unlabelled_weight: 1.0, threshold: 0.95,
  threshold_momentum: 0.999}
recipe=simsiam:
  dim: 2048
  projector_dim: null
  predictor_dim: null
  projector_layers: 3
  fixed_predictor_lr: true
  zero_init_residual: true
  views: {min_area: 0.2, jitter_chance: 0.8, jitter: 0.4, hue: 0.1, grey_chance: 0.2, blur_chance: 0.5,
    flip: true}
  knn_data: null
  knn_bank_size: 50000
  knn_k: 200
  knn_temperature: 0.1
recipe=linear-probe: {label_smoothing: 0.0, mixup: 0.0}
recipe=logistic-probe: {penalty: 0.01}
recipe=label-propagation: {penalty: 0.01, neighbours: 10, iterations: 100, fitted_images: 5000}
low_bit=binarized:
  epochs_per_layer: 1
  order: forward
  reverse: false
  order_seed: 0
  probe_epochs: null
  keep_float: []
  scale: false
  clip: false
  activations: float
low_bit=quantized:
  bits: 4
  activation_bits: null
  per_channel: false
  layer_bits: {}
  grid: symmetric
  max_bytes: null
  max_bytes_of: all
  calibration_batches: 100
data=digits:
  val_size: 200
  train_size: null
  train_fraction: 1.0
  label_budget: null
  label_choice: balanced
  image_size: null
  augment:
    min_area: null
    crop_padding: 0
    flip: false
    auto_augment: null
    strong_share: 0.0
    strong_views:
      operations: 3
      choices: [identity, autocontrast, equalize, brightness, colour, contrast, sharpness, posterize,
        solarize, rotate, shear-x, shear-y, translate-x, translate-y]
      strength: 1.0
      cutout: 0.5
  mean: null
  std: null
data=mnist:
  val_size: 5000
  train_size: null
  train_fraction: 1.0
  label_budget: null
  label_choice: balanced
  image_size: null
  augment:
    min_area: null
    crop_padding: 0
    flip: false
    auto_augment: null
    strong_share: 0.0
    strong_views:
      operations: 3
      choices: [identity, autocontrast, equalize, brightness, colour, contrast, sharpness, posterize,
        solarize, rotate, shear-x, shear-y, translate-x, translate-y]
      strength: 1.0
      cutout: 0.5
  mean: null
  std: null
data=fashion-mnist:
  val_size: 5000
  train_size: null
  train_fraction: 1.0
  label_budget: null
  label_choice: balanced
  image_size: null
  augment:
    min_area: null
    crop_padding: 0
    flip: false
    auto_augment: null
    strong_share: 0.0
    strong_views:
      operations: 3
      choices: [identity, autocontrast, equalize, brightness, colour, contrast, sharpness, posterize,
        solarize, rotate, shear-x, shear-y, translate-x, translate-y]
      strength: 1.0
      cutout: 0.5
  mean: null
  std: null
data=cifar10:
  val_size: 5000
  train_size: null
  train_fraction: 1.0
  label_budget: null
  label_choice: balanced
  image_size: null
  augment:
    min_area: null
    crop_padding: 4
    flip: true
    auto_augment: null
    strong_share: 0.0
    strong_views:
      operations: 3
      choices: [identity, autocontrast, equalize, brightness, colour, contrast, sharpness, posterize,
        solarize, rotate, shear-x, shear-y, translate-x, translate-y]
      strength: 1.0
      cutout: 0.5
  mean: null
  std: null
data=cifar100:
  val_size: 5000
  train_size: null
  train_fraction: 1.0
  label_budget: null
  label_choice: balanced
  image_size: null
  augment:
    min_area: null
    crop_padding: 4
    flip: true
    auto_augment: null
    strong_share: 0.0
    strong_views:
      operations: 3
      choices: [identity, autocontrast, equalize, brightness, colour, contrast, sharpness, posterize,
        solarize, rotate, shear-x, shear-y, translate-x, translate-y]
      strength: 1.0
      cutout: 0.5
  mean: null
  std: null
data=svhn:
  val_size: 5000
  train_size: null
  train_fraction: 1.0
  label_budget: null
  label_choice: balanced
  image_size: null
  augment:
    min_area: null
    crop_padding: 4
    flip: false
    auto_augment: null
    strong_share: 0.0
    strong_views:
      operations: 3
      choices: [identity, autocontrast, equalize, brightness, colour, contrast, sharpness, posterize,
        solarize, rotate, shear-x, shear-y, translate-x, translate-y]
      strength: 1.0
      cutout: 0.5
  mean: null
  std: null
data=stl10:
  val_size: 500
  train_size: null
  train_fraction: 1.0
  label_budget: null
  label_choice: balanced
  image_size: null
  augment:
    min_area: null
    crop_padding: 4
    flip: true
    auto_augment: null
    strong_share: 0.0
    strong_views:
      operations: 3
      choices: [identity, autocontrast, equalize, brightness, colour, contrast, sharpness, posterize,
        solarize, rotate, shear-x, shear-y, translate-x, translate-y]
      strength: 1.0
      cutout: 0.5
  mean: null
  std: null
data=tiny-imagenet:
  val_size: null
  train_size: null
  train_fraction: 1.0
  label_budget: null
  label_choice: balanced
  image_size: 64
  augment:
    min_area: 0.08
    crop_padding: 0
    flip: true
    auto_augment: null
    strong_share: 0.0
    strong_views:
      operations: 3
      choices: [identity, autocontrast, equalize, brightness, colour, contrast, sharpness, posterize,
        solarize, rotate, shear-x, shear-y, translate-x, translate-y]
      strength: 1.0
      cutout: 0.5
  mean: [0.485, 0.456, 0.406]
  std: [0.229, 0.224, 0.225]
  channels: 3
  val_resize: null
  crop_pct: null
  interpolation: bilinear
  value_range: null
  background: null
  view: null
  cache: false
data=imagenet:
  val_size: null
  train_size: null
  train_fraction: 1.0
  label_budget: null
  label_choice: balanced
  image_size: 224
  augment:
    min_area: 0.08
    crop_padding: 0
    flip: true
    auto_augment: null
    strong_share: 0.0
    strong_views:
      operations: 3
      choices: [identity, autocontrast, equalize, brightness, colour, contrast, sharpness, posterize,
        solarize, rotate, shear-x, shear-y, translate-x, translate-y]
      strength: 1.0
      cutout: 0.5
  mean: [0.485, 0.456, 0.406]
  std: [0.229, 0.224, 0.225]
  channels: 3
  val_resize: null
  crop_pct: null
  interpolation: bilinear
  value_range: null
  background: null
  view: null
  cache: false
data=imagenette:
  val_size: null
  train_size: null
  train_fraction: 1.0
  label_budget: null
  label_choice: balanced
  image_size: 224
  augment:
    min_area: 0.08
    crop_padding: 0
    flip: true
    auto_augment: null
    strong_share: 0.0
    strong_views:
      operations: 3
      choices: [identity, autocontrast, equalize, brightness, colour, contrast, sharpness, posterize,
        solarize, rotate, shear-x, shear-y, translate-x, translate-y]
      strength: 1.0
      cutout: 0.5
  mean: [0.485, 0.456, 0.406]
  std: [0.229, 0.224, 0.225]
  channels: 3
  val_resize: null
  crop_pct: null
  interpolation: bilinear
  value_range: null
  background: null
  view: null
  cache: false
data=stylegan-oriented:
  val_size: null
  train_size: null
  train_fraction: 1.0
  label_budget: null
  label_choice: balanced
  image_size: 224
  augment:
    min_area: 0.08
    crop_padding: 0
    flip: true
    auto_augment: null
    strong_share: 0.0
    strong_views:
      operations: 3
      choices: [identity, autocontrast, equalize, brightness, colour, contrast, sharpness, posterize,
        solarize, rotate, shear-x, shear-y, translate-x, translate-y]
      strength: 1.0
      cutout: 0.5
  mean: [0.485, 0.456, 0.406]
  std: [0.229, 0.224, 0.225]
  channels: 3
  val_resize: null
  crop_pct: null
  interpolation: bilinear
  value_range: null
  background: null
  view: null
  cache: false
data=folder:
  val_size: null
  train_size: null
  train_fraction: 1.0
  label_budget: null
  label_choice: balanced
  image_size: 224
  augment:
    min_area: 0.08
    crop_padding: 0
    flip: true
    auto_augment: null
    strong_share: 0.0
    strong_views:
      operations: 3
      choices: [identity, autocontrast, equalize, brightness, colour, contrast, sharpness, posterize,
        solarize, rotate, shear-x, shear-y, translate-x, translate-y]
      strength: 1.0
      cutout: 0.5
  mean: null
  std: null
  channels: 3
  val_resize: null
  crop_pct: null
  interpolation: bilinear
  value_range: null
  background: null
  view: null
  cache: false
  labels: true
data=fractals:
  val_size: null
  train_size: null
  train_fraction: 1.0
  label_budget: null
  label_choice: balanced
  image_size: 224
  augment:
    min_area: null
    crop_padding: 0
    flip: false
    auto_augment: null
    strong_share: 0.0
    strong_views:
      operations: 3
      choices: [identity, autocontrast, equalize, brightness, colour, contrast, sharpness, posterize,
        solarize, rotate, shear-x, shear-y, translate-x, translate-y]
      strength: 1.0
      cutout: 0.5
  mean: null
  std: null
  channels: 3
  classes: 1000
  size: null
  objects: null
  canvases: 2
  colour_mode: random
  background: true
  points: null
  systems_seed: 0
data=synthetic:
  val_size: null
  train_size: null
  train_fraction: 1.0
  label_budget: null
  label_choice: balanced
  image_size: 224
  augment:
    min_area: null
    crop_padding: 0
    flip: false
    auto_augment: null
    strong_share: 0.0
    strong_views:
      operations: 3
      choices: [identity, autocontrast, equalize, brightness, colour, contrast, sharpness, posterize,
        solarize, rotate, shear-x, shear-y, translate-x, translate-y]
      strength: 1.0
      cutout: 0.5
  mean: null
  std: null
  channels: 3
  classes: 1000
  size: 10000
optimizer=sgd:
  lr: 0.1
  lr_batch_size: null
  lr_factors: {}
  weight_decay: 0.0001
  no_decay: [batch-norm]
  clip_norm: null
  momentum: 0.9
  nesterov: false
optimizer=lars:
  lr: 0.1
  lr_batch_size: null
  lr_factors: {}
  weight_decay: 0.0
  no_decay: [batch-norm]
  clip_norm: null
  momentum: 0.9
  trust: 0.001
optimizer=rmsprop:
  lr: 0.001
  lr_batch_size: null
  lr_factors: {}
  weight_decay: 0.0001
  no_decay: [batch-norm]
  clip_norm: null
  momentum: 0.9
  alpha: 0.9
  eps: 0.001
optimizer=adam:
  lr: 0.001
  lr_batch_size: null
  lr_factors: {}
  weight_decay: 0.0
  no_decay: [batch-norm]
  clip_norm: null
  beta1: 0.9
  beta2: 0.999
  eps: 1.0e-08
optimizer=adamw:
  lr: 0.001
  lr_batch_size: null
  lr_factors: {}
  weight_decay: 0.01
  no_decay: [batch-norm]
  clip_norm: null
  beta1: 0.9
  beta2: 0.999
  eps: 1.0e-08
schedule=constant: {warmup_epochs: 0, warmup_lr: null, per_step: false}
schedule=step:
  warmup_epochs: 0
  warmup_lr: null
  per_step: false
  milestones: [30, 60, 80]
  gamma: 0.1
  rates: null
schedule=linear: {warmup_epochs: 0, warmup_lr: null, per_step: false}
schedule=cosine: {warmup_epochs: 0, warmup_lr: null, per_step: false, end_lr: 0.0}
schedule=exponential: {warmup_epochs: 0, warmup_lr: null, per_step: false, gamma: null, end_factor: 0.001,
  every_epochs: 1}
exchange=allreduce: {users: null}
exchange=parameter-server: {users: null, error_feedback: null, residual_weight: 1.0, bypass_size: 1000,
  feedback_momentum: 0.9, warmup_epochs: 0, two_phase: false}
exchange=ring: {users: null, error_feedback: null, residual_weight: 1.0, bypass_size: 1000, feedback_momentum: 0.9,
  warmup_epochs: 0}
exchange=federated: {users: null, error_feedback: null, residual_weight: 1.0, bypass_size: 1000, feedback_momentum: 0.9,
  warmup_epochs: 0, two_phase: false, participation: 1.0, local_epochs: null, local_steps: null, proximal: 0.0,
  keep_local_state: null, dropout: 0.0}
compressor=qsgd: {magnitude_bits: 3, intervals: null, segment: 128, norm: max, rounding: stochastic}
compressor=hsq: {segment: 16, codebook_bits: 8, coefficient_bits: 6, search: greedy, rounding: stochastic}
compressor=sign: {form: scaled, segment: 0, ternary: false}
compressor=topk: {ratio: 256.0, positions: packed, value_bits: 32}
compressor=randomk: {ratio: 4.0, unbiased: null}
compressor=terngrad: {clip: null}
compressor=powersgd: {rank: 1}
compressor=stc: {ratio: 400.0}
partition=dirichlet: {alpha: 0.5, min_images: 2}
partition=shards: {per_user: 2}
server_optimizer=fedavg: {lr: 1.0}
server_optimizer=fedavgm: {lr: 1.0, momentum: 0.9}
server_optimizer=fedadam: {lr: 0.1, beta1: 0.9, beta2: 0.99, tau: 0.001}
server_optimizer=diloco: {lr: 0.7, momentum: 0.9}
