#include "vision/session.h"

#include "base/memory.h"
#include "base/options.h"

#include <string.h>

void dia_vision_options_init(dia_vision_options *options, size_t size) {
    dia_vision_options defaults = {.confidence = DIA_VISION_AUTO, .iou = DIA_VISION_AUTO, .top = DIA_VISION_AUTO};
    dia_options_init(options, size, &defaults, sizeof defaults);
}

/* Its place among `words`, which start with "auto", or -1. */
static int choose(const char *word, const char *const *words, int count) {
    while (word && count-- > 0)
        if (strcmp(word, words[count]) == 0)
            return count;
    return word ? -1 : 0;
}

static bool is_share(double number) {
    return number == DIA_VISION_AUTO || (number >= 0 && number <= 1);
}

static dia_status read_options(dia_vision_session *self, const dia_vision_options *given, dia_error *error) {
    static const char *const orders[] = {"auto", "xyxy", "yxyx", "xywh", "cxcywh"}, *const places[] = {"auto", "none",
                                                                                                       "first", "last"};
    dia_vision_options *own = &self->options;
    dia_vision_options_init(own, sizeof *own);
    DIA_TRY(dia_options_read(own, sizeof *own, given, "dia_vision_options", error));
    if (!is_share(own->confidence) || !is_share(own->iou))
        return dia_fail(error, DIA_ERROR_ARGUMENT, "%s must be from 0 to 1",
                        is_share(own->iou) ? "`confidence`" : "`iou`");
    if (own->top < 1 && own->top != DIA_VISION_AUTO)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "`top` must be at least 1");
    int order = choose(own->boxes, orders, DIA_COUNT_OF(orders)),
        place = choose(own->background, places, DIA_COUNT_OF(places));
    if (order < 0)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "`boxes` must be xyxy, yxyx, xywh or cxcywh, not \"%s\"",
                        own->boxes);
    if (place < 0)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "`background` must be first, last or none, not \"%s\"",
                        own->background);
    self->order = (dia_box_order)order;
    self->background = (dia_background)place;
    return DIA_OK;
}

/* Masks and maps of features are of no use here, and an instance segmenter's may take gigabytes. */
static bool may_matter(const dia_model *model, const dia_tensor_info *info) {
    int sides = 0;
    for (int axis = 1; axis < info->rank; axis++)
        sides += info->shape[axis] != 1;
    int64_t last = info->rank > 0 ? info->shape[info->rank - 1] : 0;
    bool is_map = info->rank >= 4 && (last == DIA_FREE ? dia_model_output_count(model) > 2 : sides > 2 && last != 4);
    return !info->is_sequence && !is_map;
}

static dia_status set_up(dia_vision_session *self, const dia_vision_options *options, dia_error *error) {
    DIA_TRY(read_options(self, options, error));
    dia_model *model = self->model;
    dia_image_options image;
    DIA_TRY(dia_image_options_read(&image, self->options.image, error));
    if (!self->options.image)
        DIA_TRY(dia_image_options_read_model(&image, model, error));
    self->exported = dia_read_export(model);
    for (int axis = 0; self->exported.task == DIA_TASK_BOXES && axis < 2 && image.input_size[axis] != DIA_FREE; axis++)
        image.input_size[axis] = dia_round_up(image.input_size[axis], self->exported.stride);
    if (!(self->image = dia_image_session_new(model, &image, error)) ||
        !(self->recorded = dia_labels_of_model(model, error)))
        return DIA_ERROR_MEMORY;
    dia_tiler *tiler = &self->image->tiler;
    self->arena = dia_arena_make(self->image->options.allocator);
    self->is_bound = DIA_NEW(&tiler->arena, bool, dia_model_input_count(model));
    self->outputs = DIA_NEW(&tiler->arena, dia_tensor, dia_model_output_count(model));
    if (!self->is_bound || !self->outputs)
        return dia_fail_memory(error);
    if (self->options.output)
        DIA_TRY(dia_tiler_find_port(tiler, false, self->options.output, &self->output, error));
    const dia_tensor_info *info;
    for (size_t i = 0; (info = dia_model_output(model, i)); i++)
        if (may_matter(model, info))
            DIA_TRY(dia_image_session_request(self->image, info->name, DIA_FORM_VALUES, error));
    return DIA_OK;
}

dia_vision_session *dia_vision_session_new(dia_model *model, const dia_vision_options *options, dia_error *error) {
    dia_vision_session *self = model ? dia_alloc(NULL, sizeof *self) : NULL;
    if (!self) {
        dia_error_set(error, model ? DIA_ERROR_MEMORY : DIA_ERROR_ARGUMENT,
                      model ? "out of memory" : "the model is NULL");
        return NULL;
    }
    *self = (dia_vision_session){.model = model, .output = SIZE_MAX};
    if (set_up(self, options, error) == DIA_OK)
        return self;
    dia_vision_session_free(self);
    return NULL;
}

void dia_vision_session_free(dia_vision_session *session) {
    if (!session)
        return;
    dia_arena_clear(&session->arena);
    dia_labels_free(session->recorded);
    dia_image_session_free(session->image);
    dia_free(session);
}

/* Resolves the name, and notes that the input is the caller's. */
static dia_status claim(dia_vision_session *self, const char **name, dia_error *error) {
    const dia_tensor_info *info;
    for (size_t i = 0; self && !*name && (info = dia_model_input(self->model, i)); i++)
        *name = dia_vision_fills_input(info) ? NULL : info->name;
    size_t index;
    DIA_TRY(dia_tiler_find_port(self ? &self->image->tiler : NULL, true, *name, &index, error));
    self->is_bound[index] = true;
    return DIA_OK;
}

dia_status dia_vision_session_set_picture(dia_vision_session *session, const char *name, const dia_tensor *picture,
                                          dia_error *error) {
    DIA_TRY(claim(session, &name, error));
    return dia_image_session_set_picture(session->image, name, picture, error);
}

dia_status dia_vision_session_set_source(dia_vision_session *session, const char *name, const dia_region_source *source,
                                         dia_error *error) {
    DIA_TRY(claim(session, &name, error));
    return dia_image_session_set_source(session->image, name, source, error);
}

dia_status dia_vision_session_set_tensor(dia_vision_session *session, const char *name, const dia_tensor *tensor,
                                         dia_error *error) {
    DIA_TRY(claim(session, &name, error));
    return dia_image_session_set_tensor(session->image, name, tensor, error);
}

void dia_vision_session_set_progress(dia_vision_session *session, dia_progress_callback *callback, void *user) {
    if (session)
        dia_image_session_set_progress(session->image, callback, user);
}

const char *dia_vision_obstacle(const char *option) {
    static const char *const effective[] = {"scale", "mean", "std",  "bgr",    "linear", "layout",
                                            "raw",   "fit",  "size", "logits", "class"};
    static const char *const of_tiles[] = {"tile", "overlap", "max_memory"};
    if (choose(option, effective, DIA_COUNT_OF(effective)) >= 0)
        return NULL;
    return choose(option, of_tiles, DIA_COUNT_OF(of_tiles)) >= 0
               ? "classes and boxes come from one run on the whole picture"
               : "the model's outputs become classes or boxes, and no picture";
}

/* Returns whether all that were computed have a shape. */
static bool read_outputs(dia_vision_session *self) {
    for (size_t i = 0; i < dia_model_output_count(self->model); i++)
        self->outputs[i] = *dia_session_output(self->image->session, i);
    EACH_REQUEST (request, self->image) {
        if (self->outputs[request->output].rank == DIA_FREE)
            return false;
    }
    return true;
}

static dia_status run_model(dia_vision_session *self, dia_error *error) {
    dia_image_session *image = self->image;
    for (size_t i = 0; i < image->input_count; i++)
        if (image->inputs[i].picture.rank)
            return dia_run_frame(self, NULL, error);
    image->lead = NULL;
    DIA_TRY(dia_select_requested(image, error));
    return dia_session_run(image->session, error);
}

static dia_status fail_unknown(const dia_vision_session *self, dia_error *error) {
    size_t output = self->output != SIZE_MAX ? self->output : 0;
    if (!dia_model_output_count(self->model) || self->outputs[output].rank == DIA_FREE)
        return dia_fail(error, DIA_ERROR_SHAPE,
                        "the model gives neither a score for each class nor boxes: ask for a picture or an array with "
                        "`dia_image_session_request`");
    return dia_fail(error, DIA_ERROR_SHAPE,
                    "output \"%s\" has shape %s, which is neither a score for each class nor boxes with scores: "
                    "ask for a picture or an array with `dia_image_session_request`",
                    dia_output_name(self, output), dia_shape_of(&self->outputs[output]).text);
}

static dia_status interpret(dia_vision_session *self, dia_task *task, dia_error *error) {
    size_t list = dia_find_list(self), table = list == SIZE_MAX ? dia_find_table(self) : SIZE_MAX,
           scores = dia_find_scores(self);
    dia_detector head = {list != SIZE_MAX ? list : table};
    *task = head.output != SIZE_MAX ? DIA_TASK_BOXES : DIA_TASK_CLASSES;
    if (head.output == SIZE_MAX)
        return scores != SIZE_MAX ? dia_rank_classes(self, scores, error) : fail_unknown(self, error);
    if (!self->image->lead)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "boxes lie in a picture, and no input is one");
    DIA_TRY((list != SIZE_MAX ? dia_read_lists : dia_read_table)(self, &head, error));
    return dia_find_boxes(self, &head, error);
}

dia_status dia_vision_session_run(dia_vision_session *session, dia_error *error) {
    if (!session)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "the session is NULL");
    dia_arena_clear(&session->arena);
    session->result = (dia_vision_result){0};
    session->findings = NULL;
    for (size_t i = 0; i < dia_model_output_count(session->model); i++)
        session->outputs[i].rank = DIA_FREE;
    if (!session->image->request_count)
        return fail_unknown(session, error);
    DIA_TRY(run_model(session, error));
    read_outputs(session);
    dia_task task;
    DIA_TRY(interpret(session, &task, error));
    session->result.task = task;
    session->result.findings = session->findings;
    return DIA_OK;
}

const dia_vision_result *dia_vision_session_result(const dia_vision_session *session) {
    return session && session->result.task != DIA_TASK_OTHER ? &session->result : NULL;
}

/* A model that does not take the test pattern is judged by the shapes that it declares. */
static dia_status probe(dia_vision_session *self, dia_error *error) {
    dia_tensor pattern = dia_test_pattern(), like = {pattern.data, DIA_U8, 3, {DIA_USUAL_SIDE, DIA_USUAL_SIDE, 3}};
    const dia_tensor_info *input = dia_model_input(self->model, 0);
    if (input && input->rank == 4 && input->shape[1] > 1 && input->shape[1] <= DIA_MAX_MEANS &&
        !dia_is_channel_count(input->shape[3]))
        like.shape[DIA_C] = input->shape[1];
    dia_status status = dia_vision_session_set_picture(self, NULL, &like, error);
    if (status == DIA_OK)
        status = dia_plan_frame(self, error);
    if (status == DIA_OK && !read_outputs(self) && (status = dia_run_frame(self, &pattern, error)) == DIA_OK)
        read_outputs(self);
    for (size_t i = 0; status != DIA_OK && i < dia_model_output_count(self->model); i++) {
        const dia_tensor_info *info = dia_model_output(self->model, i);
        self->outputs[i] = (dia_tensor){NULL, info->dtype, info->rank};
        for (int axis = 0; axis < info->rank; axis++)
            self->outputs[i].shape[axis] = info->shape[axis] != DIA_FREE ? info->shape[axis]
                                           : axis                        ? DIA_USUAL_SIDE
                                                                         : 1;
    }
    return status == DIA_ERROR_MEMORY ? status : DIA_OK;
}

static dia_task task_of(const dia_vision_session *self) {
    const dia_image_input *lead = self->image->lead;
    if (!lead || !lead->channels || lead->fixed[DIA_Y] == 1) /* That is a sound. */
        return DIA_TASK_OTHER;
    size_t boxes = dia_find_list(self), asked = self->output;
    int64_t rows[2], own[2];
    if (boxes != SIZE_MAX && asked != SIZE_MAX) {
        dia_plain_shape(self, boxes, rows);
        bool is_part =
            dia_plain_shape(self, asked, own) >= 0 && (own[0] == rows[0] || own[1] == rows[0] || own[1] == 1);
        return is_part ? DIA_TASK_BOXES : DIA_TASK_OTHER;
    }
    boxes = boxes != SIZE_MAX ? boxes : dia_find_table(self);
    if (boxes != SIZE_MAX)
        return asked == SIZE_MAX || asked == boxes ? DIA_TASK_BOXES : DIA_TASK_OTHER;
    return dia_find_scores(self) != SIZE_MAX ? DIA_TASK_CLASSES : DIA_TASK_OTHER;
}

dia_status dia_model_find_task(dia_model *model, const char *output, dia_task *task, dia_error *error) {
    if (!task)
        return dia_fail(error, DIA_ERROR_ARGUMENT, "the place for the task is NULL");
    *task = DIA_TASK_OTHER;
    dia_vision_options own;
    dia_vision_options_init(&own, sizeof own);

    own.output = output;
    dia_error cause;
    dia_vision_session *self = dia_vision_session_new(model, &own, &cause);
    /* Most models declare a picture, and need no plan. */
    const dia_tensor_info *info = self && output ? dia_model_output(model, self->output) : NULL;
    bool is_picture = info && info->rank >= 4 && info->shape[2] != 1 && info->shape[3] != 1;
    dia_status status = !self ? cause.code : is_picture || !self->image->request_count ? DIA_OK : probe(self, &cause);
    if (status == DIA_OK)
        *task = task_of(self);
    else if (error)
        *error = cause;
    dia_vision_session_free(self);
    return status;
}
