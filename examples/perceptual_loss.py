"""Write a perceptual loss as an ONNX file: the distance between the features that a pretrained network sees.

    pip install torch timm onnx
    python examples/perceptual_loss.py perceptual.onnx

It takes RGB pictures from 0 to 1, of any size, and gives a value for each.
"""

import argparse

import timm
import torch


class PerceptualLoss(torch.nn.Module):
    def __init__(self, name: str, stages: int) -> None:
        super().__init__()
        self.network = timm.create_model(name, pretrained=True, features_only=True, out_indices=range(stages))
        config = self.network.pretrained_cfg
        self.mean, self.std = (torch.tensor(config[key]).view(3, 1, 1) for key in ("mean", "std"))

    def forward(self, prediction: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
        found, wanted = (self.network((picture - self.mean) / self.std) for picture in (prediction, target))
        distances = [(a - b).abs().mean((1, 2, 3)) for a, b in zip(found, wanted, strict=True)]
        return torch.stack(distances).mean(0)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("output")
    parser.add_argument("--network", default="resnet18.a1_in1k", help="a model of timm, from Hugging Face")
    parser.add_argument("--stages", type=int, default=3, help="how many of its first resolutions to compare")
    options = parser.parse_args()
    free = {0: "batch", 2: "height", 3: "width"}
    torch.onnx.export(
        PerceptualLoss(options.network, options.stages).eval(),
        (torch.rand(2, 3, 64, 64), torch.rand(2, 3, 64, 64)),
        options.output,
        input_names=["prediction", "target"],
        output_names=["loss"],
        dynamic_axes={"prediction": free, "target": free, "loss": {0: "batch"}},
        dynamo=False,
    )
