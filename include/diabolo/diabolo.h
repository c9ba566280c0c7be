/** @file
 * diabolo runs and trains vision and audio networks from ONNX files. This header includes all the others,
 * except mpi.h and soxr.h.
 *
 * Conventions that hold throughout:
 * - A call that can fail takes a `dia_error *` last, which may be NULL. It returns a dia_status,
 *   or NULL if it makes an object. The library never prints, exits or aborts.
 * - A message names the options that would help between backquotes, as C spells them, so that a front can find
 *   them and give its own spelling.
 * - Every object has a `_free` that accepts NULL.
 * - A struct that the caller fills and that may grow leads with its size, and has an `_init` that
 *   sets the defaults. Zero never means "default".
 * - A struct that the library hands out by pointer may gain fields at its end.
 * - A tensor that a call returns as "new" is the caller's to free. Any other pointer is borrowed.
 * - Text is UTF-8.
 */
#ifndef DIABOLO_DIABOLO_H
#define DIABOLO_DIABOLO_H

#include <diabolo/base.h>
#include <diabolo/batch_norm.h>
#include <diabolo/conv_transpose.h>
#include <diabolo/data.h>
#include <diabolo/file.h>
#include <diabolo/header.h>
#include <diabolo/image.h>
#include <diabolo/labels.h>
#include <diabolo/layers.h>
#include <diabolo/loop.h>
#include <diabolo/loss.h>
#include <diabolo/mask.h>
#include <diabolo/model.h>
#include <diabolo/nn.h>
#include <diabolo/optimizer.h>
#include <diabolo/pool.h>
#include <diabolo/quantise.h>
#include <diabolo/ranks.h>
#include <diabolo/region.h>
#include <diabolo/resample.h>
#include <diabolo/session.h>
#include <diabolo/sound.h>
#include <diabolo/stream.h>
#include <diabolo/tensor.h>
#include <diabolo/train.h>
#include <diabolo/vision.h>
#include <diabolo/volume.h>

#endif
