/* Which example each sample of an epoch is, and which part of it, seen in which way. */

#include "data/samples.h"

#include <math.h>

/* Streams of the seed. They are far from 0, where the trainer's and the initialisers' lie. */
enum { SPLIT_STREAM = 1 << 30, ORDER_STREAM, TRAINING_STREAM, VALIDATION_STREAM };
enum { SHUFFLE_ROUNDS = 8, FEWEST_HALF_BITS = 3 };

/* A random permutation of [0, count) without a table: a Feistel network, applied until it lands in range. */
static int64_t shuffled(dia_random_key key, int64_t index, int64_t count) {
    int half = FEWEST_HALF_BITS;
    while (INT64_C(1) << 2 * half < count)
        half++;
    uint64_t mask = (UINT64_C(1) << half) - 1, value = (uint64_t)index;
    do {
        for (uint64_t round = 0; round < SHUFFLE_ROUNDS; round++) {
            uint64_t low = value & mask;
            value = low << half | ((value >> half ^ dia_random_bits(key, low * SHUFFLE_ROUNDS + round)) & mask);
        }
    } while (value >= (uint64_t)count);
    return (int64_t)value;
}

static dia_random_key stream_of(const dia_dataset *self, int stream, int64_t epoch) {
    return dia_random_branch(dia_random_branch(dia_random_seed(self->options.seed), (uint64_t)stream), (uint64_t)epoch);
}

int64_t dia_listed_example(const dia_dataset *self, int64_t place) {
    if (self->order)
        return self->order[place];
    bool is_in_order = self->options.hold_out_last || !self->options.validation_count;
    return is_in_order ? place : shuffled(stream_of(self, SPLIT_STREAM, 0), place, self->count);
}

int64_t dia_dataset_example(const dia_dataset *dataset, dia_split split, int64_t index) {
    if (!dia_dataset_describe(dataset) || (unsigned)split > DIA_SPLIT_VALIDATION)
        return -1;
    int64_t held_out = dataset->options.validation_count, trained = dataset->count - held_out;
    if (index < 0 || index >= (split == DIA_SPLIT_TRAINING ? trained : held_out))
        return -1;
    return dia_listed_example(dataset, split == DIA_SPLIT_TRAINING ? index : trained + index);
}

/* The numbers of a sample's draws. Checkpoints rest on them. */
enum { PLACE, FLIP = 2, NOISE = 4, DEPTH_PLACE, DEPTH_FLIP, TURNS, ANGLE, ZOOM, GAIN, SEEKS, SPOT };

/* An example that is costly to read gives a run of samples at each visit, in turn with a few others. */
static int64_t shuffled_sample(const dia_dataset *self, int64_t epoch, int64_t place) {
    int64_t visits = self->info.samples[DIA_SPLIT_TRAINING] / self->run_length;
    int64_t group = place / (DIA_QUEUED * self->run_length) * DIA_QUEUED, within = place - group * self->run_length;
    int64_t size = dia_min(DIA_QUEUED, visits - group);
    return shuffled(stream_of(self, ORDER_STREAM, epoch), group + within % size, visits) + within / size * visits;
}

static double either_way(dia_random_key key, uint64_t index) {
    return 2 * dia_random_uniform(key, index) - 1;
}

static dia_draw draw_training(const dia_dataset *self, int64_t epoch, int64_t sample) {
    const dia_dataset_options *options = &self->options;
    if (options->shuffle)
        sample = shuffled_sample(self, epoch, sample);
    dia_random_key key = dia_random_branch(stream_of(self, TRAINING_STREAM, epoch), (uint64_t)sample);
    dia_draw draw = {dia_listed_example(self, sample % (self->count - options->validation_count)),
                     .angle = options->rotation * either_way(key, ANGLE) * M_PI / 180,
                     .zoom = pow(1 + options->zoom, either_way(key, ZOOM)),
                     .gain = 1 + options->brightness * either_way(key, GAIN),
                     .seeks = dia_random_uniform(key, SEEKS) < self->info.oversampling,
                     .noise = dia_random_branch(key, NOISE),
                     .spot = dia_random_branch(key, SPOT)};
    for (uint64_t axis = 0; axis < DIA_GRID_AXES; axis++) {
        draw.place[axis] = dia_random_uniform(key, axis == DIA_Z ? DEPTH_PLACE : PLACE + axis);
        draw.flip[axis] = axis == DIA_Z ? options->flip_depth && dia_random_bits(key, DEPTH_FLIP) & 1
                                        : options->flip[axis] && dia_random_bits(key, FLIP + axis) & 1;
    }
    /* A quarter turn is a transposition and a flip, and half a turn is two flips. */
    uint64_t turns = options->turns ? dia_random_bits(key, TURNS) % 4 : 0;
    draw.is_transposed = turns % 2;
    draw.flip[self->plane[0]] ^= turns >= 2;
    draw.flip[self->plane[1]] ^= turns == 1 || turns == 2;
    return draw;
}

static dia_draw draw_validation(const dia_dataset *self, int64_t sample) {
    int64_t held_out = self->options.validation_count, cells = self->info.samples[DIA_SPLIT_VALIDATION] / held_out;
    /* The first pictures differ, for a preview. Other examples are read once for all their windows. */
    int64_t index = dia_has_lead(self) ? sample % held_out : sample / cells, cell[DIA_GRID_AXES];
    dia_draw draw = {dia_listed_example(self, self->count - held_out + index), .zoom = 1, .gain = 1,
                     .noise = dia_random_branch(stream_of(self, VALIDATION_STREAM, 0), (uint64_t)sample)};
    dia_unravel(dia_has_lead(self) ? sample / held_out : sample % cells, self->grid, DIA_GRID_AXES, cell);
    for (int axis = 0; axis < DIA_GRID_AXES; axis++)
        draw.place[axis] = self->grid[axis] > 1 ? (double)cell[axis] / (double)(self->grid[axis] - 1) : 0.5;
    return draw;
}

dia_draw dia_draw_sample(const dia_dataset *self, dia_split split, int64_t epoch, int64_t sample) {
    return split == DIA_SPLIT_TRAINING ? draw_training(self, epoch, sample) : draw_validation(self, sample);
}

dia_warp dia_warp_of(const dia_dataset *self, const dia_column *column, const dia_draw *draw) {
    dia_warp warp = {.is_nearest = dia_holds_labels(column), .outside = column->classes ? DIA_IGNORED : 0};
    for (int i = 0; i < self->axis_count; i++)
        warp.matrix[dia_grid_axis(self, i)][dia_grid_axis(self, i)] = 1 / draw->zoom;
    for (int i = 0; self->axis_count > 1 && i < 2; i++) {
        warp.matrix[self->plane[i]][self->plane[i]] = cos(draw->angle) / draw->zoom;
        warp.matrix[self->plane[i]][self->plane[!i]] = (i ? 1 : -1) * sin(draw->angle) / draw->zoom;
    }
    for (int c = 0; c < DIA_COUNT_OF(warp.gain); c++)
        warp.gain[c] = column == dia_first_input(self) || column->resembles ? draw->gain : 1;
    return warp;
}
