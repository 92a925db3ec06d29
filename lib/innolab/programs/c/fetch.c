#include "fetch.h"

enum { NO_ROW = 1329, SEVERAL_ROWS = 1172, OTHER_COLUMNS = 1222, TOO_LONG = 1406 };

static size_t payload_size(const uint8_t *packet) { return packet[0] | (size_t)packet[1] << 8 | (size_t)packet[2] << 16; }

static const uint8_t *after(const uint8_t *packet) { return packet + 4 + payload_size(packet); }

static bool is_eof(const uint8_t *packet) { return packet[4] == 0xfe && payload_size(packet) < 9; }

static uint64_t take_number(struct row *row) {
    if (row->at >= row->end) die("the server sent a row that is too short");
    uint64_t number = *row->at++;
    int bytes = number == 0xfc ? 2 : number == 0xfd ? 3 : number == 0xfe ? 8 : 0;
    if (bytes) number = 0;
    for (int i = 0; i < bytes && row->at < row->end; i++) number |= (uint64_t)*row->at++ << 8 * i;
    return number;
}

int fetch_row(struct row *row, const uint8_t *reply, size_t size, int columns) {
    if (size > FETCH_REPLY_SIZE) return TOO_LONG;
    *row = (struct row){NULL, reply + 4, after(reply)};
    uint64_t found = take_number(row);
    if (!found) { /* an OK packet: the rows affected, and then the id */
        take_number(row);
        return columns == 1 ? 0 : OTHER_COLUMNS;
    }
    if (found != (uint64_t)columns) return OTHER_COLUMNS;
    const uint8_t *packet = row->definition = after(reply);
    for (int i = 0; i <= columns; i++) packet = after(packet); /* the definitions, and their EOF */
    if (is_eof(packet)) return NO_ROW;
    row->at = packet + 4;
    row->end = after(packet);
    return is_eof(row->end) ? 0 : SEVERAL_ROWS;
}

size_t fetch_literal(struct row *row, char *literal) {
    if (!row->definition) return (size_t)sprintf(literal, "%" PRIu64, take_number(row));
    row->definition = after(row->definition);
    uint8_t type = row->definition[-6];
    bool numeric = type <= 5 || type == 8 || type == 9 || type == 246; /* the integers, floats and decimals */
    if (row->at < row->end && *row->at == 0xfb) return row->at++, (size_t)sprintf(literal, "NULL");
    uint64_t size = take_number(row);
    char *to = literal;
    if (!numeric) *to++ = '\'';
    for (; size-- && row->at < row->end; *to++ = (char)*row->at++)
        if (*row->at == '\'' || *row->at == '\\') *to++ = (char)*row->at;
    if (!numeric) *to++ = '\'';
    *to = 0;
    return (size_t)(to - literal);
}
