"""Check that includes point one way between the rooms of src/, that only base/os sees the system, and that
the fronts see only public headers."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
SOURCE = ROOT / "src"
FRONTS = ("include", "cli", "python", "js", "examples")

# What each room builds on. It may include those rooms, and whatever they may.
ROOMS: dict[str, tuple[str, ...]] = {
    "base": (),
    "tensor": ("base",),
    "graph": ("tensor",),
    "ops": ("graph",),
    "passes": ("ops",),
    "onnx": ("ops",),
    "backend": ("graph",),
    "cpu": ("passes", "backend"),
    "gl": ("cpu",),
    "gpu": ("cpu",),
    "backends": ("gl", "gpu"),
    "runtime": ("backends", "onnx"),
    "tiling": ("runtime",),
    "image": ("tiling",),
    "sound": ("tiling",),
    "volume": ("image",),
    "vision": ("image",),
    "record": ("tensor",),
    "train": ("runtime", "record"),
    "nn": ("train",),
    "data": ("train", "volume"),
    "quantise": ("train", "volume", "sound"),
    "mpi": (),
}
# These know back ends only through backend/ and backends/: neither their headers nor their names.
BLIND_TO_BACK_ENDS = ("runtime", "train", "nn", "data")
BACK_ENDS = ("cpu", "gl", "gpu", "reference")
NAME_OF_BACK_END = r'"(?:cpu|gl|gpu|reference)"|\bdia_(?:cpu|gl|gpu)_(?!info)\w+|\bdia_reference_backend'
HIDDEN_FROM_KERNELS = ("graph/graph.h", "graph/node.h", "passes/", "base/parallel.h", "base/memory.h", "base/arena.h")

# Only this folder of src/ speaks to the system. The rest has ISO C, the processor's intrinsics and these libraries.
SYSTEM_ROOM = SOURCE / "base" / "os"
PORTABLE = re.compile(
    r"(assert|ctype|errno|float|inttypes|limits|math|std(align|arg|atomic|bool|def|int|io|lib)|string"
    r"|immintrin|arm_neon|wasm_simd128|emscripten.*|diabolo/.*|jansson|onnx\.pb-c|mpi|EGL/.*|GLES3/.*|wgpu)\.h"
)
# The command may also use as much of POSIX as MinGW has.
NOT_IN_MINGW = ("sys/", "dirent.h", "signal.h", "dlfcn.h", "locale.h", "wchar.h", "wctype.h", "windows.h")
# Functions of ISO C whose paths are not UTF-8 on Windows, or whose last bits differ between C libraries.
UNPORTABLE_CALL = re.compile(
    r"(?<![\w.>])(fopen|(?:a?(?:sin|cos|tan)h?|exp|exp2|expm1|log|log2|log10|log1p|pow|erfc?)f)\("
)


def visible_from(room: str) -> set[str]:
    return {room}.union(*map(visible_from, ROOMS[room]))


def objection(file: Path, header: str) -> str | None:
    if ".." in Path(header).parts:
        return "an include may not leave its folder by '..'"
    is_portable_source = file.is_relative_to(SOURCE) and not file.is_relative_to(SYSTEM_ROOM)
    if (
        header.startswith(NOT_IN_MINGW)
        and file.is_relative_to(ROOT / "cli")
        and file.parts[len(ROOT.parts) + 1] not in ("os", "mpi")
    ):
        return "only cli/os may include this header"
    if not (SOURCE / header).exists():
        is_known = PORTABLE.fullmatch(header) or (file.parent / header).exists()
        return "only base/os may include the system's headers" if is_portable_source and not is_known else None
    if is_portable_source and (SOURCE / header).parent.parent == SYSTEM_ROOM:
        return "this header is one system's own"
    if not file.is_relative_to(SOURCE):
        return "only the public headers may be used here"
    room, used = file.relative_to(SOURCE).parts[0], Path(header).parts[0]
    if room not in ROOMS:
        return f"the room {room} is not listed in {Path(__file__).name}"
    if used not in visible_from(room) or (room in BLIND_TO_BACK_ENDS and used in BACK_ENDS):
        return f"{room} may not depend on {used}"
    if file.is_relative_to(SOURCE / "cpu" / "kernels") and header.startswith(HIDDEN_FROM_KERNELS):
        return "kernels see neither the graph, threads nor allocators"
    return None


def findings() -> Iterator[str]:
    for file in sorted(file for folder in ("src", *FRONTS) for file in (ROOT / folder).rglob("*.[ch]")):
        for header in re.findall(r'^\s*#\s*include\s*["<](.+?)[">]', file.read_text(), re.MULTILINE):
            if reason := objection(file, header):
                yield f"{file.relative_to(ROOT)}: includes {header}: {reason}"
        if file.is_relative_to(SOURCE) and not file.is_relative_to(SYSTEM_ROOM):
            for name in UNPORTABLE_CALL.findall(file.read_text()):
                yield f"{file.relative_to(ROOT)}: calls {name}: use base/os for files, and doubles for libm"
        if any(file.is_relative_to(SOURCE / room) for room in BLIND_TO_BACK_ENDS):
            for name in re.findall(NAME_OF_BACK_END, file.read_text()):
                yield f"{file.relative_to(ROOT)}: names a back end: {name}"


if __name__ == "__main__":
    sys.exit("\n".join(findings()) or None)
