/* What only C can ask of ConvTranspose: prepared weights, chosen gradients and an allocator. */
#include "testing.h"

#include <math.h>
#include <pthread.h>

enum { INPUTS = 18, OUTPUTS = 20, GROUPS = 2, RUNNERS = 4, SIZES = 11 };

typedef struct fixture {
    allocation_counts counts;
    dia_allocator allocator;
    dia_conv_transpose_options options;
    dia_tensor *weight, *bias, *x, *y;
    dia_prepared_conv_transpose *prepared;
} fixture;

static dia_tensor *random_tensor(int rank, const int64_t *shape, uint64_t seed) {
    dia_tensor *tensor = dia_tensor_new(DIA_F32, rank, shape, NULL);
    fill_random(tensor->data, dia_tensor_count(tensor), seed, -1, 1);
    return tensor;
}

static dia_tensor *random_x(int64_t height, int64_t width) {
    return random_tensor(4, (int64_t[]){2, INPUTS, height, width}, (uint64_t)width);
}

static dia_tensor *new_y(const fixture *f, const dia_tensor *x) {
    int64_t shape[4];
    return dia_conv_transpose_shape(x, f->weight, &f->options, shape, NULL) == DIA_OK ? random_tensor(4, shape, 9)
                                                                                      : NULL;
}

static int set_up(void **state) {
    static fixture f;
    f = (fixture){.allocator = counting_allocator(&f.counts)};
    dia_conv_transpose_options_init(&f.options, sizeof f.options);
    f.options.stride[0] = f.options.stride[1] = 2;
    f.options.padding[0] = f.options.padding[1] = 1;
    f.options.groups = GROUPS;
    f.options.pool = dia_pool_new(2, NULL);
    f.options.allocator = &f.allocator;
    f.weight = random_tensor(4, (int64_t[]){INPUTS, OUTPUTS / GROUPS, 4, 4}, 1);
    f.bias = random_tensor(1, (int64_t[]){OUTPUTS}, 2);
    f.x = random_x(7, 9);
    f.y = new_y(&f, f.x);
    f.prepared = dia_prepared_conv_transpose_new(f.weight, f.bias, &f.options, NULL);
    *state = &f;
    return !f.prepared || !f.y;
}

static int tear_down(void **state) {
    fixture *f = *state;
    dia_prepared_conv_transpose_free(f->prepared);
    dia_pool_free(f->options.pool);
    dia_tensor_free(f->weight);
    dia_tensor_free(f->bias);
    dia_tensor_free(f->x);
    dia_tensor_free(f->y);
    return f->counts.live != 0;
}

static float *at(const dia_tensor *t, int64_t i, int64_t j, int64_t k, int64_t l) {
    return (float *)t->data + i * t->strides[0] + j * t->strides[1] + k * t->strides[2] + l * t->strides[3];
}

static double defined_value(const fixture *f, const dia_tensor *x, int64_t n, int64_t c, int64_t row, int64_t column) {
    const int64_t inputs = INPUTS / GROUPS, outputs = OUTPUTS / GROUPS;
    double sum = ((const float *)f->bias->data)[c];
    for (int64_t i = c / outputs * inputs; i < (c / outputs + 1) * inputs; i++)
        for (int64_t a = (row + 1) % 2; a < 4; a += 2)
            for (int64_t b = (column + 1) % 2; b < 4; b += 2) {
                int64_t h = (row + 1 - a) / 2, w = (column + 1 - b) / 2;
                if (h >= 0 && h < x->shape[2] && w >= 0 && w < x->shape[3])
                    sum += (double)*at(x, n, i, h, w) * *at(f->weight, i, c % outputs, a, b);
            }
    return sum;
}

static bool is_right(const fixture *f, const dia_tensor *x, const dia_tensor *y) {
    bool is_close = true;
    for (int64_t plane = 0; plane < 2 * (int64_t)OUTPUTS; plane++)
        for (int64_t row = 0; row < 2 * x->shape[2]; row++)
            for (int64_t column = 0; column < 2 * x->shape[3]; column++) {
                int64_t n = plane / OUTPUTS, c = plane % OUTPUTS;
                is_close &= fabs(*at(y, n, c, row, column) - defined_value(f, x, n, c, row, column)) <= 2e-4;
            }
    return is_close;
}

/* The memory of a dense tensor in ONNX's order, with channels last, or either with the columns reversed. */
static dia_tensor in_layout(const dia_tensor *dense, int layout) {
    dia_tensor view = *dense;
    if (layout & 1) {
        view.strides[1] = 1;
        view.strides[2] *= view.shape[1];
        view.strides[3] *= view.shape[1];
    }
    if (layout & 2) {
        view.data = at(&view, 0, 0, 0, view.shape[3] - 1);
        view.strides[3] = -view.strides[3];
    }
    return view;
}

static void gives_the_shape_without_data(void **state) {
    const fixture *f = *state;
    dia_error error;
    int64_t shape[4];
    dia_tensor x = dia_tensor_dense(DIA_F32, 4, (int64_t[]){3, INPUTS, 5, 100}, NULL);
    assert_ok(dia_conv_transpose_shape(&x, f->weight, &f->options, shape, &error));
    assert_memory_equal(shape, ((int64_t[]){3, OUTPUTS, 10, 200}), sizeof shape);
    assert_ok(dia_conv_transpose_shape(&x, f->weight, NULL, shape, &error));
    assert_memory_equal(shape, ((int64_t[]){3, OUTPUTS / GROUPS, 8, 103}), sizeof shape);
    assert_refused(dia_conv_transpose_shape(&x, f->weight, NULL, NULL, &error), DIA_ERROR_ARGUMENT, "shape is NULL");
    assert_refused(dia_conv_transpose_shape(NULL, f->weight, NULL, shape, &error), DIA_ERROR_ARGUMENT, "x");
}

static void runs_in_any_layout_and_repeats_without_allocating(void **state) {
    fixture *f = *state;
    dia_error error;
    for (int layout = 0; layout < 16; layout++) {
        dia_tensor x = in_layout(f->x, layout % 4), y = in_layout(f->y, layout / 4);
        assert_ok(dia_conv_transpose(&x, f->weight, f->bias, &y, &f->options, &error));
        assert_true(is_right(f, &x, &y));
        assert_ok(dia_prepared_conv_transpose_run(f->prepared, &x, &y, &error));
        memset(f->y->data, 0, dia_tensor_bytes(f->y));
        long requests = f->counts.requests;
        assert_ok(dia_prepared_conv_transpose_run(f->prepared, &x, &y, &error));
        assert_int_equal(f->counts.requests, requests);
        assert_true(is_right(f, &x, &y));
    }
}

static void keeps_its_own_copy_of_the_weights(void **state) {
    const fixture *f = *state;
    dia_error error;
    memset(f->weight->data, 0, dia_tensor_bytes(f->weight));
    assert_ok(dia_prepared_conv_transpose_run(f->prepared, f->x, f->y, &error));
    assert_false(is_right(f, f->x, f->y));
    fill_random(f->weight->data, dia_tensor_count(f->weight), 1, -1, 1);
    assert_true(is_right(f, f->x, f->y));
}

static void prepares_every_type(void **state) {
    (void)state;
    dia_error error;
    dia_conv_transpose_options options;
    dia_conv_transpose_options_init(&options, sizeof options);
    options.stride[0] = 2;
    float values[] = {1, 2, 1, 10, 100, 0, 0, 0, 0, 0};
    const int64_t starts[] = {0, 2, 5, 10};
    const dia_dtype types[] = {DIA_F16, DIA_BF16, DIA_F32, DIA_F64};
    for (int t = 0; t < 4; t++) {
        dia_tensor floats[3], *own[3];
        for (int i = 0; i < 3; i++) {
            floats[i] = dia_tensor_dense(DIA_F32, 3, (int64_t[]){1, 1, starts[i + 1] - starts[i]}, values + starts[i]);
            own[i] = dia_tensor_new(types[t], 3, floats[i].shape, NULL);
            assert_ok(i < 2 ? dia_tensor_copy(own[i], &floats[i], &error) : DIA_OK);
        }
        dia_prepared_conv_transpose *prepared = dia_prepared_conv_transpose_new(own[1], NULL, &options, &error);
        assert_ok(dia_prepared_conv_transpose_run(prepared, own[0], own[2], &error));
        assert_ok(dia_tensor_copy(&floats[2], own[2], &error));
        assert_memory_equal(floats[2].data, ((float[]){1, 10, 102, 20, 200}), 5 * sizeof(float));
        dia_prepared_conv_transpose_free(prepared);
        for (int i = 0; i < 3; i++)
            dia_tensor_free(own[i]);
    }
}

/* Goes through more sizes than there are kept plans. NULL means that all was right. */
static void *run_many_sizes(void *context) {
    const fixture *f = context;
    bool is_all_right = true;
    for (int i = 0; i < 2 * SIZES; i++) {
        dia_tensor *x = random_x(5, 1 + i % SIZES), *y = new_y(f, x);
        is_all_right &= dia_prepared_conv_transpose_run(f->prepared, x, y, NULL) == DIA_OK && is_right(f, x, y);
        dia_tensor_free(x);
        dia_tensor_free(y);
    }
    return is_all_right ? NULL : context;
}

static void serves_several_threads(void **state) {
    pthread_t threads[RUNNERS];
    void *failures[RUNNERS];
    for (int i = 0; i < RUNNERS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, run_many_sizes, *state), 0);
    for (int i = 0; i < RUNNERS; i++)
        pthread_join(threads[i], &failures[i]);
    for (int i = 0; i < RUNNERS; i++)
        assert_null(failures[i]);
}

static void gives_any_choice_of_gradients(void **state) {
    const fixture *f = *state;
    dia_error error;
    const dia_tensor *of[] = {f->x, f->weight, f->bias};
    dia_tensor *all[3], *some[3];
    for (int i = 0; i < 3; i++)
        all[i] = random_tensor(of[i]->rank, of[i]->shape, 3);
    assert_ok(dia_conv_transpose_backward(f->y, f->x, f->weight, all[0], all[1], all[2], &f->options, &error));
    for (int choice = 0; choice < 8; choice++) {
        for (int i = 0; i < 3; i++)
            some[i] = choice >> i & 1 ? random_tensor(of[i]->rank, of[i]->shape, 4) : NULL;
        assert_ok(dia_conv_transpose_backward(f->y, f->x, f->weight, some[0], some[1], some[2], &f->options, &error));
        for (int i = 0; i < 3; i++) {
            for (int64_t k = 0; some[i] && k < dia_tensor_count(some[i]); k++)
                assert_true(fabsf(((float *)some[i]->data)[k] - ((float *)all[i]->data)[k]) <= 1e-4F);
            dia_tensor_free(some[i]);
        }
    }
    for (int i = 0; i < 3; i++)
        dia_tensor_free(all[i]);
}

static dia_status try_call(const fixture *f, int kind, const dia_tensor *y, dia_error *error) {
    if (kind == 0)
        return dia_conv_transpose(f->x, f->weight, f->bias, y, &f->options, error);
    if (kind == 1)
        return dia_conv_transpose_backward(f->y, f->x, f->weight, y, NULL, NULL, &f->options, error);
    dia_prepared_conv_transpose *prepared = dia_prepared_conv_transpose_new(f->weight, f->bias, &f->options, error);
    dia_status status = prepared ? dia_prepared_conv_transpose_run(prepared, f->x, y, error) : error->code;
    dia_prepared_conv_transpose_free(prepared);
    return status;
}

static void writes_nothing_when_memory_runs_out(void **state) {
    fixture *f = *state;
    for (int kind = 0; kind < 3; kind++) {
        dia_tensor *result = dia_tensor_new(DIA_F32, 4, kind == 1 ? f->x->shape : f->y->shape, NULL);
        dia_error error;
        long failures = 0;
        for (;; failures++) {
            f->counts.failing_request = f->counts.requests + failures + 1;
            dia_status status = try_call(f, kind, result, &error);
            if (f->counts.requests < f->counts.failing_request)
                break;
            assert_refused(status, DIA_ERROR_MEMORY, "out of memory");
            for (int64_t i = 0; i < dia_tensor_count(result); i++)
                assert_true(((float *)result->data)[i] == 0);
        }
        assert_true(failures >= 3 && (kind == 1 || is_right(f, f->x, result)));
        dia_tensor_free(result);
    }
}

static dia_status prepare(const dia_tensor *weight, const dia_tensor *bias, const dia_conv_transpose_options *options,
                          dia_error *error) {
    dia_prepared_conv_transpose *prepared = dia_prepared_conv_transpose_new(weight, bias, options, error);
    dia_status status = prepared ? DIA_OK : error->code;
    dia_prepared_conv_transpose_free(prepared);
    return status;
}

static void refuses_wrong_arguments(void **state) {
    fixture *f = *state;
    dia_error error;
    const dia_conv_transpose_options *options = &f->options;
    assert_refused(dia_conv_transpose(f->x, f->weight, NULL, NULL, options, &error), DIA_ERROR_ARGUMENT, "y");
    assert_refused(dia_conv_transpose_backward(NULL, f->x, f->weight, NULL, NULL, NULL, options, &error),
                   DIA_ERROR_ARGUMENT, "dy");
    assert_refused(dia_conv_transpose_backward(f->y, f->x, f->weight, f->x, NULL, NULL, options, &error),
                   DIA_ERROR_ARGUMENT, "\"dx\" overlaps \"x\"");
    assert_refused(dia_conv_transpose_backward(f->y, f->x, f->weight, NULL, f->bias, NULL, options, &error),
                   DIA_ERROR_SHAPE,
                   "\"dweight\" has shape [20], expected [18, 10, 4, 4] for \"x\" of shape [2, 18, 7, 9]");
    assert_refused(dia_prepared_conv_transpose_run(f->prepared, f->x, f->weight, &error), DIA_ERROR_SHAPE,
                   "\"y\" has shape [18, 10, 4, 4], expected [2, 20, 14, 18]");
    assert_refused(dia_prepared_conv_transpose_run(f->prepared, f->y, f->x, &error), DIA_ERROR_SHAPE,
                   "for \"x\" of shape [2, 20, 14, 18]");
    assert_refused(dia_prepared_conv_transpose_run(NULL, f->x, f->y, &error), DIA_ERROR_ARGUMENT, "prepared is NULL");
    assert_refused(prepare(NULL, NULL, options, &error), DIA_ERROR_ARGUMENT, "weight");
    assert_refused(prepare(f->bias, NULL, options, &error), DIA_ERROR_SHAPE,
                   "\"weight\" has shape [20], expected rank 3 to 5");
    assert_refused(prepare(f->weight, f->bias, NULL, &error), DIA_ERROR_SHAPE,
                   "\"bias\" has shape [20], expected [10]");
    f->options.padding[1] = 100;
    assert_ok(prepare(f->weight, f->bias, options, &error));
    f->options.padding[1] = -1;
    assert_refused(prepare(f->weight, f->bias, options, &error), DIA_ERROR_ARGUMENT, "padding is [1, -1]");
    f->options.allocator = &(dia_allocator){0};
    assert_refused(prepare(f->weight, f->bias, options, &error), DIA_ERROR_ARGUMENT, "allocator");
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(gives_the_shape_without_data),
        TEST(runs_in_any_layout_and_repeats_without_allocating),
        TEST(keeps_its_own_copy_of_the_weights),
        TEST(prepares_every_type),
        TEST(serves_several_threads),
        TEST(gives_any_choice_of_gradients),
        TEST(writes_nothing_when_memory_runs_out),
        TEST(refuses_wrong_arguments),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
