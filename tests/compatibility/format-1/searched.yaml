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
  "epochs": 1,
  "batch_size": 24,
  "threads": 1,
  "device": "cpu",
  "sweep": {
    "space": {
      "optimizer.lr": {
        "log_uniform": [
          0.001,
          0.1
        ]
      }
    },
    "search": "optuna",
    "samples": 2
  }
}
