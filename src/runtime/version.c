#include <diabolo/base.h>

const char *dia_version(void) {
    return DIA_VERSION;
}
