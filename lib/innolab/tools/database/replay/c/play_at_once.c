/* All of the log's connections at once, each with its own statements in order.
 *
 * Paced, a statement is due when it began in the log, on a faster or slower clock, and is timed from then. Flat out,
 * it goes as soon as it can, but a connection begins no transaction far ahead of the others.
 *
 * Standard input brings each slice: its nanoseconds, and where in the log it begins and ends, as due times or as steps.
 * `done NANOSECONDS` answers. The clock stands still between slices, so that together they are one unbroken load. */
#include <poll.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include "play.h"
#include "session.h"
#include "timers.h"

enum { FARTHEST_AHEAD = 64, STUCK_NS = 50 * MILLISECOND };

static bool is_paced;
static int epoll;
static struct timers resting; /* the next step of each connection that is open and has none under way */
static uint32_t *openers, opener_count, opened, most; /* each connection's first step, as they fall due */
static struct session **busy;
static uint32_t busy_count;
static struct { int64_t clock, start, length, from, to; } slice; /* `clock` has the length of the earlier slices */

static int64_t due(uint32_t step) { return is_paced ? tape.steps[step].due_ns : step; }

static int by_due(const void *a, const void *b) {
    int64_t first = due(*(const uint32_t *)a), second = due(*(const uint32_t *)b);
    return (first > second) - (first < second);
}

static int64_t on_the_clock(int64_t due_ns) {
    return slice.start + (int64_t)((double)(due_ns - slice.from) / (double)(slice.to - slice.from) * (double)slice.length);
}

static void start(uint32_t step) {
    struct session *session = busy[busy_count++] = session_start(step);
    struct epoll_event event = {.events = EPOLLIN | EPOLLET, .data.ptr = session};
    if (session->is_new) epoll_ctl(epoll, EPOLL_CTL_ADD, session->fd, &event);
}

static void finished(struct session *session) {
    struct outcome *outcome = tape.outcomes + session->step;
    outcome->ended_s = (float)(slice.clock + session->answered - slice.start) / SECOND;
    if (is_paced) {
        /* One that an earlier slice left over was due by that slice's clock, and so counts from when it was sent. */
        int64_t since = due(session->step) < slice.from ? slice.start : on_the_clock(due(session->step));
        outcome->ms = (float)(session->answered - (session->sent < since ? session->sent : since)) / MILLISECOND;
    }
    uint32_t at = 0, next = tape.steps[session->step].next;
    while (busy[at] != session) at++;
    busy[at] = busy[--busy_count];
    if (next == NO_STEP) session_close(session, false);
    else if (!is_paced && session->in_transaction) start(next);
    else timers_add(&resting, due(next), (int)next);
}

static int64_t next_opening(void) { return opened < opener_count ? due(openers[opened]) : INT64_MAX; }

static int64_t next_resting(void) { return resting.count ? resting.heap->due : INT64_MAX; }

/* When the earliest step that is under way was due; or with `following`, the earliest that waits behind one. */
static int64_t earliest_busy(bool following) {
    int64_t earliest = INT64_MAX - FARTHEST_AHEAD;
    for (uint32_t at = 0; at < busy_count; at++) {
        uint32_t step = following ? tape.steps[busy[at]->step].next : busy[at]->step;
        if (step != NO_STEP && due(step) < earliest) earliest = due(step);
    }
    return earliest;
}

/* Start what may start, and return when to look again. If nothing has moved for long, one step goes regardless, since
 * those under way may be waiting for a lock that it releases. */
static int64_t start_due(int64_t time, bool stuck) {
    for (;; stuck = false) {
        bool opens = replay.open < most && next_opening() < next_resting();
        int64_t next = opens ? next_opening() : next_resting();
        if (next == INT64_MAX) break;
        if (is_paced && on_the_clock(next) > time) return on_the_clock(next);
        if (!is_paced && !stuck && (next >= slice.to || next > earliest_busy(true) + FARTHEST_AHEAD)) break;
        start(opens ? openers[opened++] : (uint32_t)timers_take(&resting));
    }
    return time + STUCK_NS;
}

static bool take_replies(int64_t timeout_ns) {
    static struct epoll_event events[256];
    struct timespec timeout = {.tv_sec = timeout_ns / SECOND, .tv_nsec = timeout_ns % SECOND};
    if (ppoll(&(struct pollfd){.fd = epoll, .events = POLLIN}, 1, &timeout, NULL) <= 0) return false;
    int count = epoll_wait(epoll, events, sizeof events / sizeof *events, 0);
    for (int at = 0; at < count; at++) {
        struct session *session = events[at].data.ptr;
        enum progress progress = session->phase == RESTING ? SILENT : UNDER_WAY;
        while (progress == UNDER_WAY) progress = session_receive(session, MSG_DONTWAIT);
        if (progress == FINISHED) finished(session);
    }
    return true;
}

static int64_t play_slice(void) {
    slice.start = now();
    int64_t deadline = slice.start + slice.length;
    /* What fell due in the slice is still served, or a stall at its end would vanish from the percentiles. */
    int64_t give_up = deadline + (!is_paced ? 0 : slice.length < 5ll * SECOND ? slice.length : 5ll * SECOND);
    for (bool moved = true;;) {
        int64_t time = now(), owed = earliest_busy(false);
        if (next_opening() < owed) owed = next_opening();
        if (next_resting() < owed) owed = next_resting();
        if (time >= give_up || (owed >= slice.to && (!is_paced || time >= deadline))) return time - slice.start;
        int64_t wake = start_due(time, !moved), end = time < deadline ? deadline : give_up;
        moved = take_replies((wake < end ? wake : end) - time);
    }
}

void play_at_once(uint32_t most_open, bool paced) {
    is_paced = paced;
    most = most_open;
    epoll = epoll_create1(0);
    busy = allocate(most, sizeof *busy);
    resting.heap = allocate(most, sizeof *resting.heap);
    openers = allocate(tape.count, sizeof *openers);
    for (uint32_t step = 0; step < tape.count; step++)
        if (tape.steps[step].flags & OPENS) openers[opener_count++] = step;
    qsort(openers, opener_count, sizeof *openers, by_due);
    tape_release_pages();
    puts("ready");
    while (scanf("%" SCNd64 " %" SCNd64 " %" SCNd64, &slice.length, &slice.from, &slice.to) == 3) {
        int64_t elapsed = play_slice();
        slice.clock += elapsed;
        tape_release_pages();
        printf("done %" PRId64 "\n", elapsed);
    }
}
