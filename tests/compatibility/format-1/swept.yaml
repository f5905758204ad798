{
  "data": {
    "name": "digits",
    "train_size": 100,
    "val_size": 50
  },
  "model": "net.py:build",
  "optimizer": {
    "name": "sgd",
    "lr": 0.05
  },
  "epochs": 3,
  "batch_size": 24,
  "threads": 1,
  "device": "cpu",
  "sweep": {
    "space": {
      "optimizer.lr": [
        0.0001,
        0.001,
        0.05
      ]
    },
    "seeds": 2,
    "early_stopping": "asha"
  }
}
