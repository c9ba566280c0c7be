#include "train/traffic.h"

#include "common/clock.h"
#include "common/ranks.h"

#include <stdio.h>

void meter_traffic(traffic_meter *self, bool is_step) {
    const dia_traffic *now = dia_ranks_traffic(launch.ranks);
    double time = seconds_now();
    if (is_step && self->seen.waits) {
        self->steps.waits += now->waits - self->seen.waits;
        self->steps.wait_bytes += now->wait_bytes - self->seen.wait_bytes;
        self->steps.sums += now->sums - self->seen.sums;
        self->steps.sum_bytes += now->sum_bytes - self->seen.sum_bytes;
        self->steps.seconds += now->seconds - self->seen.seconds;
        self->seconds += time - self->time;
        self->step_count++;
    }
    self->seen = *now;
    self->time = time;
}

void print_traffic(const traffic_meter *self) {
    const dia_traffic *sum = &self->steps;
    double count = (double)self->step_count;
    if (self->step_count)
        printf("Collectives in a step: %.0f awaited (%.0f bytes), %.0f overlapped (%.0f bytes); %.1f%% of its time\n",
               (double)sum->waits / count, (double)sum->wait_bytes / count, (double)sum->sums / count,
               (double)sum->sum_bytes / count, 100 * sum->seconds / self->seconds);
}
