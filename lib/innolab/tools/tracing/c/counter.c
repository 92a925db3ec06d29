/* Lists the instructions that one thread executes, from inside its process, into which it is preloaded.
 *
 * That gives only their addresses, but is much quicker than the tracer, since no step passes to another process.
 * INNOLAB_COUNTER names a file that it shares with counter.py. While `on` is set there, a thread that is sent SIGTRAP
 * sets its trap flag, and then gets the same signal after each instruction. */
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#ifdef __x86_64__
enum { TRAP_FLAG = 1 << 8, BACKWARDS = 1 << 10 };

static volatile struct {
    int64_t on, count, addresses[];
} *shared;
static int64_t room;
static pthread_t counted;

/* A string instruction traps after each element, and may have a million. So all but the last are done here. */
static void hurry_string(greg_t *r) {
    const uint8_t *code = (const uint8_t *)r[REG_RIP];
    size_t size = 4;
    for (; *code == 0xF3 || *code == 0x66 || *code >> 4 == 4; code++) size = *code == 0x66 ? 2 : *code >> 3 == 9 ? 8 : size;
    int copies = *code == 0xA4 || *code == 0xA5, fills = *code == 0xAA || *code == 0xAB;
    if (!(copies || fills) || r[REG_EFL] & BACKWARDS) return;
    size = *code & 1 ? size : 1;
    for (; r[REG_RCX] > 1; r[REG_RCX]--, r[REG_RDI] += size, r[REG_RSI] += copies * size)
        memmove((void *)r[REG_RDI], copies ? (void *)r[REG_RSI] : &r[REG_RAX], size);
}

/* A trap that is blocked kills the process, and the C library blocks every signal while it starts a thread. So a
 * system call that changes the mask is made here instead, and SIGTRAP is left out of the result. */
static void keep_traps_unblocked(ucontext_t *context) {
    greg_t *r = context->uc_mcontext.gregs;
    const uint8_t *code = (const uint8_t *)r[REG_RIP];
    if (r[REG_RAX] != SYS_rt_sigprocmask || code[0] != 0x0F || code[1] != 0x05) return;
    syscall(SYS_rt_sigprocmask, SIG_SETMASK, &context->uc_sigmask, NULL, sizeof(int64_t));
    r[REG_RAX] = syscall(SYS_rt_sigprocmask, r[REG_RDI], r[REG_RSI], r[REG_RDX], r[REG_R10]);
    syscall(SYS_rt_sigprocmask, SIG_BLOCK, NULL, &context->uc_sigmask, sizeof(int64_t));
    sigdelset(&context->uc_sigmask, SIGTRAP);
    r[REG_RIP] += 2;
}

static void on_trap(int signal, siginfo_t *why, void *context) {
    (void)signal;
    greg_t *r = ((ucontext_t *)context)->uc_mcontext.gregs;
    if (why->si_code == SI_TKILL) counted = pthread_self();
    if (!shared->on || shared->count == room || counted != pthread_self()) { /* a new thread inherits the flag */
        r[REG_EFL] &= ~TRAP_FLAG;
        return;
    }
    r[REG_EFL] |= TRAP_FLAG;
    if (shared->count && shared->addresses[shared->count - 1] == r[REG_RIP]) hurry_string(r);
    else shared->addresses[shared->count++] = r[REG_RIP];
    keep_traps_unblocked(context);
}

__attribute__((constructor)) static void start(void) {
    int file = open(getenv("INNOLAB_COUNTER"), O_RDWR | O_CLOEXEC);
    off_t size = lseek(file, 0, SEEK_END);
    if ((shared = mmap(NULL, (size_t)size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0)) == MAP_FAILED) abort();
    close(file);
    room = size / (off_t)sizeof(int64_t) - 2;
    sigaction(SIGTRAP, &(struct sigaction){.sa_sigaction = on_trap, .sa_flags = SA_SIGINFO | SA_RESTART}, NULL);
}
#endif
