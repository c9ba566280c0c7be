#include "base/os/linking.h"

#include <dlfcn.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

const char *dia_own_file(void) {
    static const char MARK = 1;
    Dl_info own;
    return dladdr(&MARK, &own) ? own.dli_fname : NULL;
}

#if defined(__linux__) && defined(__LP64__)
#include <link.h>

static void *at(uintptr_t address) {
    return (void *)address; /* NOLINT(performance-no-int-to-ptr) */
}

static void **import_of(const struct link_map *library, const char *name) {
    uintptr_t tags[DT_JMPREL + 1] = {0};
    for (const ElfW(Dyn) *entry = library->l_ld; entry->d_tag != DT_NULL; entry++)
        if (entry->d_tag > 0 && entry->d_tag <= DT_JMPREL)
            tags[entry->d_tag] = entry->d_un.d_ptr;
    /* glibc has relocated these addresses, and others have not. */
    uintptr_t base = tags[DT_SYMTAB] < library->l_addr ? library->l_addr : 0;
    const ElfW(Sym) *symbols = at(base + tags[DT_SYMTAB]);
    const char *names = at(base + tags[DT_STRTAB]);
    for (int is_lazy = 0; is_lazy < 2 && tags[DT_RELA]; is_lazy++) {
        const ElfW(Rela) *all = at(base + tags[is_lazy ? DT_JMPREL : DT_RELA]);
        for (size_t i = 0; i < tags[is_lazy ? DT_PLTRELSZ : DT_RELASZ] / sizeof *all; i++)
            if (!strcmp(names + symbols[ELF64_R_SYM(all[i].r_info)].st_name, name))
                return at(library->l_addr + all[i].r_offset);
    }
    return NULL;
}

/* The page stays writable, since it may hold data too. */
void **dia_import_slot(void *library, const char *name) {
    struct link_map *map;
    void **slot = dlinfo(library, RTLD_DI_LINKMAP, &map) ? NULL : import_of(map, name);
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    return slot && !mprotect((char *)slot - (uintptr_t)slot % page, page, PROT_READ | PROT_WRITE) ? slot : NULL;
}
#else
void **dia_import_slot(void *library, const char *name) {
    (void)library, (void)name;
    return NULL;
}
#endif
