#include "base/parts.h"
#include "cpu/kernels/dot.h"
#include "cpu/kernels/kernels.h"

#define QUOTE(word) #word
#define NAME_OF(macro) QUOTE(macro)
#define DECLARATION(name) dia_##name##_kernel BASE_KERNEL(name);
#define ENTRY(name) BASE_KERNEL(name),
#define TRAINING_ENTRY(name) DIA_IF_TRAINING(BASE_KERNEL(name)),

DIA_EACH_KERNEL(DECLARATION)

const dia_kernels KERNEL(kernels) = {NAME_OF(DIA_ISA), LANES, REGISTERS, &KERNEL(product_types),
                                     DIA_EACH_INFERENCE_KERNEL(ENTRY) DIA_EACH_TRAINING_KERNEL(TRAINING_ENTRY)};
