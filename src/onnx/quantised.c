/* Quantised operators. Each becomes its float form between DequantizeLinear and QuantizeLinear. */

#include "onnx/tensor.h"
#include "onnx/upgrade.h"

#include <string.h>

bool dia_reads_packed_integers(const dia_draft *draft) {
    return !strcmp(draft->type, "DequantizeLinear") || !strcmp(draft->type, "QuantizeLinear") ||
           !strcmp(draft->type, "GatherBlockQuantized");
}

void dia_upgrade_quantize(dia_draft *draft) {
    dia_attribute type = dia_draft_take(draft, "output_dtype", DIA_KIND_INT);
    int bits = type.name ? dia_onnx_packed_bits(type.integer) : 0;
    if (bits)
        type.integer = dia_onnx_unpacked_type(type.integer);
    if (type.name)
        dia_draft_set(draft, type);
    if (bits || draft->bits)
        dia_draft_set(draft, (dia_attribute)DIA_INT("bits", bits ? bits : draft->bits));
}
