#include "base/options.h"
#include "train/lora.h"

/* Without a trainer, all that can learn does. */
static void count(const dia_model *model, const dia_trainer *trainer, dia_parameter_info *to, size_t size) {
    dia_parameter_info counts = {.untied_tensors = model->file->untying ? model->file->untying->list_count : 0};
    int first_factor = (model->shadow ? model->shadow->owner : model)->graph->variable_count;
    for (int i = 0; i < model->graph->variable_count; i++) {
        if (trainer && (dia_leader_of(trainer, i) != i || (i >= first_factor && !trainer->variables[i].learns)))
            continue;
        counts.untied_tensors += dia_origin_of(model->file, i) != i;
        dia_role role = trainer ? (dia_role)trainer->variables[i].role : model->variables[i].role;
        bool learns = trainer ? trainer->variables[i].learns : role == DIA_ROLE_LEARNED;
        int64_t *sum = learns                       ? &counts.learned
                       : role == DIA_ROLE_LEARNED   ? &counts.frozen
                       : role == DIA_ROLE_STATISTIC ? &counts.statistics
                                                    : &counts.fixed;
        *sum += dia_tensor_count(&model->graph->variables[i]->tensor);
    }
    dia_options_init(to, size, &counts, sizeof counts);
}

void dia_model_count_parameters(const dia_model *model, dia_parameter_info *counts, size_t size) {
    count(model, NULL, counts, size);
}

void dia_trainer_count_parameters(const dia_trainer *trainer, dia_parameter_info *counts, size_t size) {
    count(trainer->model, trainer, counts, size);
}
