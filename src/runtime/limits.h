#ifndef DIA_RUNTIME_LIMITS_H
#define DIA_RUNTIME_LIMITS_H

#include <diabolo/model.h>

void dia_set_default_limits(dia_model_options *options);
dia_status dia_check_limits(const dia_model_options *options, dia_error *error);

#endif
