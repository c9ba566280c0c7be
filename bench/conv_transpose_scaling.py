"""Show how ConvTranspose's time and planned memory grow when the first spatial axis is ten times as long.

Each layer runs as a model of one node, whose weights are packed once, and as plain functions. Only the forward
function writes into an array that it has written before; the others also pay for the fresh pages of a large result.
"""

import argparse
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import diabolo
from conv_transpose import LAYERS, Layer, write_model
from harness import is_chosen, median_seconds
from report import figure, markdown_table

FACTOR = 10
COLUMNS = ("model, ms", "function, ms", "backward, ms", "planned, MB")


def measure_layer(layer: Layer, options: argparse.Namespace) -> Sequence[float]:
    write_model(layer)
    feed, (weight, bias) = layer.network.feed(), layer.weight_and_bias()
    model = diabolo.load(layer.network.path, threads=options.threads)
    geometry = (layer.stride, layer.padding, 0, 1, layer.groups)
    forward = partial(diabolo.conv_transpose, feed["x"], weight, bias, *geometry)
    y = forward()
    backward = partial(diabolo.conv_transpose_backward, y, feed["x"], weight, *geometry)
    planned = model.plan(feed)
    runs = partial(model.run, feed), partial(forward, out=y), backward
    return [*(1e3 * median_seconds(run, options.seconds) for run in runs), planned / 1e6]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=["*"], help="names or patterns (default: all)")
    parser.add_argument("--seconds", type=float, default=0.1, help="least length of each timing (default: 0.1)")
    parser.add_argument("--threads", type=int, default=2, help="default: 2")
    options = parser.parse_args()
    diabolo.set_num_threads(options.threads)
    rows = [["workload", *(title for column in COLUMNS for title in (column, "growth"))]]
    for layer in (layer for layer in LAYERS if is_chosen(layer.name, options)):
        larger = replace(layer, size=(FACTOR * layer.size[0], *layer.size[1:]))
        pairs = zip(measure_layer(layer, options), measure_layer(larger, options))
        rows.append([layer.name, *(text for one, ten in pairs for text in (figure(one), f"{ten / one:.1f}×"))])
    print("\n".join(markdown_table(rows)))
