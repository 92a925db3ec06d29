/* One send and one recv for each statement, and a share of an epoll_wait. */
#include <errno.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include "io.h"

static const int *sockets;
static int epoll;

static bool open_epoll(const int *fds, int count) {
    sockets = fds;
    epoll = epoll_create1(0);
    for (int i = 0; i < count; i++) {
        struct epoll_event event = {.events = EPOLLIN, .data.u32 = (uint32_t)i};
        if (epoll_ctl(epoll, EPOLL_CTL_ADD, fds[i], &event)) die("epoll_ctl: %s", strerror(errno));
    }
    return true;
}

static void send_now(int connection, const uint8_t *data, size_t size) {
    while (size) {
        ssize_t sent = send(sockets[connection], data, size, MSG_NOSIGNAL);
        if (sent < 0 && errno != EINTR) lost(errno);
        if (sent > 0) data += sent, size -= (size_t)sent;
    }
}

static void wait_epoll(int64_t timeout_ns, int batch, on_bytes deliver) {
    (void)batch; /* epoll wakes at the first reply */
    static struct epoll_event events[1024];
    static uint8_t buffer[1 << 16];
    if (timeout_ns < 1000000) { /* epoll_wait counts in milliseconds, too coarse for a fixed rate */
        struct pollfd ready = {.fd = epoll, .events = POLLIN};
        if (ppoll(&ready, 1, &(struct timespec){.tv_nsec = timeout_ns}, NULL) <= 0) return;
    }
    int count = epoll_wait(epoll, events, sizeof events / sizeof *events, (int)(timeout_ns / 1000000));
    for (int i = 0; i < count; i++) {
        int connection = (int)events[i].data.u32;
        ssize_t size = recv(sockets[connection], buffer, sizeof buffer, MSG_DONTWAIT);
        if (size > 0) deliver(connection, buffer, (size_t)size);
        else if (!size || (errno != EAGAIN && errno != EINTR)) lost(size ? errno : 0);
    }
}

const struct io io_epoll = {"epoll", open_epoll, send_now, wait_epoll};
