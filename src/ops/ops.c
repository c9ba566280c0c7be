#include "ops/ops.h"

#include "base/integers.h"

#include <string.h>

#define ADDRESS(name) &dia_op_##name,

static const dia_operator *const OPERATORS[] = {DIA_EACH_OPERATOR(ADDRESS)};

const dia_operator *dia_find_operator(const char *name) {
    for (int i = 0; i < DIA_COUNT_OF(OPERATORS); i++)
        if (!strcmp(OPERATORS[i]->name, name))
            return OPERATORS[i];
    return NULL;
}
