#include "ops/einsum.h"

#include <string.h>

/* A term as it is written. */
typedef struct term {
    dia_subscripts letters;
    int ellipsis; /* how many letters come before it, or -1 */
} term;

typedef struct reader {
    const dia_call *call;
    const char *text, *next;
    int uses[DIA_LABELS];
    int widest; /* ellipsis */
} reader;

static dia_status malformed(const reader *r, const char *cause) {
    return dia_fail(r->call->error, DIA_ERROR_ARGUMENT, "equation \"%.100s\" %s", r->text, cause);
}

static bool take(reader *r, const char *token) {
    r->next += strspn(r->next, " ");
    bool is_next = !strncmp(r->next, token, strlen(token));
    r->next += is_next ? strlen(token) : 0;
    return is_next;
}

static dia_status read_term(reader *r, term *t) {
    *t = (term){.ellipsis = -1};
    for (;; r->next++) {
        while (take(r, "...")) {
            if (t->ellipsis >= 0)
                return malformed(r, "has two ellipses in a term");
            t->ellipsis = t->letters.rank;
        }
        char c = *r->next;
        int label = c >= 'A' && c <= 'Z' ? c - 'A' : c >= 'a' && c <= 'z' ? c - 'a' + DIA_LETTERS / 2 : -1;
        if (label < 0)
            return DIA_OK;
        if (t->letters.rank == DIA_MAX_RANK)
            return malformed(r, "has a term with more axes than a tensor can have");
        t->letters.labels[t->letters.rank++] = (uint8_t)label;
    }
}

static dia_subscripts spelled_out(const term *t, int width) {
    dia_subscripts all = {t->letters.rank + width};
    for (int axis = 0, letter = 0; axis < all.rank; axis++) {
        bool is_hidden = letter == t->ellipsis && width > 0;
        all.labels[axis] = is_hidden ? (uint8_t)(DIA_LETTERS + --width) : t->letters.labels[letter++];
    }
    return all;
}

static dia_status read_input(reader *r, int input, dia_equation *e) {
    const dia_tensor *x = &r->call->inputs[input];
    term t;
    DIA_TRY(read_term(r, &t));
    int width = x->rank - t.letters.rank;
    bool fits = t.ellipsis >= 0 ? width >= 0 : width == 0;
    const uint8_t *labels = e->inputs[input].labels;
    if (fits)
        e->inputs[input] = spelled_out(&t, width);
    for (int axis = 0; fits && axis < x->rank; axis++) {
        int64_t *size = &e->sizes[labels[axis]];
        if (!r->uses[labels[axis]]++ || *size == 1)
            *size = x->shape[axis];
        fits = x->shape[axis] == *size || x->shape[axis] == 1;
        for (int earlier = 0; earlier < axis; earlier++)
            fits &= labels[earlier] != labels[axis] || x->shape[earlier] == x->shape[axis];
    }
    if (!fits)
        return dia_fail(r->call->error, DIA_ERROR_SHAPE, "input \"%s\" of shape %s does not fit term %d of \"%.100s\"",
                        dia_input_name(r->call, input), dia_shape_of(x).text, input + 1, r->text);
    r->widest = (int)dia_max(r->widest, width);
    return DIA_OK;
}

/* Without an arrow it is the ellipsis, and then the letters that are used once. */
static dia_status read_output(reader *r, dia_subscripts *output) {
    term t = {0};
    int count = 0;
    if (take(r, "->")) {
        DIA_TRY(read_term(r, &t));
        count = t.letters.rank;
    } else {
        for (int label = 0; label < DIA_LETTERS; label++)
            if (r->uses[label] == 1 && count++ < DIA_MAX_RANK)
                t.letters.labels[t.letters.rank++] = (uint8_t)label;
    }
    if (*r->next)
        return malformed(r, *r->next == ',' ? "has more terms than there are inputs" : "has a stray character");
    int width = t.ellipsis >= 0 ? r->widest : 0;
    if (count + width > DIA_MAX_RANK)
        return malformed(r, "gives more axes than a tensor can have");
    *output = spelled_out(&t, width);
    for (int axis = 0; axis < output->rank; axis++) {
        if (!r->uses[output->labels[axis]])
            return malformed(r, "has a letter in its output that is repeated, or that no input has");
        r->uses[output->labels[axis]] = 0;
    }
    return DIA_OK;
}

dia_status dia_read_equation(const dia_call *call, dia_equation *equation) {
    const char *text = dia_text_attribute(call->node, "equation", NULL);
    if (!text)
        return dia_fail(call->error, DIA_ERROR_ARGUMENT, "attribute \"equation\" is required");
    reader r = {call, text, text};
    for (int i = 0; i < call->node->input_count; i++) {
        if (!dia_call_input(call, i))
            return dia_fail(call->error, DIA_ERROR_ARGUMENT, "input %d is required, but is omitted", i);
        if (i && !take(&r, ","))
            return malformed(&r, "does not have a term for each input");
        DIA_TRY(read_input(&r, i, equation));
    }
    return read_output(&r, &equation->output);
}
