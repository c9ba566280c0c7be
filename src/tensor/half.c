#include "tensor/half.h"

#include <string.h>

static float float_from_bits(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

float dia_bf16_to_float(uint16_t half) {
    return float_from_bits((uint32_t)half << 16);
}

float dia_f16_to_float(uint16_t half) {
    uint32_t sign = (uint32_t)(half & 0x8000) << 16, magnitude = half & 0x7FFF;
    if (magnitude < 0x400)
        return (sign ? -0x1p-24F : 0x1p-24F) * (float)magnitude;
    uint32_t rebias = magnitude >= 0x7C00 ? 255 - 31 : 127 - 15;
    return float_from_bits(sign | ((magnitude << 13) + (rebias << 23)));
}

/* Rounds to a 16-bit format with `fraction_bits`, in integers, so the float mode plays no part. */
static inline uint16_t narrow(double value, int fraction_bits) {
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    uint64_t sign = bits >> 48 & 0x8000, fraction = bits & ((UINT64_C(1) << 52) - 1);
    int top_exponent = (1 << (15 - fraction_bits)) - 1, double_exponent = (int)(bits >> 52 & 0x7FF);
    int exponent = double_exponent - 1023 + top_exponent / 2;
    if (exponent >= top_exponent) {
        uint64_t quiet = double_exponent == 0x7FF && fraction ? 1U << (fraction_bits - 1) : 0;
        return (uint16_t)(sign | (uint64_t)top_exponent << fraction_bits | quiet);
    }
    int shift = 52 - fraction_bits + (exponent < 1 ? 1 - exponent : 0);
    if (shift > 53)
        return (uint16_t)sign;
    uint64_t significand = fraction | UINT64_C(1) << 52;
    significand = (significand + (UINT64_C(1) << (shift - 1)) - 1 + (significand >> shift & 1)) >> shift;
    /* The leading bit adds one to the exponent, and a carry out of the fraction another. */
    return (uint16_t)(sign | (significand + ((uint64_t)(exponent < 1 ? 0 : exponent - 1) << fraction_bits)));
}

uint16_t dia_f16_from_double(double value) {
    return narrow(value, 10);
}

uint16_t dia_bf16_from_double(double value) {
    return narrow(value, 7);
}
