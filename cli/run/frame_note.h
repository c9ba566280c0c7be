#ifndef CLI_RUN_FRAME_NOTE_H
#define CLI_RUN_FRAME_NOTE_H

#include "run/job.h"

/* After a run on pictures, says if the arrays refer to another size than that of the leading `picture`. No line is
 * printed twice. */
void note_frame(runner *self, const dia_tensor *picture);

/* Frees what it remembers of the notes that it has printed. */
void forget_frames(runner *self);

#endif
