/* Three ways to move bytes over blocking sockets. */
#pragma once
#include <errno.h>
#include <poll.h>
#include <sys/socket.h>

#include "common.h"

#define FOREVER INT64_MAX /* as a timeout, it spares the kernel a timer for each wait */

typedef void (*on_bytes)(int connection, const uint8_t *data, size_t size);

struct io {
    const char *name;
    bool (*open)(const int *fds, int count);                      /* false where it cannot serve these sockets */
    void (*send)(int connection, const uint8_t *data, size_t size); /* data must stay until its reply begins */
    void (*wait)(int64_t timeout_ns, int batch, on_bytes deliver);  /* may sleep on until `batch` replies are in */
};

extern const struct io io_blocking, io_epoll, io_uring;

__attribute__((noreturn)) static inline void lost(int error) {
    die("the connection to the server was lost (%s)", error ? strerror(error) : "closed by the server");
}

static inline void send_all(int fd, const uint8_t *data, size_t size) {
    while (size) {
        ssize_t sent = send(fd, data, size, MSG_NOSIGNAL);
        if (sent < 0 && errno != EINTR) lost(errno);
        if (sent > 0) data += sent, size -= (size_t)sent;
    }
}

static inline void receive(int fd, int flags, int connection, on_bytes deliver) {
    static uint8_t buffer[1 << 16];
    ssize_t size = recv(fd, buffer, sizeof buffer, flags);
    if (size > 0) deliver(connection, buffer, (size_t)size);
    else if (!size || (errno != EAGAIN && errno != EINTR)) lost(size ? errno : 0);
}

static inline bool readable_within(int fd, int64_t timeout_ns) {
    struct timespec timeout = {timeout_ns / 1000000000, timeout_ns % 1000000000};
    return ppoll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, &timeout, NULL) > 0;
}
