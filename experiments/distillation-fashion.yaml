# Does a float teacher help the 2-bit CNN of quantized-fashion? Both files have the same bytes.
recipe: {name: quantized, bits: 2}
data: fashion-mnist
model: cnn
optimizer: {name: sgd, lr: 0.05, weight_decay: 1e-4}
schedule: cosine
epochs: 4
batch_size: 128
sweep:
  variants:
    labels: {}
    teacher: {teacher: cnn-fashion.yaml}
  baseline: labels
  seeds: 3
