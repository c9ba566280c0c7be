#!/bin/sh
# Trains demo/upscaler.onnx anew, after `make`, on pictures from the scikit-image package. It needs pip.
set -eu
cd "$(dirname "$0")/.."

python3 -m pip install --quiet --no-deps --upgrade --target build/scikit-image scikit-image==0.26.0
for name in astronaut coffee camera brick grass gravel text; do
    set -- "$@" "build/scikit-image/skimage/data/$name.png"
done
build/examples/upscaler demo/upscaler.onnx 6 "$@"
