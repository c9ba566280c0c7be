#ifndef CLI_COMMON_PICTURE_OPTIONS_H
#define CLI_COMMON_PICTURE_OPTIONS_H

#include <diabolo/image.h>
#include <popt.h>

/* --scale, --mean and the rest, for the commands that read or write pictures. */
extern struct poptOption picture_options[];

/* The defaults, then what the model records, then the command line. A NULL model only checks the last. */
bool read_picture_options(const dia_model *model, dia_image_options *options, dia_error *error);

/* The text of --class, or NULL. The options lack it until the names are known. */
const char *stated_class(void);

/* The bytes of --max-memory, or 0. */
int64_t stated_max_memory(void);

/* What a command does with pictures. */
typedef struct picture_use {
    bool reads;  /* An input is a picture. */
    bool draws;  /* An output or a target is a picture or a mask. */
    bool trains; /* It makes a model, which records no depth or tiles. */
    bool hears;  /* An input is a sound, for which --max-memory holds too. */
} picture_use;

/* Fails, and names it, if the command line has a picture option that cannot take effect in such a use. */
bool check_picture_options(picture_use use, dia_error *error);

/* The same for a session whose inputs and requests are set, which knows the model and how it is fitted. `later` is what
 * is done with the session's values. */
typedef dia_status obstacle_finder(void *session, const char *option, const char **reason, dia_error *error);
bool check_picture_session(obstacle_finder *find, void *session, picture_use later, dia_error *error);

/* Fails if --mean or --std has a count of numbers that no input of the model can have as channels. */
bool check_stated_means(const dia_model *model, dia_error *error);

#endif
