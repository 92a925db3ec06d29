/* A server whose every instruction is known. Usage: traced SOCKET SOCKET, or traced alone to run the mixed work alone.
 * A thread for each socket reads a request of one byte, and answers with one. */
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#define LINE _Alignas(64)
#define APART __attribute__((noinline))

LINE struct { char word; LINE long guarded; } spin;
LINE struct { volatile long of[2]; LINE char end; } neighbours;
LINE struct { char raised; LINE char end; } flag;
LINE struct { long count; LINE char end; } running;
LINE struct { pthread_rwlock_t lock; LINE char end; } readers = {PTHREAD_RWLOCK_INITIALIZER};
LINE struct { pthread_mutex_t mutex; int used; LINE struct { LINE volatile long value; } objects[2]; } pool;

/* 1 + 2 * 1000 + 1 instructions */
__asm__(".type count_down, @function\ncount_down: mov $1000, %ecx\n1: dec %ecx\njnz 1b\nret\n.size count_down, .-count_down");
/* 2 instructions of its own, then count_down twice: by a call, and by a jump */
__asm__(".type twice, @function\ntwice: call count_down\njmp count_down\n.size twice, .-twice");
/* The lock is taken by the exchange, and released 4 + 2 * 50 + 1 instructions later by a plain store. */
__asm__(".type critical, @function\ncritical: mov $1, %al\nxchg %al, spin(%rip)\ntest %al, %al\njnz critical\n"
        "incq spin+64(%rip)\nmov $50, %ecx\n"
        "1: dec %ecx\njnz 1b\nmovb $0, spin(%rip)\nret\n.size critical, .-critical");
/* 4 instructions, of which one fills 100,000 bytes */
LINE char buffer[100000];
__asm__(".type fill, @function\nfill: lea buffer(%rip), %rdi\nmov $100000, %ecx\nrep stosb\nret\n.size fill, .-fill");
void count_down(void), twice(void), critical(void), fill(void);

APART void count_own(long me) { neighbours.of[me]++; }

APART void look(void) {
    pthread_rwlock_rdlock(&readers.lock);
    count_down();
    pthread_rwlock_unlock(&readers.lock);
    __asm__ volatile("");
}

/* Two threads that come one after the other get the same object, and two that overlap get one each. */
APART void borrow(void) {
    pthread_mutex_lock(&pool.mutex);
    int mine = pool.used & 1;
    pool.used |= 1 << mine;
    pthread_mutex_unlock(&pool.mutex);
    for (int i = 0; i < 3; i++) pool.objects[mine].value++, count_down();
    pthread_mutex_lock(&pool.mutex);
    pool.used &= ~(1 << mine);
    pthread_mutex_unlock(&pool.mutex);
    __asm__ volatile("");
}

APART long fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }
static int compare(const void *a, const void *b) { return *(const int *)a - *(const int *)b; }

APART long mixed(void) {
    static volatile int depth = 12;
    int numbers[40], found = 0;
    for (int i = 0; i < 40; i++) numbers[i] = 3 * i;
    for (int i = 0; i < 120; i++) found += bsearch(&i, numbers, 40, sizeof *numbers, compare) != NULL;
    twice();
    return found + fibonacci(depth);
}

static int sockets[2];

static void *serve(void *number) {
    long me = (long)number;
    for (char request; read(sockets[me], &request, 1) == 1;) {
        if (request == 'k') {
            __atomic_fetch_add(&running.count, 1, __ATOMIC_SEQ_CST);
            __atomic_store_n(&flag.raised, 1, __ATOMIC_SEQ_CST);
            twice(), critical(), count_own(me), look(), borrow();
            __atomic_store_n(&flag.raised, 0, __ATOMIC_SEQ_CST);
            __atomic_fetch_sub(&running.count, 1, __ATOMIC_SEQ_CST);
        }
        if (request == 'f') fill();
        if (request == 'm') request = (char)mixed();
        if (write(sockets[me], &request, 1) != 1) break;
    }
    return NULL;
}

int main(int count, char **arguments) {
    if (count == 2) return mixed() == 0;
    pthread_t threads[2];
    for (long i = 0; i < 2; i++) sockets[i] = atoi(arguments[i + 1]), pthread_create(threads + i, NULL, serve, (void *)i);
    for (int i = 0; i < 2; i++) pthread_join(threads[i], NULL);
}
