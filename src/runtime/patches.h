#ifndef DIA_RUNTIME_PATCHES_H
#define DIA_RUNTIME_PATCHES_H

#include "runtime/model.h"

/* Exporters declare a vision transformer's sizes free, although it has a position for each patch of just one size.
 * Gives the channels and the side of that square picture. False for any other network. */
bool dia_find_patched_picture(const dia_model *model, int64_t *channels, int64_t *side);

#endif
