/* Seeded properties of the native driver's reply parser. test_reply_parser.py builds this with the sanitizers. */
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "reply.h"

enum { FULL = 0xffffff, MOST = 40 << 20 };
static uint8_t *stream, *payload, sequence;
static size_t size;

static size_t below(size_t n) { return (size_t)random() % n; }

static void packet(size_t length) {
    for (size_t at = 0, part = FULL; part == FULL; at += part) {
        part = length - at < FULL ? length - at : FULL;
        memcpy(stream + size, (uint8_t[]){(uint8_t)part, (uint8_t)(part >> 8), (uint8_t)(part >> 16), sequence++}, 4);
        memcpy(stream + size + 4, payload + at, part);
        size += 4 + part;
    }
}

static void noise(size_t length) {
    for (size_t i = 0; i < length; i++) payload[i] = (uint8_t)(below(3) ? 0xfb + below(5) : below(256));
}

static void eof(bool more) { memcpy(payload, (uint8_t[]){0xfe, 0, 0, (uint8_t)(more ? 0x0a : 0x02), 0}, 5), packet(5); }

static void definitions(size_t count) {
    for (size_t i = 0; i < count; i++) noise(40), payload[0] = 3, packet(20 + below(20));
    if (count) eof(false);
}

static void ok(bool more) {
    size_t at = 1;
    noise(40), payload[0] = 0;
    for (int field = 0; field < 2; field++) {
        size_t kind = below(4);
        payload[at] = (uint8_t[]){(uint8_t)below(251), 0xfc, 0xfd, 0xfe}[kind];
        at += (size_t[]){1, 3, 4, 9}[kind];
    }
    payload[at] = more ? 0x0a : 0x02;
    packet(at + 4 + below(10));
}

/* Fills `stream` with a valid reply, and returns its error code or 0. */
static unsigned generate(size_t huge_row) {
    size = 0, sequence = 1;
    for (size_t results = 1 + below(3); results--;) {
        if (!huge_row && below(3) == 0) { ok(results); continue; }
        size_t columns = below(20) ? 1 + below(4) : 251 + below(60);
        memcpy(payload, (uint8_t[]){(uint8_t)(columns < 251 ? columns : 0xfc), (uint8_t)columns, (uint8_t)(columns >> 8)}, 3);
        packet(columns < 251 ? 1 : 3);
        definitions(columns);
        for (size_t rows = below(5); rows--;) noise(40), payload[0] = (uint8_t)below(0xfe), packet(1 + below(39));
        if (huge_row) { /* it starts like an EOF, and its continuation looks like an error */
            payload[0] = 0xfe, payload[FULL] = 0xff;
            packet(huge_row);
            huge_row = 0;
        }
        if (below(6) == 0) {
            unsigned code = 1000 + (unsigned)below(4000);
            memcpy(payload, (uint8_t[]){0xff, (uint8_t)code, (uint8_t)(code >> 8)}, 3), packet(30);
            return code;
        }
        eof(results);
    }
    return 0;
}

/* Each piece is a heap block of exactly its size, so that AddressSanitizer sees any read past it. */
static enum reply_result feed(struct reply *reply, size_t from, size_t to) {
    uint8_t *piece = memcpy(malloc(to - from), stream + from, to - from);
    enum reply_result result = reply_feed(reply, piece, to - from);
    free(piece);
    return result;
}

static struct reply in_pieces(bool to_prepare, size_t first, size_t longest, unsigned code) {
    struct reply reply;
    reply_begin(&reply, to_prepare);
    for (size_t from = 0, to = first; from < size; from = to, to += 1 + below(longest)) {
        if (to > size) to = size;
        assert(feed(&reply, from, to) == (to < size ? REPLY_MORE : code ? REPLY_ERROR : REPLY_OK));
    }
    assert(reply.error_code == code);
    return reply;
}

int main(int count, char **arguments) {
    assert(count == 2);
    srandom((unsigned)atoi(arguments[1]));
    stream = malloc(MOST), payload = calloc(MOST, 1);
    struct reply reply;
    int rejected = 0;
    for (int round = 0; round < 200; round++) {
        unsigned code = generate(0);
        for (size_t cut = 1; cut <= size; cut += size < 1000 ? 1 : 37) in_pieces(false, cut, MOST, code);
        in_pieces(false, 1, 1, code);

        reply_begin(&reply, false); /* a byte after the end */
        assert(feed(&reply, 0, size + 1) == REPLY_GARBAGE);
        stream[3]++, reply_begin(&reply, false); /* a packet out of sequence */
        assert(feed(&reply, 0, size) == REPLY_GARBAGE);
        stream[3]--;
        for (int damage = 0; damage < 50; damage++) { /* more and more garbage: any answer will do, but no bad access */
            stream[below(size)] = (uint8_t)below(256);
            reply_begin(&reply, below(4) == 0);
            rejected += feed(&reply, 0, size) == REPLY_GARBAGE;
        }

        size_t columns = below(4), parameters = below(4);
        size = 0, sequence = 1;
        memcpy(payload, (uint8_t[]){0, (uint8_t)round, 1, 2, 3, (uint8_t)columns, 0, (uint8_t)parameters, 0, 0, 0, 0}, 12);
        packet(12), definitions(parameters), definitions(columns);
        assert(in_pieces(true, 1 + below(size), 9, 0).statement_id == 0x03020100u + (unsigned)round);
    }
    assert(rejected > 1000);
    size_t huge[] = {FULL - 1, FULL, FULL + 1, FULL + 5, 2 * (size_t)FULL};
    for (size_t i = 0; i < sizeof huge / sizeof *huge; i++) in_pieces(false, 1, 1 << 20, generate(huge[i]));
    free(stream), free(payload);
    puts("all properties hold");
}
