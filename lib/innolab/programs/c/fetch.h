/* Reads the one row of a reply, for \gset. reply.c has already found the reply to be well formed. */
#pragma once
#include "common.h"

enum { FETCH_REPLY_SIZE = 1 << 16, FETCH_LITERAL_SIZE = 2 * FETCH_REPLY_SIZE };

struct row {
    const uint8_t *definition; /* the packet that describes the next column, or NULL if the reply has only an insert's id */
    const uint8_t *at, *end;
};

/* Returns 0, or the code that the server would give a SELECT ... INTO with no row, several, or too long a one. */
int fetch_row(struct row *row, const uint8_t *reply, size_t size, int columns);
/* Writes the next value as an SQL literal, with a NUL after it, and returns its size. */
size_t fetch_literal(struct row *row, char *literal);
