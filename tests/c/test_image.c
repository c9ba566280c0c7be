/* Pictures through the C interface. What the command can reach is tested there. */
#include "small_model.h"

#include <math.h>

static dia_image_options defaults(void) {
    dia_image_options options;
    dia_image_options_init(&options, sizeof options);
    return options;
}

static dia_tensor *random_picture(int64_t height, int64_t width, int64_t channels) {
    dia_tensor *picture = dia_tensor_new(DIA_U8, 3, (int64_t[]){height, width, channels}, NULL);
    assert_non_null(picture);
    uint64_t seed = 3;
    for (int64_t i = 0; i < dia_tensor_count(picture); i++)
        ((uint8_t *)picture->data)[i] = (uint8_t)random_below(&seed, 256);
    return picture;
}

static void options_survive_as_text(void **state) {
    (void)state;
    dia_error error;
    dia_image_options options = defaults(), copy = defaults();
    assert_ok(dia_image_options_set(&options, "diabolo.scale", "1/127.5", &error));
    assert_ok(dia_image_options_set(&options, "diabolo.mean", "0.485, 0.456, 0.406", &error));
    assert_ok(dia_image_options_set(&options, "diabolo.fit", "tile", &error));
    options.std[3] = 1e-300;
    options.luma = true;
    char text[DIA_IMAGE_TEXT_SIZE];
    const char *key;
    for (size_t i = 0; (key = dia_image_options_key(i)); i++) {
        assert_ok(dia_image_options_get(&options, key, text, &error));
        assert_ok(dia_image_options_set(&copy, key, text, &error));
    }
    assert_true(copy.scale == 1 / 127.5 && copy.mean[2] == 0.406 && copy.mean[3] == 0 && copy.std[3] == 1e-300);
    assert_true(copy.fit == DIA_FIT_TILE && copy.luma && !copy.bgr);
    assert_ok(dia_image_options_get(&copy, "diabolo.mean", text, &error));
    assert_string_equal(text, "0.485,0.456,0.406");

    assert_refused(dia_image_options_set(&copy, "diabolo.mean", "1,2,3,4,5", &error), DIA_ERROR_ARGUMENT, "1,2,3,4,5");
    assert_refused(dia_image_options_set(&copy, "diabolo.hue", "1", &error), DIA_ERROR_ARGUMENT, "diabolo.hue");
    assert_true(copy.mean[0] == 0.485);
}

static void a_mirrored_view_fills_one_example_of_a_batch(void **state) {
    (void)state;
    dia_error error;
    uint16_t pixels[2][3] = {{0, 257, 514}, {2570, 5140, 65535}};
    dia_tensor mirrored = {pixels[1], DIA_U16, 3, {1, 2, 3}, {0, -3, 1}}, values;
    float batch[2][3][1][2] = {0};
    dia_tensor tensor = dia_tensor_dense(DIA_F32, 4, (int64_t[]){2, 3, 1, 2}, batch);
    dia_image_options options = defaults();
    options.scale = options.out_scale = 1;
    options.bgr = true;
    assert_ok(dia_image_view(&tensor, DIA_LAYOUT_AUTO, 1, &values, &error));
    assert_ok(dia_image_to_tensor(&values, &mirrored, &options, &error));
    assert_memory_equal(batch, ((float[]){0, 0, 0, 0, 0, 0, 255, 2, 20, 1, 10, 0}), sizeof batch);

    uint8_t canvas[2][4];
    dia_tensor rgba = dia_tensor_dense(DIA_U8, 3, (int64_t[]){1, 2, 4}, canvas);
    assert_ok(dia_image_from_tensor(&rgba, &values, &options, &error));
    assert_memory_equal(canvas, ((uint8_t[]){10, 20, 255, 255, 0, 1, 2, 255}), sizeof canvas);
    options.palette = true;
    batch[1][2][0][1] = 9;
    assert_ok(dia_image_from_tensor(&rgba, &values, &options, &error));
    assert_memory_equal(canvas, ((uint8_t[]){0, 0, 0, 255, 0, 128, 0, 255}), sizeof canvas);

    assert_refused(dia_image_view(&tensor, DIA_LAYOUT_AUTO, 2, &values, &error), DIA_ERROR_ARGUMENT, "no example 2");
    dia_tensor bands = dia_tensor_dense(DIA_F32, 3, (int64_t[]){1, 1, 5}, (float[5]){0});
    assert_refused(dia_image_to_tensor(&values, &bands, NULL, &error), DIA_ERROR_SHAPE, "5 channels");
    assert_refused(dia_image_to_tensor(&tensor, &rgba, NULL, &error), DIA_ERROR_SHAPE, "[2, 3, 1, 2]");
}

static void a_picture_is_flattened_into_any_depth(void **state) {
    (void)state;
    dia_error error;
    uint16_t pixels[3][4] = {{9, 9, 9, 0}, {65535, 0, 386, 65535}, {0, 0, 0, 13107}};
    uint8_t flat[3][3];
    dia_tensor picture = dia_tensor_dense(DIA_U16, 3, (int64_t[]){1, 3, 4}, pixels);
    dia_tensor to = dia_tensor_dense(DIA_U8, 3, (int64_t[]){1, 3, 3}, flat);
    assert_ok(dia_image_flatten(&to, &picture, 0xFF6400, &error));
    assert_memory_equal(flat, ((uint8_t[]){255, 100, 0, 255, 0, 2, 204, 80, 0}), sizeof flat);
    to.shape[1] = 2;
    assert_refused(dia_image_flatten(&to, &picture, 0, &error), DIA_ERROR_SHAPE, "[1, 2, 3]");
}

static void converting_hides_nothing_and_clips_only_if_told(void **state) {
    (void)state;
    dia_error error;
    uint8_t pixels[2][2] = {{255, 255}, {0, 0}}, drawn[2] = {7, 7};
    float numbers[2];
    dia_tensor picture = dia_tensor_dense(DIA_U8, 3, (int64_t[]){1, 2, 2}, pixels);
    dia_tensor values = dia_tensor_dense(DIA_F32, 3, (int64_t[]){1, 2, 1}, numbers);
    dia_tensor grey = dia_tensor_dense(DIA_U8, 3, values.shape, drawn);
    dia_image_options options = defaults();
    options.scale = 1;
    assert_ok(dia_image_to_tensor(&values, &picture, &options, &error));
    assert_true(numbers[0] == 255 && numbers[1] == 255);
    assert_refused(dia_image_from_tensor(&grey, &values, &options, &error), DIA_ERROR_NUMERIC, "from 255 to 255");
    options.clip = true;
    numbers[1] = NAN;
    assert_refused(dia_image_from_tensor(&grey, &values, &options, &error), DIA_ERROR_NUMERIC, "NaN");
    assert_true(drawn[0] == 7);
    numbers[1] = -9;
    assert_ok(dia_image_from_tensor(&grey, &values, &options, &error));
    assert_true(drawn[0] == 255 && drawn[1] == 0);
}

static dia_status run_picture(dia_image_session *session, const dia_tensor *picture, dia_error *error) {
    dia_status status = dia_image_session_set_picture(session, "x", picture, error);
    if (status == DIA_OK)
        status = dia_image_session_request(session, "y", DIA_FORM_PICTURE, error);
    return status == DIA_OK ? dia_image_session_run(session, error) : status;
}

typedef struct watcher {
    double share, stop_at;
} watcher;

static bool watch(void *user, size_t done, size_t total) {
    watcher *w = user;
    double share = (double)done / (double)total;
    assert_true(share >= w->share && share <= 1);
    w->share = share;
    return share < w->stop_at;
}

static void tiles_report_progress_and_can_be_cancelled(void **state) {
    (void)state;
    dia_error error;
    dia_model *model = small_model(with_threads(2));
    dia_tensor *picture = random_picture(30, 21, 3);
    dia_image_options options = defaults();
    options.fit = DIA_FIT_TILE;
    options.tile = 16;
    dia_image_session *session = dia_image_session_new(model, &options, &error);
    assert_refused(dia_image_session_run(session, &error), DIA_ERROR_ARGUMENT, "set a picture");
    assert_refused(dia_image_session_request(session, "z", DIA_FORM_VALUES, &error), DIA_ERROR_ARGUMENT, "no output");

    watcher w = {.stop_at = 0.5};
    dia_image_session_set_progress(session, watch, &w);
    assert_int_equal(run_picture(session, picture, &error), DIA_ERROR_CANCELLED);
    assert_true(w.share < 0.7);
    assert_null(dia_image_session_result(session, 0));

    w = (watcher){.stop_at = 2};
    assert_ok(dia_image_session_run(session, &error));
    assert_true(w.share == 1);
    const dia_image_result *result = dia_image_session_result(session, 0);
    assert_int_equal(result->classes, OUTPUT_CHANNELS);
    assert_memory_equal(result->tensor.shape, ((int64_t[]){60, 42, 1}), 3 * sizeof(int64_t));
    assert_null(dia_image_session_result(session, 1));
    dia_image_session_free(session);
    dia_tensor_free(picture);
    dia_model_free(model);
}

static void each_allocation_may_fail(void **state) {
    (void)state;
    dia_model *model = small_model(with_threads(1));
    dia_tensor *picture = random_picture(18, 9, 4);
    for (dia_image_fit fit = DIA_FIT_RESIZE; fit <= DIA_FIT_TILE; fit++) {
        bool has_failed = true;
        for (long failing = 1; has_failed; failing++) {
            dia_error error;
            allocation_counts counts = {.failing_request = failing};
            dia_allocator allocator = counting_allocator(&counts);
            dia_image_options options = defaults();
            options.fit = fit;
            options.tile = 16;
            options.allocator = &allocator;
            dia_image_session *session = dia_image_session_new(model, &options, &error);
            dia_status status = session ? run_picture(session, picture, &error) : error.code;
            has_failed = counts.requests >= failing;
            assert_int_equal(status, has_failed ? DIA_ERROR_MEMORY : DIA_OK);
            dia_image_session_free(session);
            assert_int_equal(counts.live, 0);
        }
    }
    dia_tensor_free(picture);
    dia_model_free(model);
}

static dia_tensor box_in(const dia_tensor *whole, const int64_t *start, const dia_tensor *box) {
    dia_tensor part = *whole;
    for (int axis = 0; axis < part.rank; axis++) {
        assert_true(start[axis] >= 0 && box->shape[axis] > 0 && start[axis] + box->shape[axis] <= whole->shape[axis]);
        part.data = (char *)part.data + start[axis] * part.strides[axis] * (int64_t)dia_dtype_size(part.dtype);
        part.shape[axis] = box->shape[axis];
    }
    return part;
}

static dia_status read_part(void *whole, const int64_t *start, const dia_tensor *box, dia_error *error) {
    dia_tensor part = box_in(whole, start, box);
    return dia_tensor_copy(box, &part, error);
}

typedef struct collector {
    dia_tensor *whole;
    int64_t written, row;
} collector;

static dia_status begin_whole(void *user, const dia_image_result *result, dia_error *error) {
    const dia_tensor *like = &result->tensor;
    assert_null(like->data);
    *(collector *)user = (collector){dia_tensor_new(like->dtype, like->rank, like->shape, error)};
    return DIA_OK;
}

static dia_status write_part(void *user, const int64_t *start, const dia_tensor *box, dia_error *error) {
    collector *self = user;
    assert_true(start[0] >= self->row);
    self->row = start[0];
    self->written += dia_tensor_count(box);
    dia_tensor part = box_in(self->whole, start, box);
    return dia_tensor_copy(&part, box, error);
}

static dia_status run_slices(dia_volume_session *session, const dia_tensor *volume, collector *into, dia_error *error) {
    dia_region_source source = {sizeof source, *volume, read_part, (void *)volume};
    source.tensor.data = into ? NULL : volume->data;
    dia_region_sink sink = {sizeof sink, begin_whole, write_part, into};
    dia_status status = dia_volume_session_set_source(session, "x", &source, error);
    if (status == DIA_OK)
        status = dia_volume_session_request(session, "y", DIA_VOLUME_VOXELS, error);
    if (status == DIA_OK)
        status = dia_volume_session_set_sink(session, 0, into ? &sink : NULL, error);
    return status == DIA_OK ? dia_volume_session_run(session, error) : status;
}

static void a_volume_passes_in_boxes_and_each_allocation_may_fail(void **state) {
    (void)state;
    dia_error error;
    dia_model *model = small_model(with_threads(1));
    dia_tensor *pixels = random_picture(42, 19, 3);
    dia_tensor volume = dia_tensor_dense(DIA_U8, 4, (int64_t[]){2, 21, 19, 3}, pixels->data);
    dia_volume_session *plain = dia_volume_session_new(model, NULL, &error);
    assert_ok(run_slices(plain, &volume, NULL, &error));
    const dia_tensor *expected = &dia_volume_session_result(plain, 0)->tensor;
    assert_memory_equal(expected->shape, ((int64_t[]){2, 42, 38, 1}), 4 * sizeof(int64_t));
    bool has_failed = true;
    for (long failing = 1; has_failed; failing++) {
        allocation_counts counts = {.failing_request = failing};
        dia_allocator allocator = counting_allocator(&counts);
        dia_image_options options = defaults();
        options.tile = 16;
        options.allocator = &allocator;
        collector found = {0};
        dia_volume_session *session = dia_volume_session_new(model, &options, &error);
        dia_status status = session ? run_slices(session, &volume, &found, &error) : error.code;
        has_failed = counts.requests >= failing;
        assert_int_equal(status, has_failed ? DIA_ERROR_MEMORY : DIA_OK);
        if (status == DIA_OK && found.whole) {
            assert_int_equal(found.written, dia_tensor_count(expected));
            assert_memory_equal(found.whole->data, expected->data, dia_tensor_bytes(expected));
        }
        dia_tensor_free(found.whole);
        dia_volume_session_free(session);
        assert_int_equal(counts.live, 0);
    }
    dia_volume_session_free(plain);
    dia_tensor_free(pixels);
    dia_model_free(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(options_survive_as_text),
        cmocka_unit_test(a_mirrored_view_fills_one_example_of_a_batch),
        cmocka_unit_test(a_picture_is_flattened_into_any_depth),
        cmocka_unit_test(converting_hides_nothing_and_clips_only_if_told),
        cmocka_unit_test(tiles_report_progress_and_can_be_cancelled),
        cmocka_unit_test(each_allocation_may_fail),
        cmocka_unit_test(a_volume_passes_in_boxes_and_each_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
