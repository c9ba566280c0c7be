#include "dispatch.h"

#include "common/command.h"
#include "common/rank_checks.h"
#include "os/os.h"

#include <stdlib.h>
#include <string.h>

static const command *const commands[] = {&run_command,     &train_command, &recalibrate_command, &quantise_command,
                                          &inspect_command, &bench_command, &check_command};

static int show_overview(void) {
    puts(
        "diabolo runs and trains vision and audio networks from ONNX files.\n\nUsage: diabolo COMMAND [ARGUMENT...]\n");
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        printf("  %-12s %s\n", commands[i]->name, commands[i]->summary);
    puts("\nExamples:");
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        printf("%.*s\n", (int)strcspn(commands[i]->examples, "\n"), commands[i]->examples);
    puts("\n'diabolo COMMAND --help' shows a command's options, and 'diabolo --version' the version.\n"
         "Exit status: 0 done, 1 failed, 2 wrong usage.");
    return EXIT_SUCCESS;
}

static int show_version(void) {
    dia_error error;
    const char *instruction_set = dia_instruction_set(&error);
    if (!instruction_set)
        return report(&error);
    printf("diabolo %s (%s)\n", dia_version(), instruction_set);
    return EXIT_SUCCESS;
}

static int dispatch(int argc, const char **argv) {
    dia_error error;
    if (!check_same_text("the version", dia_version(), &error) ||
        !check_same_text("the command", argc < 2 ? "not given" : argv[1], &error))
        return report(&error);
    if (argc < 2) {
        print_line(stderr, "diabolo: no command given; see 'diabolo --help'");
        return EXIT_USAGE;
    }
    if (strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "-h") == 0)
        return show_overview();
    if (strcmp(argv[1], "--version") == 0)
        return show_version();
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        if (strcmp(argv[1], commands[i]->name) == 0 ||
            (commands[i]->other_name && strcmp(argv[1], commands[i]->other_name) == 0))
            return start_command(commands[i], argc - 1, argv + 1);
    print_line(stderr, "diabolo: unknown command \"%s\"; see 'diabolo --help'", argv[1]);
    return EXIT_USAGE;
}

int run_program(int argc, const char **argv) {
    argv = start_program(&argc, argv);
    int status = dispatch(argc, argv);
    if ((fflush(stdout) != 0 || ferror(stdout)) && status == EXIT_SUCCESS) {
        print_line(stderr, "diabolo: cannot write to standard output: %s", write_failure());
        return EXIT_FAILURE;
    }
    return status;
}
