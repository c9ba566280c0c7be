#ifndef DIA_CPU_KERNELS_LOSS_H
#define DIA_CPU_KERNELS_LOSS_H

#include <stdint.h>

/* Of z, the target t and the weight w. p is the sigmoid of z, or its softmax over the classes. */
typedef enum dia_loss_formula {
    DIA_LOSS_SQUARED,         /* (z - t)^2 */
    DIA_LOSS_ABSOLUTE,        /* |z - t| */
    DIA_LOSS_SIGMOID_BINARY,  /* -w (t log p + (1 - t) log(1 - p)) */
    DIA_LOSS_SOFTMAX_BINARY,  /* the same, for two classes or more */
    DIA_LOSS_SOFTMAX_ENTROPY, /* -w t log p */
    DIA_LOSS_SIGMOID_DICE,    /* w (a p t + b (p + t)), with the class's slopes a and b */
    DIA_LOSS_SOFTMAX_DICE,
    DIA_LOSS_FORMULAS
} dia_loss_formula;

/* Each array has a row of `count` floats for each class, `step` apart. */
typedef struct dia_loss_block {
    dia_loss_formula formula;
    int64_t classes, count, step;
    const float *z, *t, *w; /* the first two formulas do not read w */
    float *gradient;        /* receives `scale` times the derivative by z */
    float scale;
    const float *slopes; /* Dice: a and b for each class, or NULL to leave no gradient but the sums */
    float *overlaps;     /* Dice without slopes: receives the sums of w p t and of w (p + t) for each class */
} dia_loss_block;

/* Returns the sum of the formula, or 0 for Dice. */
typedef float dia_loss_block_kernel(const dia_loss_block *block);

#endif
