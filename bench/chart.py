"""Draw speed.svg from the results that the other benchmarks have left in the output folder."""

import json
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

from harness import OURS, Result, option_parser

PANELS = ("zoo", "inference", "int8", "training", "training_zoo", "conv_transpose")


def speeds(path: Path) -> tuple[str, dict[str, float]]:
    """The title, and each workload's speed over its best peer's."""
    record = json.loads(path.read_text())
    results = [Result(**entry) for entry in record["results"]]
    return record["title"], {result.name: result.lead for result in results if result.lead}


def draw(folder: Path) -> None:
    panels = [speeds(path) for name in PANELS if (path := folder / f"{name}.json").exists()]
    heights = [len(ratios) + 1 for _, ratios in panels]
    figure = Figure(figsize=(7, 0.2 * sum(heights) + 1.2), layout="constrained")
    grid = figure.subplots(len(panels), sharex=True, squeeze=False, height_ratios=heights)
    for axes, (title, ratios) in zip(grid.flat, panels):
        names = sorted(ratios, key=ratios.__getitem__)
        colours = ["#3b6ea5" if ratios[name] >= 1 else "#c0504d" for name in names]
        bars = axes.barh(names, [ratios[name] - 1 for name in names], left=1, color=colours)
        axes.bar_label(bars, [f"{ratios[name]:.2f}×" for name in names], padding=3)
        axes.axvline(1, color="black", linewidth=0.8)
        axes.set(xscale="log", title=title, xlim=(0.7, 16), ylim=(-0.7, len(names) - 0.3))
        axes.set_xticks([1, 2, 4, 8], ["1×", "2×", "4×", "8×"])
        axes.minorticks_off()
        axes.spines[["top", "right"]].set_visible(False)
    figure.supxlabel("diabolo's speed over the fastest peer's")
    figure.savefig(folder / "speed.svg", metadata={"Date": None})


if __name__ == "__main__":
    with rc_context({"svg.fonttype": "none", "font.size": 8}):
        draw(option_parser(__doc__, [OURS]).parse_known_args()[0].output)
