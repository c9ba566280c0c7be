#include "cpu/kernels/bytes.h"
#include "cpu/kernels/kernels.h"
#include "cpu/kernels/vector_math.h"
#include "ops/logic.h"

typedef uint8_t byte_vec __attribute__((vector_size(LANES)));

INLINE vec to_floats(ivec ints) {
    return __builtin_convertvector(ints, vec);
}

static __attribute__((noinline)) vec large_longs_as_floats(const int64_t *from) {
    vec v = {0};
    for (int lane = 0; lane < LANES; lane++)
        v[lane] = (float)(double)from[lane];
    return v;
}

/* LANES int64 by their halves. */
typedef struct longs {
    ivec low, high;
} longs;

INLINE longs load_longs(const void *from) {
    vec first = vec_load(from), second = vec_load((const float *)from + LANES);
    return (longs){(ivec)vec_evens(first, second), (ivec)vec_odds(first, second)};
}

INLINE vec longs_as_floats(const void *from) {
    longs v = load_longs(from);
    return vec_any(v.high != v.low >> 31) ? large_longs_as_floats(from) : to_floats(v.low);
}

INLINE vec load_as_floats(const dia_dtype dtype, const void *from) {
    switch (dtype) {
    case DIA_F16: return vec_load_f16(from);
    case DIA_BF16: return vec_load_bf16(from);
    case DIA_BOOL: return to_floats(-(vec_load_bytes(from) != 0));
    case DIA_U8: return to_floats(vec_load_bytes(from));
    case DIA_I8: return to_floats((vec_load_bytes(from) ^ 128) - 128);
    case DIA_I16: return to_floats((ivec)vec_load_bf16(from) >> 16);
    case DIA_I32: return to_floats((ivec)vec_load(from));
    case DIA_I64: return longs_as_floats(from);
    default: return vec_load(from);
    }
}

/* To 64 bits, where floats saturate. NaN gives 0. */
static __attribute__((noinline)) longs truncate_large(vec v) {
    longs result = {0};
    for (int lane = 0; lane < LANES; lane++) {
        float x = v[lane];
        int64_t whole = isnan(x) ? 0 : x >= 0x1p63F ? INT64_MAX : x < -0x1p63F ? INT64_MIN : (int64_t)x;
        result.low[lane] = (int32_t)whole;
        result.high[lane] = (int32_t)(whole >> 32);
    }
    return result;
}

INLINE longs truncated(vec v) {
    if (vec_any(~(vec_abs(v) < 0x1p31F)))
        return truncate_large(v);
    ivec low = __builtin_convertvector(v, ivec);
    return (longs){low, low >> 31};
}

INLINE void store_ints(void *to, ivec ints) {
    memcpy(to, &ints, sizeof ints);
}

INLINE void store_longs(int32_t *to, longs v) {
    store_ints(to, (ivec)vec_zip_low((vec)v.low, (vec)v.high));
    store_ints(to + LANES, (ivec)vec_zip_high((vec)v.low, (vec)v.high));
}

INLINE void store_floats_as(const dia_dtype dtype, void *to, vec v) {
    switch (dtype) {
    case DIA_F16: vec_store_f16(to, v); break;
    case DIA_BF16: vec_store_bf16(to, v); break;
    case DIA_BOOL: vec_store_bytes(to, -(v != 0)); break;
    case DIA_U8:
    case DIA_I8: vec_store_bytes(to, truncated(v).low); break;
    case DIA_I16: vec_store_high_halves(to, (vec)((uvec)truncated(v).low << 16)); break;
    case DIA_I32: store_ints(to, truncated(v).low); break;
    case DIA_I64: store_longs(to, truncated(v)); break;
    default: store_ints(to, (ivec)v); break;
    }
}

/* Computes LANES elements. */
typedef void vector_function(const dia_mixed_run *run, void *out, const void *a, const void *b, const void *c);

typedef struct vector_room {
    int64_t longs[LANES];
} vector_room;

/* Repeated inputs and the last few elements pass through whole vectors on the stack. `sizes` has the
 * bytes of an element of the output, and then of each input. */
INLINE void each_vector(vector_function *function, const dia_mixed_run *given, int64_t count, const int inputs,
                        const int *sizes) {
    const dia_mixed_run run = *given;
    vector_room rooms[3], last;
    const char *in[3] = {0};
    int64_t steps[3] = {0}, i = 0;
    UNROLLED (int n = 0; n < inputs; n++) {
        for (int lane = 0; run.repeats[n] && lane < LANES; lane++)
            memcpy((char *)&rooms[n] + lane * sizes[n + 1], run.in[n], (size_t)sizes[n + 1]);
        in[n] = run.repeats[n] ? (const void *)&rooms[n] : run.in[n];
        steps[n] = run.repeats[n] ? 0 : LANES * sizes[n + 1];
    }
    for (; i + LANES <= count; i += LANES) {
        function(&run, (char *)run.out + i * sizes[0], in[0], in[1], in[2]);
        UNROLLED (int n = 0; n < inputs; n++)
            in[n] += steps[n];
    }
    if (i == count)
        return;
    UNROLLED (int n = 0; n < inputs; n++)
        if (!run.repeats[n])
            in[n] = memcpy(memset(&rooms[n], 0, (size_t)(LANES * sizes[n + 1])), in[n],
                           (size_t)((count - i) * sizes[n + 1]));
    function(&run, &last, in[0], in[1], in[2]);
    memcpy((char *)run.out + i * sizes[0], &last, (size_t)((count - i) * sizes[0]));
}

INLINE void convert_vector(const dia_mixed_run *run, void *out, const void *a, const void *b, const void *c) {
    (void)b, (void)c;
    store_floats_as(run->out_type, out, load_as_floats(run->in_type, a));
}

/* With constant types, each loop holds only its own conversion. */
INLINE void convert_with(const dia_mixed_run *given, int64_t count, const dia_dtype other, const int size) {
    dia_mixed_run run = *given;
    if (given->in_type == DIA_F32) {
        run.in_type = DIA_F32;
        run.out_type = other;
        each_vector(convert_vector, &run, count, 1, (const int[]){size, 4});
    } else {
        run.in_type = other;
        run.out_type = DIA_F32;
        each_vector(convert_vector, &run, count, 1, (const int[]){4, size});
    }
}

void KERNEL(convert)(const dia_mixed_run *run, int64_t count) {
    switch (run->in_type == DIA_F32 ? run->out_type : run->in_type) {
    case DIA_F16: convert_with(run, count, DIA_F16, 2); break;
    case DIA_BF16: convert_with(run, count, DIA_BF16, 2); break;
    case DIA_BOOL: convert_with(run, count, DIA_BOOL, 1); break;
    case DIA_U8: convert_with(run, count, DIA_U8, 1); break;
    case DIA_I8: convert_with(run, count, DIA_I8, 1); break;
    case DIA_I16: convert_with(run, count, DIA_I16, 2); break;
    case DIA_I32: convert_with(run, count, DIA_I32, 4); break;
    default: convert_with(run, count, DIA_I64, 8); break;
    }
}

INLINE void store_standing(const dia_mixed_run *run, void *out, ivec is_less, ivec is_equal, ivec is_greater) {
    ivec standing = (is_less & DIA_LESS) | (is_equal & DIA_EQUAL) | (is_greater & DIA_GREATER);
    vec_store_bytes(out, -(((standing | ((standing == 0) & DIA_UNORDERED)) & run->variant) != 0));
}

INLINE void compare_floats(const dia_mixed_run *run, void *out, const void *a, const void *b, const void *c) {
    (void)c;
    vec x = vec_load(a), y = vec_load(b);
    store_standing(run, out, x < y, x == y, y < x);
}

INLINE void compare_ints(const dia_mixed_run *run, void *out, const void *a, const void *b, const void *c) {
    (void)c;
    ivec x = (ivec)vec_load(a), y = (ivec)vec_load(b);
    store_standing(run, out, x < y, x == y, y < x);
}

INLINE ivec is_below(longs x, longs y) {
    return (x.high < y.high) | ((x.high == y.high) & ((uvec)x.low < (uvec)y.low));
}

INLINE void compare_longs(const dia_mixed_run *run, void *out, const void *a, const void *b, const void *c) {
    (void)c;
    longs x = load_longs(a), y = load_longs(b);
    store_standing(run, out, is_below(x, y), (x.low == y.low) & (x.high == y.high), is_below(y, x));
}

void KERNEL(compare)(const dia_mixed_run *run, int64_t count) {
    if (run->in_type == DIA_F32)
        each_vector(compare_floats, run, count, 2, (const int[]){1, 4, 4});
    else if (run->in_type == DIA_I32)
        each_vector(compare_ints, run, count, 2, (const int[]){1, 4, 4});
    else
        each_vector(compare_longs, run, count, 2, (const int[]){1, 8, 8});
}

typedef int64_t long_vec __attribute__((vector_size(4 * LANES)));
typedef uint64_t wrapping_vec __attribute__((vector_size(4 * LANES)));

INLINE wrapping_vec of_longs(dia_function function, wrapping_vec x, wrapping_vec y) {
    wrapping_vec is_less = (wrapping_vec)((long_vec)x < (long_vec)y), sign = -(x >> 63);
    switch (function) {
    case DIA_FN_ADD: return x + y;
    case DIA_FN_SUB: return x - y;
    case DIA_FN_MUL: return x * y;
    case DIA_FN_MIN: return (x & is_less) | (y & ~is_less);
    case DIA_FN_MAX: return (y & is_less) | (x & ~is_less);
    case DIA_FN_NEG: return -x;
    default: return (x ^ sign) - sign;
    }
}

INLINE void integers_vector(const dia_mixed_run *run, void *out, const void *a, const void *b, const void *c) {
    (void)c;
    UNROLLED (int at = 0; at < 2 * LANES; at += LANES) {
        wrapping_vec x = (wrapping_vec)vec_load((const float *)a + at),
                     y = (wrapping_vec)vec_load((const float *)b + at);
        store_ints((int32_t *)out + at, (ivec)of_longs((dia_function)run->variant, x, y));
    }
}

void KERNEL(integers)(const dia_mixed_run *run, int64_t count) {
    each_vector(integers_vector, run, count, 2, (const int[]){8, 8, 8});
}

INLINE void connect_vector(const dia_mixed_run *run, void *out, const void *a, const void *b, const void *c) {
    (void)c;
    byte_vec x, y;
    memcpy(&x, a, sizeof x);
    memcpy(&y, b, sizeof y);
    x = (byte_vec)(x != 0);
    y = (byte_vec)(y != 0);
    uint8_t for_none = run->variant & 1, for_one = run->variant >> 1 & 1, for_both = run->variant >> 2 & 1;
    byte_vec result = (~(x | y) & for_none) | ((x ^ y) & for_one) | (x & y & for_both);
    memcpy(out, &result, sizeof result);
}

void KERNEL(connect)(const dia_mixed_run *run, int64_t count) {
    each_vector(connect_vector, run, count, 2, (const int[]){1, 1, 1});
}

INLINE void choose_vector(const dia_mixed_run *run, void *out, const void *a, const void *b, const void *c) {
    (void)run;
    store_ints(out, (ivec)vec_select(vec_load_bytes(a) != 0, vec_load(b), vec_load(c)));
}

void KERNEL(choose)(const dia_mixed_run *run, int64_t count) {
    each_vector(choose_vector, run, count, 3, (const int[]){4, 1, 4, 4});
}
