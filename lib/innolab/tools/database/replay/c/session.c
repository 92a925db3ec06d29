#include "session.h"

#include <errno.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

struct replay replay;

enum { COM_QUIT = 1, COM_QUERY = 3, OK_PACKET = 0, SWITCH_PACKET = 0xfe, EOF_PACKET = 0xfe, ERROR_PACKET = 0xff };
enum { IN_TRANSACTION = 1, AUTOCOMMIT = 2, FULL_PACKET = 0xffffff, MYSQL_8_COLLATION = 255 };
enum { TOO_LONG = 1153, DENIED = 1227, LOST = 2013, STOPPED = UINT16_MAX };
/* Protocol 4.1 with a database, transactions, several results and plugins; but no local files. */
enum { CAPABILITIES = 0x1 | 0x4 | 0x8 | 0x200 | 0x2000 | 0x8000 | 0x20000 | 0x80000 };

static uint32_t u16(const uint8_t *at) { return at[0] | (uint32_t)at[1] << 8; }

static uint64_t length_encoded(const uint8_t **at) {
    uint8_t first = *(*at)++;
    size_t size = first == 0xfc ? 2 : first == 0xfd ? 3 : first == 0xfe ? 8 : 0;
    uint64_t value = size ? 0 : first;
    for (size_t byte = 0; byte < size; byte++) value |= (uint64_t) * (*at)++ << 8 * byte;
    return value;
}

/* Room for a payload, with the four bytes of a header before it. */
static uint8_t *payload_of(size_t size) {
    static uint8_t *buffer;
    static size_t room;
    if (size + 4 > room) {
        free(buffer);
        buffer = allocate(room = 2 * size + 4096, 1);
    }
    return buffer + 4;
}

/* Returns the sequence number of the reply. A connection that was lost shows when that reply is read. */
static uint8_t send_payload(const struct session *session, uint8_t *payload, size_t size, uint8_t sequence) {
    for (size_t part = FULL_PACKET; part == FULL_PACKET; payload += part, size -= part) {
        part = size < FULL_PACKET ? size : FULL_PACKET;
        memcpy(payload - 4, (uint8_t[]){(uint8_t)part, (uint8_t)(part >> 8), (uint8_t)(part >> 16), sequence++}, 4);
        for (size_t done = 0; done < part + 4;) {
            ssize_t sent = send(session->fd, payload - 4 + done, part + 4 - done, MSG_NOSIGNAL);
            if (sent < 0 && errno != EINTR) return sequence;
            if (sent > 0) done += (size_t)sent;
        }
    }
    return sequence;
}

/* Whether this is the first time that the statement has this to tell. A collision only lets it tell that again. */
static bool is_news(const struct session *session, const char *kind, uint32_t what) {
    static uint64_t told[1 << 16];
    uint64_t key = ((uint64_t)tape.steps[session->step].statement << 40 | (uint64_t)*kind << 32 | what);
    uint64_t *place = told + (key * 0x9e3779b97f4a7c15 >> 48), before = *place;
    return replay.checking && (*place = key) != before;
}

/* The text is raw, so checking.py has to filter it. */
static void report(const struct session *session, const char *kind, uint32_t code, const uint8_t *text, size_t size) {
    if (!is_news(session, kind, code)) return;
    printf("%s %" PRIu32 " %" PRIu32 " ", kind, session->step, code);
    for (size_t at = 0; at < size; at++) printf("%02x", text[at]);
    putchar('\n');
}

/* What a client makes of a column's type: a number, a time, or text. */
static char family(uint8_t type) {
    if (type == 7 || (type >= 10 && type <= 12) || type == 14) return 'd';
    return (type <= 13 && type != 6) || type == 246 ? 'n' : 't';
}

/* The definition has six names, of which the last two are the column's in the result and in its table. */
static void note_column(struct session *session, struct outcome *outcome) {
    const uint8_t *at = session->payload, *end = at + session->payload_size, *name = at, *own = at;
    size_t size = 0, own_size = 0;
    for (int field = 0; field < 6; field++) {
        name = own, size = own_size;
        own_size = length_encoded(&at);
        own = at;
        if ((at += own_size) + 8 > end) die("the server's description of a column is not understood");
    }
    uint8_t text[sizeof session->payload] = {(uint8_t)family(at[7]), size == own_size && !memcmp(name, own, size)};
    memcpy(text + 2, name, size);
    outcome->names = digest_of(outcome->names + text[0], name, size);
    digest_add_column(&session->digest);
    report(session, "column", outcome->columns, text, 2 + size);
    outcome->columns = session->digest.count;
}

static void note_warning(const struct session *session) {
    const uint8_t *at = session->payload;
    at += 1 + *at; /* its level */
    uint32_t code = 0;
    for (int digits = *at++; digits-- > 0;) code = 10 * code + (uint32_t)(*at++ - '0');
    length_encoded(&at);
    report(session, "warning", code, at, session->payload_size - (size_t)(at - session->payload));
}

static void note_end(struct session *session, struct outcome *outcome, uint32_t status, uint32_t warnings) {
    session->in_transaction = status & IN_TRANSACTION;
    session->autocommits = status & AUTOCOMMIT;
    outcome->warnings = warnings < UINT8_MAX ? (uint8_t)warnings : UINT8_MAX;
}

static void note_ok(struct session *session, struct outcome *outcome) {
    const uint8_t *at = session->payload + 1;
    outcome->matched = outcome->changed = (uint32_t)length_encoded(&at);
    outcome->insert_id = length_encoded(&at);
    note_end(session, outcome, u16(at), u16(at + 2));
    static const char words[] = "Rows matched: ";
    const char *matched = memmem(session->payload, session->payload_size, words, sizeof words - 1);
    if (matched) outcome->matched = (uint32_t)strtoul(matched + sizeof words - 1, NULL, 10);
}

static void note_row(struct session *session, struct outcome *outcome) {
    uint32_t digest = digest_take_row(&session->digest);
    /* INSERT … RETURNING sends no id of its own, and an ORM asks for the id in the first column. */
    if (!outcome->rows++ && session->payload[0] < 20) {
        char digits[20] = "";
        outcome->insert_id = strtoull(memcpy(digits, session->payload + 1, session->payload[0]), NULL, 10);
    }
    outcome->sum += digest;
    outcome->chain = outcome->chain * 0x9e3779b1 + digest;
}

static void watch(struct reply *reply, const uint8_t *piece, size_t size, bool is_last) {
    struct session *session = (struct session *)reply;
    size_t room = sizeof session->payload - 1 - session->payload_size, kept = size < room ? size : room;
    memcpy(session->payload + session->payload_size, piece, kept);
    session->payload[session->payload_size += kept] = 0;
    bool digests = replay.checking && session->phase == RUNNING;
    if (digests && reply->expect == EXPECT_ROWS) digest_feed(&session->digest, piece, size);
    if (!is_last) return;

    struct outcome *outcome = tape.outcomes + session->step;
    const uint8_t *payload = session->payload;
    bool is_end = payload[0] == EOF_PACKET && session->payload_size < 9;
    if (session->phase == ASKING_WARNINGS) {
        if (reply->expect == EXPECT_ROWS && !is_end && payload[0] != ERROR_PACKET) note_warning(session);
    } else if (payload[0] == ERROR_PACKET) {
        if (session->payload_size >= 9) report(session, "error", u16(payload + 1), payload + 9, session->payload_size - 9);
    } else if (reply->expect == EXPECT_RESULT && payload[0] == OK_PACKET) {
        note_ok(session, outcome);
    } else if (reply->expect == EXPECT_RESULT) {
        session->digest.first = session->digest.count;
    } else if (reply->expect == EXPECT_COLUMNS) {
        if (digests && !is_end) note_column(session, outcome);
    } else {
        if (is_end) note_end(session, outcome, u16(payload + 3), u16(payload + 1));
        else note_row(session, outcome);
    }
    session->payload_size = 0;
    digest_next_packet(&session->digest);
}

static void send_query(struct session *session, int phase, uint8_t *payload, size_t size) {
    payload[0] = COM_QUERY;
    session->phase = phase;
    reply_begin(&session->reply, false);
    session->reply.watch = phase == SETTING ? NULL : watch;
    session->sent = now();
    session->reply.sequence = send_payload(session, payload, 1 + size, 0);
}

static void send_statement(struct session *session) {
    const struct step *step = tape.steps + session->step;
    uint8_t *payload = payload_of(step->size + 32);
    session->digest.first = session->digest.count = 0;
    session->is_spared = step->flags & SPARE && session->autocommits && !session->in_transaction;
    if (step->flags & ENDLESS || session->is_spared)
        return send_query(session, RUNNING, payload, (size_t)sprintf((char *)payload + 1, "DO 0"));
    size_t size = replay.checking ? (size_t)sprintf((char *)payload + 1, "/*step %" PRIu32 "*/ ", session->step) : 0;
    if (pread(tape.text, payload + 1 + size, step->size, (off_t)step->text_at) != (ssize_t)step->size)
        die("cannot read the prepared log");
    send_query(session, RUNNING, payload, size + step->size);
}

/* What the log says of the session goes first, in a statement of its own that is not timed. */
static void send_step(struct session *session) {
    const struct step *step = tape.steps + session->step;
    uint8_t *payload = payload_of(1 + USE_SIZE);
    char *text = (char *)payload + 1;
    uint32_t database = step->flags >> USE_SHIFT;
    if (database && database != session->database) {
        if (pread(tape.text, text, USE_SIZE, (off_t)(database - 1) * USE_SIZE) != USE_SIZE) die("cannot read the prepared log");
        return send_query(session, MOVING, payload, strnlen(text, USE_SIZE));
    }
    int size = sprintf(text, "SET "), empty = size;
    if (step->timestamp != session->timestamp && !(step->flags & LOOKS_BACK))
        size += sprintf(text + size, "timestamp=%" PRIu32 ",", session->timestamp = step->timestamp);
    if (step->insert_id) size += sprintf(text + size, "insert_id=%" PRIu64 ",", step->insert_id);
    if (step->flags & NO_AUTOCOMMIT) size += sprintf(text + size, "autocommit=0,");
    if (size == empty) send_statement(session);
    else send_query(session, SETTING, payload, (size_t)size - 1);
}

/* The sandbox's account has no password, so each answer to a challenge is empty. */
static void log_in(struct session *session, const uint8_t *packet, size_t size) {
    const uint8_t *payload = packet + 4;
    if (size < 5 || size != 4 + u16(packet)) die("the server's greeting is not understood");
    if (*payload == ERROR_PACKET) die("the server refused a connection with error %d", u16(payload + 1));
    uint8_t *answer = payload_of(256);
    if (session->phase == GREETING) {
        memcpy(&session->thread, payload + strnlen((const char *)payload, size - 4) + 1, 4);
        memset(answer, 0, 32);
        memcpy(answer, (uint32_t[]){CAPABILITIES, 1 << 30, (uint32_t)replay.collation}, 12);
        const char *plugin = replay.collation == MYSQL_8_COLLATION ? "caching_sha2_password" : "mysql_native_password";
        int names = sprintf((char *)answer + 32, "%.64s%c%c%.64s%c%s", replay.user, 0, 0, replay.database, 0, plugin);
        session->phase = LOGGING_IN;
        send_payload(session, answer, 32 + (size_t)names + 1, 1);
    } else if (*payload == SWITCH_PACKET) {
        send_payload(session, answer, 0, packet[3] + 1);
    } else if (*payload == OK_PACKET) {
        send_step(session);
    }
}

static void connect_to_server(struct session *session) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    strncpy(address.sun_path, replay.socket, sizeof address.sun_path - 1);
    session->fd = socket(AF_UNIX, SOCK_STREAM, 0);
    if (connect(session->fd, (struct sockaddr *)&address, sizeof address))
        die("no connection to the server (%s)", strerror(errno));
    setsockopt(session->fd, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){.tv_usec = 4000}, sizeof(struct timeval));
    session->phase = GREETING;
    session->timestamp = session->database = 0;
}

struct session *session_start(struct session **place, uint32_t step) {
    if (!*place) {
        *place = allocate(1, sizeof **place);
        (*place)->place = place;
        (*place)->fd = -1;
        replay.open++;
    }
    struct session *session = *place;
    session->step = step;
    session->was_in_transaction = session->in_transaction;
    session->is_spared = false;
    session->is_new = session->fd < 0;
    if (session->is_new) connect_to_server(session);
    else send_step(session);
    return session;
}

static enum progress finish(struct session *session, uint16_t error) {
    struct outcome *outcome = tape.outcomes + session->step;
    if (session->phase != ASKING_WARNINGS) {
        session->answered = now();
        outcome->ms = (float)(session->answered - session->sent) / MILLISECOND;
        outcome->error = tape.steps[session->step].flags & ENDLESS ? STOPPED : session->is_spared ? NOT_SENT : error;
        static uint64_t sums_written;
        outcome->sums_at = sums_written;
        if (outcome->columns) sums_written += fwrite(session->digest.sums, 4, outcome->columns, tape.sums);
        outcome->state = session->parked ? WAITED : RAN;
        uint32_t next = tape.steps[session->step].next;
        bool looked_at = next != NO_STEP && tape.steps[next].flags & LOOKS_BACK;
        if (replay.checking && outcome->warnings && !error && !looked_at) {
            uint8_t *payload = payload_of(32);
            send_query(session, ASKING_WARNINGS, payload, (size_t)sprintf((char *)payload + 1, "SHOW WARNINGS"));
            return UNDER_WAY;
        }
    }
    session->phase = RESTING;
    return FINISHED;
}

/* A statement can end its own connection. The next one then opens another, or finds the server gone. */
static enum progress cut_off(struct session *session, uint16_t error) {
    close(session->fd);
    session->fd = -1;
    session->in_transaction = session->autocommits = false;
    return finish(session, error);
}

enum progress session_receive(struct session *session, int flags) {
    static uint8_t buffer[1 << 16];
    ssize_t size = recv(session->fd, buffer, sizeof buffer, flags);
    if (size < 0 && (errno == EAGAIN || errno == EINTR)) return SILENT;
    if (size <= 0) return cut_off(session, LOST);
    if (session->phase < SETTING) {
        log_in(session, buffer, (size_t)size);
        return UNDER_WAY;
    }
    /* A server that finds a statement too long answers before all of it is sent, with another sequence number. */
    if (!session->reply.header_size && size > 4 && buffer[4] == ERROR_PACKET) session->reply.sequence = buffer[3];
    enum reply_result result = reply_feed(&session->reply, buffer, (size_t)size);
    if (result == REPLY_GARBAGE) die("the server sent something that is no reply to the statement");
    if (result == REPLY_MORE) return UNDER_WAY;
    uint16_t error = result == REPLY_ERROR ? session->reply.error_code : 0;
    if (error == TOO_LONG) return cut_off(session, error);
    if (session->phase == MOVING && !error) {
        session->database = tape.steps[session->step].flags >> USE_SHIFT;
        send_step(session);
        return UNDER_WAY;
    }
    if (session->phase != SETTING) return finish(session, error);
    if (error == DENIED) die("the server does not let a session set its time; take secure_timestamp out of the option file");
    send_statement(session);
    return UNDER_WAY;
}

void session_close(struct session *session, bool wait) {
    uint8_t *payload = payload_of(1);
    *payload = COM_QUIT;
    send_payload(session, payload, 1, 0);
    while (wait && recv(session->fd, payload, 1, 0) < 0 && errno == EAGAIN) continue;
    close(session->fd);
    *session->place = NULL;
    replay.open--;
    free(session->digest.sums);
    free(session->digest.row);
    free(session);
}
