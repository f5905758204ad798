# Does pre-training on fractals help on your own few photos? Name them with data.root=FOLDER.
# All seeds share one pre-training. Validation picks each variant's epoch and rate.
data: {name: folder, image_size: 32, val_size: 50, cache: true, augment: {min_area: 0.5}}
model: cnn
optimizer: {name: adamw, lr: 3e-3}
schedule: cosine
epochs: 40
batch_size: 25
sweep:
  variants:
    scratch: {}
    fractals: {init_from: simsiam-fractals.yaml}
  space:
    optimizer.lr: [1e-3, 5e-3]
  baseline: scratch
  seeds: 3
