#!/bin/sh
# Runs the bundled network on the bundled picture, with the command that `make` built.
set -eu
cd "$(dirname "$0")/.."

echo '$ build/diabolo run demo/upscaler.onnx demo/cat.png -o build/demo.png'
build/diabolo run demo/upscaler.onnx demo/cat.png -o build/demo.png
echo
echo '$ build/diabolo bench demo/upscaler.onnx --shape 1x3x150x225 --profile --seconds 0.2'
build/diabolo bench demo/upscaler.onnx --shape 1x3x150x225 --profile --seconds 0.2
echo
echo "Wrote $PWD/build/demo.png: demo/cat.png, doubled."
echo "The network was trained by examples/upscaler.c; demo/train.sh does that again."
