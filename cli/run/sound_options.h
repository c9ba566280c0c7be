#ifndef CLI_RUN_SOUND_OPTIONS_H
#define CLI_RUN_SOUND_OPTIONS_H

#include "formats/sound/notes.h"

#include <diabolo/sound.h>
#include <popt.h>

/* --sample-rate, --stft and the rest. */
extern struct poptOption sound_options[];

bool read_sound_options(dia_sound_options *options, dia_error *error);

/* Fails, and names it, if the command line has a sound option that cannot take effect. `leads` says that a sound is
 * among the inputs, and no picture. */
bool check_sound_options(bool reads, bool leads, bool writes, dia_error *error);

/* That of --sample-rate or 0, and that of --sample-format or NULL. */
int stated_sample_rate(void);
const sample_format *stated_sample_format(void);

/* As assign_to_ports() for the model's inputs. If it runs in frames, files pass over the inputs that --state names, and
 * each input without a file has "". So has one that a session fills, if it `finds` classes or boxes. */
const char **assign_files_to_inputs(const dia_model *model, const char *const *files, size_t count, bool finds,
                                    dia_error *error);

/* Whether one of those is no file. */
bool is_without_file(const char *place);

#endif
