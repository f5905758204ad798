# The MobileNet of mobilenet-photos as a download of 200 kB, without training. Add --export model.onnx.gz.
# Name your photos with data.root=FOLDER, and that experiment's run with init_from=RUN.
extends: mobilenet-photos.yaml
recipe: {name: post-training, max_download_bytes: 200kB}
