// Counts the bytes that a program has asked of malloc, in the file that LIVE_BYTES names. Each block ends with its size.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <malloc.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t), *__libc_memalign(size_t, size_t);
void __libc_free(void *);

static long before_start, *live = &before_start;

__attribute__((constructor)) static void start(void) {
    long *shared = mmap(0, sizeof(long), PROT_READ | PROT_WRITE, MAP_SHARED, open(getenv("LIVE_BYTES"), O_RDWR), 0);
    *shared = before_start;
    live = shared;
}

static long *size_of(void *block) { return (long *)((char *)block + malloc_usable_size(block)) - 1; }

static void *counted(void *block, size_t size) {
    if (block) __atomic_add_fetch(live, *size_of(block) = size, __ATOMIC_RELAXED);
    return block;
}

static void *forgotten(void *block) {
    if (block) __atomic_sub_fetch(live, *size_of(block), __ATOMIC_RELAXED);
    return block;
}

void *malloc(size_t size) { return counted(__libc_malloc(size + sizeof(long)), size); }
void *calloc(size_t count, size_t size) { return counted(__libc_calloc(1, count * size + sizeof(long)), count * size); }
void *realloc(void *block, size_t size) { return counted(__libc_realloc(forgotten(block), size + sizeof(long)), size); }
void *aligned_alloc(size_t alignment, size_t size) { return counted(__libc_memalign(alignment, size + sizeof(long)), size); }
int posix_memalign(void **block, size_t alignment, size_t size) { return (*block = aligned_alloc(alignment, size)) ? 0 : ENOMEM; }
void free(void *block) { __libc_free(forgotten(block)); }
