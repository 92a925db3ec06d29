/* One system call for a whole batch of sends and receives. Needs Linux 6.1.
 *
 * The structures and numbers are the kernel's ABI (include/uapi/linux/io_uring.h). They are spelled out because
 * conda's compilers come with kernel headers that are older than io_uring. */
#include <sys/mman.h>
#include <unistd.h>

#include "io.h"

enum { SYS_SETUP = 425, SYS_ENTER = 426, SYS_REGISTER = 427, OFFSET_SQES = 0x10000000 };
enum { REGISTER_FILES = 2, REGISTER_RING_FDS = 20, REGISTER_BUFFER_RING = 22 };
enum { SETUP_CQSIZE = 1 << 3, SETUP_SUBMIT_ALL = 1 << 7, SETUP_SINGLE_ISSUER = 1 << 12, SETUP_DEFER_TASKRUN = 1 << 13 };
enum { OP_SEND = 26, OP_RECV = 27, RECV_MULTISHOT = 1 << 1, SQE_FIXED_FILE = 1, SQE_BUFFER_SELECT = 1 << 5, SQE_SKIP_SUCCESS = 1 << 6 };
enum { ENTER_GETEVENTS = 1, ENTER_EXT_ARG = 1 << 3, ENTER_REGISTERED_RING = 1 << 4, CQE_MORE = 1 << 1, CQE_BUFFER_SHIFT = 16 };
enum { ENTRIES = 1024, BUFFERS = 1024, BUFFER_SIZE = 4096, LONGEST_BATCH_NS = 4000000 };

struct parameters {
    uint32_t sq_entries, cq_entries, flags, unused[7];
    struct { uint32_t head, tail, mask, entries, flags, dropped, array, unused[3]; } sq;
    struct { uint32_t head, tail, mask, entries, overflow, cqes, unused[4]; } cq;
};
struct sqe { uint8_t opcode, flags; uint16_t ioprio; int32_t fd; uint64_t offset, address; uint32_t size, message_flags; uint64_t user_data, unused[3]; };
struct cqe { uint64_t user_data; int32_t result; uint32_t flags; };
struct buffer { uint64_t address; uint32_t size; uint16_t id, tail; /* the ring's tail lives in its first entry */ };

static const uint64_t IS_SEND = 1ull << 32;
static uint32_t registered_ring;
static uint32_t *sq_head, *sq_tail, *cq_head, *cq_tail, cq_mask;
static struct sqe *sqes;
static struct cqe *cqes;
static struct buffer *buffer_ring;
static uint8_t *buffers;

static void enter(int64_t timeout_ns, unsigned wanted) {
    int64_t timeout[2] = {timeout_ns / 1000000000, timeout_ns % 1000000000};
    uint64_t argument[3] = {0, 0, (uintptr_t)timeout};
    unsigned queued = *sq_tail - *sq_head, flags = ENTER_GETEVENTS | ENTER_REGISTERED_RING;
    long result = timeout_ns == FOREVER ? syscall(SYS_ENTER, registered_ring, queued, wanted, flags, NULL, (size_t)0)
                                        : syscall(SYS_ENTER, registered_ring, queued, wanted, flags | ENTER_EXT_ARG, argument, sizeof argument);
    if (result < 0 && errno != ETIME && errno != EINTR && errno != EBUSY) die("io_uring_enter: %s", strerror(errno));
}

/* The kernel reads the queue only inside enter(), on this thread, so the queues need no memory barriers. */
static void submit(struct sqe sqe) {
    while (*sq_tail - *sq_head == ENTRIES) enter(0, 0);
    sqes[(*sq_tail)++ % ENTRIES] = sqe;
}

static void receive_on(int connection) {
    submit((struct sqe){.opcode = OP_RECV, .flags = SQE_FIXED_FILE | SQE_BUFFER_SELECT, .ioprio = RECV_MULTISHOT, .fd = connection, .user_data = (uint64_t)connection});
}

static void offer(uint16_t id) {
    struct buffer *slot = buffer_ring + buffer_ring->tail % BUFFERS;
    slot->address = (uintptr_t)(buffers + (size_t)id * BUFFER_SIZE);
    slot->size = BUFFER_SIZE;
    slot->id = id;
    buffer_ring->tail++;
}

static bool open_uring(const int *fds, int count) {
    struct parameters p = {.cq_entries = 4 * BUFFERS, .flags = SETUP_CQSIZE | SETUP_SUBMIT_ALL | SETUP_SINGLE_ISSUER | SETUP_DEFER_TASKRUN};
    int ring = (int)syscall(SYS_SETUP, ENTRIES, &p);
    if (ring < 0) return false;
    int access = PROT_READ | PROT_WRITE;
    uint8_t *queues = mmap(NULL, p.sq.array + ENTRIES * sizeof(uint32_t), access, MAP_SHARED, ring, 0);
    sqes = mmap(NULL, ENTRIES * sizeof *sqes, access, MAP_SHARED, ring, OFFSET_SQES);
    buffer_ring = mmap(NULL, BUFFERS * sizeof *buffer_ring, access, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (queues == MAP_FAILED || sqes == MAP_FAILED || buffer_ring == MAP_FAILED) return false;
    struct { uint64_t address; uint32_t entries, unused[7]; } registration = {(uintptr_t)buffer_ring, BUFFERS, {0}};
    if (syscall(SYS_REGISTER, ring, REGISTER_BUFFER_RING, &registration, 1) < 0) return false;
    /* Registered, the sockets and the ring are not looked up and counted again for every call. */
    struct { uint32_t slot, unused; uint64_t fd; } own = {UINT32_MAX /* any */, 0, (uint64_t)ring};
    if (syscall(SYS_REGISTER, ring, REGISTER_FILES, fds, count) < 0) return false;
    if (syscall(SYS_REGISTER, ring, REGISTER_RING_FDS, &own, 1) != 1) return false;
    registered_ring = own.slot;

    sq_head = (uint32_t *)(queues + p.sq.head), sq_tail = (uint32_t *)(queues + p.sq.tail);
    cq_head = (uint32_t *)(queues + p.cq.head), cq_tail = (uint32_t *)(queues + p.cq.tail);
    cq_mask = p.cq_entries - 1;
    cqes = (struct cqe *)(queues + p.cq.cqes);
    for (uint32_t i = 0; i < ENTRIES; i++) ((uint32_t *)(queues + p.sq.array))[i] = i;
    buffers = allocate(BUFFERS, BUFFER_SIZE);
    for (uint16_t id = 0; id < BUFFERS; id++) offer(id);
    for (int i = 0; i < count; i++) receive_on(i);
    enter(0, 0);
    return true;
}

static void send_later(int connection, const uint8_t *data, size_t size) {
    submit((struct sqe){.opcode = OP_SEND, .flags = SQE_FIXED_FILE | SQE_SKIP_SUCCESS, .fd = connection, .address = (uintptr_t)data,
                        .size = (uint32_t)size, .message_flags = MSG_NOSIGNAL | MSG_WAITALL, .user_data = IS_SEND});
}

static void wait_uring(int64_t timeout_ns, int batch, on_bytes deliver) {
    enter(batch > 1 && timeout_ns > LONGEST_BATCH_NS ? LONGEST_BATCH_NS : timeout_ns, (unsigned)batch);
    while (*cq_head != *cq_tail) {
        struct cqe cqe = cqes[(*cq_head)++ & cq_mask];
        if (cqe.user_data == IS_SEND) lost(cqe.result < 0 ? -cqe.result : 0); /* only a failed send is reported */
        if (cqe.result > 0) {
            uint16_t id = (uint16_t)(cqe.flags >> CQE_BUFFER_SHIFT);
            deliver((int)cqe.user_data, buffers + (size_t)id * BUFFER_SIZE, (size_t)cqe.result);
            offer(id);
        } else if (cqe.result != -ENOBUFS) {
            lost(-cqe.result);
        }
        if (!(cqe.flags & CQE_MORE)) receive_on((int)cqe.user_data);
    }
}

const struct io io_uring = {"io_uring", open_uring, send_later, wait_uring};
