# How small can the CNN of cnn-fashion be, within 1 point?
extends: cnn-fashion.yaml
minimize: {cost: model_bytes, within: 1}
