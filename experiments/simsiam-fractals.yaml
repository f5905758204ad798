# ResNet-20 learns features from generated fractals at 32 pixels. Needs no data and no labels.
recipe: {name: simsiam, dim: 512, knn_k: 20, knn_bank_size: 5000}
data: {name: fractals, image_size: 32, classes: 1000, size: 16000, val_size: 1000, background: false}
model: resnet20
optimizer: {name: adamw, lr: 3e-3}
schedule: cosine
epochs: 5
batch_size: 64
