#ifndef DIA_SOUND_PASS_H
#define DIA_SOUND_PASS_H

/* One pass of a tiler over a session's sounds. */

#include "runtime/planner.h"
#include "sound/session.h"

enum { DIA_MOST_STATISTICS = 4 };

/* Reductions over all of time, such as the peak by which a model divides. A window would find its own, and so change
 * the loudness at every seam. They are found in passes of their own, and then given to the windows as inputs. */
typedef struct dia_statistics {
    dia_planner *planner; /* Holds the variables that models without those nodes borrow. */
    const dia_node *nodes[DIA_MOST_STATISTICS];
    dia_tensor values[DIA_MOST_STATISTICS]; /* The data of each has that of every lane in turn. */
    int count;
} dia_statistics;

typedef struct dia_pass {
    dia_sound_session *session;
    dia_tiler *tiler;
    dia_runs runs;
    int64_t memory;
    const dia_statistics *statistics; /* For the inputs that the tiler has after the session's. */
    /* A lane's part of the tiler's output number `index`, which begins at `position` of one run on all the input. */
    dia_status (*take)(const struct dia_pass *pass, size_t index, int64_t position, const dia_tensor *part,
                       dia_error *error);
    void *user;
} dia_pass;

/* run.c. `longest` is the window that the memory allows. */
dia_status dia_lay_out_pass(const dia_pass *pass, int64_t longest, dia_error *error);
dia_status dia_run_pass(const dia_pass *pass, dia_error *error);

/* statistics.c: runs a pass that is laid out, with its model's statistics taken from the whole sound if it has a few.
 */
dia_status dia_run_with_statistics(const dia_pass *pass, int64_t longest, dia_error *error);

#endif
