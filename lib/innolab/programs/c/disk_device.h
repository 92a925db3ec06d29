/* The emulated device: one queue of a stated speed. emulated_disk.py shares `struct device` through a file. */
#pragma once
#include <stdatomic.h>
#include <stdint.h>

#pragma GCC visibility push(hidden) /* the server has thousands of names of its own */

enum { OTHER, DATA, REDO, BINLOG, TEXT_LOG, KINDS };
enum { REQUEST_BYTES = 256 << 10, SECOND = 1000000000 };

extern struct device {
    int64_t on, operation_ns, byte_ps, latency_ns, sync_ns, cache_bytes;
    _Atomic int64_t free_at, busy_until, busy_ns, reads, read_bytes, writes, write_bytes, dirty_bytes;
    _Atomic int64_t handed_out, handed_in[KINDS]; /* what the server read and wrote, whether or not it was cached */
} *device;

struct transfer {
    int64_t operations, bytes;
};

int64_t now(void);
/* Each returns when the device has done it. A write lasts at least until the time `not_before`. */
void device_read(struct transfer transfer);
void device_write(struct transfer transfer, int64_t not_before);

#pragma GCC visibility pop
