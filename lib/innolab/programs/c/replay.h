/* The replay of a query log. database/replay/tape.py writes the steps, and player.py reads the outcomes. */
#pragma once
#include <time.h>

#include "common.h"
#include "replay_digest.h"
#include "reply.h"

#define NO_STEP UINT32_MAX
enum { MILLISECOND = 1000000, SECOND = 1000 * MILLISECOND };
enum {
    OPENS = 1,
    NO_AUTOCOMMIT = 2,
    LOOKS_BACK = 4, /* it asks what the statement before it did */
    ENDLESS = 128,  /* player.py has stopped this statement, so it fails and is not sent again */
};

struct step {
    uint64_t text_at, insert_id;
    int64_t due_ns;
    uint32_t size, connection, next, statement, timestamp, flags; /* `next` is on the same connection */
};

struct outcome {
    uint64_t insert_id, sums_at; /* where the digests of its columns begin in their file, counted in digests */
    float ms, ended_s;
    uint32_t rows, changed, matched, columns;
    uint32_t names, sum, chain; /* digests: of the columns' names, of the rows in any order, and of the rows in theirs */
    uint16_t error;
    uint8_t warnings;
    enum __attribute__((packed)) { NOT_RUN, RAN, WAITED } state;
};

extern struct replay {
    const char *socket, *user, *database;
    int collation, text;
    bool checking; /* digest the rows, number the statements for the server's own log, and print errors and warnings */
    uint32_t count, open;
    const struct step *steps;
    struct outcome *outcomes;
    FILE *sums;
    struct session **sessions; /* by connection, while they are open */
} replay;

struct session {
    struct reply reply; /* first, so that its watcher finds the session */
    enum { GREETING, LOGGING_IN, SETTING, RUNNING, ASKING_WARNINGS, RESTING } phase;
    int fd;
    uint32_t step, thread, timestamp;
    bool is_new, was_in_transaction, in_transaction, parked;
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

/* Send a step, on a connection that is opened first if need be. */
struct session *session_start(uint32_t step);
/* Take what the server has sent. It waits a few milliseconds at most, and not at all with MSG_DONTWAIT. */
enum progress { SILENT, UNDER_WAY, FINISHED } session_receive(struct session *session, int flags);
/* With `wait`, until the server has rolled back what was open and released its locks. */
void session_close(struct session *session, bool wait);

/* Those of the steps and outcomes. The files keep what they held. */
void release_pages(void);

void play_in_order(int server_pid);
void play_at_once(uint32_t most_open, bool paced);
