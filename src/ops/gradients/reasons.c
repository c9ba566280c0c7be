#include "ops/gradients/reasons.h"

#include <string.h>

/* Each list of names begins and ends with a space. */
static const struct {
    const char *reason, *names;
} REASONS[] = {
    {"its result is true or false",
     " And Equal Greater GreaterOrEqual IsInf IsNaN Less LessOrEqual Not OptionalHasElement Or Xor "},
    {"its result is an integer",
     " ArgMax ArgMin BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor ConvInteger DynamicQuantizeLinear "
     "MatMulInteger Multinomial NonMaxSuppression NonZero SequenceLength Shape Size "},
    {"its result is 0 or 1", " Bernoulli Hardmax "},
    {"it reads no float",
     " BlackmanWindow ConstantOfShape EyeLike HammingWindow HannWindow RandomNormal RandomNormalLike RandomUniform "
     "RandomUniformLike SequenceEmpty "},
    {"its inputs decide its shape", " Range "},
    {"its filters move by whole bins", " MelWeightMatrix "},
    {"it reads bits, not numbers", " BitCast "},
    {"it is there to stop gradients", " Detach "},
};

static bool lists(const char *names, const char *name) {
    for (const char *found = names; (found = strstr(found + 1, name));)
        if (found[-1] == ' ' && found[strlen(name)] == ' ')
            return true;
    return false;
}

const char *dia_why_no_gradient(const dia_operator *op) {
    for (size_t i = 0; i < sizeof REASONS / sizeof *REASONS; i++)
        if (lists(REASONS[i].names, op->name))
            return REASONS[i].reason;
    return NULL;
}
