/* Replays a query log on a sandbox: one statement at a time in the log's order, or with its connections at once.
 *
 * replay SOCKET USER DATABASE COLLATION STEPS TEXT OUTCOMES SUMS check|time SERVER_PID
 * replay SOCKET USER DATABASE COLLATION STEPS TEXT OUTCOMES SUMS paced|flat MOST_CONNECTIONS */
#include "replay.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

struct replay replay;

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

void release_pages(void) {
    madvise((void *)replay.steps, replay.count * sizeof(struct step), MADV_DONTNEED);
    madvise(replay.outcomes, replay.count * sizeof(struct outcome), MADV_DONTNEED);
}

int main(int count, char **words) {
    setvbuf(stdout, NULL, _IOLBF, 1 << 16);
    prctl(PR_SET_TIMERSLACK, 1ul);
    if (count != 11) die("see the top of replay.c for the arguments");
    replay = (struct replay){.socket = words[1], .user = words[2], .database = words[3], .collation = atoi(words[4])};
    int steps = opened(words[5], O_RDONLY);
    replay.count = (uint32_t)((size_t)lseek(steps, 0, SEEK_END) / sizeof(struct step));
    replay.steps = mapped(steps, replay.count * sizeof(struct step), PROT_READ);
    replay.text = opened(words[6], O_RDONLY);
    replay.outcomes = mapped(opened(words[7], O_RDWR), replay.count * sizeof(struct outcome), PROT_READ | PROT_WRITE);
    replay.sessions = allocate(replay.count, sizeof *replay.sessions);
    replay.sums = fdopen(opened(words[8], O_WRONLY), "w");
    replay.checking = !strcmp(words[9], "check");
    if (replay.checking || !strcmp(words[9], "time")) play_in_order(atoi(words[10]));
    else play_at_once((uint32_t)atoi(words[10]), !strcmp(words[9], "paced"));
    return 0;
}
