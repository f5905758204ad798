# The MobileNet of mobilenet-photos in 600 kB, without training. Add --export model.onnx.
# Name your photos with data.root=FOLDER, and that experiment's run with init_from=RUN.
extends: mobilenet-photos.yaml
recipe: {name: post-training, max_bytes: 600kB}
