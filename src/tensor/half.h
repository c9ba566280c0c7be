#ifndef DIA_TENSOR_HALF_H
#define DIA_TENSOR_HALF_H

#include <stdint.h>

/* float16 and bfloat16, stored as uint16_t. Narrowing rounds once, to nearest even. */
float dia_f16_to_float(uint16_t half);
float dia_bf16_to_float(uint16_t half);
uint16_t dia_f16_from_double(double value);
uint16_t dia_bf16_from_double(double value);

#endif
