/* Sessions of models with control flow, sequences and optionals. */
#include "small_model.h"

#define NAMED(key) MESSAGE(ValueInfoProto, value_info_proto, .name = (key))
#define NODES(...) LIST(node, Onnx__NodeProto *, __VA_ARGS__)
#define INPUTS(...) LIST(input, Onnx__ValueInfoProto *, __VA_ARGS__)
#define OUTPUTS(...) LIST(output, Onnx__ValueInfoProto *, __VA_ARGS__)
#define GRAPH(...) MESSAGE(GraphProto, graph_proto, __VA_ARGS__)
#define ATTRIBUTE(key, kind, ...)                                                                                      \
    LIST(attribute, Onnx__AttributeProto *,                                                                            \
         MESSAGE(AttributeProto, attribute_proto, .name = (key), .has_type = true,                                     \
                 .type = ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__##kind, __VA_ARGS__))
#define WRAPPED(key, kind, Kind, KIND)                                                                                 \
    MESSAGE(ValueInfoProto, value_info_proto, .name = (key),                                                           \
            .type = MESSAGE(TypeProto, type_proto, .value_case = ONNX__TYPE_PROTO__VALUE_##KIND##_TYPE,                \
                            .kind##_type =                                                                             \
                                MESSAGE(TypeProto__##Kind, type_proto__##kind, .elem_type = PORT("", NULL)->type)))

enum { DOUBLED, PLACES, MORE, HAS };

/* doubled = 8 x, by a loop of `count` turns or an endless one; places = NonZero(x); more = items + [x]; has = maybe? */
static dia_model *load_staged(char *count, const dia_model_options *options, dia_error *error) {
    Onnx__GraphProto *body = GRAPH(NODES(NODE("Add", FROM("s", "s"), TO("t"))),
                                   INPUTS(NAMED("i"), NAMED("c"), NAMED("s")), OUTPUTS(NAMED("c"), NAMED("t")));
    Onnx__NodeProto *nodes[] = {
        NODE("Constant", TO("three"), ATTRIBUTE("value_int", INT, .has_i = true, .i = 3)),
        NODE("Loop", FROM(count, "", "x"), TO("doubled"), ATTRIBUTE("body", GRAPH, .g = body)),
        NODE("NonZero", FROM("x"), TO("places")),
        NODE("SequenceInsert", FROM("items", "x"), TO("more")),
        NODE("OptionalHasElement", FROM("maybe"), TO("has")),
    };
    Onnx__ValueInfoProto *items = WRAPPED("items", sequence, Sequence, SEQUENCE);
    Onnx__ValueInfoProto *maybe = WRAPPED("maybe", optional, Optional, OPTIONAL);
    return load_graph(GRAPH(.node = nodes, .n_node = 5, INPUTS(PORT("x", NULL), items, maybe),
                            OUTPUTS(NAMED("doubled"), NAMED("places"), NAMED("more"), NAMED("has"))),
                      options, error);
}

static float values[] = {1, 0, 3};
static const dia_tensor X = {values, DIA_F32, 1, {3}, {1}};

typedef struct rig {
    allocation_counts counts;
    dia_model *model;
    dia_session *session;
} rig;

static dia_status open_rig(rig *r, char *count, dia_error *error) {
    dia_allocator allocator = counting_allocator(&r->counts);
    dia_model_options options = with_threads(1);
    options.allocator = &allocator;
    if (!(r->model = load_staged(count, &options, error)) || !(r->session = dia_session_new(r->model, error)))
        return error->code;
    dia_status status = dia_session_set_sequence(r->session, "items", &X, 1, error);
    return status == DIA_OK ? dia_session_set_input(r->session, "x", &X, error) : status;
}

static void close_rig(rig *r) {
    dia_session_free(r->session);
    dia_model_free(r->model);
    assert_int_equal(r->counts.live, 0);
}

static void sequences_and_optionals_go_in_and_out(void **state) {
    (void)state;
    dia_error error;
    rig r = {0};
    assert_ok(open_rig(&r, "three", &error));
    assert_false(dia_model_is_static(r.model));
    assert_refused(dia_session_set_input(r.session, "items", &X, &error), DIA_ERROR_TYPE, "is a sequence");
    assert_refused(dia_session_set_sequence(r.session, "x", &X, 1, &error), DIA_ERROR_TYPE, "is one tensor");
    for (int turn = 0; turn < 3; turn++) {
        assert_ok(dia_session_set_input(r.session, "maybe", turn == 1 ? &X : NULL, &error));
        assert_ok(dia_session_run(r.session, &error));
        assert_int_equal(*(const bool *)dia_session_output(r.session, HAS)->data, turn == 1);
    }
    assert_int_equal(dia_session_output(r.session, MORE)->rank, DIA_FREE);
    assert_int_equal(dia_session_output_length(r.session, MORE), 2);
    assert_true(have_same_bits(dia_session_output_item(r.session, MORE, 1), &X));
    assert_null(dia_session_output_item(r.session, MORE, 2));
    close_rig(&r);
}

static void a_plan_without_data_goes_as_far_as_shapes_decide(void **state) {
    (void)state;
    dia_error error;
    rig r = {0};
    assert_ok(open_rig(&r, "three", &error));
    assert_ok(dia_session_set_input(r.session, "x", &(dia_tensor){NULL, DIA_F32, 1, {5}, {1}}, &error));
    assert_ok(dia_session_plan(r.session, &error));
    assert_int_equal(dia_session_output(r.session, DOUBLED)->shape[0], 5);
    assert_int_equal(dia_session_output(r.session, PLACES)->rank, DIA_FREE);
    assert_ok(dia_session_set_input(r.session, "x", &X, &error));
    assert_ok(dia_session_plan(r.session, &error));
    assert_int_equal(dia_session_output(r.session, PLACES)->shape[1], 2);
    assert_null(dia_session_output(r.session, PLACES)->data);
    close_rig(&r);
}

static void outputs_go_to_the_callers_buffers(void **state) {
    (void)state;
    dia_error error;
    rig r = {0};
    assert_ok(open_rig(&r, "three", &error));
    float doubled[3];
    int64_t places[3] = {-1, -1, -1};
    assert_refused(dia_session_set_output(r.session, "more", doubled, sizeof doubled, &error), DIA_ERROR_TYPE, "more");
    assert_ok(dia_session_set_output(r.session, "doubled", doubled, sizeof doubled, &error));
    assert_ok(dia_session_set_output(r.session, "places", places, sizeof *places, &error));
    assert_refused(dia_session_run(r.session, &error), DIA_ERROR_SHAPE, "needs 16 bytes");
    assert_ok(dia_session_set_output(r.session, "places", places, sizeof places, &error));
    assert_ok(dia_session_run(r.session, &error));
    assert_memory_equal(doubled, ((float[]){8, 0, 24}), sizeof doubled);
    assert_memory_equal(places, ((int64_t[]){0, 2, -1}), sizeof places);
    close_rig(&r);
}

static bool count_down(void *user, size_t done, size_t total) {
    return done <= total && --*(int *)user > 0;
}

static void an_endless_loop_is_cancelled_or_left_out(void **state) {
    (void)state;
    dia_error error;
    rig r = {0};
    assert_ok(open_rig(&r, "", &error));
    int reports = 100;
    dia_session_set_progress(r.session, count_down, &reports);
    assert_refused(dia_session_run(r.session, &error), DIA_ERROR_CANCELLED, "cancelled");
    assert_int_equal(reports, 0);
    reports = 100;
    assert_refused(dia_session_plan(r.session, &error), DIA_ERROR_CANCELLED, "cancelled");
    reports = 100;
    assert_ok(dia_session_select_outputs(r.session, (const char *[]){"places"}, 1, &error));
    assert_ok(dia_session_run(r.session, &error));
    assert_int_equal(dia_session_output_length(r.session, DOUBLED), -1);
    assert_int_equal(dia_session_output(r.session, PLACES)->shape[1], 2);
    close_rig(&r);
}

static void a_repeated_run_without_sequences_allocates_nothing(void **state) {
    (void)state;
    dia_error error;
    rig r = {0};
    assert_ok(open_rig(&r, "three", &error));
    assert_ok(dia_session_set_sequence(r.session, "items", NULL, 0, &error));
    assert_ok(dia_session_select_outputs(r.session, (const char *[]){"doubled", "places", "has"}, 3, &error));
    assert_ok(dia_session_run(r.session, &error));
    long requests = r.counts.requests;
    for (int run = 0; run < 3; run++)
        assert_ok(dia_session_run(r.session, &error));
    assert_int_equal(r.counts.requests, requests);
    close_rig(&r);
}

static void any_allocation_may_fail(void **state) {
    (void)state;
    for (long failing = 1, requests = 1; failing <= requests; failing++) {
        dia_error error;
        rig r = {.counts.failing_request = failing};
        dia_status status = open_rig(&r, "three", &error);
        bool is_open = status == DIA_OK;
        if (is_open)
            status = dia_session_run(r.session, &error);
        assert_true(status == DIA_OK || status == DIA_ERROR_MEMORY);
        requests = status == DIA_OK ? r.counts.requests : failing + 1;
        r.counts.failing_request = 0;
        if (is_open) {
            assert_ok(dia_session_run(r.session, &error));
            assert_true(((const float *)dia_session_output(r.session, DOUBLED)->data)[2] == 24);
        }
        close_rig(&r);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sequences_and_optionals_go_in_and_out),
        cmocka_unit_test(a_plan_without_data_goes_as_far_as_shapes_decide),
        cmocka_unit_test(outputs_go_to_the_callers_buffers),
        cmocka_unit_test(an_endless_loop_is_cancelled_or_left_out),
        cmocka_unit_test(a_repeated_run_without_sequences_allocates_nothing),
        cmocka_unit_test(any_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
