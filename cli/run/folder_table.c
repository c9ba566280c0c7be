#include "run/folder_table.h"

#include "common/message.h"
#include "common/ranks.h"

#include <stdlib.h>
#include <string.h>

bool table_open(folder_table *self, const char *path, dia_error *error) {
    *self = (folder_table){0};
    if (!ranks_agree(!is_root() || output_open_stream(&self->file, path, error), error))
        return false;
    open_memory(&self->rows);
    return true;
}

static void pass_on(folder_table *self, const char *text) {
    if (!*text)
        return;
    fputs(self->has_header ? strchr(text, '\n') + 1 : text, self->file.stream);
    fflush(self->file.stream);
    self->has_header = true;
}

void table_end_item(folder_table *self) {
    fputc('\0', self->rows.stream);
    if (dia_ranks_count(launch.ranks) > 1)
        return;
    pass_on(self, close_memory(&self->rows));
    free(self->rows.text);
    open_memory(&self->rows);
}

/* Ranks take the items in turn. */
static bool gather_rows(folder_table *self, size_t item_count, dia_error *error) {
    size_t ranks = (size_t)dia_ranks_count(launch.ranks);
    char **texts = checked(calloc(2 * ranks, sizeof *texts)), **next = texts + ranks;
    bool ok = true;
    for (size_t rank = 0; ok && rank < ranks; rank++) {
        size_t size = self->rows.size;
        ok = dia_ranks_broadcast(launch.ranks, &size, sizeof size, (int)rank, error) == DIA_OK;
        next[rank] = texts[rank] = checked(calloc(size + 1, 1));
        if (rank == (size_t)dia_ranks_index(launch.ranks))
            memcpy(texts[rank], self->rows.text, size);
        ok = ok && dia_ranks_broadcast(launch.ranks, texts[rank], size, (int)rank, error) == DIA_OK;
    }
    for (size_t item = 0, rank = 0; ok && is_root() && item < item_count;
         item++, rank = rank + 1 < ranks ? rank + 1 : 0) {
        pass_on(self, next[rank]);
        next[rank] += strlen(next[rank]) + 1;
    }
    for (size_t rank = 0; rank < ranks; rank++)
        free(texts[rank]);
    free(texts);
    return ok;
}

bool table_close(folder_table *self, size_t item_count, dia_error *error) {
    close_memory(&self->rows);
    bool ok = dia_ranks_count(launch.ranks) == 1 || gather_rows(self, item_count, error);
    free(self->rows.text);
    if (is_root() && ok && self->has_header)
        ok = output_close(&self->file, true, error);
    else if (is_root())
        output_close(&self->file, false, &(dia_error){0});
    return ranks_agree(ok, error);
}
