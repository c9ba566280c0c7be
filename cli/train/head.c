/* --classes. The targets say whether a class belongs to each example or to each position. */

#include "common/message.h"
#include "common/tensors.h"
#include "train/settings.h"
#include "train/training.h"

static bool choose_kind(const feed *target, dia_head_kind *kind, dia_error *error) {
    bool is_per_example = target->same_as != NULL;
    if (!target->same_as && target->kind == DIA_SOURCE_TENSOR) {
        media item;
        if (!read_example(&target->sets[0], 0, false, &item, error))
            return false;
        int64_t count = dia_tensor_count(&item.view);
        is_per_example = count == 1 || (count == settings.classes && is_float(item.view.dtype));
        media_free(&item);
    }
    *kind = is_per_example ? DIA_HEAD_PER_EXAMPLE : DIA_HEAD_PER_POSITION;
    return true;
}

bool set_heads(training *self, dia_error *error) {
    size_t nodes = dia_model_node_count(self->model);
    for (size_t i = self->data.input_count; settings.classes != UNSET && i < self->data.feed_count; i++) {
        const feed *target = &self->data.feeds[i];
        dia_head_kind kind;
        if (!choose_kind(target, &kind, error) || dia_model_set_head(self->model, target->port->name, settings.classes,
                                                                     kind, (uint64_t)settings.seed, error) != DIA_OK)
            return fail_about(error, "--classes");
    }
    self->has_added_head = dia_model_node_count(self->model) > nodes;
    return true;
}
