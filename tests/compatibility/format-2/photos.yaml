{
  "data": {
    "name": "folder",
    "image_size": 8,
    "val_size": 6,
    "root": "photos"
  },
  "model": "net.py:build",
  "optimizer": {
    "name": "sgd",
    "lr": 0.05
  },
  "epochs": 3,
  "batch_size": 8,
  "threads": 1,
  "device": "cpu"
}
