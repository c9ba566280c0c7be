"""A brain scan in windows of 64³, beside MONAI's sliding window over ONNX Runtime.

The scan is the MNI152 template in nilearn's package. The U-Net has InstanceNorm, a fixed size and seeded weights.
MeshNet is trained, and is measured if DIABOLO_MODELS holds meshnet-3d.onnx.
"""

import os
import sys
from collections.abc import Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import nibabel
import numpy as np
import onnx

from compare import Array
from engines import import_engine
from harness import FOLDER, OURS, Case, Check, Run, is_chosen, measure, option_parser, parse_options
from report import report

SIDE = 64
SCAN = "datasets/data/mni_icbm152_t1_tal_nlin_sym_09a_converted.nii.gz"


def scan(side: int | None) -> Array:
    """From 0 to 1. With a side, only that much of its middle."""
    package = find_spec("nilearn")
    assert package and package.origin
    voxels = np.asarray(nibabel.Nifti1Image.from_filename(Path(package.origin).parent / SCAN).dataobj, np.float32)
    middle = tuple(
        slice(max(size - side, 0) // 2, (size + side) // 2) if side else slice(None) for size in voxels.shape
    )
    return np.ascontiguousarray(voxels[middle] / voxels.max())


def export_unet(path: Path) -> None:
    torch = import_engine("pytorch")
    import networks

    torch.manual_seed(0)
    networks.NORM[3] = partial(torch.nn.InstanceNorm3d, affine=True)
    torch.onnx.export(networks.UNet(1, 3, (8, 16, 32), 3).eval(), (torch.zeros(1, 1, *[SIDE] * 3),), path, dynamo=False)


def prepare_diabolo(path: Path, side: int | None, threads: int) -> Sequence[Run]:
    model, voxels = import_engine(OURS).load(path, threads=threads), scan(side)
    return [lambda: [model.run_volume(voxels, tile=SIDE)]]


def prepare_monai(path: Path, side: int | None, threads: int) -> Sequence[Run]:
    torch, onnxruntime = import_engine("pytorch"), import_engine("onnxruntime")
    inferers = import_engine("monai.inferers")
    model = onnx.load(path)
    for port in (*model.graph.input, *model.graph.output):
        for axis in port.type.tensor_type.shape.dim[2:]:
            axis.dim_value = SIDE
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.set_denormal_as_zero", "1")
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    torch.set_num_threads(1)  # Its threads would spin against ONNX Runtime's.
    voxels = torch.from_numpy(scan(side))[None, None]

    def predict(window):  # type: ignore[no-untyped-def]
        return torch.from_numpy(session.run(None, {session.get_inputs()[0].name: window.numpy()})[0])

    def run() -> list[Array]:
        return [inferers.sliding_window_inference(voxels, SIDE, 1, predict, mode="gaussian")[0].numpy().argmax(0)]

    return [run]


def disagreement(found: Sequence[Array], expected: Sequence[Array]) -> float:
    return float(np.mean(found[0] != expected[0]))


if __name__ == "__main__":
    parser = option_parser(__doc__, [OURS, "monai"])
    parser.add_argument("--side", type=int, help="take only this much of the scan's middle")
    options = parse_options(parser)
    paths = {"unet3d-instance-norm": FOLDER / "unet3d-instance-norm.onnx"}
    FOLDER.mkdir(parents=True, exist_ok=True)
    if is_chosen("unet3d-instance-norm", options) and not paths["unet3d-instance-norm"].exists():
        export_unet(paths["unet3d-instance-norm"])
    paths["meshnet-3d"] = Path(os.environ.get("DIABOLO_MODELS", "")) / "meshnet-3d.onnx"
    cases = [
        Case(
            name,
            {OURS: partial(prepare_diabolo, path, options.side), "monai": partial(prepare_monai, path, options.side)},
            Check(0.01, distance=disagreement),
        )
        for name, path in paths.items()
        if path.exists()
    ]
    title = "Volumes in windows of 64³; the error is the share of voxels whose class differs"
    sys.exit(not report("volumes", title, measure(cases, options), options))
