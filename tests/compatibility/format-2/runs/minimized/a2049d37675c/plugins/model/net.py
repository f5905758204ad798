from torch import nn


def build(num_classes, in_channels):
    features = nn.Conv2d(in_channels, 8, 3), nn.ReLU(), nn.MaxPool2d(3), nn.Flatten()
    return nn.Sequential(*features, nn.Linear(32, num_classes))
