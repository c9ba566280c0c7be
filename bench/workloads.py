"""The networks that are timed: the seven of networks.py, and the published ones in DIABOLO_MODELS."""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from compare import Array
from harness import FOLDER, is_chosen, is_stale
from inputs import described_input


def lines_of_marks(noise: Array) -> Array:
    """Dark marks in rows on a light page, normalised as a photograph would be."""
    rows, columns = np.ogrid[: noise.shape[2], : noise.shape[3]]
    is_ink = (noise[:, :1, rows // 3, columns // 3] < 0.4) & (rows % 48 < 15)
    return np.where(is_ink, -2, 2.5).repeat(noise.shape[1], axis=1)


# On plain noise in [0, 1) these models give little but rounding error, on which no two engines agree.
INPUTS_FROM_NOISE: dict[str, Callable[[Array], Array]] = {
    "ppocrv3-det-en": lines_of_marks,
    "fns-candy": lambda noise: 255 * noise,
}


@dataclass
class Network:
    name: str
    path: Path
    inputs: dict[str, tuple[str, tuple[int, ...]]]  # type and shape, by name
    kinds: dict[str, str] = field(default_factory=dict)  # of the inputs, as inputs.py has them; or else all are noise
    free_shapes: bool = False  # the shapes are not those that the file declares
    has_free_width: bool = False  # a published model whose one input may have any last size
    is_from_pytorch: bool = False

    def feed(self, photo: str = "astronaut.png") -> dict[str, Array]:
        """Dense inputs, the same in every process."""
        if self.kinds:
            return {
                name: np.array(described_input(self.kinds[name], shape, seed, photo), dtype, order="C")
                for seed, (name, (dtype, shape)) in enumerate(self.inputs.items())
            }
        rng = np.random.default_rng(0)
        paint = INPUTS_FROM_NOISE.get(self.name, np.asarray)
        return {
            name: paint(rng.random(shape, np.float32)).astype(dtype, order="C")
            for name, (dtype, shape) in self.inputs.items()
        }

    @property
    def peer_path(self) -> Path:
        return FOLDER / "resized" / self.path.name if self.free_shapes else self.path


def exported_networks() -> list[Network]:
    """PyTorch is needed only when networks.py is newer than its last export."""
    script, folder = Path(__file__).with_name("networks.py"), FOLDER / "networks"
    index = folder / "shapes.json"
    if is_stale(index, script):
        subprocess.run([sys.executable, script, folder], check=True)
    return [
        Network(name, folder / f"{name}.onnx", {"x": ("float32", tuple(shapes["inference"]))}, is_from_pytorch=True)
        for name, shapes in json.loads(index.read_text()).items()
    ]


def published_networks() -> list[Network]:
    if not os.environ.get("DIABOLO_MODELS"):
        print("DIABOLO_MODELS is not set: no published models are measured", file=sys.stderr)
        return []
    folder = Path(os.environ["DIABOLO_MODELS"])
    return [
        Network(
            entry["name"],
            folder / f"{entry['name']}.onnx",
            {port["name"]: (port["dtype"], tuple(port["shape_to_test"])) for port in entry["inputs"]},
            free_shapes=entry.get("free_shapes", False),
            has_free_width=[type(port["shape_declared"][-1]) for port in entry["inputs"]] == [str],
        )
        for entry in json.loads((folder / "models.json").read_text())
    ]


def resized_model(network: Network) -> Any:
    """The model, with the tested sizes as those that it declares."""
    import onnx

    model = onnx.load(network.path)
    for port in model.graph.input:
        if port.name in network.inputs:
            for axis, size in zip(port.type.tensor_type.shape.dim, network.inputs[port.name][1]):
                axis.dim_value = size
    for port in model.graph.output:
        port.type.tensor_type.ClearField("shape")
    del model.graph.value_info[:]
    return model


def write_resized(network: Network) -> None:
    """Peers cannot ignore the sizes that a file declares, so they get a copy."""
    import onnx

    network.peer_path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(resized_model(network), network.peer_path)


def chosen_networks(options: argparse.Namespace, among: Sequence[Network] | None = None) -> list[Network]:
    """By default, among the exported and the published networks."""
    among = exported_networks() + published_networks() if among is None else among
    networks = [network for network in among if is_chosen(network.name, options)]
    for network in networks:
        if network.free_shapes:
            write_resized(network)
    return networks
