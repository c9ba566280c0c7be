#ifndef DIA_GL_WORK_H
#define DIA_GL_WORK_H

/* Elementwise work, as a part of any shader or as a draw of its own. */

#include "gl/shader.h"

/* A chain with its operands, which broadcast to the shader's result. An absent operand 0 is the lane's value. */
typedef struct dia_gl_work {
    dia_chain chain;
    dia_gl_view operands[DIA_MAX_OPERANDS];
    struct {
        int sampler;
        bool is_read_by_lane, has_one_channel;
    } opened[DIA_MAX_OPERANDS];
} dia_gl_work;

/* Work without links, on `first` or for NULL on the lane's value. */
void dia_gl_start_work(dia_gl_work *work, const dia_gl_view *first);

/* The slot of the result so far, and that of a new operand. */
int dia_gl_result_slot(const dia_gl_work *work);
int dia_gl_add_operand(dia_gl_work *work, const dia_gl_view *operand);

/* Appends a function of two slots, and returns its own. */
int dia_gl_add_link(dia_gl_work *work, dia_function function, int a, int b);

/* Appends a function of the result so far and a new operand, or for NULL that result again. */
void dia_gl_then(dia_gl_work *work, dia_function function, const dia_gl_view *operand);

/* Opens a block and reads what all lanes share; then replaces one lane's value. The caller closes the block. */
void dia_gl_open_work(dia_gl_shader *shader, dia_gl_work *work);
void dia_gl_apply_work(dia_gl_shader *shader, const dia_gl_work *work, int lane);

/* All of that, for every lane. */
void dia_gl_emit_work(dia_gl_shader *shader, dia_gl_work *work);

/* Takes on the work fused after the node, if the result has its output's shape. Work that is not taken gets a draw. */
void dia_gl_emit_fusion(dia_gl_shader *shader);

/* A draw of the work, with `like`'s shape, and if it is the node's last also of what is fused after that. */
dia_gl_view dia_gl_draw_work(dia_gl_lowering *lowering, dia_gl_work *work, const dia_tensor *like, bool is_last);

/* The work fused after the node, on `first` or the lane's value. */
void dia_gl_take_fusion(dia_gl_lowering *lowering, dia_gl_work *work, const dia_gl_view *first);

#endif
