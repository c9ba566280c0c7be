#include "gl/work.h"

#include "gl/formulas.h"

#include <string.h>

void dia_gl_start_work(dia_gl_work *work, const dia_gl_view *first) {
    memset(work, 0, sizeof *work);
    dia_gl_add_operand(work, first ? first : &(dia_gl_view){0});
}

int dia_gl_result_slot(const dia_gl_work *work) {
    return work->chain.link_count ? DIA_LINK_SLOT(work->chain.link_count - 1) : 0;
}

int dia_gl_add_operand(dia_gl_work *work, const dia_gl_view *operand) {
    work->operands[work->chain.operand_count] = *operand;
    return work->chain.operand_count++;
}

int dia_gl_add_link(dia_gl_work *work, dia_function function, int a, int b) {
    work->chain.links[work->chain.link_count++] = (dia_link){function, (uint8_t)a, (uint8_t)b};
    return dia_gl_result_slot(work);
}

void dia_gl_then(dia_gl_work *work, dia_function function, const dia_gl_view *operand) {
    int result = dia_gl_result_slot(work);
    dia_gl_add_link(work, function, result, operand ? dia_gl_add_operand(work, operand) : result);
}

/* With the result's rank, and a size of 1 wherever it repeats. */
static dia_gl_view aligned(const dia_gl_view *operand, int rank) {
    dia_gl_view view = *operand;
    view.tensor = dia_gl_with_rank(&operand->tensor, rank);
    for (int axis = 0; axis < rank; axis++)
        view.tensor.shape[axis] = view.tensor.strides[axis] ? view.tensor.shape[axis] : 1;
    return view;
}

/* The view's one element if it is a known scalar, or NULL. */
static const float *scalar_of(const dia_gl_view *view) {
    return view->tensor.data && dia_tensor_count(&view->tensor) == 1 ? dia_address(&view->tensor, view->offset) : NULL;
}

static void open_operand(dia_gl_shader *shader, dia_gl_work *work, int slot) {
    const dia_gl_layout *out = &shader->out.layout;
    dia_gl_view view = aligned(&work->operands[slot], out->rank);
    if (scalar_of(&view)) {
        dia_gl_emit(shader, "vec4 s%d = vec4(%f);\n", slot, (double)*scalar_of(&view));
        return;
    }
    dia_gl_tensor tensor = dia_gl_laid_out(shader->lowering, &view);
    int sampler = dia_gl_bind(shader, &tensor);
    bool has_one_channel = tensor.layout.shape[1] == 1,
         is_read_by_lane = shader->lanes > 1 && tensor.layout.shape[out->rank - 1] > 1;
    work->opened[slot].sampler = sampler;
    work->opened[slot].is_read_by_lane = is_read_by_lane;
    work->opened[slot].has_one_channel = has_one_channel;
    if (!memcmp(&tensor.layout, out, sizeof *out)) {
        dia_gl_emit(shader, "int at%d = i", slot);
    } else {
        dia_gl_emit(shader, "int at%d = 0", slot);
        dia_gl_emit_place(shader, &tensor.layout, 0);
    }
    if (is_read_by_lane)
        dia_gl_emit(shader, ", last%d = %i;\n", slot, tensor.layout.texels - 1);
    else
        dia_gl_emit(shader, ";\nvec4 s%d = f%d(at%d)%s;\n", slot, sampler, slot, has_one_channel ? ".xxxx" : "");
}

void dia_gl_open_work(dia_gl_shader *shader, dia_gl_work *work) {
    dia_gl_emit(shader, "{\n");
    for (int slot = 0; slot < work->chain.operand_count; slot++)
        if (work->operands[slot].tensor.dtype)
            open_operand(shader, work, slot);
    for (int i = 0; i < work->chain.link_count; i++) {
        const dia_link *link = &work->chain.links[i];
        if (dia_gl_formula_has_constants(link->function))
            dia_gl_emit(shader, "vec4 alpha%d = vec4(%f), beta%d = vec4(%f);\n", i, link->alpha, i, link->beta);
    }
}

/* A square is exact, which a power through logarithms is not. */
static const char *formula_of(dia_gl_shader *shader, const dia_gl_work *work, const dia_link *link) {
    const float *exponent =
        link->function == DIA_FN_POW && link->b < DIA_MAX_OPERANDS ? scalar_of(&work->operands[link->b]) : NULL;
    return exponent && *exponent == 2 ? "a * a" : dia_gl_formula(shader, link->function);
}

void dia_gl_apply_work(dia_gl_shader *shader, const dia_gl_work *work, int lane) {
    dia_gl_emit(shader, "{ vec4 a, b, alpha, beta;\n");
    if (!work->operands[0].tensor.dtype)
        dia_gl_emit(shader, "vec4 s0 = v%d;\n", lane);
    for (int slot = 0; slot < work->chain.operand_count; slot++)
        if (work->opened[slot].is_read_by_lane)
            dia_gl_emit(shader, "vec4 s%d = f%d(min(at%d + %d, last%d))%s;\n", slot, work->opened[slot].sampler, slot,
                        lane, slot, work->opened[slot].has_one_channel ? ".xxxx" : "");
    for (int i = 0; i < work->chain.link_count; i++) {
        const dia_link *link = &work->chain.links[i];
        if (dia_gl_formula_has_constants(link->function))
            dia_gl_emit(shader, "alpha = alpha%d; beta = beta%d; ", i, i);
        dia_gl_emit(shader, "a = s%d; b = s%d; vec4 s%d = %s;\n", link->a, link->b, DIA_LINK_SLOT(i),
                    formula_of(shader, work, link));
    }
    dia_gl_emit(shader, "v%d = s%d; }\n", lane, dia_gl_result_slot(work));
}

void dia_gl_emit_work(dia_gl_shader *shader, dia_gl_work *work) {
    dia_gl_open_work(shader, work);
    for (int lane = 0; lane < shader->lanes; lane++)
        dia_gl_apply_work(shader, work, lane);
    dia_gl_emit(shader, "}\n");
}

void dia_gl_take_fusion(dia_gl_lowering *lowering, dia_gl_work *work, const dia_gl_view *first) {
    const dia_fusion *fusion = lowering->node->fusion;
    dia_gl_start_work(work, first);
    work->chain = fusion->chain;
    for (int i = 1; i < fusion->chain.operand_count; i++)
        work->operands[i] = dia_gl_input(lowering, fusion->operands[i]);
    lowering->is_fusion_taken = true;
}

void dia_gl_emit_fusion(dia_gl_shader *shader) {
    const dia_node *node = shader->lowering->node;
    if (!node->fusion || shader->lowering->is_fusion_taken)
        return;
    dia_tensor wanted = dia_gl_with_rank(&node->outputs[0]->tensor, 2), made = dia_gl_view_of(&shader->out).tensor;
    if (!dia_same_shape(&wanted, &made))
        return;
    dia_gl_work work;
    dia_gl_take_fusion(shader->lowering, &work, NULL);
    dia_gl_emit_work(shader, &work);
}

/* Lanes pay where they share the reading of operands, such as a value for each channel. */
static int lanes_for(const dia_gl_lowering *lowering, const dia_gl_work *work, const dia_tensor *like) {
    enum { LANES = 4, SHORTEST_ROW = 32 };
    if (like->rank < 3 || like->shape[like->rank - 1] < SHORTEST_ROW || lowering->target.limits.lanes < LANES)
        return 1;
    for (int slot = 0; slot < work->chain.operand_count; slot++) {
        dia_gl_view view = aligned(&work->operands[slot], like->rank);
        if (view.tensor.shape[like->rank - 1] == 1 && !scalar_of(&view))
            return LANES;
    }
    return 1;
}

dia_gl_view dia_gl_draw_work(dia_gl_lowering *lowering, dia_gl_work *work, const dia_tensor *like, bool is_last) {
    dia_gl_shader shader;
    dia_gl_begin(&shader, lowering, like, lanes_for(lowering, work, like));
    dia_gl_emit_work(&shader, work);
    if (is_last)
        dia_gl_emit_fusion(&shader);
    dia_gl_tensor result = dia_gl_end(&shader, "chain");
    return dia_gl_view_of(&result);
}
