#include "dispatch.h"

int main(int argc, char **argv) {
    return run_program(argc, (const char **)argv);
}
