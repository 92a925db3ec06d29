#include "digest.h"

enum { NULL_VALUE = 0xfb, TWO_BYTES = 0xfc, THREE_BYTES = 0xfd };

static uint64_t with_byte(uint64_t state, uint8_t byte) { return (state ^ byte) * 0x100000001b3 + 1; }

static uint32_t mixed(uint64_t state) { return (uint32_t)((state ^ state >> 29) * 0xbf58476d1ce4e5b9 >> 32); }

uint32_t digest_of(uint32_t seed, const uint8_t *bytes, size_t size) {
    uint64_t state = seed;
    for (size_t at = 0; at < size; at++) state = with_byte(state, bytes[at]);
    return mixed(state);
}

void digest_add_column(struct digest *digest) {
    if (digest->count == MOST_COLUMNS) return;
    size_t size = ++digest->count * sizeof(uint32_t);
    digest->sums = realloc(digest->sums, size);
    digest->row = realloc(digest->row, size);
    if (!digest->sums || !digest->row) die("out of memory");
    digest->sums[digest->count - 1] = digest->row[digest->count - 1] = 0;
}

/* Each value is its length, in one byte or in up to eight after a mark, and then its bytes. */
void digest_feed(struct digest *digest, const uint8_t *piece, size_t size) {
    for (const uint8_t *at = piece; at < piece + size; at++) {
        digest->value = with_byte(digest->value, *at);
        if (digest->length_left) {
            digest->left += *at * digest->scale;
            digest->scale <<= 8;
            digest->length_left--;
        } else if (digest->left) {
            digest->left--;
        } else if (*at > NULL_VALUE) {
            digest->length_left = *at == TWO_BYTES ? 2 : *at == THREE_BYTES ? 3 : 8;
            digest->scale = 1;
        } else if (*at < NULL_VALUE) {
            digest->left = *at;
        }
        if (digest->length_left || digest->left) continue;
        uint32_t column = digest->first + digest->column++;
        digest->row[column < digest->count ? column : digest->count - 1] += mixed(digest->value);
        digest->value = 0;
    }
}

uint32_t digest_take_row(struct digest *digest) {
    for (uint32_t column = 0; column < digest->count; column++) digest->sums[column] += digest->row[column];
    return digest_of(0, (const uint8_t *)digest->row, digest->count * sizeof(uint32_t));
}

void digest_next_packet(struct digest *digest) {
    if (digest->count) memset(digest->row, 0, digest->count * sizeof(uint32_t));
    *digest = (struct digest){.first = digest->first, .count = digest->count, .sums = digest->sums, .row = digest->row};
}
