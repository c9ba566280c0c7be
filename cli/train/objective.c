#include "train/objective.h"

#include "common/command.h"
#include "common/message.h"
#include "train/settings.h"

static dia_loss_sum *sum;

bool read_objective(dia_error *error) {
    dia_model_options options = common_model_options();
    return !settings.loss ||
           ((sum = dia_loss_sum_new(error)) &&
            dia_loss_sum_add_text(sum, 1, settings.loss, &options, error) == DIA_OK) ||
           fail_about(error, "--loss");
}

void free_objective(void) {
    dia_loss_sum_free(sum);
    sum = NULL;
}

const dia_loss_sum *objective(void) {
    return sum;
}

dia_loss_kind stated_kind(void) {
    return sum ? dia_loss_sum_kind(sum) : 0;
}

const char *objective_text(dia_loss_kind kind) {
    return sum ? dia_loss_sum_text(sum) : dia_loss_name(kind);
}
