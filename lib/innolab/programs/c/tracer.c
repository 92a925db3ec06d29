/* Follows one thread of an x86-64 process instruction by instruction, and counts the branches that it takes. That is
 * the exact profile which BOLT's instrumentation would give, for binaries that cannot be instrumented.
 *
 * Usage: tracer THREAD SECONDS
 * Each line of output is a straight run of code and the branch that ended it: FIRST LAST TARGET RETURNED COUNT, where
 * RETURNED says that the run began with a return from a call. */
#include <errno.h>
#include <sys/ptrace.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <time.h>

#include "common.h"

#ifdef __x86_64__
enum { SLOTS = 1 << 18, LONGEST_INSTRUCTION = 15, RET = 0xC3 };

static struct run {
    uint64_t first, last, target, returned, count;
} runs[SLOTS];

static void count(struct run run) {
    size_t slot = (run.first * 31 + run.target) * 0x9E3779B97F4A7C15 >> 46;
    for (size_t tries = 0; tries < SLOTS; tries++, slot = (slot + 1) % SLOTS) {
        if (!runs[slot].count) runs[slot] = run;
        if (memcmp(runs + slot, &run, offsetof(struct run, count))) continue;
        runs[slot].count++;
        return;
    }
}

/* A step of a few bytes is most often just the next instruction, so only its opcode can tell. */
static bool taken(uint64_t code, int64_t distance) {
    if (distance < 0 || distance > LONGEST_INSTRUCTION) return true;
    uint8_t opcode = (uint8_t)code, second = (uint8_t)(code >> 8);
    if (opcode >> 4 == 7) return distance != 2;                      /* a short conditional jump */
    if (opcode == 0x0F && second >> 4 == 8) return distance != 6;    /* a long one */
    if (opcode == 0x3E) return second == 0xFF;                       /* through a table, with `notrack` */
    return opcode == 0xEB || opcode == 0xE9 || (opcode == 0xFF && (second >> 3 & 7) == 4);
}

int main(int argc, char **argv) {
    if (argc != 3) die("usage: tracer THREAD SECONDS");
    pid_t thread = atoi(argv[1]);
    if (ptrace(PTRACE_SEIZE, thread, 0, 0) || ptrace(PTRACE_INTERRUPT, thread, 0, 0)) die("%s", strerror(errno));
    struct run run = {0};
    int status;
    for (time_t end = time(NULL) + atoi(argv[2]); waitpid(thread, &status, __WALL) > 0 && WIFSTOPPED(status);) {
        long signal = WSTOPSIG(status) == SIGTRAP ? 0 : WSTOPSIG(status);
        if (time(NULL) > end) {
            ptrace(PTRACE_DETACH, thread, 0, signal);
            break;
        }
        uint64_t at = (uint64_t)ptrace(PTRACE_PEEKUSER, thread, offsetof(struct user, regs.rip), 0);
        uint64_t code = run.last ? (uint64_t)ptrace(PTRACE_PEEKTEXT, thread, run.last, 0) : 0;
        if (taken(code, (int64_t)(at - run.last))) {
            run.target = at;
            if (run.first) count(run);
            run = (struct run){.first = at, .returned = (uint8_t)code == RET};
        }
        run.last = at;
        ptrace(PTRACE_SINGLESTEP, thread, 0, signal);
    }
    for (struct run *r = runs; r < runs + SLOTS; r++)
        if (r->count) printf("%" PRIu64 " %" PRIu64 " %" PRIu64 " %" PRIu64 " %" PRIu64 "\n", r->first, r->last, r->target, r->returned, r->count);
    return 0;
}
#else
int main(void) { die("it knows only x86-64"); }
#endif
