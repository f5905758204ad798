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
  "exchange": {
    "name": "parameter-server",
    "users": 2,
    "compressor": "topk",
    "error_feedback": true,
    "bypass_size": 0
  },
  "ema": 0.9
}
