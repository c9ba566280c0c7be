/* The rooms that everything stands on: base and tensor. */
#include "testing.h"

#include "base/map.h"
#include "base/memory.h"
#include "base/parallel.h"
#include "base/text.h"
#include "tensor/half.h"
#include "tensor/walk.h"

#include <fenv.h>
#include <fnmatch.h>
#include <math.h>

static void arena_gives_separate_zeroed_blocks(void **state) {
    (void)state;
    enum { BLOCKS = 200 };
    allocation_counts counts = {0};
    dia_allocator allocator = counting_allocator(&counts);
    dia_arena arena = dia_arena_make(&allocator);
    uint8_t *blocks[BLOCKS];
    size_t sizes[BLOCKS];
    uint64_t seed = 0;
    for (int i = 0; i < BLOCKS; i++) {
        sizes[i] = (size_t)random_below(&seed, i % 10 ? 300 : 40000);
        blocks[i] = i % 2 ? dia_arena_buffer(&arena, sizes[i]) : DIA_NEW(&arena, uint8_t, sizes[i]);
        assert_int_equal((uintptr_t)blocks[i] % (i % 2 ? DIA_ALIGNMENT : _Alignof(max_align_t)), 0);
        for (size_t at = 0; i % 2 == 0 && at < sizes[i]; at++)
            assert_int_equal(blocks[i][at], 0);
        memset(blocks[i], i, sizes[i]);
    }
    for (int i = 0; i < BLOCKS; i++)
        for (size_t at = 0; at < sizes[i]; at++)
            assert_int_equal(blocks[i][at], i);
    assert_string_equal(dia_arena_format(&arena, "%s.%d", "up", 12), "up.12");
    assert_null(dia_arena_alloc(&arena, SIZE_MAX / 2 + 2, 2));
    assert_null(dia_arena_buffer(&arena, SIZE_MAX - 8));
    dia_arena_clear(&arena);
    assert_int_equal(counts.live, 0);
}

/* Past the end of the first slab, and with blocks that outlive the slabs' owner. */
static void slabs_give_separate_aligned_blocks(void **state) {
    (void)state;
    enum { BLOCKS = 40 };
    dia_slabs slabs = {0};
    uint8_t *blocks[BLOCKS];
    size_t sizes[BLOCKS];
    uint64_t seed = 0;
    for (int i = 0; i < BLOCKS; i++) {
        sizes[i] = 1 + (size_t)random_below(&seed, i % 2 ? 300 : 6000000);
        blocks[i] = dia_slab_alloc(&slabs, NULL, sizes[i]);
        assert_non_null(blocks[i]);
        assert_int_equal((uintptr_t)blocks[i] % DIA_ALIGNMENT, 0);
        blocks[i][0] = blocks[i][sizes[i] - 1] = (uint8_t)i;
    }
    assert_null(dia_slab_alloc(&slabs, NULL, SIZE_MAX - 8));
    dia_free(slabs.newest);
    for (int i = 0; i < BLOCKS; i++) {
        assert_int_equal(blocks[i][0], i);
        assert_int_equal(blocks[i][sizes[i] - 1], i);
        dia_free(blocks[i]);
    }
}

/* Whichever allocation fails, what was stored before is still there. */
static void lists_and_maps_grow_and_survive_failure(void **state) {
    (void)state;
    enum { KEYS = 3000 };
    static char values[KEYS];
    for (long failing = 1, stored = 0; stored < KEYS; failing++) {
        allocation_counts counts = {.failing_request = failing};
        dia_allocator allocator = counting_allocator(&counts);
        dia_arena arena = dia_arena_make(&allocator);
        dia_map map = {0};
        long *keys = NULL, listed = 0;
        for (stored = 0; stored < KEYS; stored++)
            if (!DIA_APPEND(&arena, keys, listed, 256 * stored) ||
                !dia_map_put(&map, &arena, &(long){256 * stored}, sizeof(long), &values[stored]))
                break;
        assert_int_equal(stored < KEYS, counts.requests >= failing);
        for (long i = 0; i < stored; i++)
            assert_ptr_equal(dia_map_get(&map, &keys[i], sizeof *keys), &values[i]);
        dia_arena_clear(&arena);
        assert_int_equal(counts.live, 0);
    }
}

static void map_tells_keys_apart_and_replaces(void **state) {
    (void)state;
    dia_arena arena = dia_arena_make(NULL);
    dia_map map = {0};
    char values[4];
    assert_null(dia_map_get(&map, "", 0));
    for (size_t length = 0; length < 3; length++)
        assert_true(dia_map_put(&map, &arena, "a\0b", length, &values[length]));
    assert_true(dia_map_put(&map, &arena, "a", 1, &values[3]));
    assert_int_equal(map.count, 3);
    assert_ptr_equal(dia_map_get(&map, "", 0), &values[0]);
    assert_ptr_equal(dia_map_get(&map, "a", 1), &values[3]);
    assert_ptr_equal(dia_map_get(&map, "a", 2), &values[2]);
    assert_null(dia_map_get(&map, "a\0b", 3));
    dia_arena_clear(&arena);
}

/* IEEE 754's formula. For the bits of infinity it gives the next power of two, as rounding needs. */
static double half_value(int bits, int fraction_bits) {
    int exponent = bits >> fraction_bits, fraction = bits & ((1 << fraction_bits) - 1);
    int bias = (1 << (14 - fraction_bits)) - 1;
    return ldexp(fraction + (exponent ? 1 << fraction_bits : 0), (exponent ? exponent : 1) - bias - fraction_bits);
}

static void check_every_half(int fraction_bits, float (*widen)(uint16_t), uint16_t (*narrow)(double)) {
    const int infinity = 0x7FFF >> fraction_bits << fraction_bits;
    for (int bits = 0; bits <= UINT16_MAX; bits++) {
        int magnitude = bits & 0x7FFF;
        double sign = bits == magnitude ? 1 : -1, value = sign * half_value(magnitude, fraction_bits);
        float wide = widen((uint16_t)bits);
        if (magnitude > infinity) {
            assert_true(isnan(wide) && (narrow(wide) & 0x7FFF) > infinity);
            continue;
        }
        assert_true(wide == (magnitude == infinity ? sign * INFINITY : value));
        assert_int_equal(narrow(wide), bits);
        if (magnitude == infinity)
            continue;
        /* One step of a double away from a tie shows any rounding through float. */
        double tie = (value + sign * half_value(magnitude + 1, fraction_bits)) / 2;
        assert_int_equal(narrow(nextafter(tie, 0)), bits);
        assert_int_equal(narrow(tie), bits + bits % 2);
        assert_int_equal(narrow(nextafter(tie, 2 * tie)), bits + 1);
    }
    assert_int_equal(narrow(1e300), infinity);
    assert_int_equal(narrow(-1e-300), 0x8000);
}

static void halves_convert_exactly(void **state) {
    (void)state;
    check_every_half(10, dia_f16_to_float, dia_f16_from_double);
    check_every_half(7, dia_bf16_to_float, dia_bf16_from_double);
}

enum { TRIALS = 3000, MOST_ELEMENTS = 4 * 4 * 4 * 4 * 4 };

static dia_tensor random_shape(uint64_t *seed) {
    dia_tensor tensor = {.dtype = DIA_F32, .rank = random_below(seed, 6)};
    for (int axis = 0; axis < tensor.rank; axis++)
        tensor.shape[axis] = 1 + random_below(seed, 4);
    return tensor;
}

/* Mostly dense, with some axes swapped, spaced, reversed or repeated. */
static void draw_strides(dia_tensor *tensor, uint64_t *seed) {
    static const int steps[] = {1, 1, 1, 1, 1, 1, 2, -1, 0};
    int order[DIA_MAX_RANK] = {0};
    for (int i = 0; i < tensor->rank; i++) {
        int other = random_below(seed, 4) ? i : random_below(seed, i + 1);
        order[i] = order[other];
        order[other] = i;
    }
    int64_t stride = 1;
    for (int i = tensor->rank - 1; i >= 0; i--) {
        int step = steps[random_below(seed, DIA_COUNT_OF(steps))];
        tensor->strides[order[i]] = stride * step;
        stride *= step ? step * tensor->shape[order[i]] : 1;
    }
}

static int64_t offset_at(int64_t flat, const int64_t *shape, const int64_t *strides, int rank) {
    int64_t offset = 0;
    for (; rank--; flat /= shape[rank])
        offset += flat % shape[rank] * strides[rank];
    return offset;
}

static bool lists_same_offsets(const dia_tensor *a, const dia_tensor *b) {
    for (int64_t i = 0; i < dia_tensor_count(a); i++)
        if (offset_at(i, a->shape, a->strides, a->rank) != offset_at(i, b->shape, b->strides, b->rank))
            return false;
    return true;
}

/* Another shape of the same count, with the only strides that could make it a view. */
static dia_tensor regrouped(const dia_tensor *tensor, uint64_t *seed) {
    dia_tensor other = {.dtype = DIA_F32, .rank = 1 + random_below(seed, 5)};
    int64_t count = dia_tensor_count(tensor), inner = 1;
    for (int axis = other.rank - 1; axis >= 0; inner *= other.shape[axis--]) {
        int64_t size = axis ? 1 + random_below(seed, 12) : count / inner;
        while (count / inner % size)
            size--;
        other.shape[axis] = size;
        other.strides[axis] = offset_at(inner, tensor->shape, tensor->strides, tensor->rank);
    }
    return other;
}

static void reshape_finds_a_view_whenever_there_is_one(void **state) {
    (void)state;
    int views = 0;
    for (uint64_t trial = 0, seed = 0; trial < TRIALS; trial++) {
        dia_tensor tensor = random_shape(&seed);
        draw_strides(&tensor, &seed);
        dia_tensor wanted = regrouped(&tensor, &seed), result = tensor;
        bool is_view = dia_reshape(&result, wanted.rank, wanted.shape);
        assert_int_equal(is_view, lists_same_offsets(&tensor, &wanted));
        assert_true(dia_same_shape(&result, is_view ? &wanted : &tensor) && lists_same_offsets(&tensor, &result));
        views += is_view;
    }
    assert_in_range(views, TRIALS / 5, TRIALS * 4 / 5);
}

static int compare_offsets(const void *a, const void *b) {
    return memcmp(a, b, 2 * sizeof(int64_t));
}

static void walk_visits_each_pair_of_elements_once(void **state) {
    (void)state;
    int64_t expected[MOST_ELEMENTS][2], visited[MOST_ELEMENTS][2];
    for (uint64_t trial = 0, seed = 0; trial < TRIALS; trial++) {
        dia_tensor shape = random_shape(&seed), tensors[2] = {shape, shape};
        draw_strides(&tensors[0], &seed);
        draw_strides(&tensors[1], &seed);
        dia_walk walk;
        dia_walk_init(&walk, tensors, 2);
        dia_tensor loops = dia_tensor_dense(DIA_F32, walk.rank, walk.shape, NULL);
        int64_t count = dia_tensor_count(&shape);
        assert_true(walk.rank >= 2 && dia_tensor_count(&loops) == count);
        for (int64_t i = 0; i < count; i++)
            for (int t = 0; t < 2; t++) {
                expected[i][t] = offset_at(i, shape.shape, tensors[t].strides, shape.rank);
                visited[i][t] = offset_at(i, walk.shape, walk.strides[t], walk.rank);
            }
        qsort(expected, (size_t)count, sizeof *expected, compare_offsets);
        qsort(visited, (size_t)count, sizeof *visited, compare_offsets);
        assert_memory_equal(visited, expected, (size_t)count * sizeof *visited);
    }
}

static void walk_merges_a_shared_layout_into_one_row(void **state) {
    (void)state;
    dia_tensor channels_last = {NULL, DIA_F32, 4, {2, 3, 4, 5}, {60, 1, 15, 3}};
    dia_walk walk;
    dia_walk_init(&walk, (dia_tensor[]){channels_last, channels_last}, 2);
    assert_true(walk.rank == 2 && walk.shape[0] == 1 && walk.shape[1] == 120 && walk.strides[1][1] == 1);
}

enum { MOST_TASKS = 97, MOST_WORKERS = 5 };

typedef struct tally {
    dia_pool *pool;
    int visits[MOST_TASKS]; /* plain, so that ThreadSanitizer checks that the caller may read them */
    atomic_int inside[MOST_WORKERS], faults, nested;
} tally;

static void count_nested(void *context, int64_t index, int worker) {
    (void)worker;
    ((tally *)context)->nested += (int)index;
}

static void visit(void *context, int64_t index, int worker) {
    tally *t = context;
    volatile float one = 1, tiny = 1e-20F;
    t->faults += worker >= dia_pool_threads(t->pool) || t->inside[worker]++ != 0 || one + tiny == 1;
    t->visits[index]++;
    dia_parallel_for(t->pool, 2, count_nested, t);
    t->inside[worker]--;
}

static void parallel_for_runs_each_task_once_in_the_callers_mode(void **state) {
    (void)state;
    for (int threads = 0; threads <= MOST_WORKERS; threads++) {
        dia_pool *pool = threads ? dia_pool_new(threads, NULL) : NULL;
        for (int turn = 0; turn < 5 * MOST_TASKS; turn++) {
            tally t = {.pool = pool};
            int count = turn % MOST_TASKS;
            fesetround(FE_UPWARD);
            dia_parallel_for(pool, count, visit, &t);
            fesetround(FE_TONEAREST);
            assert_int_equal(t.faults, 0);
            assert_int_equal(t.nested, count);
            for (int i = 0; i < MOST_TASKS; i++)
                assert_int_equal(t.visits[i], i < count);
        }
        dia_pool_free(pool);
    }
}

enum { MANY_TASKS = 1000 };

typedef struct history {
    int64_t last[MOST_WORKERS];
    int visits[MANY_TASKS];
    atomic_int faults;
} history;

static void note_turn(const void *note, dia_turn turn) {
    void *address;
    memcpy(&address, note, sizeof address);
    history *h = address;
    h->faults += turn.follows != (turn.index > 0 && h->last[turn.worker] == turn.index - 1);
    h->last[turn.worker] = turn.index;
    h->visits[turn.index]++;
}

static void a_turn_knows_whether_it_follows_the_last(void **state) {
    (void)state;
    for (int threads = 1; threads <= MOST_WORKERS; threads++) {
        dia_pool *pool = dia_pool_new(threads, NULL);
        for (int count = 1; count <= MANY_TASKS; count += 37) {
            history h = {{-1, -1, -1, -1, -1}};
            void *address = &h;
            dia_take_turns(pool, count, note_turn, &address, sizeof address);
            assert_int_equal(h.faults, 0);
            for (int i = 0; i < MANY_TASKS; i++)
                assert_int_equal(h.visits[i], i < count);
        }
        dia_pool_free(pool);
    }
}

static void globs_match_as_fnmatch_does(void **state) {
    (void)state;
    static const char *const PARTS[] = {"a",   "b",     ".",    "*",    "*",      "?",    "]",           "-",
                                        "\\*", "[a-b]", "[!a]", "[]a]", "[^.-0]", "[a-]", "[[:digit:]]", "[\\]]"};
    uint64_t seed = 0;
    for (int i = 0; i < 50000; i++) {
        char pattern[64] = "", name[8] = "", *end = pattern;
        for (int left = (int)random_below(&seed, 5); left > 0; left--)
            end = dia_put_text(end, PARTS[random_below(&seed, sizeof PARTS / sizeof *PARTS)]);
        for (int at = (int)random_below(&seed, 5); at-- > 0;)
            name[at] = "aab./1*]-"[random_below(&seed, 9)];
        assert_int_equal(dia_matches_glob(pattern, name), !fnmatch(pattern, name, 0));
    }
    assert_true(dia_matches_glob("[a", "[a") && dia_matches_glob("?[ぁ-ん]*", "猫の") && !dia_matches_glob("??", "猫"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(arena_gives_separate_zeroed_blocks),
        cmocka_unit_test(slabs_give_separate_aligned_blocks),
        cmocka_unit_test(lists_and_maps_grow_and_survive_failure),
        cmocka_unit_test(map_tells_keys_apart_and_replaces),
        cmocka_unit_test(globs_match_as_fnmatch_does),
        cmocka_unit_test(halves_convert_exactly),
        cmocka_unit_test(reshape_finds_a_view_whenever_there_is_one),
        cmocka_unit_test(walk_visits_each_pair_of_elements_once),
        cmocka_unit_test(walk_merges_a_shared_layout_into_one_row),
        cmocka_unit_test(parallel_for_runs_each_task_once_in_the_callers_mode),
        cmocka_unit_test(a_turn_knows_whether_it_follows_the_last),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
