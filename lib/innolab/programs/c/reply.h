/* Finds the end of a MySQL reply in a byte stream, in constant memory however large the rows are. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum reply_result { REPLY_MORE, REPLY_OK, REPLY_ERROR, REPLY_GARBAGE };

struct reply {
    enum { EXPECT_RESULT, EXPECT_COLUMNS, EXPECT_ROWS, EXPECT_PREPARED, EXPECT_DEFINITIONS } expect;
    uint8_t header[4], header_size, sequence;
    uint8_t head[24], head_size; /* the start of a payload, which is all that tells packets apart */
    bool continued;              /* a payload of 16 MB or more goes on in the next packet */
    uint32_t left;               /* payload bytes still to come in this packet */
    uint32_t definitions;        /* column and parameter packets still to come, with their EOFs */
    uint32_t statement_id;       /* set by the reply to COM_STMT_PREPARE */
    uint16_t error_code;         /* set with REPLY_ERROR */
    /* If set after reply_begin(), it is shown each piece of each payload, before `expect` moves on. */
    void (*watch)(struct reply *reply, const uint8_t *piece, size_t size, bool is_last);
};

void reply_begin(struct reply *reply, bool to_prepare);
enum reply_result reply_feed(struct reply *reply, const uint8_t *data, size_t size);
