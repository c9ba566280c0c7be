"""An adapter's limits, measured by plain shaders without diabolo: its arithmetic peak, and the speed of a copy."""

import logging
import time
from itertools import product
from typing import Any

from harness import Work

WORKGROUP, UNROLLED, COPIED_BYTES = 256, 16, 64 << 20
# Long enough to hide the cost of a submission, and short enough for a watchdog.
LEAST_SECONDS, TRIALS = 0.05, 4
HEAD = f"""
@group(0) @binding(0) var<storage> x: array<vec4f>;
@group(0) @binding(1) var<storage, read_write> y: array<vec4f>;
@compute @workgroup_size({WORKGROUP}) fn main(@builtin(global_invocation_id) id: vec3u)"""


def multiply_adds(chains: int, formula: str, turns: int) -> str:
    """Independent chains of four lanes, on values that the compiler cannot know."""
    names = [f"a{i}" for i in range(chains)]
    start = "".join(f"var {name} = x[id.x + {i}u];" for i, name in enumerate(names))
    body = "".join(f"{name} = {formula.format(name)};" for name in names) * UNROLLED
    loop = f"for (var i = 0; i < {turns}; i++) {{ {body} }}"
    return f"{HEAD} {{ let b = x[id.x].xxxx; let c = x[id.x].yyyy; {start} {loop} y[id.x] = {' + '.join(names)}; }}"


def seconds_of(device: Any, buffers: list[Any], text: str, workgroups: int) -> float:
    """The least time of one dispatch."""
    module = device.create_shader_module(code=text)
    pipeline = device.create_compute_pipeline(layout="auto", compute={"module": module})
    entries = [{"binding": i, "resource": {"buffer": buffer}} for i, buffer in enumerate(buffers)]
    bindings = device.create_bind_group(layout=pipeline.get_bind_group_layout(0), entries=entries)

    def run(count: int) -> float:
        encoder = device.create_command_encoder()
        work = encoder.begin_compute_pass()
        work.set_pipeline(pipeline)
        work.set_bind_group(0, bindings)
        for _ in range(count):
            work.dispatch_workgroups(workgroups)
        work.end()
        commands, start = encoder.finish(), time.perf_counter()
        device.queue.submit([commands])
        device.queue.read_buffer(buffers[1], 0, 4)
        return time.perf_counter() - start

    count = 1
    run(count)
    while run(count) < LEAST_SECONDS:
        count *= 2
    return min(run(count) for _ in range(TRIALS)) / count


def adapter_limits(name: str, is_software: bool) -> Work:
    """The most work in a second of the adapter that diabolo calls `name`."""
    import wgpu
    from wgpu.backends.wgpu_native.extras import set_instance_extras

    logging.getLogger("wgpu").setLevel(logging.ERROR)
    set_instance_extras(backends=["Primary"])
    adapter = next(found for found in wgpu.gpu.enumerate_adapters_sync() if name.startswith(found.info["device"]))
    device = adapter.request_device_sync()
    usage = wgpu.BufferUsage.STORAGE | wgpu.BufferUsage.COPY_SRC
    buffers = [device.create_buffer_with_data(data=b"\0\0\0\x3f" * (COPIED_BYTES // 4), usage=usage) for _ in range(2)]
    workgroups, turns = (64, 128) if is_software else (8192, 64)
    rates = []
    for chains, formula in product((3, 8), ("fma({}, b, c)", "{} * b + c")):
        flops = 8 * chains * UNROLLED * turns * workgroups * WORKGROUP
        rates.append(flops / seconds_of(device, buffers, multiply_adds(chains, formula, turns), workgroups))
    copy = seconds_of(device, buffers, f"{HEAD} {{ y[id.x] = x[id.x]; }}", COPIED_BYTES // 16 // WORKGROUP)
    return Work(max(rates), 2 * COPIED_BYTES / copy)
