/* The files of a replay. tape.py writes the steps, and player.py reads the outcomes. */
#pragma once
#include "common.h"

#define NO_STEP UINT32_MAX
enum {
    OPENS = 1,
    NO_AUTOCOMMIT = 2,
    LOOKS_BACK = 4, /* it asks what the statement before it did */
    SPARE = 8,      /* sparing.py knows its answer, so outside a transaction it is not sent */
    ENDLESS = 128,  /* player.py has stopped this statement, so it fails and is not sent again */
    USE_SHIFT = 16, /* the bits from here on number its database, if it has to be in one of several */
    USE_SIZE = 512, /* the text begins with so many bytes for each of those numbers, which hold a USE and then NULs */
};

enum { NOT_SENT = UINT16_MAX - 1 }; /* the error of a step that was spared */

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

extern struct tape {
    uint32_t count;
    const struct step *steps;
    int text;
    struct outcome *outcomes;
    FILE *sums;
} tape;

void tape_open(const char *steps, const char *text, const char *outcomes, const char *sums);
/* Those of the steps and outcomes. The files keep what they held. */
void tape_release_pages(void);
