#ifndef CLI_OS_LETTERING_H
#define CLI_OS_LETTERING_H

/* Text in the system's fonts. */

#include <diabolo/vision.h>

typedef struct fonts fonts;

/* A dia_lettering_callback. Its user points to a `fonts *` that starts as NULL. */
dia_tensor *letter_text(void *user, const char *text, int height, dia_error *error);

void fonts_free(fonts *self);

#endif
