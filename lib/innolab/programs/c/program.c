#include "program.h"

#include <math.h>

#include "fetch.h"

/* The numbering matches native.py. */
enum { CONSTANT, VARIABLE, ADD, SUBTRACT, MULTIPLY, DIVIDE, MODULO, BIT_OR, RANDOM, ZIPFIAN };
enum { LITERAL, INTEGER, STRING, VALUE };
enum { SET, QUERY, EXECUTE, SLEEP, DRAW };

struct expression { int operation; int64_t value; struct expression *left, *right; };

/* A string variable holds only a seed, and its part the template, so a connection stores no text. */
struct part { int kind, variable; struct text text; };

struct step {
    int kind, variable; /* the variable that SET assigns, or that picks among EXECUTE's statements (else -1) */
    int64_t statement;  /* EXECUTE runs prepared statement number `statement` + that variable */
    struct expression *expression;
    int parts;
    struct part *part;
    int targets, *target; /* the variables that DRAW, or a QUERY with \gset, assigns */
    size_t rows;
    struct text *cell; /* DRAW's literals, row by row */
};

static struct script { int64_t weight; int steps; struct step *step; } *scripts;
static int64_t total_weight;
static size_t *longest_literal; /* of each variable */

static uint64_t next_random(uint64_t *state) { /* Vigna's splitmix64 */
    uint64_t z = *state += 0x9e3779b97f4a7c15;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
    z = (z ^ z >> 27) * 0x94d049bb133111eb;
    return z ^ z >> 31;
}

static double uniform(uint64_t *state) { return (double)(next_random(state) >> 11) * 0x1p-53; }

/* Rank k of n with probability proportional to k^-s, by rejection under the curve min(1, x^-s). */
static int64_t zipfian(uint64_t *state, double n, double s) {
    double area = s == 1 ? 1 + log(n) : (pow(n, 1 - s) - s) / (1 - s);
    for (;;) {
        double u = uniform(state) * area;
        if (u < 1) return 1;
        double x = s == 1 ? exp(u - 1) : pow(u * (1 - s) + s, 1 / (1 - s)), k = floor(x) + 1;
        if (k <= n && uniform(state) < pow(x / k, s)) return (int64_t)k;
    }
}

static int64_t evaluate(const struct expression *e, struct cursor *cursor) {
    if (e->operation == CONSTANT) return e->value;
    if (e->operation == VARIABLE) return cursor->variables[e->value];
    int64_t a = evaluate(e->left, cursor), b = evaluate(e->right, cursor);
    switch (e->operation) {
    case ADD: return (int64_t)((uint64_t)a + (uint64_t)b);
    case SUBTRACT: return (int64_t)((uint64_t)a - (uint64_t)b);
    case MULTIPLY: return (int64_t)((uint64_t)a * (uint64_t)b);
    case BIT_OR: return a | b;
    case DIVIDE:
    case MODULO:
        if (!b) die("a script divided by zero");
        return e->operation == DIVIDE ? a / b : a % b;
    }
    uint64_t span = (uint64_t)b - (uint64_t)a + 1;
    if (b < a || !span) die("a script drew from the range %" PRId64 " to %" PRId64, a, b);
    if (e->operation == RANDOM) return (int64_t)((uint64_t)a + next_random(&cursor->random) % span);
    return a - 1 + zipfian(&cursor->random, (double)span, (double)e->value / 1000);
}

static struct text read_text(void) {
    struct text text = {.size = (size_t)read_number()};
    text.bytes = allocate(text.size + 1, 1);
    if (getchar() != ' ' || fread(text.bytes, 1, text.size, stdin) != text.size) die("the program ended early");
    return text;
}

static struct expression *read_expression(void) {
    struct expression *e = allocate(1, sizeof *e);
    e->operation = (int)read_number();
    e->value = read_number();
    if (e->operation > VARIABLE) {
        e->left = read_expression();
        e->right = read_expression();
    }
    return e;
}

static void read_targets(struct step *step) {
    step->targets = (int)read_number();
    step->target = allocate((size_t)step->targets, sizeof *step->target);
    for (int i = 0; i < step->targets; i++) {
        step->target[i] = (int)read_number();
        longest_literal[step->target[i]] = step->kind == DRAW ? 0 : FETCH_LITERAL_SIZE;
    }
}

static void read_rows(struct step *step) {
    step->rows = (size_t)read_number();
    size_t cells = step->rows * (size_t)step->targets;
    step->cell = allocate(cells, sizeof *step->cell);
    for (size_t i = 0; i < cells; i++) {
        size_t *longest = longest_literal + step->target[i % (size_t)step->targets];
        step->cell[i] = read_text();
        if (step->cell[i].size > *longest) *longest = step->cell[i].size;
    }
}

/* Returns a bound on the size of the step's packet. */
static size_t read_step(struct step *step) {
    size_t size = 32;
    step->kind = (int)read_number();
    step->variable = (int)read_number();
    if (step->kind == SET || step->kind == SLEEP) {
        step->expression = read_expression();
        return size;
    }
    if (step->kind == DRAW) {
        read_targets(step);
        read_rows(step);
        return size;
    }
    step->statement = read_number();
    step->parts = (int)read_number();
    step->part = allocate((size_t)step->parts, sizeof *step->part);
    for (struct part *part = step->part; part < step->part + step->parts; part++) {
        part->kind = (int)read_number();
        part->variable = (int)read_number();
        part->text = read_text();
        size += 24 + (part->kind == VALUE ? longest_literal[part->variable] : part->text.size);
    }
    read_targets(step);
    return size;
}

struct program program_read(void) {
    struct program program = {.longest_packet = 32};
    program.variables = (int)read_number();
    longest_literal = allocate((size_t)program.variables, sizeof *longest_literal);
    program.prepared = (int)read_number();
    program.to_prepare = allocate((size_t)program.prepared, sizeof *program.to_prepare);
    for (int i = 0; i < program.prepared; i++) {
        program.to_prepare[i] = read_text();
        if (program.to_prepare[i].size + 5 > program.longest_packet) program.longest_packet = program.to_prepare[i].size + 5;
    }
    program.scripts = (int)read_number();
    scripts = allocate((size_t)program.scripts, sizeof *scripts);
    for (struct script *script = scripts; script < scripts + program.scripts; script++) {
        total_weight += script->weight = read_number();
        script->steps = (int)read_number();
        script->step = allocate((size_t)script->steps, sizeof *script->step);
        for (int i = 0; i < script->steps; i++) {
            size_t size = read_step(script->step + i);
            if (size > program.longest_packet) program.longest_packet = size;
        }
    }
    if (program.longest_packet >= 0xffffff) die("a statement is longer than 16 MB");
    return program;
}

void program_choose(struct cursor *cursor) {
    int64_t draw = (int64_t)(next_random(&cursor->random) % (uint64_t)total_weight);
    for (cursor->script = 0; draw >= scripts[cursor->script].weight; cursor->script++) draw -= scripts[cursor->script].weight;
    cursor->step = 0;
    cursor->random_at_start = cursor->random;
}

void program_retry(struct cursor *cursor) {
    cursor->step = 0;
    cursor->random = cursor->random_at_start;
}

static uint8_t *put(uint8_t *at, uint64_t value, int bytes) {
    for (; bytes--; value >>= 8) *at++ = (uint8_t)value;
    return at;
}

static uint8_t *put_decimal(uint8_t *at, int64_t value) {
    uint8_t digits[20];
    int count = 0;
    if (value < 0) *at++ = '-';
    for (uint64_t rest = value < 0 ? -(uint64_t)value : (uint64_t)value; rest || !count; rest /= 10) digits[count++] = (uint8_t)('0' + rest % 10);
    while (count) *at++ = digits[--count];
    return at;
}

static uint8_t *put_string(uint8_t *at, struct text template, uint64_t seed) {
    for (size_t i = 0; i < template.size; i++) {
        char c = template.bytes[i];
        *at++ = (uint8_t)(c == '#' ? '0' + (int)(next_random(&seed) % 10) : c == '@' ? 'a' + (int)(next_random(&seed) % 26) : c);
    }
    return at;
}

static uint8_t *put_query(uint8_t *at, const struct step *step, const struct cursor *cursor) {
    *at++ = COM_QUERY;
    for (const struct part *part = step->part; part < step->part + step->parts; part++) {
        if (part->kind == LITERAL || part->kind == VALUE) {
            struct text text = part->kind == VALUE ? cursor->literals[part->variable] : part->text;
            at = (uint8_t *)memcpy(at, text.bytes, text.size) + text.size;
        } else if (part->kind == INTEGER) {
            at = put_decimal(at, cursor->variables[part->variable]);
        } else {
            *at++ = '\'';
            at = put_string(at, part->text, (uint64_t)cursor->variables[part->variable]);
            *at++ = '\'';
        }
    }
    return at;
}

static uint8_t *put_execute(uint8_t *at, const struct step *step, struct cursor *cursor) {
    enum { TYPE_LONGLONG = 0x08, TYPE_STRING = 0xfe };
    int64_t statement = step->statement + (step->variable < 0 ? 0 : cursor->variables[step->variable]);
    *at++ = COM_STMT_EXECUTE;
    at = put(at, cursor->statement_ids[statement], 4);
    at = put(at, 0, 1); /* no server-side cursor */
    at = put(at, 1, 4); /* one iteration */
    if (!step->parts) return at;
    at = put(at, 0, (step->parts + 7) / 8); /* no NULLs */
    *at++ = !cursor->bound[statement];
    for (int i = 0; i < step->parts && !cursor->bound[statement]; i++) at = put(at, step->part[i].kind == STRING ? TYPE_STRING : TYPE_LONGLONG, 2);
    cursor->bound[statement] = true;
    for (const struct part *part = step->part; part < step->part + step->parts; part++) {
        uint64_t value = (uint64_t)cursor->variables[part->variable], size = part->text.size;
        if (part->kind == INTEGER) at = put(at, value, 8);
        else at = put_string(size < 251 ? put(at, size, 1) : put(at, size << 8 | 0xfd, 4), part->text, value);
    }
    return at;
}

static size_t with_header(uint8_t *packet, const uint8_t *end) {
    put(packet, (uint64_t)(end - packet - 4), 4); /* three bytes of length, then sequence number 0 */
    return (size_t)(end - packet);
}

size_t command_packet(uint8_t *packet, uint8_t command, struct text text) {
    packet[4] = command;
    memcpy(packet + 5, text.bytes, text.size);
    return with_header(packet, packet + 5 + text.size);
}

static void assign(struct cursor *cursor, int variable, struct text literal) {
    cursor->literals[variable] = literal;
    cursor->variables[variable] = strtoll(literal.bytes + (literal.bytes[0] == '\''), NULL, 10);
}

static void draw(const struct step *step, struct cursor *cursor) {
    const struct text *row = step->cell + next_random(&cursor->random) % step->rows * (size_t)step->targets;
    for (int i = 0; i < step->targets; i++) assign(cursor, step->target[i], row[i]);
}

int program_fetch(struct cursor *cursor, const uint8_t *reply, size_t size) {
    const struct step *step = scripts[cursor->script].step + cursor->step - 1;
    struct row row;
    int error = fetch_row(&row, reply, size, step->targets);
    for (int i = 0; !error && i < step->targets; i++) {
        char **memory = cursor->fetched + step->target[i];
        if (!*memory) *memory = allocate(FETCH_LITERAL_SIZE, 1);
        assign(cursor, step->target[i], (struct text){fetch_literal(&row, *memory), *memory});
    }
    return error;
}

size_t program_next(struct cursor *cursor, uint8_t *packet) {
    const struct script *script = scripts + cursor->script;
    while (cursor->step < script->steps) {
        const struct step *step = script->step + cursor->step++;
        cursor->fetches = step->targets;
        if (step->kind == SLEEP) {
            int64_t microseconds = evaluate(step->expression, cursor);
            if (microseconds <= 0) continue;
            cursor->pause_ns = microseconds < INT64_MAX / 4000 ? 1000 * microseconds : INT64_MAX / 4;
            return PAUSE;
        }
        if (step->kind == SET) cursor->variables[step->variable] = evaluate(step->expression, cursor);
        else if (step->kind == DRAW) draw(step, cursor);
        else return with_header(packet, step->kind == QUERY ? put_query(packet + 4, step, cursor) : put_execute(packet + 4, step, cursor));
    }
    return 0;
}
