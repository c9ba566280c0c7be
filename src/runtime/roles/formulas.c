#include "runtime/roles/formulas.h"

#include "base/integers.h"
#include "tensor/element.h"
#include "tensor/shape.h"

#include <math.h>

enum { SAMPLES = 1024, SAMPLED_LINES = 16, LONGEST_LINE = 8192 };

/* Relative, and wide enough for float16. */
static const double TOLERANCE = 3e-3;

static bool is_near(double a, double b) {
    return fabs(a - b) <= TOLERANCE * fmax(fabs(a), fabs(b));
}

/* Sample `i` of `most` among `count` places. Steps of the golden ratio fall into no period of the tensor. */
static int64_t sample(int64_t i, int64_t most, int64_t count) {
    return count <= most ? i : (int64_t)(fmod((double)i * 0.6180339887498949, 1) * (double)count);
}

/* The elements along one axis. */
typedef struct line {
    const dia_tensor *tensor;
    int64_t start, step, length;
} line;

static int64_t line_count(const dia_tensor *tensor, int axis) {
    return dia_tensor_count(tensor) ? dia_tensor_count(tensor) / tensor->shape[axis] : 0;
}

static line line_of(const dia_tensor *tensor, int axis, int64_t index) {
    int64_t step = dia_shape_product(tensor, axis + 1, tensor->rank), length = tensor->shape[axis];
    return (line){tensor, index / step * step * length + index % step, step, length};
}

static double at(line l, int64_t i) {
    return dia_get_real(l.tensor, l.start + i * l.step);
}

int dia_long_axes(const dia_tensor *tensor) {
    int count = 0;
    for (int axis = 0; axis < tensor->rank; axis++)
        count += tensor->shape[axis] != 1;
    return count;
}

bool dia_is_uniform(const dia_tensor *tensor) {
    int64_t count = dia_tensor_count(tensor);
    for (int64_t i = 1; i < dia_min(count, SAMPLES); i++)
        if (dia_get_real(tensor, sample(i, SAMPLES, count)) != dia_get_real(tensor, 0))
            return false;
    return count > 0;
}

static bool holds_for_samples(const dia_tensor *tensor, bool (*holds)(double)) {
    for (int64_t i = 0, count = dia_tensor_count(tensor); i < dia_min(count, SAMPLES); i++)
        if (!holds(dia_get_real(tensor, sample(i, SAMPLES, count))))
            return false;
    return true;
}

static bool is_non_negative(double value) {
    return value >= 0;
}

static bool is_moderate(double value) {
    return isfinite(value) && value > -1e4;
}

static bool is_whole(double value) {
    return value == floor(value);
}

bool dia_is_all_zeros(const dia_tensor *tensor) {
    return dia_is_uniform(tensor) && dia_get_real(tensor, 0) == 0;
}

bool dia_is_non_negative(const dia_tensor *tensor) {
    return holds_for_samples(tensor, is_non_negative) && !dia_is_uniform(tensor);
}

bool dia_looks_like_mask(const dia_tensor *tensor) {
    return !holds_for_samples(tensor, is_moderate);
}

/* Runs of zeros say nothing: pruning and unused rows leave them too. */
static bool is_regular_along(const dia_tensor *tensor, int axis) {
    int64_t steps = tensor->shape[axis] - 2, places = line_count(tensor, axis) * steps, regular = 0;
    for (int64_t i = 0; i < dia_min(places, SAMPLES); i++) {
        int64_t place = sample(i, SAMPLES, places), k = place % steps;
        line l = line_of(tensor, axis, place / steps);
        double a = at(l, k), b = at(l, k + 1), c = at(l, k + 2);
        regular += (b == c && c != 0) || (b != c && is_near(b - a, c - b));
    }
    return places >= 2 && 5 * regular >= 2 * dia_min(places, SAMPLES);
}

bool dia_is_grid(const dia_tensor *tensor) {
    for (int axis = 0; axis < tensor->rank; axis++)
        if (is_regular_along(tensor, axis))
            return !dia_is_uniform(tensor);
    return false;
}

/* Pairs of a sine and a cosine give each position a mean square of half the amplitude's. A token's may be zeros. */
static bool has_sinusoids_along(const dia_tensor *tensor, int axis) {
    int64_t lines = line_count(tensor, axis), length = tensor->shape[axis], found = 0;
    double power = 0, peak = 0;
    for (int64_t i = 0; length >= 4 && length <= LONGEST_LINE && i < dia_min(lines, SAMPLED_LINES); i++) {
        line l = line_of(tensor, axis, sample(i, SAMPLED_LINES, lines));
        double sum = 0;
        for (int64_t k = 0; k < length; k++) {
            sum += at(l, k) * at(l, k);
            peak = fmax(peak, at(l, k) * at(l, k));
        }
        if (sum == 0)
            continue;
        if (found++ && !is_near(sum, power))
            return false;
        power = sum;
    }
    return found > 1 && fabs(peak * (double)length / power - 2) < 0.05;
}

bool dia_is_sinusoidal(const dia_tensor *tensor) {
    for (int axis = 0; axis < tensor->rank && !dia_is_uniform(tensor); axis++)
        if (has_sinusoids_along(tensor, axis))
            return true;
    return false;
}

bool dia_is_computed_table(const dia_tensor *tensor) {
    return dia_looks_like_mask(tensor) || dia_is_grid(tensor) || dia_is_sinusoidal(tensor) ||
           (holds_for_samples(tensor, is_whole) && !dia_is_uniform(tensor));
}

bool dia_is_colour_statistic(const dia_tensor *tensor) {
    if (dia_tensor_count(tensor) != 3)
        return false;
    line l = {tensor, 0, 1, 3};
    double low = fmin(at(l, 0), fmin(at(l, 1), at(l, 2))), high = fmax(at(l, 0), fmax(at(l, 1), at(l, 2)));
    double white = high > 1 ? 255 : 1;
    return low > 0.15 * white && high < 0.6 * white && high < 1.3 * low;
}

/* Without its axes of size 1, and empty unless one or two are left. */
static dia_tensor as_matrix(const dia_tensor *tensor) {
    int64_t shape[] = {1, 1};
    int missing = 2 - dia_long_axes(tensor);
    if (missing < 0 || missing == 2)
        shape[0] = shape[1] = 0;
    for (int axis = 0; shape[0] && axis < tensor->rank; axis++)
        if (tensor->shape[axis] != 1)
            shape[missing++] = tensor->shape[axis];
    return dia_tensor_dense(tensor->dtype, 2, shape, tensor->data);
}

/* For x[k] = A cos(k t + p), x[k]^2 - x[k-1] x[k+1] is A^2 sin^2 t at every k, and x[k-1] + x[k+1] is 2 cos t x[k].
 * A window is only a factor of each line along the frequencies. `stride` 2 is for interleaved sines and cosines. */
static bool oscillates_along(const dia_tensor *matrix, int axis, int64_t stride) {
    enum { SPAN = 32 };
    int64_t lines = line_count(matrix, axis), tried = 0, fitting = 0;
    double lowest = 2, highest = -2;
    for (int64_t i = 0; i < dia_min(lines, SAMPLED_LINES); i++) {
        line l = line_of(matrix, axis, sample(i, SAMPLED_LINES, lines));
        for (int64_t k = 0; k < SPAN && k + 3 * stride < l.length; k++) {
            double a = at(l, k), b = at(l, k + stride), c = at(l, k + 2 * stride), d = at(l, k + 3 * stride);
            double invariant = b * b - a * c, power = b * b + c * c;
            tried += power > 0;
            if (invariant <= TOLERANCE * power || !(fabs(c * c - b * d - invariant) <= 0.02 * invariant))
                continue;
            double twice_cosine = (b * (a + c) + c * (b + d)) / power;
            lowest = fmin(lowest, twice_cosine);
            highest = fmax(highest, twice_cosine);
            fitting++;
        }
    }
    return fitting >= 8 && 3 * fitting >= tried && highest - lowest > 0.5;
}

bool dia_is_fourier_basis(const dia_tensor *tensor) {
    dia_tensor matrix = as_matrix(tensor);
    for (int axis = 0; axis < 2; axis++)
        if (oscillates_along(&matrix, axis, 1) || oscillates_along(&matrix, axis, 2))
            return true;
    return false;
}

bool dia_is_filterbank(const dia_tensor *tensor) {
    dia_tensor matrix = as_matrix(tensor);
    if (matrix.shape[0] == matrix.shape[1] || !dia_is_non_negative(&matrix) || holds_for_samples(&matrix, is_whole))
        return false;
    int axis = matrix.shape[1] > matrix.shape[0];
    int64_t lines = line_count(&matrix, axis), length = dia_min(matrix.shape[axis], LONGEST_LINE), zeros = 0;
    for (int64_t i = 0; i < dia_min(lines, SAMPLED_LINES); i++) {
        line l = line_of(&matrix, axis, sample(i, SAMPLED_LINES, lines));
        int bands = 0;
        for (int64_t k = 0; k < length; k++) {
            zeros += at(l, k) == 0;
            if (at(l, k) != 0 && (!k || at(l, k - 1) == 0) && ++bands > 1)
                return false;
        }
    }
    return lines > 2 && 2 * zeros >= dia_min(lines, SAMPLED_LINES) * length;
}

static int64_t non_zeros(line l) {
    int64_t count = 0;
    for (int64_t k = 0; k < dia_min(l.length, LONGEST_LINE); k++)
        count += at(l, k) != 0;
    return count;
}

/* The weights of BT.601 or BT.709, at any scale, for RGB or BGR. */
static bool is_luma(line l) {
    static const double GREEN_AND_RED[][2] = {{0.587, 0.299}, {0.7152, 0.2126}};
    double sum = at(l, 0) + at(l, 1) + at(l, 2), green = at(l, 1) / sum, red = fmax(at(l, 0) / sum, at(l, 2) / sum);
    for (int i = 0; i < DIA_COUNT_OF(GREEN_AND_RED); i++)
        if (fabs(green - GREEN_AND_RED[i][0]) < TOLERANCE && fabs(red - GREEN_AND_RED[i][1]) < TOLERANCE)
            return true;
    return false;
}

bool dia_is_colour_matrix(const dia_tensor *tensor) {
    dia_tensor matrix = as_matrix(tensor);
    if (matrix.shape[1] != 3 || (matrix.shape[0] != 1 && matrix.shape[0] != 3))
        return false;
    if (matrix.shape[0] == 1)
        return is_luma(line_of(&matrix, 1, 0));
    int64_t filled = non_zeros((line){&matrix, 0, 1, 9});
    bool is_monomial = filled == 3;
    for (int axis = 0; axis < 2; axis++) {
        line first = line_of(&matrix, axis, 0);
        /* On the way back each colour takes all of the luma, and two of them only one chroma. */
        if (is_luma(first) || (filled == 7 && at(first, 0) == at(first, 1) && at(first, 0) == at(first, 2)))
            return true;
        for (int i = 0; i < 3; i++)
            is_monomial &= non_zeros(line_of(&matrix, axis, i)) == 1;
    }
    return is_monomial;
}

static bool is_bit(double value) {
    return value == 0 || value == 1;
}

bool dia_is_selection(const dia_tensor *tensor) {
    dia_tensor matrix = as_matrix(tensor);
    int64_t lines = line_count(&matrix, 1);
    bool selects = lines > 1 && holds_for_samples(&matrix, is_bit) && !dia_is_uniform(&matrix);
    for (int64_t i = 0; selects && i < dia_min(lines, SAMPLED_LINES); i++)
        selects = non_zeros(line_of(&matrix, 1, sample(i, SAMPLED_LINES, lines))) <= 1;
    return selects;
}

static bool keeps_ratio(line a, line b) {
    bool has_ratio = true, has_product = true;
    for (int64_t k = 1; k < dia_min(a.length, SAMPLES) && (has_ratio || has_product); k++) {
        has_ratio &= is_near(at(a, k) * at(b, 0), at(a, 0) * at(b, k));
        has_product &= is_near(at(a, k) * at(b, k), at(a, 0) * at(b, 0));
    }
    return has_ratio || has_product;
}

bool dia_is_proportional(const dia_tensor *a, const dia_tensor *b) {
    int64_t count = dia_tensor_count(a);
    line forward = {a, 0, 1, count};
    return count > 1 && count == dia_tensor_count(b) && !dia_is_uniform(a) && !dia_is_uniform(b) &&
           (keeps_ratio(forward, (line){b, 0, 1, count}) || keeps_ratio(forward, (line){b, count - 1, -1, count}));
}
