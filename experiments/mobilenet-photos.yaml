# A pretrained MobileNetV3-Small with one linear layer for its head, on a few thousand of your own photos.
# Name them with data.root=FOLDER. small-file-photos and small-download-photos then shrink it.
data: {name: folder, image_size: 128, augment: {min_area: 0.35, flip: true}}
model: {name: timm/mobilenetv3_small_100.lamb_in1k, head: linear}
recipe: {name: supervised, label_smoothing: 0.1}
optimizer: {name: adamw, lr: 1e-3}
schedule: {name: cosine, per_step: true, warmup_share: 0.1}
epochs: 5
batch_size: 32
validation: {keep: last}
