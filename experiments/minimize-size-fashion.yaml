# How small can the CNN of cnn-fashion be, within 1 point? With seeds, the claim is about the method.
extends: cnn-fashion.yaml
minimize: {cost: model_bytes, within: 1, seeds: 5}
