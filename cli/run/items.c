#include "run/items.h"

#include "common/message.h"
#include "formats/media.h"
#include "os/os.h"

#include <stdlib.h>
#include <string.h>

typedef struct identity {
    uint64_t device, inode;
} identity;

/* A folder that is being walked, and those above it. */
typedef struct ancestor {
    identity own;
    const struct ancestor *parent;
} ancestor;

typedef struct walker {
    bool is_recursive;
    const char *const *outputs;
    size_t output_count, root_length;
    batch *found;
    listing folders;
} walker;

static identity identity_of(const char *path) {
    file_facts facts = facts_of(path);
    return (identity){facts.device, facts.inode};
}

static int compare_identities(const void *first, const void *second) {
    const identity *a = first, *b = second;
    return a->device != b->device ? (a->device > b->device) - (a->device < b->device)
                                  : (a->inode > b->inode) - (a->inode < b->inode);
}

static batch_item item_at(const char *path, const char *name) {
    const char *extension = file_extension(path);
    return (batch_item){path, name, (int)(extension - name) - (*extension != '\0')};
}

batch_item item_named(const char *path) {
    return is_standard_stream(path) ? (batch_item){path, "output", (int)strlen("output")}
                                    : item_at(path, file_name(path));
}

static int compare_stems(const void *a, const void *b) {
    const batch_item *first = *(const batch_item *const *)a, *second = *(const batch_item *const *)b;
    if (first->stem_length != second->stem_length)
        return first->stem_length - second->stem_length;
    return compare_file_names(first->name, second->name, (size_t)first->stem_length);
}

/* a.jpg and a.png would both give a.png, so such files keep their extensions: a.jpg.png and a.png.png. */
static void tell_apart(batch_item *items, size_t count) {
    batch_item **sorted = checked(calloc(count + 1, sizeof(batch_item *)));
    for (size_t i = 0; i < count; i++)
        sorted[i] = &items[i];
    for (bool changed = true; changed;) {
        changed = false;
        qsort(sorted, count, sizeof(batch_item *), compare_stems);
        for (size_t start = 0, end = 0; start < count; start = end) {
            while (end < count && compare_stems(&sorted[start], &sorted[end]) == 0)
                end++;
            for (size_t i = start; end - start > 1 && i < end; i++) {
                changed |= sorted[i]->stem_length != (int)strlen(sorted[i]->name);
                sorted[i]->stem_length = (int)strlen(sorted[i]->name);
            }
        }
    }
    free(sorted);
}

static void add_path(listing *list, const char *path) {
    if ((list->count & (list->count - 1)) == 0)
        list->paths = resize_array(list->paths, 2 * list->count + 1, sizeof(char *));
    list->paths[list->count++] = checked(strdup(path));
}

/* A link to a folder above would be followed for ever. */
static bool is_passed_over(const walker *self, const char *folder, const ancestor *here) {
    for (const ancestor *above = here->parent; above; above = above->parent)
        if (compare_identities(&here->own, &above->own) == 0)
            return true;
    for (size_t i = 0; i < self->output_count; i++)
        if (self->outputs[i] && is_same_file(self->outputs[i], folder))
            return true;
    return false;
}

static bool walk(walker *self, const char *folder, const ancestor *here, dia_error *error) {
    listing entries;
    if (!list_folder(folder, &entries, error))
        return false;
    add_path(&self->folders, folder);
    for (size_t i = 0; i < entries.count; i++) {
        const char *path = entries.paths[i];
        ancestor below = {identity_of(path), here};
        /* A folder that cannot be read fails as an item, and the rest go on. */
        if (!is_folder(path) ||
            (self->is_recursive && !is_passed_over(self, path, &below) && !walk(self, path, &below, error)))
            add_path(&self->found->files, path);
    }
    listing_free(&entries);
    return true;
}

static const char *name_below(const walker *self, const char *path) {
    return path + self->root_length + strspn(path + self->root_length, "/");
}

/* Through a link, or because the outputs go to a folder above, a folder's mirror may be one that is read. */
static bool check_mirrors(const walker *self, dia_error *error) {
    size_t count = self->folders.count;
    identity *read = checked(calloc(count, sizeof *read));
    for (size_t i = 0; i < count; i++)
        read[i] = identity_of(self->folders.paths[i]);
    qsort(read, count, sizeof *read, compare_identities);
    bool ok = true;
    for (size_t output = 0; output < self->output_count; output++)
        for (size_t i = 0; ok && self->outputs[output] && i < count; i++) {
            char *mirror = join_path(self->outputs[output], name_below(self, self->folders.paths[i]));
            identity written = identity_of(mirror);
            ok = !bsearch(&written, read, count, sizeof *read, compare_identities) ||
                 fail(error, "%s holds inputs, which the outputs could replace: name another folder", mirror);
            free(mirror);
        }
    free(read);
    return ok;
}

/* A folder that is named like an output, such as a.png, is also told apart from a.jpg. */
static void name_items(const walker *self) {
    const listing *files = &self->found->files;
    batch_item *items = self->found->items = checked(calloc(files->count + self->folders.count, sizeof *items));
    size_t count = 0;
    for (; count < files->count; count++)
        items[count] = item_at(files->paths[count], name_below(self, files->paths[count]));
    for (size_t i = 1; i < self->folders.count; i++)
        if (format_named(file_extension(self->folders.paths[i])))
            items[count++] = item_at(self->folders.paths[i], name_below(self, self->folders.paths[i]));
    tell_apart(items, count);
}

bool find_items(const char *folder, bool is_recursive, const char *const *outputs, size_t output_count, batch *found,
                dia_error *error) {
    *found = (batch){0};
    walker self = {is_recursive, outputs, output_count, strlen(folder), found};
    bool ok = walk(&self, folder, &(ancestor){identity_of(folder)}, error) && check_mirrors(&self, error);
    if (ok)
        name_items(&self);
    listing_free(&self.folders);
    return ok && (found->files.count || fail(error, "%s: the folder holds no files%s", folder,
                                             is_recursive ? "" : "; --recursive reads the folders below it too"));
}

void batch_free(batch *self) {
    listing_free(&self->files);
    free(self->items);
}
