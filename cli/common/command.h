#ifndef CLI_COMMON_COMMAND_H
#define CLI_COMMON_COMMAND_H

#include "common/message.h"

#include <diabolo/model.h>
#include <popt.h>

/* A subcommand. The variables that its options point to are static, and live until the program ends. */
typedef struct command {
    const char *name, *other_name; /* The second is another spelling, or NULL. */
    const char *summary;
    const char *operands; /* As the usage line shows them. */
    const char *examples;
    int least_operands, most_operands;
    struct poptOption *options;
    int (*execute)(int count, const char **operands); /* Returns the exit status. */
    bool is_shared;                                   /* All ranks execute it, and not only the root. */
    bool lists_formats;                               /* In its help. */
} command;

extern const command run_command, inspect_command, bench_command, check_command, train_command, recalibrate_command,
    quantise_command;

/* Parses the arguments after `argv[0]`, and executes the command or shows its help. */
int start_command(const command *self, int argc, const char **argv);

/* Prints what is wrong with the command line, and returns EXIT_USAGE. */
int report_usage(const command *self, const char *problem);

/* --seed, for the commands that run a model. */
extern struct poptOption seed_option[];

/* What the options common to all commands ask for. */
dia_model_options common_model_options(void);

/* Loads a model with those options. */
dia_model *load_model(const char *path, dia_error *error);

#endif
