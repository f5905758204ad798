# Fashion-MNIST from 250 labels in all. The baseline has the same labels, steps and strong views.
# The manual's figures are from: bitmill sweep fixmatch-fashion threads=1 --local
data:
  name: fashion-mnist
  label_budget: 250
  augment:
    crop_padding: 1
    flip: true
    strong_share: 0.5
    strong_views:
      choices: [rotate, shear-x, shear-y, translate-x, translate-y, brightness, contrast, sharpness, posterize, autocontrast, equalize, identity]
      strength: 0.4
      cutout: 0.6
recipe: {name: fixmatch, threshold: adaptive, threshold_momentum: 0.99}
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
