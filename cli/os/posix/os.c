#include "os/os.h"

#include "common/files.h"
#include "common/message.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <locale.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#include <wchar.h>
#include <wctype.h>
#include <zlib.h>
#ifdef __GLIBC__
#include <malloc.h>
#endif

#ifdef __APPLE__
#define UTF8_LOCALE "UTF-8"
#define COMPARE_NAMES strncasecmp
#define st_mtim st_mtimespec
#else
#define UTF8_LOCALE "C.UTF-8"
#define COMPARE_NAMES strncmp
#endif

const char **start_program(int *count, const char **arguments) {
    (void)count;
    setlocale(LC_CTYPE, UTF8_LOCALE); /* Names in ONNX files are UTF-8 whatever the user's locale. */
    return arguments;
}

static file_facts facts_from(const struct stat *status) {
    mode_t mode = status->st_mode;
    return (file_facts){S_ISREG(mode)   ? REGULAR_FILE
                        : S_ISDIR(mode) ? FOLDER
                                        : SPECIAL_FILE,
                        (uint64_t)status->st_size, (uint64_t)status->st_dev, status->st_ino,
                        (uint64_t)status->st_mtim.tv_sec * 1000000000 + (uint64_t)status->st_mtim.tv_nsec};
}

file_facts facts_of(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 ? facts_from(&status) : (file_facts){0};
}

file_facts facts_of_descriptor(int descriptor) {
    struct stat status;
    return fstat(descriptor, &status) == 0 ? facts_from(&status) : (file_facts){0};
}

int compare_file_names(const char *first, const char *second, size_t length) {
    return COMPARE_NAMES(first, second, length);
}

static bool is_open_as(int descriptor, const char *path) {
    file_facts opened = facts_of_descriptor(descriptor), named = facts_of(path);
    return opened.kind && named.kind && opened.device == named.device && opened.inode == named.inode;
}

int descriptor_named(const char *path) {
    struct stat link;
    if (lstat(path, &link) != 0 || !S_ISLNK(link.st_mode))
        return -1;
    const int candidates[] = {(int)strtol(file_name(path), NULL, 10), STDOUT_FILENO, STDERR_FILENO};
    for (size_t i = 0; i < COUNT_OF(candidates); i++)
        if (candidates[i] > 0 && is_open_as(candidates[i], path))
            return candidates[i];
    return -1;
}

bool is_terminal(FILE *stream) {
    return isatty(fileno(stream));
}

bool may_write(const char *path) {
    return access(path, W_OK) == 0;
}

FILE *open_to_read(const char *path) {
    return fopen(path, "rb");
}

FILE *open_device(const char *path) {
    return fopen(path, "wb");
}

int open_temporary(void) {
    const char *folder = getenv(SCRATCH_VARIABLE);
    char *path = join_path(folder && *folder ? folder : "/tmp", "diabolo-XXXXXX");
    int descriptor = mkstemp(path);
    if (descriptor >= 0)
        unlink(path);
#ifdef __linux__
    else /* A container may have no place to write to. */
        descriptor = memfd_create("diabolo", MFD_CLOEXEC);
#endif
    free(path);
    return descriptor;
}

int64_t read_part(int descriptor, void *data, size_t size, uint64_t offset) {
    return pread(descriptor, data, size, (off_t)offset);
}

int64_t write_part(int descriptor, const void *data, size_t size, uint64_t offset) {
    return pwrite(descriptor, data, size, (off_t)offset);
}

bool resize_file(int descriptor, uint64_t size) {
    return ftruncate(descriptor, (off_t)size) == 0;
}

bool create_folder(const char *path) {
    return mkdir(path, 0777) == 0;
}

void remove_empty_folder(const char *path) {
    rmdir(path);
}

bool read_folder(const char *path, void (*add)(void *user, const char *name), void *user) {
    DIR *entries = opendir(path);
    if (!entries)
        return false;
    for (const struct dirent *entry; errno = 0, (entry = readdir(entries));)
        add(user, entry->d_name);
    int cause = errno;
    closedir(entries);
    return !(errno = cause);
}

static int give_up(int descriptor) {
    close(descriptor);
    errno = EBUSY;
    return -1;
}

int lock_file(const char *path) {
    for (int descriptor;; close(descriptor)) {
        if ((descriptor = open(path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666)) < 0)
            return -1;
        /* Any other failure is that of a file system without locks. */
        if (flock(descriptor, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
            return give_up(descriptor);
        /* The last holder removes the file, perhaps after it was opened here. */
        if (facts_of_descriptor(descriptor).inode == facts_of(path).inode)
            return descriptor;
    }
}

void unlock_file(int descriptor, const char *path) {
    unlink(path);
    close(descriptor);
}

/* This locks one byte of the folder itself, chosen by the name. A folder takes only shared locks: each process takes
 * its own, and then looks for another's. */
int lock_name(const char *path) {
    char *resolved = realpath(path, NULL);
    const char *whole = resolved ? resolved : path, *name = file_name(whole);
    char *folder = format_text("%.*s.", (int)(name - whole), whole);
    off_t place = (off_t)(crc32_z(0, (const Bytef *)name, strlen(name)) >> 1);
    int descriptor = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    free(folder);
    free(resolved);
    struct flock own = {.l_type = F_RDLCK, .l_whence = SEEK_SET, .l_start = place, .l_len = 1}, other = own;
    other.l_type = F_WRLCK;
    bool is_taken = descriptor >= 0 && fcntl(descriptor, F_OFD_SETLK, &own) == 0 &&
                    fcntl(descriptor, F_OFD_GETLK, &other) == 0 && other.l_type != F_UNLCK;
    return is_taken ? give_up(descriptor) : descriptor;
}

FILE *open_memory(memory_stream *self) {
    return self->stream = checked(open_memstream(&self->text, &self->size));
}

char *close_memory(memory_stream *self) {
    fclose(self->stream);
    return checked(self->text);
}

void survive_quota(void) {
    signal(SIGXFSZ, SIG_IGN);
}

void survive_closed_pipe(void) {
    signal(SIGPIPE, SIG_IGN);
}

const char *write_failure(void) {
    return strerror(errno);
}

/* Left to itself, glibc raises this threshold. */
void return_large_blocks(void) {
#ifdef __GLIBC__
    mallopt(M_MMAP_THRESHOLD, 128 << 10);
#endif
}

static volatile sig_atomic_t interrupts;

static void on_interrupt(int signal_number) {
    interrupts = interrupts + 1;
    if (interrupts > 1)
        signal(signal_number, SIG_DFL);
}

void catch_interrupts(void) {
    struct sigaction action = {.sa_handler = on_interrupt, .sa_flags = SA_RESTART};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
}

int interrupt_count(void) {
    return interrupts;
}

static void do_nothing(int signal_number) {
    (void)signal_number;
}

void cancel_read(pthread_t thread) {
    sigaction(SIGURG, &(struct sigaction){.sa_handler = do_nothing}, NULL);
    pthread_kill(thread, SIGURG);
}

int character_width(uint32_t code) {
    return iswprint((wint_t)code) ? wcwidth((wchar_t)code) : -1;
}
