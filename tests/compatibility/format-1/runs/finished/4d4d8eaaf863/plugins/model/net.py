from torch import nn


def build(num_classes):
    hidden = nn.Linear(64, 6), nn.BatchNorm1d(6), nn.ReLU()
    return nn.Sequential(nn.Flatten(), *hidden, nn.Linear(6, num_classes))
