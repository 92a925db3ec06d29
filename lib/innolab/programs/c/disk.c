/* An emulated disk: a library that is preloaded into a server, and holds each read, write and sync until a device of
 * the stated speed would have finished it. The bytes still go to the page cache, and nothing waits for the real disk.
 *
 * A file that is opened for direct I/O goes straight to the device, and any other goes through an emulated page cache.
 * So it is the server's innodb_flush_method that decides, as on a real machine. */
#undef _FORTIFY_SOURCE
#include <fcntl.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "disk_cache.h"
#include "disk_device.h"

enum { FILES = 1 << 20, AT_POSITION = -1 };

static struct file {
    uint8_t kind;
    bool direct, synced;
    struct cached_file *cached;
} files[FILES];

__attribute__((constructor)) static void attach(void) {
    const char *path = getenv("INNOLAB_DISK");
    int fd = path ? (int)syscall(SYS_openat, AT_FDCWD, path, O_RDWR) : -1;
    if (fd < 0) return;
    void *shared = mmap(NULL, sizeof *device, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (shared != MAP_FAILED) device = shared;
    syscall(SYS_close, fd);
}

static struct file *on_device(int fd) {
    return fd >= 0 && fd < FILES && files[fd].kind && device->on ? files + fd : NULL;
}

static struct transfer in_one_piece(int64_t bytes) {
    return (struct transfer){(bytes + REQUEST_BYTES - 1) / REQUEST_BYTES, bytes};
}

static off_t where_it_began(int fd, off_t at, ssize_t bytes) {
    if (at == AT_POSITION) at = lseek(fd, 0, SEEK_CUR) - bytes;
    return at < 0 ? 0 : at;
}

static void sync_file(struct file *file) {
    int64_t not_before = now() + device->sync_ns;
    cache_write_back(file->cached);
    device_write(in_one_piece(0), not_before);
}

static ssize_t after_read(int fd, off_t at, ssize_t bytes) {
    struct file *file = on_device(fd);
    if (!file || bytes <= 0) return bytes;
    if (file->direct) device_read(in_one_piece(bytes));
    else cache_read(file->cached, where_it_began(fd, at, bytes), bytes);
    device->handed_out += bytes;
    return bytes;
}

static ssize_t after_write(int fd, off_t at, ssize_t bytes) {
    struct file *file = on_device(fd);
    if (!file || bytes <= 0) return bytes;
    if (file->direct) {
        device_write(in_one_piece(bytes), now() + (file->synced ? device->sync_ns : device->latency_ns));
    } else {
        cache_write(file->cached, where_it_began(fd, at, bytes), bytes);
        if (file->synced) sync_file(file);
    }
    device->handed_in[file->kind] += bytes;
    return bytes;
}

int fsync(int fd) {
    if (!device || fd < 0 || fd >= FILES || !files[fd].kind) return (int)syscall(SYS_fsync, fd);
    if (device->on) sync_file(files + fd);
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
    if (fd < 0 || fd >= FILES) return fd;
    struct stat status;
    if (kind && !fstat(fd, &status)) files[fd] = (struct file){kind, flags & O_DIRECT, flags & O_DSYNC, cache_file(status.st_ino)};
    else files[fd].kind = OTHER;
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

int unlink(const char *path) {
    struct stat status;
    if (kind_of(path) && !lstat(path, &status) && status.st_nlink == 1) cache_forget(status.st_ino);
    return (int)syscall(SYS_unlinkat, AT_FDCWD, path, 0);
}

int fcntl(int fd, int command, ...) {
    long argument = LAST(command, long);
    if (command == F_SETFL && fd >= 0 && fd < FILES && files[fd].kind) {
        files[fd].direct = argument & O_DIRECT;
        argument &= ~O_DIRECT;
    }
    return (int)syscall(SYS_fcntl, fd, command, argument);
}

ssize_t pread(int fd, void *data, size_t size, off_t at) { return after_read(fd, at, syscall(SYS_pread64, fd, data, size, at)); }
ssize_t pwrite(int fd, const void *data, size_t size, off_t at) { return after_write(fd, at, syscall(SYS_pwrite64, fd, data, size, at)); }
ssize_t read(int fd, void *data, size_t size) { return after_read(fd, AT_POSITION, syscall(SYS_read, fd, data, size)); }
ssize_t write(int fd, const void *data, size_t size) { return after_write(fd, AT_POSITION, syscall(SYS_write, fd, data, size)); }

ALSO(open64, open);
ALSO(openat64, openat);
ALSO(__open64_2, __open_2);
ALSO(fcntl64, fcntl);
ALSO(pread64, pread);
ALSO(pwrite64, pwrite);
ALSO(fdatasync, fsync);
