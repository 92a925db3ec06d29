/* The connections that wait for a time, as a binary heap with the earliest on top. */
#pragma once
#include "common.h"

struct timers {
    int count;
    struct timer { int64_t due; int connection; } *heap; /* with room for every connection */
};

static inline void timers_add(struct timers *timers, int64_t due, int connection) {
    int at = timers->count++;
    for (; at && timers->heap[(at - 1) / 2].due > due; at = (at - 1) / 2) timers->heap[at] = timers->heap[(at - 1) / 2];
    timers->heap[at] = (struct timer){due, connection};
}

static inline int timers_take(struct timers *timers) {
    struct timer *heap = timers->heap, first = heap[0], last = heap[--timers->count];
    int at = 0;
    for (int child; (child = 2 * at + 1) < timers->count; at = child) {
        if (child + 1 < timers->count && heap[child + 1].due < heap[child].due) child++;
        if (heap[child].due >= last.due) break;
        heap[at] = heap[child];
    }
    heap[at] = last;
    return first.connection;
}
