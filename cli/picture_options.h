#ifndef CLI_PICTURE_OPTIONS_H
#define CLI_PICTURE_OPTIONS_H

#include <diabolo/image.h>
#include <popt.h>

/* --scale, --mean and the rest, for the commands that read or write pictures. */
extern struct poptOption picture_options[];

/* The defaults, then what the model records, then the command line. A NULL model only checks the last. */
bool read_picture_options(const dia_model *model, dia_image_options *options, dia_error *error);

#endif
