#ifndef CLI_TRAIN_REPORTS_H
#define CLI_TRAIN_REPORTS_H

#include <diabolo/data.h>

/* The files that show how training goes. They lie beside the model, and are named after it. */
typedef struct reports {
    char *log, *curve, *preview;
} reports;

/* A new path: the model's, with `ending` in the place of ".onnx". */
char *path_beside(const char *model_path, const char *ending);

/* Names the files, and checks that they can be written. */
bool name_reports(reports *self, const char *model_path, dia_error *error);
void reports_free(reports *self);

const char *metric_name(dia_metric metric);

/* A new CSV text: `log`, or a heading if that is NULL, and a row for the epoch. */
char *extend_log(const char *log, const dia_loop_report *report, dia_metric metric, double rate, double seconds);

/* Writes the log, and the curve of its losses. */
bool write_log(const reports *self, const char *log, dia_error *error);

/* Does nothing if the targets are not pictures. */
bool write_preview(const reports *self, dia_trainer *trainer, dia_dataset *dataset, dia_error *error);

#endif
