#include "cpu/kernels/kernels.h"

#define QUOTE(word) #word
#define NAME_OF(macro) QUOTE(macro)
#define ENTRY(name) KERNEL(name),

const dia_kernels KERNEL(kernels) = {NAME_OF(DIA_ISA), LANES, REGISTERS, &KERNEL(product_types), DIA_EACH_KERNEL(ENTRY)};
