/* One send and one recv for each statement, and a share of an epoll_wait. */
#include <sys/epoll.h>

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
    send_all(sockets[connection], data, size);
}

static void wait_epoll(int64_t timeout_ns, int batch, on_bytes deliver) {
    (void)batch; /* epoll wakes at the first reply */
    static struct epoll_event events[1024];
    /* epoll_wait counts in milliseconds, too coarse for a fixed rate */
    if (timeout_ns < 1000000 && !readable_within(epoll, timeout_ns)) return;
    int timeout_ms = timeout_ns / 1000000 > INT32_MAX ? -1 : (int)(timeout_ns / 1000000);
    int count = epoll_wait(epoll, events, sizeof events / sizeof *events, timeout_ms);
    for (int i = 0; i < count; i++) {
        int connection = (int)events[i].data.u32;
        receive(sockets[connection], MSG_DONTWAIT, connection, deliver);
    }
}

const struct io io_epoll = {"epoll", open_epoll, send_now, wait_epoll};
