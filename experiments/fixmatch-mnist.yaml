# MNIST from 100 labels in all. The baseline has the same labels, steps and strong views.
# The manual's figures are from: bitmill sweep fixmatch-mnist threads=1 --local
data:
  name: mnist
  label_budget: 100
  augment:
    crop_padding: 2
    strong_share: 0.5
    strong_views: {choices: [rotate, shear-x, shear-y, translate-x, translate-y, brightness], strength: 0.7}
recipe: fixmatch
model: cnn
optimizer: {name: sgd, lr: 0.03, nesterov: true}
schedule: {name: cosine, per_step: true}
ema: 0.99
batch_size: 32
epochs: 8
steps_per_epoch: 500
sweep:
  variants:
    fixmatch: {}
    supervised: {recipe: supervised}
  baseline: supervised
  seeds: 3
