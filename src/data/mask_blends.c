/* Masks that were smoothed, resized or saved as JPEG: a few pure values, and many others at their edges.
 * Distances are in levels of 255. */

#include "data/mask.h"

#include <math.h>

static const float APART = 40;      /* Pure values lie further from each other than this. */
static const float JPEG_NOISE = 12; /* Smooth areas lie this near to one, */
static const float FAINT_NOISE = 4; /* or this, in a file that no longer says that it was a JPEG. */
static const float SHARP_STEP = 64;

/* Sampling an edge twice each way gives three blends. Fewer are classes of their own. */
enum { FEWEST_BLENDS = 3, MOST_SEEDS = 256 };

static dia_point point_of(const dia_mask_histogram *histogram, const dia_found_value *found) {
    return dia_point_of(found->value, histogram->white);
}

/* The counts of all values within `radius` of one, and their mean, in which smooth pixels count the most. */
static dia_occurrence gather(const dia_mask_histogram *histogram, dia_point centre, float radius, dia_point *mean) {
    dia_occurrence sum = {0};
    double totals[4] = {0}, weights = 0;
    for (int i = 0; i < histogram->looks.count; i++) {
        const dia_found_value *found = &histogram->looks.values[i];
        dia_point point = point_of(histogram, found);
        if (dia_point_distance(point, centre) > radius)
            continue;
        sum.pixels += found->sum.pixels;
        sum.smooth += found->sum.smooth;
        sum.solid += found->sum.solid;
        double weight = found->sum.smooth + found->sum.pixels / 16;
        weights += weight;
        for (int c = 0; c < 4; c++)
            totals[c] += weight * point.axis[c];
    }
    for (int c = 0; c < 4; c++)
        mean->axis[c] = weights > 0 ? (float)(totals[c] / weights) : centre.axis[c];
    return sum;
}

/* The value that a JPEG most likely had before it was compressed. */
static int64_t restored(dia_point mean) {
    const float *c = mean.axis;
    float grey = (c[0] + c[1] + c[2]) / 3;
    bool is_grey = dia_point_distance(mean, (dia_point){{grey, grey, grey, 255}}) <= FAINT_NOISE;
    uint32_t rgb = 0;
    for (int i = 0; i < 3; i++) {
        float level = rintf(is_grey ? grey : c[i]);
        level = level <= JPEG_NOISE ? 0 : level >= 255 - JPEG_NOISE ? 255 : level;
        rgb = rgb << 8 | (uint32_t)(fabsf(level - 128) <= FAINT_NOISE ? 128 : level);
    }
    return dia_color_value(rgb, UINT8_MAX);
}

static float distance_to(const dia_mask_histogram *histogram, const dia_value_list *list,
                         const dia_found_value *found) {
    float least = INFINITY;
    for (int i = 0; i < list->count; i++)
        least = fminf(least, dia_point_distance(point_of(histogram, &list->values[i]), point_of(histogram, found)));
    return least;
}

static bool add_pure(dia_arena *arena, const dia_mask_histogram *histogram, dia_value_list *pure,
                     const dia_found_value *seed) {
    dia_found_value found = *seed;
    dia_point mean;
    found.sum = gather(histogram, point_of(histogram, seed), DIA_NEAR_PURE, &mean);
    if (histogram->is_lossy && mean.axis[3] == 255)
        found.value = restored(mean);
    return distance_to(histogram, pure, &found) <= APART || DIA_APPEND(arena, pure->values, pure->count, found);
}

/* Lines too thin to have a smooth inside are purest where they differ most from the background. */
static bool add_strokes(dia_arena *arena, const dia_mask_histogram *histogram, dia_value_list *pure) {
    const dia_found_value *farthest = NULL;
    double others = 0;
    for (int i = 0; i < histogram->looks.count; i++) {
        const dia_found_value *found = &histogram->looks.values[i];
        float distance = distance_to(histogram, pure, found);
        others += distance > APART ? found->sum.pixels : 0;
        if (distance > (farthest ? distance_to(histogram, pure, farthest) : APART))
            farthest = found;
    }
    return !farthest ||
           10 * gather(histogram, point_of(histogram, farthest), DIA_NEAR_PURE, &(dia_point){0}).pixels < others ||
           add_pure(arena, histogram, pure, farthest);
}

/* In a JPEG small areas are nowhere smooth, but still hold most of the pixels that the other classes leave. */
static bool add_small_areas(dia_arena *arena, const dia_mask_histogram *histogram, dia_value_list *pure,
                            int64_t classes) {
    for (int before = 0; before < pure->count && pure->count < classes;) {
        before = pure->count;
        const dia_found_value *best = NULL;
        double others = 0, most = 0;
        for (int i = 0, tried = 0; i < histogram->looks.count; i++) {
            const dia_found_value *found = &histogram->looks.values[i];
            float distance = distance_to(histogram, pure, found);
            others += distance > 2 * APART ? found->sum.pixels : 0;
            /* Colours scatter further than greys, but no blend of two lies so far from both. */
            bool is_color = dia_is_color(found->value);
            if (distance <= (is_color ? 4 * APART : 2 * APART + DIA_NEAR_PURE) || tried++ >= MOST_SEEDS)
                continue;
            double pixels =
                gather(histogram, point_of(histogram, found), is_color ? APART : DIA_NEAR_PURE, &(dia_point){0}).pixels;
            pixels *= is_color ? 4 : 1.5;
            best = pixels > most ? found : best;
            most = fmax(most, pixels);
        }
        if (best && most >= others && !add_pure(arena, histogram, pure, best))
            return false;
    }
    return true;
}

static bool is_better_seed(const dia_occurrence *a, const dia_occurrence *b) {
    return a->smooth > b->smooth || (a->smooth == b->smooth && a->pixels > b->pixels);
}

bool dia_find_pure_values(dia_arena *arena, const dia_mask_histogram *histogram, int64_t classes,
                          dia_value_list *pure) {
    const dia_value_list *all = &histogram->looks;
    bool *is_spent = DIA_NEW(arena, bool, all->count);
    *pure = (dia_value_list){0};
    if (!all->values)
        return true;
    for (int tried = 0; is_spent && tried < MOST_SEEDS; tried++) {
        const dia_found_value *seed = NULL;
        for (int i = 0; i < all->count; i++)
            if (!is_spent[i] && (!seed || is_better_seed(&all->values[i].sum, &seed->sum)))
                seed = &all->values[i];
        if (!seed || (tried && seed->sum.smooth == 0))
            break;
        dia_occurrence around = gather(histogram, point_of(histogram, seed), DIA_NEAR_PURE, &(dia_point){0});
        bool is_area = !tried || (around.smooth >= 4 && 10 * around.smooth >= around.pixels);
        if (is_area && !add_pure(arena, histogram, pure, seed))
            return false;
        for (int i = 0; i < all->count; i++)
            is_spent[i] |= dia_point_distance(point_of(histogram, &all->values[i]), point_of(histogram, seed)) <=
                           (is_area ? APART : JPEG_NOISE);
    }
    return is_spent && (pure->count != 1 || add_strokes(arena, histogram, pure)) &&
           (!histogram->is_lossy || add_small_areas(arena, histogram, pure, classes));
}

static float distance_to_table(const dia_mask_histogram *histogram, const dia_mask_table *pure,
                               const dia_found_value *found, int *nearest) {
    float least = INFINITY;
    for (int i = 0; i < pure->count; i++) {
        float distance =
            dia_point_distance(dia_point_of(pure->entries[i].value, histogram->white), point_of(histogram, found));
        *nearest = distance < least ? i : *nearest;
        least = fminf(least, distance);
    }
    return least;
}

/* Which of the pure values the commonest value belongs to. It would drown the others in any share. */
static int find_background(const dia_mask_histogram *histogram, const dia_mask_table *pure) {
    const dia_found_value *commonest = histogram->looks.values;
    for (int i = 1; i < histogram->looks.count; i++)
        if (histogram->looks.values[i].sum.pixels > commonest->sum.pixels)
            commonest = &histogram->looks.values[i];
    int background = 0;
    distance_to_table(histogram, pure, commonest, &background);
    return background;
}

/* How far smooth areas may lie from a pure value. A photo seldom gathers at full, half or no strength alone. */
static float tolerance_of(const dia_mask_histogram *histogram, int64_t value) {
    dia_point point = dia_point_of(value, histogram->white);
    bool is_usual = true;
    for (int c = 0; c < 4; c++)
        is_usual &= point.axis[c] == 0 || point.axis[c] == 128 || point.axis[c] == 255;
    if (is_usual)
        return histogram->is_lossy ? APART : JPEG_NOISE;
    return histogram->is_lossy ? JPEG_NOISE : FAINT_NOISE;
}

bool dia_are_blends(const dia_mask_histogram *histogram, const dia_mask_table *pure) {
    if (pure->count < 2 || !histogram->looks.count)
        return false;
    bool is_exact = !histogram->is_lossy && histogram->looks.count <= DIA_FEW_VALUES;
    int background = find_background(histogram, pure), blends = 0;
    double near = 0, objects = 0, stray_solid = 0, smooth[2] = {0}, tight[2] = {0};
    for (int i = 0; i < histogram->looks.count; i++) {
        const dia_found_value *found = &histogram->looks.values[i];
        int nearest = 0;
        float distance = distance_to_table(histogram, pure, found, &nearest);
        bool is_object = nearest != background;
        blends += distance > 0;
        near += distance <= (histogram->is_lossy ? APART : DIA_NEAR_PURE) ? found->sum.pixels : 0;
        objects += is_object ? found->sum.pixels : 0;
        stray_solid += distance > (is_exact ? 0 : JPEG_NOISE) ? found->sum.solid : 0;
        smooth[is_object] += found->sum.smooth;
        tight[is_object] += distance <= tolerance_of(histogram, pure->entries[nearest].value) ? found->sum.smooth : 0;
    }
    return (histogram->is_lossy || blends >= FEWEST_BLENDS) && 2 * near >= histogram->pixels &&
           stray_solid <= (is_exact ? 0 : objects / 200) && tight[0] >= 0.7 * smooth[0] && tight[1] >= 0.7 * smooth[1];
}

bool dia_are_edges_sharp(const dia_mask_histogram *histogram, const dia_mask_table *pure) {
    float gap = 255;
    for (int i = 0; i < pure->count; i++)
        for (int j = 0; j < i; j++)
            gap = fminf(gap, dia_point_distance(dia_point_of(pure->entries[i].value, histogram->white),
                                                dia_point_of(pure->entries[j].value, histogram->white)));
    dia_point background = dia_point_of(pure->entries[find_background(histogram, pure)].value, histogram->white);
    double edges = 0, steps = 0, objects = 0, insides = 0;
    for (int i = 0; i < histogram->looks.count; i++) {
        const dia_found_value *found = &histogram->looks.values[i];
        float distance = distance_to_table(histogram, pure, found, &(int){0});
        if (distance > gap / 4) {
            edges += found->sum.pixels;
            steps += found->sum.steps;
        }
        if (dia_point_distance(point_of(histogram, found), background) > gap / 4) {
            objects += found->sum.pixels;
            insides += distance <= APART ? found->sum.pixels : 0;
        }
    }
    /* Three pixels span 0.7 of an edge blurred with a deviation of 1, and 0.4 with one of 2. Stars are all edge. */
    return gap >= SHARP_STEP && steps >= edges * fmax(0.55 * gap, SHARP_STEP) && 3 * insides >= objects;
}
