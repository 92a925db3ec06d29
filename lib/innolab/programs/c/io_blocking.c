/* A lone connection has nothing to share a wait with, so it sleeps in recv itself, as a client library does. */
#include "io.h"

static int lone;

static bool open_blocking(const int *fds, int count) {
    lone = fds[0];
    return count == 1;
}

static void send_blocking(int connection, const uint8_t *data, size_t size) {
    (void)connection;
    send_all(lone, data, size);
}

static void wait_blocking(int64_t timeout_ns, int batch, on_bytes deliver) {
    (void)batch;
    if (timeout_ns == FOREVER || readable_within(lone, timeout_ns)) receive(lone, 0, 0, deliver);
}

const struct io io_blocking = {"blocking", open_blocking, send_blocking, wait_blocking};
