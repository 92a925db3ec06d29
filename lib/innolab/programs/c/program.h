/* The workload's scripts, as native.py encodes them, and the packets that they turn into. */
#pragma once
#include "common.h"

struct text { size_t size; char *bytes; };

/* Where one connection is in its transaction. */
struct cursor {
    uint64_t random, random_at_start;
    int script, step;
    int64_t pause_ns; /* set when program_next() reaches a \sleep */
    int fetches;      /* how many values the statement in flight takes from its reply */
    int64_t *variables;
    struct text *literals; /* of the variables that were drawn or fetched */
    char **fetched;        /* the memory behind those that were fetched */
    uint32_t *statement_ids;
    bool *bound; /* the server knows this statement's parameter types */
};

struct program {
    int variables, scripts, prepared;
    size_t longest_packet;
    struct text *to_prepare;
};

enum { CLIENT_ID, SERIAL }; /* the first two variables */
enum { PAUSE = 1 }; /* no packet is so short */
enum { COM_QUERY = 0x03, COM_STMT_PREPARE = 0x16, COM_STMT_EXECUTE = 0x17 };

struct program program_read(void);
void program_choose(struct cursor *cursor);
void program_retry(struct cursor *cursor);
/* Writes the next statement's packet and returns its size; or PAUSE at a \sleep; or 0 at the end of the transaction. */
size_t program_next(struct cursor *cursor, uint8_t *packet);
/* Sets the variables of a \gset from its statement's whole reply. Returns 0, or the code of an error. */
int program_fetch(struct cursor *cursor, const uint8_t *reply, size_t size);
size_t command_packet(uint8_t *packet, uint8_t command, struct text text);
