#ifndef DIA_CPU_CONV_WINOGRAD_WEIGHTS_H
#define DIA_CPU_CONV_WINOGRAD_WEIGHTS_H

/* The weights of Winograd's method, which go through two forms, a panel of outputs at a time.
 *
 * *Packed*, they are [tap][word of inputs][output]. *Transformed*, they are four or more times as large, and lie in the
 * order in which the products read them: [phase][point][filter][word][output], or if scaled
 * [phase][chunk][filter][point][word][output]. */

#include "cpu/conv/panels.h"
#include "cpu/conv/tiling.h"

/* All that prepared weights depend on. Its padding is zeroed, as it is a key. */
typedef struct dia_tiled_weights {
    dia_filters filters;
    dia_panels panels;
    dia_point_format format;
    dia_dtype dtype;
    int64_t lanes;
    int64_t chunk;           /* the inputs that are taken at a time */
    int64_t zero_strides[2]; /* of the zero points, by group and output */
} dia_tiled_weights;

void dia_describe_weights(dia_tiled_weights *weights, const dia_conv_problem *problem, const dia_filters *filters,
                          dia_point_format format, int64_t lanes);

/* The words that some inputs take in a product. */
static inline int64_t dia_point_words(dia_point_format format, int64_t inputs, int64_t lanes) {
    return format == DIA_FLOAT_POINTS     ? inputs
           : format == DIA_INTEGER_POINTS ? (inputs + 1) / 2
                                          : dia_scaled_words(inputs, lanes);
}

/* Of a packed panel. A folded kernel is filled up with taps of zero. */
int64_t dia_packed_taps(const dia_tiled_weights *weights);

/* The words of one tap of a packed panel, and of a whole transformed one. */
int64_t dia_packed_tap_words(const dia_tiled_weights *weights);
int64_t dia_transformed_words(const dia_tiled_weights *weights);

/* Of a panel, numbered within its group. One that has few outputs is narrow once it is transformed. */
static inline int dia_vectors_of_panel(const dia_tiled_weights *w, int64_t panel) {
    return w->panels.shape[DIA_WEIGHT_OUTPUT] - panel * w->panels.width <= w->lanes ? 1
                                                                                    : (int)(w->panels.width / w->lanes);
}

/* All panels, packed or transformed. */
dia_cpu_view dia_prepare_weights(dia_lowering *lowering, const dia_tiled_weights *weights,
                                 const dia_conv_problem *problem, bool transforms);

/* Whether Winograd's integers are exact for these constant weights, whatever the inputs are. */
bool dia_has_exact_sums(dia_lowering *lowering, const dia_tiled_weights *weights, const dia_conv_problem *problem);

/* Aims `row` at one filter's taps, which are `tap_step` apart, and returns the points that the filter has. */
dia_tile_part dia_aim_filter(dia_filter_row *row, const dia_filters *filters, int phase, int filter, int64_t tap_step);

/* Chooses a row of points, whose parts lie one after another from `to` on. */
static inline void dia_aim_row(dia_filter_row *row, const dia_tile_part *part, int i, bool is_flat, float *to,
                               int64_t part_words) {
    row->row = is_flat ? DIA_TILE_POINTS - 1 : i;
    for (int j = part->begin[1]; j < part->end[1]; j++, to += part_words)
        row->points[j] = to;
}

/* Asks for `words` of each tap of the filter that `row` is aimed at. */
void dia_prefetch_filter(dia_prefetch *prefetch, const dia_filter_row *row, const float *taps, int64_t words);

/* Asks for some inputs of a panel, numbered over all groups, in the weight as it is stored. */
void dia_prefetch_stored(dia_prefetch *prefetch, const dia_panels *panels, const float *weight, int64_t panel,
                         int64_t input, int64_t count);

#endif
