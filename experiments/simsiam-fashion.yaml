# A small CNN learns features from Fashion-MNIST without its labels, scored by kNN accuracy.
recipe:
  name: simsiam
  dim: 256
  projector_dim: 256
  projector_layers: 2
  views: {min_area: 0.4}
data: {name: fashion-mnist, train_size: 10000}
model: cnn
optimizer: {name: adam, lr: 3e-3}
schedule: cosine
epochs: 10
batch_size: 256
workers: 2
