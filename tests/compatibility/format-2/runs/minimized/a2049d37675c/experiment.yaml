name: minimized
recipe:
  name: post-training
  bits: 4
  activation_bits: 8
  per_channel: true
  layer_bits: {first: 4, last: 4}
  grid: zero
  max_bytes: null
  chosen_bits: {}
  calibration_images: 32
  rounding: nearest
  rounding_steps: 500
low_bit: null
data:
  name: digits
  val_size: 50
  train_size: 100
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
      choices: [identity, autocontrast, equalize, brightness, colour, contrast, sharpness, posterize, solarize, rotate, shear-x, shear-y, translate-x, translate-y]
      strength: 1.0
      cutout: 0.5
  mean: [0.3087359068627451]
  std: [0.37701010126684537]
  loader_workers: null
model: {name: 'plugins/model/net.py:build'}
optimizer:
  name: sgd
  lr: 0.1
  lr_batch_size: null
  lr_factors: {}
  weight_decay: 0.0001
  no_decay: [batch-norm]
  clip_norm: null
  momentum: 0.9
  nesterov: false
schedule: {name: cosine, warmup_epochs: 0, warmup_lr: null, warmup_share: null, per_step: false, end_lr: 0.0}
exchange:
  name: allreduce
  users: 1
  partition: {name: iid}
epochs: 1
steps_per_epoch: null
batch_size: 128
seed: 1000
workers: 1
threads: 1
device: cpu
gpu_share: 1.0
max_restarts: 3
precision: fp32
loss_scale: null
channels_last: null
compile: false
accumulate: 1
sync_batch_norm: false
group_norm: null
ema: null
patience: null
target: {}
stop_at_target: false
max_bytes: null
validation: {per_epoch: 1, keep: best, batch_size: 256}
init: default
init_from: /tmp/example/runs/minimized/011572b1f50f
init_partial: false
teacher: null
distillation: {weight: 0.5, temperature: 1.0}
freeze: []
checkpoints: {enabled: true, minutes: 5.0, every_epochs: null}
max_steps_per_epoch: null
