"""Rewrite a .wasm in place with shorter spellings of its constants, which engines fold back as they compile.

A vector constant takes 18 bytes even if its lanes are alike, and a double 9 even if it is 1. Neither LLVM nor Binaryen
spells them otherwise, and together they are a twentieth of the code.
"""

import math
import struct
import sys
from pathlib import Path

CODE_SECTION = 10
I32_CONST, F32_CONST, F64_CONST, V128_CONST = b"\x41", b"\x43", b"\x44", b"\xfd\x0c"
F32_FROM_I32, F64_FROM_I32, F64_FROM_F32 = b"\xb2", b"\xb7", b"\xbb"
I32X4_SPLAT, F32X4_SPLAT = b"\xfd\x11", b"\xfd\x13"
BR_TABLE, BULK, VECTOR, ATOMIC = 0x0E, 0xFC, 0xFD, 0xFE

# What follows each opcode: so many LEB128 numbers, and then so many bytes. One that is not here is an error.
PLAIN = {
    **dict.fromkeys([0x00, 0x01, 0x05, 0x0B, 0x0F, 0x1A, 0x1B, *range(0x45, 0xC5)], (0, 0)),
    **dict.fromkeys([0x02, 0x03, 0x04, 0x0C, 0x0D, 0x10, *range(0x20, 0x25), *range(0x3F, 0x43)], (1, 0)),
    **dict.fromkeys([0x11, 0x1C, *range(0x28, 0x3F)], (2, 0)),
    0x43: (0, 4),
    0x44: (0, 8),
}
PREFIXED = {
    BULK: {**dict.fromkeys(range(8), (0, 0)), 8: (2, 0), 9: (1, 0), 10: (2, 0), 11: (1, 0)},
    VECTOR: {
        **dict.fromkeys(range(0x114), (0, 0)),
        **dict.fromkeys([*range(0x0C), 0x5C, 0x5D], (2, 0)),
        **dict.fromkeys([0x0C, 0x0D], (0, 16)),
        **dict.fromkeys(range(0x15, 0x23), (0, 1)),
        **dict.fromkeys(range(0x54, 0x5C), (2, 1)),
    },
    ATOMIC: {**dict.fromkeys(range(0x4F), (2, 0)), 0x03: (0, 1)},
}


def read_number(data: bytes, at: int) -> tuple[int, int]:
    """Give an unsigned LEB128 number, and where it ends."""
    value = shift = 0
    while True:
        value |= (data[at] & 0x7F) << shift
        at, shift = at + 1, shift + 7
        if data[at - 1] < 0x80:
            return value, at


def skip_numbers(data: bytes, at: int, count: int) -> int:
    for _ in range(count):
        at = read_number(data, at)[1]
    return at


def number(value: int, signed: bool = False) -> bytes:
    is_last = -0x40 <= value < 0x40 if signed else value < 0x80
    return bytes([value & 0x7F]) if is_last else bytes([value & 0x7F | 0x80]) + number(value >> 7, signed)


def end_of_instruction(code: bytes, at: int) -> int:
    opcode, at = code[at], at + 1
    if opcode == BR_TABLE:
        count, at = read_number(code, at)
        return skip_numbers(code, at, count + 1)
    table = PREFIXED.get(opcode, PLAIN)
    if table is not PLAIN:
        opcode, at = read_number(code, at)
    numbers, size = table[opcode]
    return skip_numbers(code, at, numbers) + size


def is_float32(value: float) -> bool:
    return math.isinf(value) or (abs(value) < 2**127 and struct.unpack("<f", struct.pack("<f", value)) == (value,))


def shortest(instruction: bytes) -> bytes:
    spellings = [instruction]
    if instruction[:2] == V128_CONST and instruction[2:] == 4 * (lane := instruction[2:6]):
        spellings.append(I32_CONST + number(struct.unpack("<i", lane)[0], signed=True) + I32X4_SPLAT)
        if not math.isnan(*struct.unpack("<f", lane)):
            spellings.append(F32_CONST + lane + F32X4_SPLAT)
    elif instruction[:1] in (F32_CONST, F64_CONST):
        form, conversion = ("<f", F32_FROM_I32) if instruction[:1] == F32_CONST else ("<d", F64_FROM_I32)
        (value,) = struct.unpack(form, instruction[1:])
        if abs(value) < 2**31 and struct.pack(form, int(value)) == instruction[1:]:
            spellings.append(I32_CONST + number(int(value), signed=True) + conversion)
        elif instruction[:1] == F64_CONST and is_float32(value):
            spellings.append(F32_CONST + struct.pack("<f", value) + F64_FROM_F32)
    return min(spellings, key=len)


def shorten_function(code: bytes) -> bytes:
    groups_of_locals, at = read_number(code, 0)
    at = skip_numbers(code, at, 2 * groups_of_locals)
    shorter = bytearray(code[:at])
    while at < len(code):
        start, at = at, end_of_instruction(code, at)
        shorter += shortest(code[start:at]) if at - start >= 5 else code[start:at]
    return bytes(shorter)


def shorten_functions(section: bytes) -> bytes:
    at = skip_numbers(section, 0, 1)
    shorter = bytearray(section[:at])
    while at < len(section):
        size, at = read_number(section, at)
        code = shorten_function(section[at : at + size])
        shorter += number(len(code)) + code
        at += size
    return bytes(shorter)


def shorten_module(module: bytes) -> bytes:
    at = 8  # the magic number and the version
    while module[at] != CODE_SECTION:
        at = sum(read_number(module, at + 1))
    size, start = read_number(module, at + 1)
    section = shorten_functions(module[start : start + size])
    return module[: at + 1] + number(len(section)) + section + module[start + size :]


if __name__ == "__main__":
    path = Path(sys.argv[1])
    path.write_bytes(shorten_module(path.read_bytes()))
