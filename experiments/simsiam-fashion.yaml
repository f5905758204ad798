# A small CNN learns features from Fashion-MNIST without its labels, scored by kNN accuracy.
# The training images are also the kNN bank. The settings were chosen on validation.
# The manual's figures are from: bitmill run simsiam-fashion threads=1 --local
recipe:
  name: simsiam
  dim: 256
  projector_dim: 256
  projector_layers: 2
  views: {min_area: 0.6, jitter: 0.8, blur_chance: 0}
data: {name: fashion-mnist, train_size: 10000}
model: cnn
optimizer: {name: adamw, lr: 5e-3}
schedule: cosine
epochs: 30
batch_size: 128
