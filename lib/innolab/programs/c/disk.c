/* An emulated disk: a library that is preloaded into a server, and holds each read, write and sync until a device of
 * the stated speed would have finished it. The bytes still go to the page cache, and nothing waits for the real disk.
 *
 * Data files are read and written as with O_DIRECT. The logs, from redo to general, are buffered, as the kernel does
 * it, and pay for their bytes when they are synced. emulated_disk.py shares `struct device` through a file. */
#undef _FORTIFY_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { OTHER, DATA, REDO, BINLOG, TEXT_LOG, KINDS };
enum { FILES = 1 << 20, REQUEST_BYTES = 256 << 10, SECOND = 1000000000 };
enum { TURN_BYTES = 16 << 10, SHORTEST_TURN_NS = 1000000, CREDIT_NS = 2000000, TIMER_SLACK_NS = 50000 };

static struct device {
    int64_t on, operation_ns, byte_ps, latency_ns, sync_ns;
    _Atomic int64_t free_at, busy_until, busy_ns, reads, read_bytes, writes, write_bytes, handed_in[KINDS];
} *device;

static struct file {
    uint8_t kind;
    bool direct, synced;
} files[FILES];
static _Atomic int64_t buffered[KINDS];

__attribute__((constructor)) static void attach(void) {
    const char *path = getenv("INNOLAB_DISK");
    int fd = path ? (int)syscall(SYS_openat, AT_FDCWD, path, O_RDWR) : -1;
    if (fd < 0) return;
    void *shared = mmap(NULL, sizeof *device, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (shared != MAP_FAILED) device = shared;
    syscall(SYS_close, fd);
}

static int64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * (int64_t)SECOND + time.tv_nsec;
}

static int64_t later(int64_t a, int64_t b) { return a > b ? a : b; }

static void sleep_until(int64_t time) {
    int64_t wake = time - TIMER_SLACK_NS;
    struct timespec until = {wake / SECOND, wake % SECOND};
    while (wake > now() && clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, NULL) == EINTR) {}
}

/* Requests share one queue, which a large one joins once for each page's worth, so that small ones are not shut out.
 * An idle device keeps a little credit, so that waking late does not lower its rate. */
static void occupy(int64_t operations, int64_t bytes, int64_t latency_ns) {
    int64_t start = now(), service = later(operations * device->operation_ns, bytes * device->byte_ps / 1000);
    int64_t turns = service > SHORTEST_TURN_NS ? later(1, bytes / TURN_BYTES) : 1;
    for (int64_t turn = 1, time = start; turn <= turns; turn++, time = now()) {
        int64_t free_at = device->free_at, served;
        do served = later(free_at, time - CREDIT_NS) + service / turns;
        while (!atomic_compare_exchange_weak(&device->free_at, &free_at, served));

        int64_t done = turn < turns ? served : later(served, start + latency_ns), busy_until = device->busy_until;
        while (busy_until < done && !atomic_compare_exchange_weak(&device->busy_until, &busy_until, done)) {}
        if (busy_until < done) device->busy_ns += later(0, done - later(busy_until, start)); /* as iostat counts it */
        sleep_until(done);
    }
}

static struct file *on_device(int fd) {
    return fd >= 0 && fd < FILES && files[fd].kind && device->on ? files + fd : NULL;
}

static void store(int64_t bytes, int64_t latency_ns) {
    int64_t operations = (bytes + REQUEST_BYTES - 1) / REQUEST_BYTES;
    occupy(operations, bytes, latency_ns);
    device->writes += operations;
    device->write_bytes += bytes;
}

static ssize_t after_read(int fd, ssize_t bytes) {
    struct file *file = on_device(fd);
    if (file && bytes > 0 && (file->kind == DATA || file->direct)) {
        int64_t operations = (bytes + REQUEST_BYTES - 1) / REQUEST_BYTES;
        occupy(operations, bytes, device->latency_ns);
        device->reads += operations;
        device->read_bytes += bytes;
    }
    return bytes;
}

static ssize_t after_write(int fd, ssize_t bytes) {
    struct file *file = on_device(fd);
    if (!file || bytes <= 0) return bytes;
    if (file->kind == DATA || file->direct || file->synced) store(bytes, file->synced ? device->sync_ns : device->latency_ns);
    else buffered[file->kind] += bytes;
    device->handed_in[file->kind] += bytes;
    return bytes;
}

int fsync(int fd) {
    if (!device || fd < 0 || fd >= FILES || !files[fd].kind) return (int)syscall(SYS_fsync, fd);
    if (device->on) store(atomic_exchange(buffered + files[fd].kind, 0), device->sync_ns);
    return 0;
}

/* A server names its own files from its data directory, which is its working directory, or by their full path. */
static int kind_of(const char *path) {
    const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path, *datadir = getenv("INNOLAB_DISK_FOLDER");
    if (!device || !datadir || (path[0] == '/' && strncmp(path, datadir, strlen(datadir)))) return OTHER;
    if (!strncmp(name, "ib_logfile", 10) || !strncmp(name, "#ib_redo", 8)) return REDO;
    const char *ending = strrchr(name, '.');
    if (ending && (!strcmp(ending, ".log") || !strcmp(ending, ".CSV"))) return TEXT_LOG; /* log_output is FILE or TABLE */
    return strncmp(name, "binlog.", 7) ? DATA : BINLOG;
}

static int open_file(int folder, const char *path, int flags, mode_t mode) {
    int kind = kind_of(path);
    int fd = (int)syscall(SYS_openat, folder, path, kind ? flags & ~(O_DIRECT | O_SYNC | O_DSYNC) : flags, mode);
    if (fd >= 0 && fd < FILES) files[fd] = (struct file){(uint8_t)kind, flags & O_DIRECT, flags & O_DSYNC};
    return fd;
}

#define LAST(after, type) ({ va_list rest; va_start(rest, after); type last = va_arg(rest, type); va_end(rest); last; })
#define ALSO(name, original) extern __typeof__(original) name __attribute__((alias(#original)))

int open(const char *path, int flags, ...) { return open_file(AT_FDCWD, path, flags, LAST(flags, mode_t)); }
int openat(int folder, const char *path, int flags, ...) { return open_file(folder, path, flags, LAST(flags, mode_t)); }
int __open_2(const char *path, int flags) { return open_file(AT_FDCWD, path, flags, 0); }

int close(int fd) {
    if (fd >= 0 && fd < FILES) files[fd].kind = OTHER;
    return (int)syscall(SYS_close, fd);
}

int fcntl(int fd, int command, ...) {
    long argument = LAST(command, long);
    if (command == F_SETFL && fd >= 0 && fd < FILES && files[fd].kind) {
        files[fd].direct = argument & O_DIRECT;
        argument &= ~O_DIRECT;
    }
    return (int)syscall(SYS_fcntl, fd, command, argument);
}

ssize_t pread(int fd, void *data, size_t size, off_t at) { return after_read(fd, syscall(SYS_pread64, fd, data, size, at)); }
ssize_t pwrite(int fd, const void *data, size_t size, off_t at) { return after_write(fd, syscall(SYS_pwrite64, fd, data, size, at)); }
ssize_t read(int fd, void *data, size_t size) { return after_read(fd, syscall(SYS_read, fd, data, size)); }
ssize_t write(int fd, const void *data, size_t size) { return after_write(fd, syscall(SYS_write, fd, data, size)); }

ALSO(open64, open);
ALSO(openat64, openat);
ALSO(__open64_2, __open_2);
ALSO(fcntl64, fcntl);
ALSO(pread64, pread);
ALSO(pwrite64, pwrite);
ALSO(fdatasync, fsync);
