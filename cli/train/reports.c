#include "train/reports.h"

#include "common/message.h"
#include "common/output.h"
#include "formats/media.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* The log's columns that the curve shows. */
enum { EPOCH_COLUMN = 0, LOSS_COLUMN = 2, VALIDATION_COLUMN = 3 };

/* The plot's place in the picture. */
enum { WIDTH = 720, HEIGHT = 400, LEFT = 70, RIGHT = 696, TOP = 36, BOTTOM = 350, TICKS = 4 };

char *path_beside(const char *model_path, const char *ending) {
    size_t length = strlen(model_path) - (strcasecmp(file_extension(model_path), "onnx") == 0 ? strlen(".onnx") : 0);
    return format_text("%.*s%s", (int)length, model_path, ending);
}

bool name_reports(reports *self, const char *model_path, dia_error *error) {
    *self = (reports){path_beside(model_path, ".log.csv"), path_beside(model_path, ".loss.svg"),
                      path_beside(model_path, ".preview.png")};
    return check_writable(self->log, error) && check_writable(self->curve, error) &&
           check_writable(self->preview, error);
}

void reports_free(reports *self) {
    free(self->log);
    free(self->curve);
    free(self->preview);
}

const char *metric_name(dia_metric metric) {
    return metric == DIA_METRIC_PSNR ? "psnr" : metric == DIA_METRIC_IOU ? "iou" : "accuracy";
}

char *extend_log(const char *log, const dia_loop_report *report, dia_metric metric, double rate, double seconds) {
    char heading[64], loss[32] = "", score[32] = "";
    snprintf(heading, sizeof heading, "epoch,step,loss,validation_loss,%s,lr,seconds\n", metric_name(metric));
    if (!isnan(report->validation_loss))
        snprintf(loss, sizeof loss, "%.9g", report->validation_loss);
    if (!isnan(report->metric))
        snprintf(score, sizeof score, "%.6g", report->metric);
    return format_text("%s%" PRId64 ",%" PRId64 ",%.9g,%s,%s,%.6g,%.3f\n", log ? log : heading, report->epoch,
                       report->step, report->loss, loss, score, rate, seconds);
}

/* The row after `row`, or NULL. */
static const char *next_row(const char *row) {
    row = strchr(row, '\n');
    return row && row[1] ? row + 1 : NULL;
}

/* NaN for an empty cell. */
static double cell_of(const char *row, int column) {
    for (; column > 0 && *row; column--) {
        row += strcspn(row, ",");
        row += *row != '\0';
    }
    char *end;
    double value = strtod(row, &end);
    return end > row ? value : NAN;
}

typedef struct plot {
    double last_epoch, low, high; /* The bounds are logarithms. */
} plot;

static plot measure(const char *log) {
    plot range = {2, INFINITY, -INFINITY};
    for (const char *row = next_row(log); row; row = next_row(row)) {
        range.last_epoch = fmax(range.last_epoch, cell_of(row, EPOCH_COLUMN));
        for (int column = LOSS_COLUMN; column <= VALIDATION_COLUMN; column++)
            if (cell_of(row, column) > 0) {
                range.low = fmin(range.low, log10(cell_of(row, column)) - 0.02);
                range.high = fmax(range.high, log10(cell_of(row, column)) + 0.02);
            }
    }
    return range.low < range.high ? range : (plot){range.last_epoch, -1, 0};
}

static double x_of(plot range, double epoch) {
    return LEFT + (RIGHT - LEFT) * (epoch - 1) / (range.last_epoch - 1);
}

static void draw_axes(FILE *svg, plot range) {
    for (int i = 0; i <= TICKS; i++) {
        double share = (double)i / TICKS, y = BOTTOM - share * (BOTTOM - TOP);
        double epoch = round(1 + share * (range.last_epoch - 1));
        fprintf(svg,
                "<path d='M%d %.1fH%d' stroke='#ddd'/><text x='%d' y='%.1f' text-anchor='end'>%.3g</text>"
                "<text x='%.1f' y='%d' text-anchor='middle'>%.0f</text>\n",
                LEFT, y, RIGHT, LEFT - 8, y + 4, pow(10, range.low + share * (range.high - range.low)),
                x_of(range, epoch), BOTTOM + 20, epoch);
    }
    fprintf(svg, "<text x='%d' y='%d' text-anchor='middle'>epoch</text>\n", (LEFT + RIGHT) / 2, HEIGHT - 10);
}

static void draw_losses(FILE *svg, plot range, const char *log, int column, const char *name, const char *color) {
    if (!next_row(log) || isnan(cell_of(next_row(log), column)))
        return;
    fprintf(svg, "<text x='%d' y='%d' fill='%s'>%s</text>\n", LEFT + 120 * (column - LOSS_COLUMN), TOP - 14, color,
            name);
    fprintf(svg, "<path fill='none' stroke='%s' stroke-width='2' stroke-linecap='round' d='", color);
    char verb = 'M';
    for (const char *row = next_row(log); row; row = next_row(row), verb = 'L') {
        double share = fmax((log10(cell_of(row, column)) - range.low) / (range.high - range.low), 0);
        /* A line of no length shows a lone point. */
        fprintf(svg, "%c%.1f %.1f%s", verb, x_of(range, cell_of(row, EPOCH_COLUMN)), BOTTOM - share * (BOTTOM - TOP),
                verb == 'M' ? "h0" : "");
    }
    fputs("'/>\n", svg);
}

static void draw_curve(FILE *svg, const char *log) {
    plot range = measure(log);
    fprintf(svg,
            "<svg xmlns='http://www.w3.org/2000/svg' width='%d' height='%d' font-family='sans-serif' font-size='13'>\n"
            "<rect width='100%%' height='100%%' fill='white'/>\n",
            WIDTH, HEIGHT);
    draw_axes(svg, range);
    draw_losses(svg, range, log, LOSS_COLUMN, "training loss", "#1f6fb5");
    draw_losses(svg, range, log, VALIDATION_COLUMN, "validation loss", "#d9730d");
    fputs("</svg>\n", svg);
}

bool write_log(const reports *self, const char *log, dia_error *error) {
    output_file file;
    if (!write_whole(self->log, log, strlen(log), error) || !output_open(&file, self->curve, error))
        return false;
    draw_curve(file.stream, log);
    return output_close(&file, true, error);
}

bool write_preview(const reports *self, dia_trainer *trainer, dia_dataset *dataset, dia_error *error) {
    media sheet = {MEDIA_PICTURE};
    if (!replace_storage(&sheet, dia_trainer_preview(trainer, dataset, error)))
        return error->code == DIA_ERROR_UNSUPPORTED;
    bool ok = write_media(self->preview, &png_format, &sheet, error);
    media_free(&sheet);
    return ok;
}
