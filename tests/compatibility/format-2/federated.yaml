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
  "batch_size": 8,
  "threads": 1,
  "device": "cpu",
  "exchange": {
    "name": "federated",
    "users": 4,
    "participation": 0.5,
    "compressor": "topk",
    "error_feedback": true,
    "bypass_size": 0
  }
}
