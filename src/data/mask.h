#ifndef DIA_DATA_MASK_H
#define DIA_DATA_MASK_H

/* Reading masks: count the values in all of them, find from the counts what each stands for, and label the pixels. */

#include "base/integers.h"
#include "base/map.h"
#include "image/mask_values.h"
#include "image/view.h"

/* The most values that are told apart in one mask, and that are still few enough to have been chosen one by one. */
enum { DIA_MOST_COUNTED = 1024, DIA_FEW_VALUES = 32 };

/* Most pixels of a blended mask lie within this many levels of a pure value. */
enum { DIA_NEAR_PURE = 24 };

/* A value as premultiplied red, green, blue and alpha from 0 to 255, where blends lie on straight lines. */
typedef struct dia_point {
    float axis[4];
} dia_point;

/* How a value occurs. All doubles, which ranks can pool. A pixel's step is the range of the 3x3 around it. */
typedef struct dia_occurrence {
    double value;
    double index;  /* In a palette, or -1. */
    double pixels; /* All that have it, */
    double smooth; /* those with a step no larger than a JPEG's noise, */
    double solid;  /* and those with none. */
    double steps;  /* The sum over its pixels. */
} dia_occurrence;

/* What one mask holds. */
typedef struct dia_mask_count {
    double pixels, value_count;
    double is_lossy, is_fractional;
} dia_mask_count;

/* A value over all masks. */
typedef struct dia_found_value {
    dia_occurrence sum;
    int64_t value;
    int64_t example; /* The first that has it. */
    bool is_crisp;   /* It occurs in a lossless mask of few values. */
} dia_found_value;

typedef struct dia_value_list {
    dia_found_value *values;
    int count;
    dia_map places; /* Where each value is. */
} dia_value_list;

/* What all the masks of one target hold. It starts zeroed. */
typedef struct dia_mask_histogram {
    dia_value_list looks;   /* With the colours of palettes, */
    dia_value_list numbers; /* and with their indices. */
    double pixels;
    int64_t masks, crisp_masks, rich_example; /* The last is the first mask with many values. */
    int64_t white;                            /* 255, or 65535 if any level is higher. */
    bool is_lossy, is_fractional;
    bool has_palette;
    bool colors_move;      /* A colour has different indices. */
    bool colors_repeat;    /* That happens within one mask, whose colours then cannot be its meaning. */
    bool indices_change;   /* An index has different colours. */
    bool has_plain_white;  /* Some mask has 0 and 255 alone. */
    bool has_white_beside; /* Some mask has 255 and a class number above 0. */
} dia_mask_histogram;

/* What the masks of one target stand for. */
typedef struct dia_mask_reading {
    dia_mask_table table;
    int64_t white;
    bool by_index;   /* The indices of palettes are their values. */
    bool is_blended; /* Other values go to the nearest in the table, */
    bool is_soft;    /* or are probabilities between its two. */
    bool is_greys;   /* They may lie anywhere, and not only at edges. */
} dia_mask_reading;

/* mask_pixels.c */

/* The value of pixel number `at` of a dense [height, width, channels], and its index or -1. `format` may be NULL. */
int64_t dia_mask_pixel(const dia_tensor *mask, const dia_mask_format *format, int64_t at, int *index);

dia_point dia_point_of(int64_t value, int64_t white);

/* The largest difference on any axis. */
float dia_point_distance(dia_point a, dia_point b);

/* mask_histogram.c */

/* Counts one mask. `*values` lie in the arena. False when memory runs out. */
bool dia_count_mask(dia_arena *arena, const dia_tensor *mask, const dia_mask_format *format, dia_mask_count *count,
                    dia_occurrence **values);

/* Adds a mask's counts. False when memory runs out. */
bool dia_add_to_histogram(dia_arena *arena, dia_mask_histogram *histogram, const dia_mask_count *count,
                          const dia_occurrence *values, int64_t example);

/* mask_blends.c */

/* Finds the values that others are blends of, or JPEG's noise around. False when memory runs out. */
bool dia_find_pure_values(dia_arena *arena, const dia_mask_histogram *histogram, int64_t classes, dia_value_list *pure);

/* Whether the masks are areas of the table's values, apart from blends at their edges and noise. */
bool dia_are_blends(const dia_mask_histogram *histogram, const dia_mask_table *pure);

/* Whether those edges are as sharp as drawn ones, and not the gradients of a matte or a photo. */
bool dia_are_edges_sharp(const dia_mask_histogram *histogram, const dia_mask_table *pure);

/* mask_numbering.c */

/* What is known of a target before its masks are read. */
typedef struct dia_mask_question {
    const char *output;
    int64_t channels, classes; /* One channel has two classes. */
    dia_mask_table stated, recorded;
    bool is_certain;  /* They are masks, and not perhaps pictures. */
    bool takes_greys; /* Any greys may be probabilities. */
    bool has_void;    /* A value that is no class is to be ignored: */
    int64_t void_value;
} dia_mask_question;

/* Gives the values the classes that they clearly stand for. The table stays empty if that is not clear.
 * False when memory runs out. */
bool dia_number_exact_values(dia_arena *arena, const dia_mask_question *question, const dia_mask_histogram *histogram,
                             dia_mask_reading *reading);

/* The same for values that can only be ranked: as many as the classes. */
bool dia_rank_values(dia_arena *arena, const dia_mask_question *question, const dia_value_list *values,
                     dia_mask_table *table);

/* mask_reading.c */

/* Finds the reading, whose table stays empty if the targets are pictures. A failure sets `*culprit` to an example
 * that shows its cause. */
dia_status dia_interpret_histogram(dia_arena *arena, const dia_mask_question *question,
                                   const dia_mask_histogram *histogram, dia_mask_reading *reading, int64_t *culprit,
                                   dia_error *error);

/* mask_labels.c */

/* A new [height, width, 1] of int16 classes or float32 probabilities, with DIA_IGNORED for what does not count. */
dia_status dia_label_mask(const dia_allocator *allocator, const dia_mask_reading *reading, const dia_tensor *mask,
                          const dia_mask_format *format, dia_tensor **labels, dia_error *error);

#endif
