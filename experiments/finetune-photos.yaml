# A pretrained ResNet-18 on a few hundred of your own photos. Name them with data.root=FOLDER.
data: {name: folder, image_size: 128, val_size: 30, augment: {min_area: 0.35, flip: true}}
model: {name: timm/resnet18.a1_in1k, pretrained: true}
optimizer: {name: adamw, lr: 1e-3}
schedule: {name: cosine, per_step: true, warmup_share: 0.2}
epochs: 15
batch_size: 16
validation: {keep: last}
