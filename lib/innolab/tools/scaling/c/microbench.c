/* What this host charges for a system call, a context switch and a shared cache line.
 *
 * Usage: microbench CPU CPU. Prints "operation nanoseconds" for each. */
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "timing.h"

enum { CALLS = 500000, SWITCHES = 20000, WRITES = 5000000 };

static struct { _Alignas(128) uint64_t first; uint64_t neighbour; _Alignas(128) uint64_t distant; } counters;
_Static_assert(offsetof(__typeof__(counters), neighbour) == 8, "the neighbours must share a cache line");
static int arrived;
static int there[2], back[2], cpus[2];

static void *echo(void *unused) {
    for (char byte; read(there[0], &byte, 1) == 1 && write(back[1], &byte, 1) == 1;) continue;
    return unused;
}

static void increment(uint64_t *counter) {
    for (int i = 0; i < WRITES; i++) __atomic_fetch_add(counter, 1, __ATOMIC_RELAXED);
}

/* Spins, because a thread that slept here could wake only after the other has finished. */
static void meet(void) {
    __atomic_fetch_add(&arrived, 1, __ATOMIC_SEQ_CST);
    while (__atomic_load_n(&arrived, __ATOMIC_SEQ_CST) % 2) continue;
}

static void *second_writer(void *counter) {
    pin(cpus[1]);
    meet();
    increment(counter);
    return NULL;
}

static double two_writers(uint64_t *other_counter) {
    pthread_t thread;
    pthread_create(&thread, NULL, second_writer, other_counter);
    meet();
    double start = now(CLOCK_MONOTONIC);
    increment(&counters.first);
    pthread_join(thread, NULL);
    return (now(CLOCK_MONOTONIC) - start) / WRITES;
}

/* Two threads on one CPU pass a byte back and forth: two switches and four calls to a round trip. */
static double context_switch(void) {
    pthread_t thread;
    char byte = 0;
    if (pipe(there) || pipe(back)) die("cannot open a pipe");
    pthread_create(&thread, NULL, echo, NULL);
    double start = now(CLOCK_MONOTONIC);
    for (int i = 0; i < SWITCHES; i++)
        if (write(there[1], &byte, 1) != 1 || read(back[0], &byte, 1) != 1) die("the pipe broke");
    double each = (now(CLOCK_MONOTONIC) - start) / SWITCHES / 2;
    close(there[1]);
    pthread_join(thread, NULL);
    return each;
}

int main(int count, char **arguments) {
    if (count != 3) die("usage: microbench CPU CPU");
    cpus[0] = atoi(arguments[1]), cpus[1] = atoi(arguments[2]);
    pin(cpus[0]);
    double start = now(CLOCK_MONOTONIC);
    for (int i = 0; i < CALLS; i++) syscall(SYS_getppid);
    printf("system_call %.2f\n", (now(CLOCK_MONOTONIC) - start) / CALLS);
    printf("context_switch %.2f\n", context_switch());
    if (cpus[0] == cpus[1]) return 0;
    printf("write_one_line %.2f\n", two_writers(&counters.neighbour));
    printf("write_two_lines %.2f\n", two_writers(&counters.distant));
    return 0;
}
