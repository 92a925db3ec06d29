/* The connection comes from PyMySQL, which negotiates protocol 4.1 with EOF packets and no compression. */
#include "reply.h"

#include <string.h>

enum { OK_PACKET = 0x00, EOF_PACKET = 0xfe, ERROR_PACKET = 0xff, MORE_RESULTS = 0x08, FULL_PACKET = 0xffffff };

static uint32_t u16(const uint8_t *at) { return at[0] | (uint32_t)at[1] << 8; }

static size_t length_encoded_size(uint8_t first) { return first == 0xfc ? 3 : first == 0xfd ? 4 : first == 0xfe ? 9 : 1; }

static enum reply_result end_of_result(struct reply *reply, size_t status_at) {
    if (status_at + 2 > reply->head_size) return REPLY_GARBAGE;
    reply->expect = EXPECT_RESULT;
    return reply->head[status_at] & MORE_RESULTS ? REPLY_MORE : REPLY_OK;
}

static enum reply_result first_packet(struct reply *reply) {
    const uint8_t *head = reply->head;
    if (head[0] == OK_PACKET) {
        if (reply->head_size < 7) return REPLY_GARBAGE;
        size_t insert_id_at = 1 + length_encoded_size(head[1]);
        if (insert_id_at >= reply->head_size) return REPLY_GARBAGE;
        return end_of_result(reply, insert_id_at + length_encoded_size(head[insert_id_at]));
    }
    if (head[0] < 0xfb && reply->head_size == 1) reply->definitions = head[0] + 1u;
    else if (head[0] == 0xfc && reply->head_size == 3) reply->definitions = u16(head + 1) + 1;
    else return REPLY_GARBAGE; /* a request for a local file ends up here too */
    reply->expect = EXPECT_COLUMNS;
    return REPLY_MORE;
}

static enum reply_result packet(struct reply *reply) {
    const uint8_t *head = reply->head;
    if (!reply->head_size) return REPLY_GARBAGE;
    if (head[0] == ERROR_PACKET) {
        if (reply->head_size < 3) return REPLY_GARBAGE;
        reply->error_code = (uint16_t)u16(head + 1);
        return REPLY_ERROR;
    }
    bool eof = head[0] == EOF_PACKET && reply->head_size < 9; /* a longer one is a row with a huge first field */
    switch (reply->expect) {
    case EXPECT_RESULT: return first_packet(reply);
    case EXPECT_COLUMNS:
        if (eof != (--reply->definitions == 0)) return REPLY_GARBAGE;
        if (eof) reply->expect = EXPECT_ROWS;
        return REPLY_MORE;
    case EXPECT_ROWS: return eof ? end_of_result(reply, 3) : REPLY_MORE;
    case EXPECT_PREPARED:
        if (head[0] != OK_PACKET || reply->head_size < 9) return REPLY_GARBAGE;
        reply->statement_id = u16(head + 1) | u16(head + 3) << 16;
        reply->definitions = u16(head + 5) + (u16(head + 5) > 0) + u16(head + 7) + (u16(head + 7) > 0);
        reply->expect = EXPECT_DEFINITIONS;
        return reply->definitions ? REPLY_MORE : REPLY_OK;
    case EXPECT_DEFINITIONS: return --reply->definitions ? REPLY_MORE : eof ? REPLY_OK : REPLY_GARBAGE;
    }
    return REPLY_GARBAGE;
}

void reply_begin(struct reply *reply, bool to_prepare) {
    *reply = (struct reply){.expect = to_prepare ? EXPECT_PREPARED : EXPECT_RESULT, .sequence = 1};
}

enum reply_result reply_feed(struct reply *reply, const uint8_t *data, size_t size) {
    const uint8_t *end = data + size;
    while (data < end) {
        if (reply->header_size < 4) {
            while (reply->header_size < 4 && data < end) reply->header[reply->header_size++] = *data++;
            if (reply->header_size < 4) break;
            if (reply->header[3] != reply->sequence++) return REPLY_GARBAGE;
            reply->left = u16(reply->header) | (uint32_t)reply->header[2] << 16;
            reply->continued = reply->left == FULL_PACKET;
        }
        size_t taken = (size_t)(end - data) < reply->left ? (size_t)(end - data) : reply->left;
        size_t room = sizeof reply->head - reply->head_size, kept = taken < room ? taken : room;
        memcpy(reply->head + reply->head_size, data, kept);
        reply->head_size += (uint8_t)kept;
        reply->left -= (uint32_t)taken;
        if (reply->watch) reply->watch(reply, data, taken, !reply->left && !reply->continued);
        data += taken;
        if (reply->left) break;
        reply->header_size = 0;
        if (reply->continued) continue;
        enum reply_result result = packet(reply);
        reply->head_size = 0;
        if (result != REPLY_MORE) return data == end ? result : REPLY_GARBAGE;
    }
    return REPLY_MORE;
}
