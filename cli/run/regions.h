#ifndef CLI_RUN_REGIONS_H
#define CLI_RUN_REGIONS_H

/* Files as the sources and sinks of the library's sessions. */

#include "run/job.h"

enum { NO_PAGE = -1 };

/* An input, or one page of a stack as a picture. */
typedef struct reader {
    media *item;
    int64_t page;
} reader;

/* The reader must outlive the source. */
dia_region_source region_source(reader *from);

/* Makes an output's entry of `results` from a session's result. */
typedef struct writer {
    const dia_model *model;
    const char *name;
    const destination *to;
    const media *lead;
    media *result;
    bool is_drawn;       /* It is a picture or a volume, and not the model's values. */
    int64_t page, pages; /* If there are any, each run gives one page of a stack. */
    bool is_redrawn;     /* In the values of the model's masks. */
    dia_image_result made;
} writer;

/* Fills `sink` and returns it if the file can be written while the result is made. Otherwise it returns NULL, and
 * adopt_result() must follow the run. The writer must outlive the sink. */
const dia_region_sink *region_sink(writer *self, dia_region_sink *sink);
bool adopt_result(writer *self, const dia_image_result *made, dia_error *error);

#endif
