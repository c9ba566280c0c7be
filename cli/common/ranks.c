#include "common/ranks.h"

#include "common/message.h"
#include "os/os.h"

#include <stdlib.h>

launch_facts launch;

static memory_stream relay;
static FILE *usual_stream;

void start_relay(void) {
    if (!is_root())
        usual_stream = divert_messages(open_memory(&relay));
}

static bool relay_from(int rank, dia_error *error) {
    size_t size = relay.size;
    if (dia_ranks_broadcast(launch.ranks, &size, sizeof size, rank, error) != DIA_OK)
        return false;
    char *heard = checked(malloc(size + 1));
    bool speaks = rank == dia_ranks_index(launch.ranks);
    bool ok = dia_ranks_broadcast(launch.ranks, speaks ? relay.text : heard, size, rank, error) == DIA_OK;
    if (ok && is_root())
        fwrite(heard, 1, size, stderr);
    free(heard);
    return ok;
}

bool finish_relay(dia_error *error) {
    if (!is_root()) {
        divert_messages(usual_stream);
        close_memory(&relay);
    }
    bool ok = true;
    for (int rank = 1; ok && rank < dia_ranks_count(launch.ranks); rank++)
        ok = relay_from(rank, error);
    free(relay.text);
    return ok;
}
