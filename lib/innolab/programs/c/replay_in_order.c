/* One statement at a time, in the log's order.
 *
 * A statement may need a lock whose holder commits later in the log. Then its connection is parked: the others go on,
 * and it catches up once it is answered.
 *
 * Standard input brings the step to stop before and the nanoseconds to stop after, and `done STEP` answers. In between,
 * `stalled THREAD` asks whether that thread waits for a lock, and the answer is 1 or 0. */
#include <poll.h>
#include <sys/socket.h>

#include "replay.h"

enum { HELD_STEPS = 100000 };

static uint32_t position, parked_count;
static struct session **parked;
static clockid_t server_clock;
static bool released; /* a transaction has ended, so a parked connection may have its lock now */

/* The reply is still taken the moment it comes, so the question adds nothing to the statement's time. */
static bool waits_for_lock(struct session *session, enum progress *progress) {
    printf("stalled %" PRIu32 "\n", session->thread);
    struct pollfd sources[] = {{.fd = 0, .events = POLLIN}, {.fd = session->fd, .events = POLLIN}};
    while (*progress != FINISHED && poll(sources, 2, -1) > 0 && !sources[0].revents)
        *progress = session_receive(session, MSG_DONTWAIT);
    return read_number() && *progress == SILENT;
}

/* Asking costs the server time, so it is asked only when it is idle, or after a long silence. */
static bool answered(struct session *session) {
    int64_t cpu = -1, ask_at = 0, since = 0;
    for (enum progress progress; (progress = session_receive(session, 0)) != FINISHED;) {
        if (progress != SILENT || replay.open == 1) continue;
        int64_t time = now(), before = cpu;
        cpu = clock_ns(server_clock);
        since = since ? since : time;
        bool idle = before >= 0 && cpu - before < MILLISECOND;
        if (time < ask_at || !(idle || time - since > SECOND)) continue;
        if (waits_for_lock(session, &progress)) return false;
        if (progress == FINISHED) break;
        ask_at = 2 * now() - since;
    }
    return true;
}

/* Run a connection's steps up to the position, and return whether it got there. */
static bool catch_up(struct session *session) {
    for (;;) {
        bool was_in_transaction = session->in_transaction;
        if (session->phase != RESTING && !answered(session)) return false;
        uint32_t next = replay.steps[session->step].next;
        released |= (was_in_transaction && !session->in_transaction) || next == NO_STEP;
        if (next > position) break;
        session_start(next);
    }
    session->parked = false;
    if (replay.steps[session->step].next == NO_STEP) session_close(session, true);
    return true;
}

static void retry_parked(const struct session *needed) {
    do {
        bool all = released;
        released = false;
        uint32_t still = 0;
        for (uint32_t at = 0; at < parked_count; at++) {
            struct session *session = parked[at];
            bool hopeful = all || session == needed || poll(&(struct pollfd){session->fd, POLLIN, 0}, 1, 0) > 0;
            if (!hopeful || !catch_up(session)) parked[still++] = session;
        }
        parked_count = still;
        needed = NULL;
    } while (released && parked_count);
}

static void play_step(void) {
    struct session *session = replay.sessions[replay.steps[position].connection];
    bool is_parked = session && session->parked;
    released = false;
    if (!is_parked && !catch_up(session = session_start(position))) {
        session->parked = true;
        parked[parked_count++] = session;
    } else if (parked_count) {
        retry_parked(is_parked ? session : NULL);
    }
}

void play_in_order(int server_pid) {
    if (clock_getcpuclockid(server_pid, &server_clock)) die("the server is gone");
    parked = allocate(replay.count, sizeof *parked);
    puts("ready");
    uint32_t release_at = HELD_STEPS;
    for (int64_t until, length; scanf("%" SCNd64 " %" SCNd64, &until, &length) == 2;) {
        for (int64_t deadline = now() + length; position < until && now() < deadline; position++) play_step();
        while (position == replay.count && parked_count) {
            released = true;
            retry_parked(NULL);
        }
        if (position >= release_at) {
            release_pages();
            release_at = position + HELD_STEPS;
        }
        printf("done %" PRIu32 "\n", position);
    }
}
