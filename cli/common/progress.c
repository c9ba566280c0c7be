#include "common/progress.h"

#include "common/clock.h"
#include "common/ranks.h"
#include "os/os.h"

#include <stdio.h>

#define FIRST_DELAY 0.3
#define INTERVAL 0.1
#define CLEAR_TO_END "\033[K"

progress progress_start(size_t item_count) {
    double now = seconds_now();
    return (progress){0, item_count, is_root() && is_terminal(stderr), false, now, now + FIRST_DELAY};
}

static void draw(const progress *bar, double share, double elapsed) {
    static const char full[] = "########################";
    int width = (int)sizeof full - 1;
    fprintf(stderr, "\r[%-*.*s] %3d%%", width, (int)(share * width), full, (int)(share * 100));
    if (bar->item_count > 1)
        fprintf(stderr, "  file %zu of %zu", bar->item + 1, bar->item_count);
    if (*bar->note)
        fprintf(stderr, "  %s", bar->note);
    if (share > 0.01 || (share > 0 && elapsed > 5)) {
        int left = (int)(elapsed * (1 - share) / share + 0.5);
        fprintf(stderr, "  %d:%02d left", left / 60, left % 60);
    }
    fputs(CLEAR_TO_END, stderr);
}

bool progress_report(void *user, size_t done, size_t total) {
    progress *bar = user;
    double now = seconds_now();
    if (bar->is_wanted && now >= bar->next_drawing) {
        draw(bar, ((double)bar->item + (total ? (double)done / (double)total : 0)) / (double)bar->item_count,
             now - bar->start);
        bar->is_drawn = true;
        bar->next_drawing = now + INTERVAL;
    }
    return true;
}

void progress_clear(progress *bar) {
    if (bar->is_drawn)
        fputs("\r" CLEAR_TO_END, stderr);
    bar->is_drawn = false;
}
