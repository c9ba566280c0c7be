#ifndef DIA_IMAGE_OPTIONS_H
#define DIA_IMAGE_OPTIONS_H

#include <diabolo/image.h>

#define DIA_USUAL_MEMORY ((size_t)1 << 30)

/* Fills `own` with the defaults and the caller's options, which may be NULL, and checks them. */
dia_status dia_image_options_read(dia_image_options *own, const dia_image_options *given, dia_error *error);

#endif
