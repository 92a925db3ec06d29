/* Whether two CPUs are, at this moment, the two threads of one core. A hypervisor can make them so without telling.
 *
 * One thread times a loop that needs a core's whole front end, while the other runs first a loop that needs hardly any
 * of it, and then the same loop. Only on one core does that halve the first thread's speed. */
#include <pthread.h>
#include <stdatomic.h>

#include "timing.h"

enum load { NONE, LIGHT, HEAVY, OVER };

struct test {
    _Alignas(128) _Atomic enum load asked;
    _Alignas(128) _Atomic enum load running;
    double slowdown;
};

static void heavy(int rounds) {
    while (rounds--) __asm__ volatile(".rept 64\nnop\n.endr");
}

static void light(int rounds) {
    uint64_t value = UINT64_MAX, one = 1;
    __asm__("" : "+r"(one));
    while (rounds--) {
        value /= one; /* each division waits for the one before */
        __asm__ volatile("" : "+r"(value));
    }
}

static void *partner(void *argument) {
    struct test *test = argument;
    for (enum load load; (load = test->asked) != OVER; load == HEAVY ? heavy(100) : light(20))
        if (test->running != load) test->running = load;
    return NULL;
}

/* The best of a few, since an interrupt can fall on any one. */
static double time_beside(struct test *test, enum load load) {
    for (test->asked = load; test->running != load;) {}
    double best = 1e18;
    for (int i = 0; i < 3; i++) {
        double start = now(CLOCK_MONOTONIC);
        heavy(2000);
        double took = now(CLOCK_MONOTONIC) - start;
        if (took < best) best = took;
    }
    return best;
}

static void *timer(void *argument) {
    struct test *test = argument;
    double alone = time_beside(test, LIGHT);
    test->slowdown = time_beside(test, HEAVY) / alone;
    return NULL;
}

static bool start_on(int cpu, pthread_t *thread, void *(*function)(void *), struct test *test) {
    cpu_set_t set;
    CPU_ZERO(&set);
    CPU_SET(cpu, &set);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    bool started = !pthread_attr_setaffinity_np(&attributes, sizeof set, &set) && !pthread_create(thread, &attributes, function, test);
    pthread_attr_destroy(&attributes);
    return started;
}

/* About 1 on two cores and 2 on one, or 0 if a thread could not start on its CPU. */
double slowdown(int cpu, int other) {
    struct test test = {.asked = NONE};
    pthread_t timing, loading;
    if (!start_on(other, &loading, partner, &test)) return 0;
    if (start_on(cpu, &timing, timer, &test)) pthread_join(timing, NULL);
    test.asked = OVER;
    pthread_join(loading, NULL);
    return test.slowdown;
}
