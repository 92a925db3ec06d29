/* Two ways to move bytes over many sockets. */
#pragma once
#include "common.h"

typedef void (*on_bytes)(int connection, const uint8_t *data, size_t size);

struct io {
    const char *name;
    bool (*open)(const int *fds, int count);                      /* false where the kernel does not offer it */
    void (*send)(int connection, const uint8_t *data, size_t size); /* data must stay until its reply begins */
    void (*wait)(int64_t timeout_ns, int batch, on_bytes deliver);  /* may sleep on until `batch` replies are in */
};

extern const struct io io_epoll, io_uring;

__attribute__((noreturn)) static inline void lost(int error) {
    die("the connection to the server was lost (%s)", error ? strerror(error) : "closed by the server");
}
