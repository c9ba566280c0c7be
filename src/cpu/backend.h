#ifndef DIA_CPU_BACKEND_H
#define DIA_CPU_BACKEND_H

#include "cpu/program.h"

extern const dia_backend dia_cpu_backend, dia_reference_backend;

dia_status dia_cpu_run_eagerly(const dia_node *node, dia_pool *pool, dia_error *error);

/* For the back ends that a CPU device is the host of. */

dia_cpu_target dia_cpu_target_of(const dia_device *host, const dia_target *target);

/* Fills `program` with what it says of `code`, which may be NULL after a failure. */
void dia_describe_cpu_program(dia_graph *graph, const dia_cpu_program *code, dia_program *program);

#endif
