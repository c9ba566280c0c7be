#!/bin/sh
# Trains demo/upscaler.onnx anew, after `make`, on pictures from the scikit-image package. It needs pip.
set -eu
cd "$(dirname "$0")/.."

python3 -m pip install --quiet --no-deps --upgrade --target build/scikit-image scikit-image==0.26.0 numpy pillow
# Colour photos count three times.
for name in astronaut astronaut astronaut coffee coffee coffee camera camera brick grass gravel text; do
    set -- "$@" "build/scikit-image/skimage/data/$name.png"
done
rm -rf build/pairs
PYTHONPATH=build/scikit-image python3 demo/pairs.py build/pairs 4000 "$@"
build/examples/upscaler demo/upscaler.onnx 26 build/pairs/*.png
