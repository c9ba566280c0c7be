/* A variable's first values: a function of its layer's seed, its slot and each element's index. */

#include "base/memory.h"
#include "base/random.h"
#include "nn/module.h"
#include "tensor/shape.h"

#include <math.h>

/* Values are `centre + spread * r`, for r that is standard normal or uniform in [-1, 1). */
typedef struct distribution {
    double centre, spread;
    bool is_normal;
} distribution;

static distribution weight_distribution(const dia_module *layer) {
    const dia_layer_config *c = &layer->config;
    const dia_initializer *rule = &c->initializer;
    dia_tensor weight = dia_entry_tensor(&layer->entries[DIA_WEIGHT], NULL);
    double fan_in = (double)c->channels[0], fan_out = (double)c->channels[1];
    if (c->kind != DIA_LAYER_LINEAR) {
        fan_in = (double)dia_shape_product(&weight, 1, weight.rank);
        fan_out = (double)weight.shape[0] / (double)c->groups * (double)dia_shape_product(&weight, 2, weight.rank);
    }
    double fan = rule->fan_out_only ? fan_out : fan_in;
    switch (rule->kind) {
    case DIA_INIT_CONSTANT: return (distribution){rule->value};
    case DIA_INIT_ONES: return (distribution){1};
    case DIA_INIT_UNIFORM: return (distribution){(rule->min + rule->max) / 2, (rule->max - rule->min) / 2};
    case DIA_INIT_NORMAL: return (distribution){rule->mean, rule->std, true};
    case DIA_INIT_KAIMING_UNIFORM: return (distribution){0, rule->gain * sqrt(3 / fan)};
    case DIA_INIT_KAIMING_NORMAL: return (distribution){0, rule->gain / sqrt(fan), true};
    case DIA_INIT_XAVIER_UNIFORM: return (distribution){0, rule->gain * sqrt(6 / (fan_in + fan_out))};
    case DIA_INIT_XAVIER_NORMAL: return (distribution){0, rule->gain * sqrt(2 / (fan_in + fan_out)), true};
    default: return (distribution){0};
    }
}

static double dot(const double *a, const double *b, int64_t length) {
    double sum = 0;
    for (int64_t i = 0; i < length; i++)
        sum += a[i] * b[i];
    return sum;
}

/* Modified Gram-Schmidt on normal vectors, which gives each orthogonal matrix the same chance. */
static bool draw_orthogonal(float *values, int64_t rows, int64_t columns, double gain, dia_random_key key) {
    int64_t count = dia_min(rows, columns), length = dia_max(rows, columns);
    double *vectors = dia_alloc(NULL, (size_t)(count * length) * sizeof(double));
    for (int64_t v = 0; vectors && v < count; v++) {
        double *vector = vectors + v * length;
        for (int64_t i = 0; i < length; i++)
            vector[i] = dia_random_normal(key, (uint64_t)(v * length + i));
        for (const double *earlier = vectors; earlier < vector; earlier += length) {
            double overlap = dot(vector, earlier, length);
            for (int64_t i = 0; i < length; i++)
                vector[i] -= overlap * earlier[i];
        }
        double norm = sqrt(dot(vector, vector, length));
        for (int64_t i = 0; i < length; i++) {
            vector[i] /= norm;
            values[rows <= columns ? v * columns + i : i * columns + v] = (float)(gain * vector[i]);
        }
    }
    bool had_memory = vectors != NULL;
    dia_free(vectors);
    return had_memory;
}

void *dia_draw_entry(const dia_module_entry *entry) {
    const dia_module *layer = entry->layer;
    const dia_initializer *rule = &layer->config.initializer;
    dia_random_key key = dia_random_branch(dia_random_seed(layer->seed), (uint64_t)entry->slot);
    dia_tensor tensor = dia_entry_tensor(entry, NULL);
    int64_t count = dia_tensor_count(&tensor);
    float *values = dia_alloc(NULL, dia_tensor_bytes(&tensor));
    bool is_product = dia_layer_form(layer->config.kind)->op->flags & DIA_IS_PRODUCT;
    if (values && is_product && tensor.rank > 1 && rule->kind == DIA_INIT_ORTHOGONAL) {
        if (draw_orthogonal(values, tensor.shape[0], count / tensor.shape[0], rule->gain, key))
            return values;
        dia_free(values);
        return NULL;
    }
    double constant = layer->config.kind == DIA_LAYER_PRELU
                          ? layer->config.init
                          : entry->slot == DIA_GAMMA || entry->slot == DIA_RUNNING_VAR;
    distribution d = is_product ? weight_distribution(layer) : (distribution){constant};
    for (uint64_t i = 0; values && i < (uint64_t)count; i++)
        values[i] = (float)(d.centre +
                            d.spread * (d.is_normal ? dia_random_normal(key, i) : 2 * dia_random_uniform(key, i) - 1));
    return values;
}
