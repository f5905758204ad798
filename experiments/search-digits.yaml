# A random search with early stopping on the built-in digits. Add sweep.search=optuna to let it adapt.
data: digits
model: cnn
epochs: 9
batch_size: 64
sweep:
  space:
    optimizer.lr: {log_uniform: [1e-4, 1]}
    optimizer.momentum: {uniform: [0.5, 0.95]}
  samples: 18
  early_stopping: asha
  seeds: 3
