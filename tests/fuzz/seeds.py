"""Write the first inputs of the targets `model`, `npy` and `media`. The other targets write their own.

python tests/fuzz/seeds.py FOLDER
"""

import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

sys.path.append(str(Path(__file__).parents[1] / "python"))
from sample_files import pictures_of_each_format, stacks_of_each_format

LARGEST_SEED = 4096
CASES = Path(onnx.__file__).parent / "backend" / "test" / "data"


def backend_cases():
    """Each of ONNX's own small cases, with its inputs after the first stored in it, where mutation reaches them."""
    for path in sorted(CASES.glob("*/*/model.onnx")):
        model = onnx.load(path)
        stored = {tensor.name for tensor in model.graph.initializer}
        inputs = [port for port in model.graph.input if port.name not in stored]
        for index, port in enumerate(inputs):
            if index and port.type.HasField("tensor_type"):
                tensor = onnx.load_tensor(path.parent / "test_data_set_0" / f"input_{index}.pb")
                tensor.name = port.name
                model.graph.initializer.append(tensor)
        yield path.parent.name, model


def networks():
    """Patterns that the passes rewrite, and that single operators do not reach."""
    bodies = {
        "fused": """c = Conv<pads=[1,1,1,1]>(x, w, v) n = BatchNormalization(c, v, v, v, v) r = Relu(n)
                    a = Add(r, x) y = ConvTranspose<strides=[2,2]>(a, w)""",
        "unet": """p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(x) s = Constant<value_floats=[1.,1.,2.,2.]>()
                   u = Resize(p, , s) c = Conv<pads=[1,1,1,1]>(u, w) j = Concat<axis=1>(c, x)
                   y = DepthToSpace<blocksize=2>(j)""",
        "shuffle": """c = Conv<pads=[1,1,1,1]>(x, w, v) s = DepthToSpace<blocksize=2>(c) y = LeakyRelu(s)""",
        "spelled": """c = Conv(x, w) k = Constant<value_ints=[-1,2,2,2,10,10]>() r = Reshape(c, k)
                      t = Transpose<perm=[0,1,4,2,5,3]>(r) n = Constant<value_ints=[-1,2,20,20]>() y = Reshape(t, n)""",
        "atrous": "c = Conv<dilations=[9,11], pads=[9,11,9,11]>(x, w, v) y = Relu(c)",
        "depthwise": """k = Constant<value_ints=[0,0,1,1,0,0,1,1]>() p = Pad<mode="reflect">(x, k)
                        c = Conv<group=8, dilations=[1,1]>(p, d) g = GlobalAveragePool(c) s = Sigmoid(g)
                        m = Mul(c, s) y = InstanceNormalization(m, v, v)""",
        "classifier": """s = Shape(x) i = Constant<value_ints=[0]>() n = Gather(s, i) r = Constant<value_ints=[-1,8]>()
                         t = Concat<axis=0>(n, r) h = Transpose<perm=[0,2,3,1]>(x) f = Reshape(h, t)
                         m = MatMul(f, v) y = Softmax(m)""",
    }
    shapes = {"w": (8, 8, 3, 3), "d": (8, 1, 3, 3), "v": (8,)}
    for name, body in bodies.items():
        model = onnx.parser.parse_model(f'<opset_import: ["" : 17]> g (float[N,8,12,12] x) => (float y) {{ {body} }}')
        for key in sorted({key for node in model.graph.node for key in node.input} & set(shapes)):
            model.graph.initializer.append(numpy_helper.from_array(np.full(shapes[key], 0.5, np.float32), key))
        yield name, model


def staged_networks():
    """Branches, loops and sequences around real work, and sizes that data decides."""
    loop = "b (int64 i, bool c, float s) => (bool d, float t, float r)"
    bodies = {
        "branch": """m = ReduceMean<keepdims=0>(x) z = Constant<value_float=0.>() p = Greater(m, z)
                     y = If(p)<then_branch = a () => (float u) { u = Relu(x) },
                               else_branch = b () => (float v) { v = Concat<axis=0>(x, x) }>""",
        "squeeze": """k = Constant<value_ints=[1]>() n = Shape<start=1, end=2>(x) p = Equal(n, k)
                      q = If(p)<then_branch = a () => (float u) { u = Squeeze(x, k) },
                                else_branch = b () => (float v) { v = Identity(x) }> y = Tanh(q)""",
        "growing": f"""n = Constant<value_int=3>() e, y = Loop(n, , x)<body = {loop}
                       {{ d = Identity(c) t = Concat<axis=0>(s, x) r = ReduceSum(t) }}>""",
        "endless": f"y, e = Loop(, , x)<body = {loop} {{ d = Identity(c) t = Neg(s) r = Abs(x) }}>",
        "nested": f"""n = Constant<value_int=2>() y, e = Loop(n, , x)<body = {loop} {{ d = Identity(c) r = Relu(s)
                      t = If(c)<then_branch = a () => (float u) {{ u = Add(s, x) }},
                                else_branch = f () => (float v) {{ v = Identity(s) }}> }}>""",
        "scan": """z = Constant<value_float=0.>() e, y = Scan(z, x)<num_scan_inputs=1, scan_input_axes=[1],
                   body = b (float s, float u) => (float t, float r) { t = Add(s, u) r = Sigmoid(t) }>""",
        "sequence": """s = SplitToSequence<axis=1>(x) k = Constant<value_int=-1>() a = SequenceAt(s, k)
                       t = SequenceInsert(s, a, k) e = SequenceErase(t) y = ConcatFromSequence<axis=1>(e)""",
        "chosen": "r = Relu(x) p = NonZero(r) q = Transpose(p) g = GatherND(x, q) y = Softmax(g)",
        "cropped": """m = ReduceMax<axes=[1], keepdims=0>(x) e = ArgMin(m) z = Constant<value_ints=[-3]>()
                      c = Slice(x, z, e) y = Exp(c)""",
    }
    for name, body in bodies.items():
        yield name, onnx.parser.parse_model(f'<opset_import: ["" : 17]> g (float[N,3] x) => (float y) {{ {body} }}')


def main(folder):
    for target in ("model", "npy", "media"):
        (folder / target).mkdir(parents=True, exist_ok=True)
    for name, model in (*backend_cases(), *networks(), *staged_networks()):
        if model.ByteSize() <= LARGEST_SEED:
            onnx.save(model, folder / "model" / f"{name}.onnx")
    for name, content in {**pictures_of_each_format(), **stacks_of_each_format()}.items():
        (folder / "media" / name).write_bytes(content)
    for index, dtype in enumerate(("<f4", ">f8", "<f2", "u1", ">i8", "?")):
        array = np.arange(12).reshape(2, 3, 2).astype(dtype, order="CF"[index % 2])
        with (folder / "npy" / f"{index}.npy").open("wb") as stream:
            np.lib.format.write_array(stream, array, (index % 3 + 1, 0))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
