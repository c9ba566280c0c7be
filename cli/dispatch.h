#ifndef CLI_DISPATCH_H
#define CLI_DISPATCH_H

/* Finds the command that the arguments name, runs it, and returns the exit status. */
int run_program(int argc, const char **argv);

#endif
