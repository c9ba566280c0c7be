/* Masks that were smoothed, resized or saved as JPEG: a few pure values, and many others at their edges.
 * Distances are in levels of 255. */

#include "data/mask.h"

#include <math.h>

enum {
    APART = 40,      /* Pure values lie further from each other than this. */
    NEAR = 24,       /* Most pixels lie this near to one, */
    JPEG_NOISE = 12, /* and smooth areas this near, */
    FAINT_NOISE = 4, /* or this, in a file that no longer says that it was a JPEG. */
    SHARP_STEP = 64,
    FEWEST_BLENDS = 3, /* Sampling an edge twice each way gives three. Fewer are classes of their own. */
    MOST_SEEDS = 256
};

static dia_point point_of(const dia_census *census, const dia_found_value *found) {
    return dia_point_of(found->value, census->white);
}

/* The counts of all values within `radius` of one, and their mean over the smooth pixels. */
static dia_occurrence gather(const dia_census *census, dia_point centre, float radius, dia_point *mean) {
    dia_occurrence sum = {0};
    double totals[4] = {0};
    for (int i = 0; i < census->looks.count; i++) {
        const dia_found_value *found = &census->looks.values[i];
        dia_point point = point_of(census, found);
        if (dia_point_distance(point, centre) > radius)
            continue;
        sum.pixels += found->sum.pixels;
        sum.smooth += found->sum.smooth;
        sum.solid += found->sum.solid;
        for (int c = 0; c < 4; c++)
            totals[c] += found->sum.smooth * point.axis[c];
    }
    for (int c = 0; c < 4; c++)
        mean->axis[c] = sum.smooth > 0 ? (float)(totals[c] / sum.smooth) : centre.axis[c];
    return sum;
}

/* The value that a JPEG most likely had before it was compressed. */
static int64_t restored(dia_point mean) {
    const float *c = mean.axis;
    float grey = (c[0] + c[1] + c[2]) / 3;
    bool is_grey = dia_point_distance(mean, (dia_point){{grey, grey, grey, 255}}) <= FAINT_NOISE;
    uint32_t rgb = 0;
    for (int i = 0; i < 3; i++) {
        long level = lrintf(is_grey ? grey : c[i]);
        level = level <= JPEG_NOISE ? 0 : level >= 255 - JPEG_NOISE ? 255 : level;
        rgb = rgb << 8 | (uint32_t)(dia_abs(level - 128) <= FAINT_NOISE ? 128 : level);
    }
    return dia_color_value(rgb, UINT8_MAX);
}

static float distance_to(const dia_census *census, const dia_value_list *list, const dia_found_value *found) {
    float least = INFINITY;
    for (int i = 0; i < list->count; i++)
        least = fminf(least, dia_point_distance(point_of(census, &list->values[i]), point_of(census, found)));
    return least;
}

static bool add_pure(dia_arena *arena, const dia_census *census, dia_value_list *pure, const dia_found_value *seed) {
    dia_found_value found = *seed;
    dia_point mean;
    found.sum = gather(census, point_of(census, seed), NEAR, &mean);
    if (census->is_lossy && mean.axis[3] == 255)
        found.value = restored(mean);
    return distance_to(census, pure, &found) <= NEAR || DIA_APPEND(arena, pure->values, pure->count, found);
}

/* Lines too thin to have a smooth inside are purest where they differ most from the background. */
static bool add_strokes(dia_arena *arena, const dia_census *census, dia_value_list *pure) {
    const dia_found_value *farthest = NULL;
    double others = 0;
    for (int i = 0; i < census->looks.count; i++) {
        const dia_found_value *found = &census->looks.values[i];
        float distance = distance_to(census, pure, found);
        others += distance > APART ? found->sum.pixels : 0;
        if (distance > (farthest ? distance_to(census, pure, farthest) : APART))
            farthest = found;
    }
    return !farthest || 10 * gather(census, point_of(census, farthest), NEAR, &(dia_point){0}).pixels < others ||
           add_pure(arena, census, pure, farthest);
}

static bool is_better_seed(const dia_occurrence *a, const dia_occurrence *b) {
    return a->smooth > b->smooth || (a->smooth == b->smooth && a->pixels > b->pixels);
}

bool dia_find_pure_values(dia_arena *arena, const dia_census *census, dia_value_list *pure) {
    const dia_value_list *all = &census->looks;
    bool *is_spent = DIA_NEW(arena, bool, all->count);
    *pure = (dia_value_list){0};
    for (int tried = 0; is_spent && tried < MOST_SEEDS; tried++) {
        const dia_found_value *seed = NULL;
        for (int i = 0; i < all->count; i++)
            if (!is_spent[i] && (!seed || is_better_seed(&all->values[i].sum, &seed->sum)))
                seed = &all->values[i];
        if (!seed || (tried && seed->sum.smooth == 0))
            break;
        dia_occurrence around = gather(census, point_of(census, seed), NEAR, &(dia_point){0});
        bool is_area = !tried || (around.smooth >= 4 && 10 * around.smooth >= around.pixels);
        if (is_area && !add_pure(arena, census, pure, seed))
            return false;
        for (int i = 0; i < all->count; i++)
            is_spent[i] |= dia_point_distance(point_of(census, &all->values[i]), point_of(census, seed)) <=
                           (is_area ? APART : JPEG_NOISE);
    }
    return is_spent && (pure->count != 1 || add_strokes(arena, census, pure));
}

static float distance_to_table(const dia_census *census, const dia_mask_table *pure, const dia_found_value *found,
                               int *nearest) {
    float least = INFINITY;
    for (int i = 0; i < pure->count; i++) {
        float distance =
            dia_point_distance(dia_point_of(pure->entries[i].value, census->white), point_of(census, found));
        *nearest = distance < least ? i : *nearest;
        least = fminf(least, distance);
    }
    return least;
}

/* Which of the pure values the commonest value belongs to. It would drown the others in any share. */
static int find_background(const dia_census *census, const dia_mask_table *pure) {
    const dia_found_value *commonest = census->looks.values;
    for (int i = 1; i < census->looks.count; i++)
        if (census->looks.values[i].sum.pixels > commonest->sum.pixels)
            commonest = &census->looks.values[i];
    int background = 0;
    distance_to_table(census, pure, commonest, &background);
    return background;
}

bool dia_are_blends(const dia_census *census, const dia_mask_table *pure) {
    if (pure->count < 2 || !census->looks.count)
        return false;
    bool is_exact = !census->is_lossy && census->looks.count <= DIA_FEW_VALUES;
    int background = find_background(census, pure), blends = 0;
    double near = 0, objects = 0, stray_solid = 0, smooth[2] = {0}, tight[2] = {0};
    for (int i = 0; i < census->looks.count; i++) {
        const dia_found_value *found = &census->looks.values[i];
        int nearest = 0;
        float distance = distance_to_table(census, pure, found, &nearest);
        bool is_object = nearest != background;
        blends += distance > 0;
        near += distance <= NEAR ? found->sum.pixels : 0;
        objects += is_object ? found->sum.pixels : 0;
        stray_solid += distance > (is_exact ? 0 : JPEG_NOISE) ? found->sum.solid : 0;
        smooth[is_object] += found->sum.smooth;
        tight[is_object] += distance <= (census->is_lossy ? JPEG_NOISE : FAINT_NOISE) ? found->sum.smooth : 0;
    }
    return (census->is_lossy || blends >= FEWEST_BLENDS) && 2 * near >= census->pixels &&
           stray_solid <= (is_exact ? 0 : objects / 200) && tight[0] >= 0.7 * smooth[0] && tight[1] >= 0.7 * smooth[1];
}

bool dia_are_edges_sharp(const dia_census *census, const dia_mask_table *pure) {
    float gap = 255;
    for (int i = 0; i < pure->count; i++)
        for (int j = 0; j < i; j++)
            gap = fminf(gap, dia_point_distance(dia_point_of(pure->entries[i].value, census->white),
                                                dia_point_of(pure->entries[j].value, census->white)));
    double pixels = 0, steps = 0;
    for (int i = 0; i < census->looks.count; i++) {
        const dia_found_value *found = &census->looks.values[i];
        if (distance_to_table(census, pure, found, &(int){0}) > gap / 4) {
            pixels += found->sum.pixels;
            steps += found->sum.steps;
        }
    }
    /* Three pixels span 0.7 of an edge blurred with a deviation of 1, and 0.4 with one of 2. */
    return steps >= pixels * fmax(0.55 * gap, SHARP_STEP);
}
