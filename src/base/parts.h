#ifndef DIA_BASE_PARTS_H
#define DIA_BASE_PARTS_H

/* A build may leave out the GPU back ends, and training. Tables name training's code through DIA_IF_TRAINING, so the
 * linker then drops that code. */

#include <stddef.h>

#ifndef DIA_HAS_GPU
#define DIA_HAS_GPU 1
#endif
#ifndef DIA_TRAINS
#define DIA_TRAINS 1
#endif

#define DIA_IF_TRAINING(pointer) (DIA_TRAINS ? (pointer) : NULL)

#define DIA_WITHOUT_TRAINING "this build has no gradients: configure it with DIABOLO_TRAINING on"

#endif
