#ifndef DIA_CPU_ATTENTION_STRIPS_H
#define DIA_CPU_ATTENTION_STRIPS_H

/* What attention and its gradient share. A task takes a group of strips of queries through all the keys, a block at a
 * time. Strips and blocks follow from shapes alone, and no result depends on the groups. */

#include "cpu/lowering.h"
#include "ops/tiled_attention.h"

enum { DIA_ATTENTION_VIEWS = 2 * DIA_ATTENTION_INPUTS + DIA_AG_EXTRAS };

typedef struct dia_attention_plan {
    dia_attention_form form;
    int rank, view_count;                               /* the first is of the stack of heads */
    int64_t shape[DIA_MAX_RANK];                        /* of that */
    int64_t strides[DIA_ATTENTION_VIEWS][DIA_MAX_RANK]; /* of each view, and last of its rows and its columns */
    int64_t heads, queries, keys, size, outputs;
    int64_t vectors, strips, widest; /* of a head's queries, and the floats in a row of the widest strip */
    int64_t block, group;            /* keys and strips at a time */
    int64_t key_step, value_step;    /* from key to key, in a block */
} dia_attention_plan;

/* What a task has in hand. */
typedef struct dia_attention_head {
    const dia_attention_plan *plan;
    const dia_kernels *kernels;
    dia_sheet sheets[DIA_ATTENTION_VIEWS]; /* of the step's views */
    float *keys, *values, *scores, *term, *strips;
    float *stages; /* NULL, or room for the scores before each edit and after the last */
    int64_t first_key, key_count;
    bool may_skip; /* keys of the block that are out of reach, as no NaN would come from them */
} dia_attention_head;

typedef struct dia_strip {
    int64_t first, count, width;
    int vectors;
    float *queries, *sums;
    dia_running_softmax softmax;
} dia_strip;

static inline int64_t dia_in_tiles(int64_t rows) {
    return dia_round_up(rows, DIA_STRIP_TILE_ROWS);
}

/* The floats of a block's scores for a strip. A last tile may start at any key. */
static inline int64_t dia_score_floats(const dia_attention_plan *p) {
    return (p->block + DIA_STRIP_TILE_ROWS) * p->widest;
}

static inline dia_sheet dia_sheet_from(dia_sheet sheet, int64_t row, int64_t column) {
    sheet.data += row * sheet.row_step + column * sheet.column_step;
    return sheet;
}

static inline dia_sheet dia_flipped_sheet(dia_sheet sheet) {
    return (dia_sheet){sheet.data, sheet.column_step, sheet.row_step};
}

/* All but the views and the group, for a result like `y`. */
dia_attention_plan dia_plan_attention(const dia_node *node, const dia_tensor *y, const dia_kernels *kernels,
                                      bool is_gradient);
void dia_note_attention_views(dia_attention_plan *p, const dia_cpu_view *views, int count);

/* Cuts `scratch`, unless it is NULL, into buffers of these many floats, and returns the floats of all. */
int64_t dia_carve_floats(float *scratch, float **const *buffers, const int64_t *sizes, int count);

/* Points the sheets at the head with this index in the stack. */
void dia_aim_head(dia_attention_head *h, void *const *data, const int64_t *index);

/* Strip number `index`, whose buffers are `floats`: its queries, its softmax, and last its sums. */
dia_strip dia_strip_at(const dia_attention_head *h, int64_t index, float *floats);

/* Fills a strip from the rows of a view that has one for each query, and multiplies it by the strip's gains. */
void dia_pack_strip(const dia_attention_head *h, const dia_strip *t, float *to, int view, int64_t rows);
void dia_apply_gains(const dia_attention_head *h, const dia_strip *t, float *floats, int64_t rows);
void dia_set_gains(const dia_strip *t, double gain);

/* Packs the strip's queries with their scale, and a term for the keys from `key` on. */
void dia_pack_queries(const dia_attention_head *h, const dia_strip *t);
void dia_pack_term(const dia_attention_head *h, const dia_strip *t, int edit, int64_t key, int64_t keys);

/* Packs the block from `first_key` on. */
void dia_pack_keys(dia_attention_head *h);

/* Computes the strip's edited scores, and returns for how many of the block's keys. They start at key `*begin` of it,
 * and are whole multiples of `unit` unless they end the block. */
int64_t dia_score_strip(const dia_attention_head *h, const dia_strip *t, int64_t unit, int64_t *begin);

/* Where attention writes its result, given the views of its query and its value among those of its inputs. */
dia_cpu_view dia_lower_attention_output(dia_lowering *lowering, const dia_node *node, const dia_cpu_view *views);

#endif
