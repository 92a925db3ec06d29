/* One connection of a replay: it logs in, sets the logged time, sends a statement, and writes down what came of it. */
#pragma once
#include <time.h>

#include "digest.h"
#include "reply.h"
#include "tape.h"

enum { MILLISECOND = 1000000, SECOND = 1000 * MILLISECOND };

extern struct replay {
    const char *socket, *user, *database;
    int collation;
    bool checking; /* digest the rows, number the statements for the server's own log, and print what Python must hear */
    uint32_t open;
} replay;

struct session {
    struct reply reply; /* first, so that its watcher finds the session */
    enum { GREETING, LOGGING_IN, SETTING, MOVING, RUNNING, ASKING_WARNINGS, RESTING } phase;
    struct session **place; /* where its player keeps it while it is open */
    int fd;
    uint32_t step, thread, timestamp, database;
    bool is_new, was_in_transaction, in_transaction, parked;
    bool autocommits, is_spared;
    int64_t sent, answered;
    struct digest digest;
    uint8_t payload[2048]; /* the beginning of the one that is coming in */
    size_t payload_size;
};

static inline int64_t clock_ns(clockid_t clock) {
    struct timespec time = {0};
    clock_gettime(clock, &time);
    return time.tv_sec * (int64_t)SECOND + time.tv_nsec;
}

static inline int64_t now(void) { return clock_ns(CLOCK_MONOTONIC); }

/* Send a step, on the connection that is kept in `place`. It is opened first if need be. */
struct session *session_start(struct session **place, uint32_t step);
/* Take what the server has sent. It waits a few milliseconds at most, and not at all with MSG_DONTWAIT. */
enum progress { SILENT, UNDER_WAY, FINISHED } session_receive(struct session *session, int flags);
/* With `wait`, until the server has rolled back what was open and released its locks. */
void session_close(struct session *session, bool wait);
