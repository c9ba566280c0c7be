#ifndef DIA_CPU_CONV_PANELS_H
#define DIA_CPU_CONV_PANELS_H

#include "cpu/conv/problem.h"

/* Packs a weight as [group][panel][tap][input][`width` outputs], with zeros past the last output. */
dia_cpu_view dia_pack_panels(dia_lowering *lowering, const dia_cpu_view *weight, int64_t width);

#endif
