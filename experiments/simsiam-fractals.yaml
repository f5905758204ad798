# A small CNN learns features from generated fractals at 32 pixels. Needs no data and no labels.
recipe: {name: simsiam, dim: 256, projector_dim: 256, projector_layers: 2, knn_k: 20, views: {min_area: 0.4, blur_chance: 0}}
data: {name: fractals, image_size: 32, classes: 100, size: 16000, val_size: 1000, canvases: 1}
model: cnn
optimizer: {name: adamw, lr: 3e-3}
schedule: cosine
epochs: 5
batch_size: 128
