/* Whether replies come so briskly that one may wait for the next.
 *
 * That costs it one gap between replies, which is a small part of a statement's time only if the gaps are short and
 * many connections take turns. One quick connection among slow ones would wait for a reply that is not coming.
 *
 * The bound on the gaps is so wide that a server which misses it would gain nothing from pairs. A narrow one would give
 * the faster of two compared servers a cheaper client. */
#pragma once
#include "common.h"

enum { ROUND_REPLIES = 64, BRISK_CONNECTIONS = 8, BRISK_ROUND_NS = ROUND_REPLIES * 2000000 };

struct traffic {
    int64_t round_began, brisk_until;
    int replies, connections; /* in this round */
};

static inline void traffic_note(struct traffic *traffic, int64_t previous_reply_on_its_connection, int64_t time) {
    traffic->connections += previous_reply_on_its_connection <= traffic->round_began;
    if (++traffic->replies < ROUND_REPLIES) return;
    bool brisk = traffic->connections >= BRISK_CONNECTIONS && time - traffic->round_began < BRISK_ROUND_NS;
    *traffic = (struct traffic){.round_began = time, .brisk_until = brisk ? time + BRISK_ROUND_NS : 0};
}
