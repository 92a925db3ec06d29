/* What this host charges for entering the kernel, and for passing something from one core to another.
 *
 * Usage: costs host|handover CPU CPU. Prints "operation nanoseconds" for each,
 * or only "starved" if the hand-overs take so long that the two CPUs cannot have been running at once. */
#include <linux/futex.h>
#include <pthread.h>
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "timing.h"

enum { LINES = 256, WALKS = 200, SPINS = 20000, SLEEPS = 2000, CALLS = 500000, SWITCHES = 20000, WRITES = 5000000 };
enum { LONGEST_S = 5 }; /* on idle cores the hand-overs take a tenth of a second */

/* Two lines apart, because a CPU fetches a line's neighbour too. */
static struct link { _Alignas(128) struct link *volatile next; volatile long written; } chain[LINES];
static struct { _Alignas(128) int whose; } turn;
static struct { _Alignas(128) uint64_t first; uint64_t neighbour; _Alignas(128) uint64_t distant; } counters;
_Static_assert(offsetof(__typeof__(counters), neighbour) == 8, "the neighbours must share a cache line");
static int there[2], back[2], cpus[2];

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

static void give_up(int signal_number) {
    static const char word[] = "starved\n";
    _exit(write(STDOUT_FILENO, word, sizeof word - 1) < 0 ? signal_number : 0);
}

static void handovers(void) {
    signal(SIGALRM, give_up);
    alarm(LONGEST_S);
    for (int i = 0; i < LINES; i++) chain[i].next = chain + i;
    for (int i = LINES - 1; i > 0; i--) { /* Sattolo's shuffle, which leaves one cycle */
        struct link *other = chain + rand() % i, *next = other->next;
        other->next = chain[i].next, chain[i].next = next;
    }
    pthread_t thread;
    if (pthread_create(&thread, NULL, partner, NULL)) die("cannot start a thread");
    printf("move_line %.2f\n", move_line());

    double start = now(CLOCK_MONOTONIC);
    take_turns(0, SPINS, false);
    await_turn(0, false); /* the other's last pass wakes nobody, so this thread must not sleep before it */
    printf("spin %.2f\n", (now(CLOCK_MONOTONIC) - start) / SPINS / 2);

    /* In each round this thread sleeps once and wakes another once, which is the work of one hand-over. */
    start = now(CLOCK_THREAD_CPUTIME_ID);
    take_turns(0, SLEEPS, true);
    printf("sleep %.2f\n", (now(CLOCK_THREAD_CPUTIME_ID) - start) / SLEEPS);
    pthread_join(thread, NULL);
}

static void *echo(void *unused) {
    for (char byte; read(there[0], &byte, 1) == 1 && write(back[1], &byte, 1) == 1;) continue;
    return unused;
}

static void increment(uint64_t *counter) {
    for (int i = 0; i < WRITES; i++) __atomic_fetch_add(counter, 1, __ATOMIC_RELAXED);
}

static void *second_writer(void *counter) {
    pin(cpus[1]);
    take_turns(1, 1, false);
    increment(counter);
    return NULL;
}

static double two_writers(uint64_t *other_counter) {
    pthread_t thread;
    pthread_create(&thread, NULL, second_writer, other_counter);
    take_turns(0, 1, false); /* by spinning, because a thread that slept could wake only after the other has finished */
    await_turn(0, false);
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
    if (count != 4) die("usage: costs host|handover CPU CPU");
    cpus[0] = atoi(arguments[2]), cpus[1] = atoi(arguments[3]);
    pin(cpus[0]);
    if (!strcmp(arguments[1], "handover")) return handovers(), 0;
    double start = now(CLOCK_MONOTONIC);
    for (int i = 0; i < CALLS; i++) syscall(SYS_getppid);
    printf("system_call %.2f\n", (now(CLOCK_MONOTONIC) - start) / CALLS);
    printf("context_switch %.2f\n", context_switch());
    if (cpus[0] == cpus[1]) return 0;
    printf("write_one_line %.2f\n", two_writers(&counters.neighbour));
    printf("write_two_lines %.2f\n", two_writers(&counters.distant));
}
