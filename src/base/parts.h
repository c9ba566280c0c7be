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

/* What a build's callers can ask for. The JavaScript package, the only caller of WebAssembly's, has no ranks or layers,
 * and its examples all begin with a picture. Conditions that begin with these constants let the compiler drop the rest.
 */
#ifdef __EMSCRIPTEN__
enum { DIA_TAKES_RANKS = 0, DIA_TAKES_LAYERS = 0, DIA_TAKES_ARRAYS = 0 };
#else
enum { DIA_TAKES_RANKS = 1, DIA_TAKES_LAYERS = 1, DIA_TAKES_ARRAYS = 1 };
#endif

#endif
