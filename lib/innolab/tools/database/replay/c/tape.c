#include "tape.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

struct tape tape;

static int opened(const char *path, int access) {
    int fd = open(path, access);
    if (fd < 0) die("cannot open the prepared log (%s)", strerror(errno));
    return fd;
}

static void *mapped(int fd, size_t size, int protection) {
    void *memory = mmap(NULL, size, protection, MAP_SHARED, fd, 0);
    if (memory == MAP_FAILED) die("cannot map the prepared log (%s)", strerror(errno));
    return memory;
}

void tape_release_pages(void) {
    madvise((void *)tape.steps, tape.count * sizeof(struct step), MADV_DONTNEED);
    madvise(tape.outcomes, tape.count * sizeof(struct outcome), MADV_DONTNEED);
}

void tape_open(const char *steps, const char *text, const char *outcomes, const char *sums) {
    int fd = opened(steps, O_RDONLY);
    tape.count = (uint32_t)((size_t)lseek(fd, 0, SEEK_END) / sizeof(struct step));
    tape.steps = mapped(fd, tape.count * sizeof(struct step), PROT_READ);
    tape.text = opened(text, O_RDONLY);
    tape.outcomes = mapped(opened(outcomes, O_RDWR), tape.count * sizeof(struct outcome), PROT_READ | PROT_WRITE);
    tape.sums = fdopen(opened(sums, O_WRONLY), "w");
}
