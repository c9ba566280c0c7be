#ifndef DIA_RUNTIME_UNTIE_H
#define DIA_RUNTIME_UNTIE_H

#include "runtime/model.h"

/* Gives each layer that reads a weight of one repeated value a variable of its own: see onnx/untie.h. The graph is
 * tidy, and its variables have not been listed yet. */
dia_status dia_untie_layers(dia_model *model, dia_error *error);

#endif
