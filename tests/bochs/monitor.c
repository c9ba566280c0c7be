/* Just enough of Linux for a static test program on a bare processor: memory with unreadable pages, output, a clock and
 * an exit status. Addresses are physical. The disk holds a page of arguments, and then the program's file. */

#include <asm/prctl.h>
#include <elf.h>
#include <errno.h>
#include <signal.h>
#include <stdbool.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>

enum { PAGE = 4096, MIB = 1 << 20, ENTRIES = 512 };
enum { TABLES = MIB, STACK_TOP = 48 * MIB, ARGUMENTS = STACK_TOP, HEADERS = ARGUMENTS + PAGE, HEAP = 49 * MIB };
enum { MEMORY = 256 * MIB, SECTOR = 512 };
enum { PRESENT = 1, WRITABLE = 2, TAKEN = 0x200 };
enum { SERIAL_PORT = 0xE9, SHUTDOWN_PORT = 0x8900, DISK_PORT = 0x1F0 };

static uint64_t *const page_table = (uint64_t *)TABLES;
static uint64_t next_page, gates[2 * 32];
static void (*on_crash)(int);

void boot(void);
void enter_system_call(void);
int64_t system_call(int64_t number, const uint64_t *arguments);

static void put(uint16_t port, uint8_t byte) {
    __asm__ volatile("outb %0, %1" : : "a"(byte), "d"(port));
}

static uint8_t get(uint16_t port) {
    uint8_t byte;
    __asm__ volatile("inb %1, %0" : "=a"(byte) : "d"(port));
    return byte;
}

static void say(uint16_t port, const char *text) {
    while (*text)
        put(port, *text++);
}

static _Noreturn void finish(bool has_passed) {
    say(SERIAL_PORT, has_passed ? "\nexit: success\n" : "\nexit: failure\n");
    for (;;)
        say(SHUTDOWN_PORT, "Shutdown");
}

static _Noreturn void crash(void) {
    say(SERIAL_PORT, "\nThe processor raised an exception.\n");
    void (*handler)(int) = on_crash;
    on_crash = 0;
    if (handler)
        handler(SIGSEGV);
    finish(false);
}

static void set_model_register(uint32_t number, uint64_t value) {
    __asm__ volatile("wrmsr" : : "c"(number), "a"((uint32_t)value), "d"(value >> 32));
}

static void mark_pages(uint64_t address, uint64_t bytes, uint64_t flags) {
    for (uint64_t at = address; at < address + bytes; at += PAGE) {
        page_table[at / PAGE] = at | flags;
        __asm__ volatile("invlpg (%0)" : : "r"(at) : "memory");
    }
}

static uint64_t flags_for(uint64_t protection) {
    return protection == PROT_NONE ? TAKEN : TAKEN | PRESENT | WRITABLE;
}

/* The next run of free pages that is long enough, cleared. */
static int64_t map(uint64_t bytes, uint64_t protection) {
    uint64_t pages = (bytes + PAGE - 1) / PAGE, run = 0;
    for (int tries = 0; run < pages; tries++, next_page++) {
        if (tries == 2 * MEMORY / PAGE)
            return -ENOMEM;
        if (next_page == MEMORY / PAGE) {
            next_page = HEAP / PAGE;
            run = 0;
        }
        run = page_table[next_page] & TAKEN ? 0 : run + 1;
    }
    uint64_t address = (next_page - pages) * PAGE, to = address, words = pages * PAGE / 8;
    mark_pages(address, bytes, flags_for(PROT_WRITE));
    __asm__ volatile("rep stosq" : "+D"(to), "+c"(words) : "a"(0L) : "memory");
    mark_pages(address, bytes, flags_for(protection));
    return (int64_t)address;
}

/* Each look at it takes a millisecond, so every wait soon ends. */
static struct timespec read_clock(void) {
    static long looks;
    looks++;
    return (struct timespec){looks / 1000, looks % 1000 * 1000000};
}

int64_t system_call(int64_t number, const uint64_t *arguments) {
    const uint64_t first = arguments[0], second = arguments[1], third = arguments[2];
    switch (number) {
    case SYS_write:
        for (uint64_t i = 0; i < third; i++)
            put(SERIAL_PORT, ((const char *)second)[i]);
        return (int64_t)third;
    case SYS_mmap: return map(second, third);
    case SYS_mprotect: mark_pages(first, second, flags_for(third)); return 0;
    case SYS_munmap: mark_pages(first, second, 0); return 0;
    case SYS_arch_prctl:
        if (first != ARCH_SET_FS)
            return -EINVAL;
        set_model_register(0xC0000100, second);
        return 0;
    case SYS_rt_sigaction:
        if (first == SIGSEGV && second)
            on_crash = *(void (**)(int))second;
        return 0;
    case SYS_clock_gettime: *(struct timespec *)second = read_clock(); return 0;
    case SYS_brk: return 0;   /* No room, after which the C library turns to mmap. */
    case SYS_clone: return 2; /* A thread that is never scheduled. A pool does its work without it. */
    case SYS_exit_group: finish(first == 0);
    default: return -ENOSYS;
    }
}

static void map_all_memory(void) {
    uint64_t *directory = (uint64_t *)0x3000;
    for (uint64_t page = 0; page < MEMORY / PAGE; page++)
        page_table[page] = page && page < HEAP / PAGE ? page * PAGE | PRESENT | WRITABLE : 0;
    for (uint64_t i = 0; i < MEMORY / PAGE / ENTRIES; i++)
        directory[i] = (TABLES + i * PAGE) | PRESENT | WRITABLE;
    __asm__ volatile("mov %0, %%cr3" : : "r"(0x1000L) : "memory");
    next_page = HEAP / PAGE;
}

static void catch_exceptions(void) {
    uint64_t handler = (uint64_t)crash;
    for (int i = 0; i < 32; i++)
        gates[2 * i] = (handler & 0xFFFF) | 8 << 16 | 0x8EUL << 40 | handler >> 16 << 48;
    struct __attribute__((packed)) {
        uint16_t limit;
        void *base;
    } table = {sizeof gates - 1, gates};
    __asm__ volatile("lidt %0" : : "m"(table));
}

/* Those of x87, SSE, AVX and AVX-512 that the processor has. */
static void enable_vector_registers(void) {
    uint32_t leaf = 0xD, part = 0;
    __asm__ volatile("cpuid" : "+a"(leaf), "+c"(part) : : "ebx", "edx");
    __asm__ volatile("xsetbv; fninit" : : "c"(0), "a"(leaf & 0xE7), "d"(0));
}

/* With ATA's READ SECTORS. The address and the offset lie equally far into a sector, and all of it is read. */
static void read_disk(uint64_t address, uint64_t offset, uint64_t bytes) {
    uint64_t to = address - offset % SECTOR;
    for (uint64_t sector = offset / SECTOR; to < address + bytes; sector++) {
        const uint8_t command[] = {1, (uint8_t)sector, (uint8_t)(sector >> 8), (uint8_t)(sector >> 16), 0xE0, 0x20};
        for (unsigned i = 0; i < sizeof command; i++)
            put(DISK_PORT + 2 + i, command[i]);
        while (get(DISK_PORT + 7) & 0x80)
            ;
        uint64_t words = SECTOR / 2;
        __asm__ volatile("rep insw" : "+D"(to), "+c"(words) : "d"(DISK_PORT) : "memory");
    }
}

static void load_program(const Elf64_Ehdr *file, const Elf64_Phdr *segments) {
    for (const Elf64_Phdr *segment = segments; segment < segments + file->e_phnum; segment++) {
        if (segment->p_type != PT_LOAD)
            continue;
        read_disk(segment->p_vaddr, PAGE + segment->p_offset, segment->p_filesz);
        uint64_t rest = segment->p_vaddr + segment->p_filesz, bytes = segment->p_memsz - segment->p_filesz;
        __asm__ volatile("rep stosb" : "+D"(rest), "+c"(bytes) : "a"(0) : "memory");
    }
}

/* The stack with which Linux starts a program: its arguments, no environment, and what the C library must know. */
static uint64_t *prepare_stack(const Elf64_Ehdr *file, const Elf64_Phdr *segments) {
    uint64_t *stack = (uint64_t *)(STACK_TOP - PAGE), *next = stack + 1;
    for (const char *word = (const char *)ARGUMENTS; *word; ++*stack) {
        *next++ = (uint64_t)word;
        while (*word++)
            ;
    }
    next += 2;
    const uint64_t facts[] = {AT_PHDR, (uint64_t)segments, AT_PHNUM, file->e_phnum, AT_PAGESZ,
                              PAGE,    AT_RANDOM,          ARGUMENTS};
    for (unsigned i = 0; i < sizeof facts / sizeof *facts; i++)
        next[i] = facts[i];
    return stack;
}

void boot(void) {
    map_all_memory();
    catch_exceptions();
    enable_vector_registers();
    set_model_register(0xC0000081, 8UL << 32); /* the segment and the address to which `syscall` goes */
    set_model_register(0xC0000082, (uint64_t)enter_system_call);
    read_disk(ARGUMENTS, 0, 2 * PAGE);
    const Elf64_Ehdr *file = (const Elf64_Ehdr *)HEADERS;
    const Elf64_Phdr *segments = (const Elf64_Phdr *)(HEADERS + file->e_phoff);
    load_program(file, segments);
    __asm__ volatile("mov %0, %%rsp; jmp *%1"
                     :
                     : "r"(prepare_stack(file, segments)), "r"(file->e_entry), "d"(0)
                     : "memory");
}
