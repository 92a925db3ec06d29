#include "disk_cache.h"

#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "disk_device.h"

enum { BLOCK = 4096, GROUP = REQUEST_BYTES / BLOCK, BATCH_BYTES = 1 << 20 };
/* Linux's defaults. Write-back begins at vm.dirty_background_ratio, which is 10%. Writers are slowed from halfway
 * between that and vm.dirty_ratio, which is 20%, so that the dirty share settles in the middle of what is left. */
enum { BACKGROUND_PER_MILLE = 100, LIMIT_PER_MILLE = 175, EXPIRE_S = 30, WAKE_EVERY_S = 5 };

struct group { /* of as many blocks as one request holds, with a bit for each */
    uint64_t cached, used, dirty;
};

struct cached_file {
    ino_t inode;
    struct group *groups;
    int64_t size, first_dirty, resume_at; /* in groups */
    int64_t dirty_bytes, dirtied_at;
    pthread_mutex_t writing; /* an fsync also waits for the blocks that are already on their way */
    struct cached_file *next;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* for all of this, and never held while the device works */
static pthread_cond_t written = PTHREAD_COND_INITIALIZER, needed = PTHREAD_COND_INITIALIZER;
static struct cached_file *files;
static int64_t cached_bytes;
static bool was_full;

static int64_t bytes_of(uint64_t blocks) { return (int64_t)__builtin_popcountll(blocks) * BLOCK; }

static bool dirty_above(int64_t per_mille) { return device->dirty_bytes > device->cache_bytes / 1000 * per_mille; }

/* Neighbouring blocks go in one request. */
static void add(struct transfer *transfer, uint64_t blocks) {
    transfer->operations += __builtin_popcountll(blocks & ~(blocks << 1));
    transfer->bytes += bytes_of(blocks);
}

static struct cached_file *known(ino_t inode) {
    struct cached_file *file = files;
    while (file && file->inode != inode) file = file->next;
    return file;
}

struct cached_file *cache_file(ino_t inode) {
    pthread_mutex_lock(&lock);
    struct cached_file *file = known(inode);
    if (!file) {
        if (!(file = malloc(sizeof *file))) abort();
        *file = (struct cached_file){.inode = inode, .writing = PTHREAD_MUTEX_INITIALIZER, .next = files};
        files = file;
    }
    pthread_mutex_unlock(&lock);
    return file;
}

static struct group *group_of(struct cached_file *file, int64_t number) {
    if (number >= file->size) {
        int64_t size = number + number / 4 + 1;
        if (!(file->groups = realloc(file->groups, size * sizeof *file->groups))) abort();
        memset(file->groups + file->size, 0, (size - file->size) * sizeof *file->groups);
        file->size = size;
    }
    return file->groups + number;
}

/* A clock: its hand takes the clean blocks that were not used again since it last came by. */
static void evict(void) {
    static struct cached_file *file;
    static int64_t hand;
    was_full |= cached_bytes > device->cache_bytes;
    while (cached_bytes > device->cache_bytes && cached_bytes > device->dirty_bytes) {
        if (!file || hand >= file->size) {
            file = file && file->next ? file->next : files;
            hand = 0;
            continue;
        }
        struct group *group = file->groups + hand++;
        uint64_t idle = group->cached & ~group->used & ~group->dirty;
        group->cached &= ~idle;
        group->used = 0;
        cached_bytes -= bytes_of(idle);
    }
}

/* Brings a range into the cache, and returns the part that was not there. */
static struct transfer touch(struct cached_file *file, int64_t at, int64_t bytes, bool dirties) {
    struct transfer missing = {0};
    int64_t first = at / BLOCK, last = (at + bytes - 1) / BLOCK;
    for (int64_t number = first / GROUP; number <= last / GROUP; number++) {
        uint64_t blocks = UINT64_MAX;
        if (number == first / GROUP) blocks &= UINT64_MAX << first % GROUP;
        if (number == last / GROUP) blocks &= UINT64_MAX >> (GROUP - 1 - last % GROUP);
        struct group *group = group_of(file, number);
        add(&missing, blocks & ~group->cached);
        group->used |= blocks & group->cached;
        group->cached |= blocks;
        if (!dirties) continue;
        if (!file->dirty_bytes) file->dirtied_at = now();
        if (!file->dirty_bytes || number < file->first_dirty) file->first_dirty = number;
        file->dirty_bytes += bytes_of(blocks & ~group->dirty);
        device->dirty_bytes += bytes_of(blocks & ~group->dirty);
        group->dirty |= blocks;
    }
    cached_bytes += missing.bytes;
    return missing;
}

/* Writes the next batch of dirty blocks from group `*from` on, and says whether there was one. They count against the
 * limit until they have arrived, but can be dirtied again at once. */
static bool write_batch(struct cached_file *file, int64_t *from) {
    struct transfer batch = {0};
    pthread_mutex_lock(&lock);
    if (*from < file->first_dirty) *from = file->first_dirty;
    for (; *from < file->size && batch.bytes < BATCH_BYTES && batch.bytes < file->dirty_bytes; ++*from) {
        add(&batch, file->groups[*from].dirty);
        file->groups[*from].dirty = 0;
    }
    file->dirty_bytes -= batch.bytes;
    pthread_mutex_unlock(&lock);
    if (!batch.bytes) return false;

    device_write(batch, now() + device->latency_ns);
    pthread_mutex_lock(&lock);
    device->dirty_bytes -= batch.bytes;
    pthread_cond_broadcast(&written);
    pthread_mutex_unlock(&lock);
    return true;
}

void cache_write_back(struct cached_file *file) {
    pthread_mutex_lock(&file->writing);
    for (int64_t from = 0; write_batch(file, &from);) {}
    pthread_mutex_unlock(&file->writing);
}

/* Goes on to the end of a file: with all of it if it has been dirty for too long, and otherwise from where it last
 * stopped, for as long as too much is dirty. Returns false if an fsync is at work on it. */
static bool write_in_background(struct cached_file *file, bool expired) {
    if (expired) file->resume_at = 0;
    for (bool more = true; more && (expired || dirty_above(BACKGROUND_PER_MILLE));) {
        if (pthread_mutex_trylock(&file->writing)) return false;
        if (!(more = write_batch(file, &file->resume_at))) file->resume_at = 0;
        pthread_mutex_unlock(&file->writing);
    }
    return true;
}

static void *flusher(void *unused) {
    pthread_mutex_lock(&lock);
    for (;;) {
        bool took_a_turn = false;
        for (struct cached_file *file = files; file; file = file->next) {
            bool expired = now() - file->dirtied_at > (int64_t)EXPIRE_S * SECOND;
            if (!file->dirty_bytes) continue;
            if (expired) file->dirtied_at = now();
            pthread_mutex_unlock(&lock);
            took_a_turn |= write_in_background(file, expired);
            pthread_mutex_lock(&lock);
        }
        struct timespec until = {time(NULL) + WAKE_EVERY_S, 0};
        if (!dirty_above(BACKGROUND_PER_MILLE)) pthread_cond_timedwait(&needed, &lock, &until);
        else if (!took_a_turn) pthread_cond_timedwait(&written, &lock, &until);
    }
    return unused;
}

static void start_flusher(void) {
    sigset_t all, before; /* the server's signals are for its own threads */
    pthread_t thread;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    if (pthread_create(&thread, NULL, flusher, NULL)) abort();
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

/* The cache starts warm, as on a server that has been up for a while: it turns out to hold whatever is asked for
 * first, until it has been full. */
void cache_read(struct cached_file *file, int64_t at, int64_t bytes) {
    pthread_mutex_lock(&lock);
    struct transfer missing = touch(file, at, bytes, false);
    evict();
    bool misses = was_full && missing.bytes;
    pthread_mutex_unlock(&lock);
    if (misses) device_read(missing);
}

void cache_write(struct cached_file *file, int64_t at, int64_t bytes) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start_flusher);
    pthread_mutex_lock(&lock);
    touch(file, at, bytes, true);
    evict();
    if (dirty_above(BACKGROUND_PER_MILLE)) pthread_cond_signal(&needed);
    while (dirty_above(LIMIT_PER_MILLE)) pthread_cond_wait(&written, &lock);
    pthread_mutex_unlock(&lock);
}

void cache_forget(ino_t inode) {
    pthread_mutex_lock(&lock);
    struct cached_file *file = known(inode);
    if (file) {
        for (int64_t number = 0; number < file->size; number++) cached_bytes -= bytes_of(file->groups[number].cached);
        device->dirty_bytes -= file->dirty_bytes;
        file->size = file->dirty_bytes = 0;
        pthread_cond_broadcast(&written);
    }
    pthread_mutex_unlock(&lock);
}
