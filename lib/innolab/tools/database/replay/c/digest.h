/* Digests of a result in the text protocol, for each row and for each column. A row may come in any number of pieces. */
#pragma once
#include "common.h"

enum { MOST_COLUMNS = 4096 }; /* as many as one result can have */

struct digest {
    uint32_t first, count; /* the columns of a CALL's results are numbered through, and this result's begin at `first` */
    uint32_t *sums, *row;  /* for each column: of all rows so far, and of the row that is coming in */
    uint32_t column, length_left;
    uint64_t value, left, scale;
};

void digest_add_column(struct digest *digest);
void digest_feed(struct digest *digest, const uint8_t *piece, size_t size);
/* Add the row that was fed to the sums, and return its own digest. */
uint32_t digest_take_row(struct digest *digest);
/* Forget what was fed, which may have been another packet than a row. */
void digest_next_packet(struct digest *digest);
uint32_t digest_of(uint32_t seed, const uint8_t *bytes, size_t size);
