/* Threads in each kind of wait and one at work, and a heap of which two thirds are free. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#define KEPT __attribute__((noinline))

static pthread_mutex_t checked, plain = PTHREAD_MUTEX_INITIALIZER;
static pthread_rwlock_t table = PTHREAD_RWLOCK_INITIALIZER;
static pthread_t holder;
static volatile int holds;
static char from[1 << 16], to[1 << 16];
static void *blocks[90000];

KEPT void hold(void) {
    pthread_mutex_lock(&checked);
    pthread_mutex_lock(&plain);
    pthread_rwlock_wrlock(&table);
    holds = 1;
    for (;;) sleep(1000);
}
KEPT void want_checked(void) { pthread_mutex_lock(&checked); abort(); }
KEPT void want_plain(void) { pthread_mutex_lock(&plain); abort(); }
KEPT void want_table(void) { pthread_rwlock_rdlock(&table); abort(); }
KEPT void join(void) { pthread_join(holder, 0); abort(); }
KEPT void copy(void) { for (;;) memcpy(to, from, sizeof to - holds); }
KEPT void format(void) { for (;;) snprintf(to, 64, "%f %d", 1.5 * holds, holds); }

struct job { const char *name; void (*work)(void); } jobs[] = {
    { "hold", hold }, { "want_checked", want_checked }, { "want_plain", want_plain }, { "want_table", want_table },
    { "join", join }, { "copy", copy }, { "format", format },
};

KEPT void *run(void *job) {
    prctl(PR_SET_NAME, ((struct job *)job)->name);
    ((struct job *)job)->work();
    return 0;
}

int main(int count, char **words) {
    pthread_mutexattr_t kind;
    pthread_t other;
    pthread_mutexattr_init(&kind);
    pthread_mutexattr_settype(&kind, PTHREAD_MUTEX_ERRORCHECK);
    pthread_mutex_init(&checked, &kind);
    pthread_create(&holder, 0, run, jobs);
    while (!holds) usleep(1000);
    for (int at = 1; at < (count > 1 ? 7 : 5); at++) pthread_create(&other, 0, run, jobs + at);
    for (int at = 0; at < 90000; at++) blocks[at] = memset(malloc(1000), 1, 1000);
    for (int at = 0; at < 90000; at++) if (at % 3) free(blocks[at]);
    printf("locks %p %p %p %p\nready\n", &checked, &plain, &table, blocks);
    fflush(stdout);
    for (;;) pause();
}
