/* What it costs to pass something from one core to another.
 *
 * Usage: handover CPU CPU. Prints "operation nanoseconds" for each. */
#include <linux/futex.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "timing.h"

enum { LINES = 256, WALKS = 200, SPINS = 20000, SLEEPS = 2000 };

/* Two lines apart, because a CPU fetches a line's neighbour too. */
static struct link { _Alignas(128) struct link *volatile next; volatile long written; } chain[LINES];
static struct { _Alignas(128) int whose; } turn;
static int cpus[2];

static void await_turn(int me, bool asleep) {
    while (__atomic_load_n(&turn.whose, __ATOMIC_ACQUIRE) != me)
        if (asleep) syscall(SYS_futex, &turn.whose, FUTEX_WAIT_PRIVATE, !me, NULL, NULL, 0);
}

static void pass_turn(int me, bool asleep) {
    __atomic_exchange_n(&turn.whose, !me, __ATOMIC_SEQ_CST);
    if (asleep) syscall(SYS_futex, &turn.whose, FUTEX_WAKE_PRIVATE, 1, NULL, NULL, 0);
}

static void take_turns(int me, int rounds, bool asleep) {
    for (int i = 0; i < rounds; i++) await_turn(me, asleep), pass_turn(me, asleep);
}

static void *partner(void *unused) {
    pin(cpus[1]);
    for (int i = 0; i < WALKS; i++) {
        await_turn(1, false);
        for (int line = 0; line < LINES; line++) chain[line].written++;
        pass_turn(1, false);
    }
    take_turns(1, SPINS, false);
    take_turns(1, SLEEPS, true);
    return unused;
}

/* Follows a chain of lines that the other core has just written, in an order that no prefetcher can guess. */
static double move_line(void) {
    double spent = 0;
    for (int i = 0; i < WALKS; i++) {
        pass_turn(0, false);
        await_turn(0, false);
        double start = now(CLOCK_MONOTONIC);
        for (struct link *link = chain->next; link != chain;) link = link->next;
        spent += now(CLOCK_MONOTONIC) - start;
    }
    return spent / WALKS / (LINES - 1);
}

int main(int count, char **arguments) {
    if (count != 3) die("usage: handover CPU CPU");
    cpus[0] = atoi(arguments[1]), cpus[1] = atoi(arguments[2]);
    for (int i = 0; i < LINES; i++) chain[i].next = chain + i;
    for (int i = LINES - 1; i > 0; i--) { /* Sattolo's shuffle, which leaves one cycle */
        struct link *other = chain + rand() % i, *next = other->next;
        other->next = chain[i].next, chain[i].next = next;
    }
    pin(cpus[0]);
    pthread_t thread;
    if (pthread_create(&thread, NULL, partner, NULL)) die("cannot start a thread");
    printf("move_line %.2f\n", move_line());

    double start = now(CLOCK_MONOTONIC);
    take_turns(0, SPINS, false);
    printf("spin %.2f\n", (now(CLOCK_MONOTONIC) - start) / SPINS / 2);

    /* In each round this thread sleeps once and wakes another once, which is the work of one hand-over. */
    start = now(CLOCK_THREAD_CPUTIME_ID);
    take_turns(0, SLEEPS, true);
    printf("sleep %.2f\n", (now(CLOCK_THREAD_CPUTIME_ID) - start) / SLEEPS);
    pthread_join(thread, NULL);
    return 0;
}
