"""Compare ten training losses with float64 PyTorch's, beside float32 PyTorch."""

import sys
from functools import partial

import numpy as np

from harness import parse_options
from report import markdown_table
from training_setup import RATES, diabolo_step, pytorch_step, target_of, training_networks, training_parser

STEPS, EARLY_STEPS, EARLY_TOLERANCE = 10, 3, 1e-3
HEADINGS = ["workload", "optimiser", "diabolo, 3 steps", "pytorch, 3 steps", "diabolo, 10 steps", "pytorch, 10 steps"]

if __name__ == "__main__":
    options = parse_options(training_parser(__doc__))
    rows, passed = [HEADINGS], True
    for network in training_networks(options) or sys.exit(f"no workload matches {' '.join(options.workloads)}"):
        for optimizer in RATES:
            makers = (partial(pytorch_step, dtype="float64"), diabolo_step, pytorch_step)
            steps = (make(network, target_of(network), optimizer, options.threads) for make in makers)
            exact, *others = (np.array([step() for _ in range(STEPS)]) for step in steps)
            errors = np.abs(np.array(others) / exact - 1)
            worst = [*errors[:, :EARLY_STEPS].max(1), *errors.max(1)]
            rows.append([network.name, optimizer, *(f"{error:.1e}" for error in worst)])
            passed &= optimizer != "SGD" or worst[0] <= EARLY_TOLERANCE
    text = "\n".join(["## Largest relative error of the loss, against float64 PyTorch", "", *markdown_table(rows), ""])
    print(text)
    options.output.mkdir(parents=True, exist_ok=True)
    (options.output / "training_accuracy.md").write_text(text)
    sys.exit(not passed)
