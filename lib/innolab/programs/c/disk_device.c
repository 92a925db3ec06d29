#include "disk_device.h"

#include <errno.h>
#include <time.h>

enum { TURN_BYTES = 16 << 10, SHORTEST_TURN_NS = 1000000, CREDIT_NS = 2000000, TIMER_SLACK_NS = 50000 };

struct device *device;

int64_t now(void) {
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
static void occupy(struct transfer transfer, int64_t not_before) {
    int64_t start = now();
    int64_t service = later(transfer.operations * device->operation_ns, transfer.bytes * device->byte_ps / 1000);
    int64_t turns = service > SHORTEST_TURN_NS ? later(1, transfer.bytes / TURN_BYTES) : 1;
    for (int64_t turn = 1, time = start; turn <= turns; turn++, time = now()) {
        int64_t free_at = device->free_at, served;
        do served = later(free_at, time - CREDIT_NS) + service / turns;
        while (!atomic_compare_exchange_weak(&device->free_at, &free_at, served));

        int64_t done = turn < turns ? served : later(served, not_before), busy_until = device->busy_until;
        while (busy_until < done && !atomic_compare_exchange_weak(&device->busy_until, &busy_until, done)) {}
        if (busy_until < done) device->busy_ns += later(0, done - later(busy_until, start)); /* as iostat counts it */
        sleep_until(done);
    }
}

void device_read(struct transfer transfer) {
    occupy(transfer, now() + device->latency_ns);
    device->reads += transfer.operations;
    device->read_bytes += transfer.bytes;
}

void device_write(struct transfer transfer, int64_t not_before) {
    occupy(transfer, not_before);
    device->writes += transfer.operations;
    device->write_bytes += transfer.bytes;
}
