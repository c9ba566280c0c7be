#ifndef DIA_CPU_CONV_RUNS_H
#define DIA_CPU_CONV_RUNS_H

/* The direct method's operands in a narrow type. A pixel's channels are cut into equal runs. A staged pixel has its
 * runs side by side, and a panel of weights is [run][tap][word][output], each with the type's trailers. */

#include "cpu/conv/problem.h"

typedef struct dia_channel_runs {
    const dia_product_type
        *type; /* NULL for float32, whose runs are only the parts of a sum that are taken at a time */
    int64_t count, values, words; /* the last run may have fewer values, but not fewer words */
} dia_channel_runs;

/* The type for 8-bit operands; for floats the one that the plan's precision allows, or NULL. */
const dia_product_type *dia_narrow_type(const dia_lowering *lowering, const dia_conv_problem *problem);

dia_channel_runs dia_cut_runs(const dia_product_type *type, int64_t channels, int64_t most_words);

static inline int64_t dia_row_run_words(const dia_channel_runs *runs) {
    return runs->words + runs->type->a_trailer;
}

static inline int64_t dia_column_run_words(const dia_channel_runs *runs) {
    return runs->words + runs->type->b_trailer;
}

/* A panel ends with a row whose first word says whether it has an infinity. */
static inline int64_t dia_narrow_panel_words(const dia_channel_runs *runs, int64_t taps, int64_t width) {
    return (runs->count * taps * dia_column_run_words(runs) + 1) * width;
}

static inline bool dia_panel_has_infinity(const float *panel, int64_t words, int64_t width) {
    return panel[words - width] != 0;
}

dia_cpu_view dia_pack_narrow_panels(dia_lowering *lowering, const dia_conv_problem *problem,
                                    const dia_channel_runs *runs, int64_t width);

/* The word that padding is staged as: x's zero point, which may be NULL. */
float dia_padding_word(const dia_channel_runs *runs, dia_dtype dtype, const void *zero);

#endif
