/* Ultralytics' exporter writes each value as Python prints it. YOLOv5's writes only "stride" and "names". */
#include "vision/session.h"

#include <stdlib.h>
#include <string.h>

enum { LONGEST_SIDE = 1 << 16 };

static const char *value_of(const dia_model *model, const char *key) {
    const char *text = dia_model_metadata(model, key);
    return text ? text : "";
}

/* The next whole number in a text, or 0. */
static int64_t next_side(const char **text) {
    char *end;
    long long number = strtoll(*text + strcspn(*text, "0123456789"), &end, 10);
    *text = end;
    return number <= LONGEST_SIDE ? number : 0;
}

dia_export dia_read_export(const dia_model *model) {
    const char *task = value_of(model, "task"), *stride = value_of(model, "stride"), *size = value_of(model, "imgsz");
    if (!*value_of(model, "names") || !(*stride || (*task && *size)))
        return (dia_export){0};
    dia_export self = {dia_max(next_side(&stride), 1), .is_known = true};
    self.size[DIA_Y] = next_side(&size);
    self.size[DIA_X] = next_side(&size);
    self.size[DIA_X] = self.size[DIA_X] ? self.size[DIA_X] : self.size[DIA_Y];
    self.is_rotated = strcmp(task, "obb") == 0;
    self.has_extras =
        strcmp(task, "segment") == 0 || strcmp(task, "pose") == 0 || (!*task && dia_model_output_count(model) > 1);
    const dia_tensor_info *first = dia_model_output(model, 0);
    if (strcmp(task, "classify") == 0 || (!*task && first && first->rank == 2 && first->shape[0] == 1))
        self.task = DIA_TASK_CLASSES;
    else if (!*task || strcmp(task, "detect") == 0 || self.has_extras || self.is_rotated)
        self.task = DIA_TASK_BOXES;
    self.is_final = strcmp(value_of(model, "end2end"), "True") == 0 || strstr(value_of(model, "args"), "'nms': True");
    const char *description = value_of(model, "description");
    self.is_detr =
        strstr(value_of(model, "head"), "RTDETR") || strstr(description, "rtdetr") || strstr(description, "RT-DETR");
    return self;
}
