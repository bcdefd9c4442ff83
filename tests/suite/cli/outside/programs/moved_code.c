// Moves its code to anonymous memory at the same address, as a program does that wants it in huge pages.
// Then it spins for as many milliseconds of CPU time as its argument says.
#define _GNU_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

extern char _init[], etext[];

__attribute__((noipa)) static void after_the_move(long milliseconds) {
    while (clock() < milliseconds * (CLOCKS_PER_SEC / 1000))
        for (volatile int round = 0; round < 1000000; round++) {}
}

int main(int count, char **words) {
    char *start = (char *)((long)_init & -4096L);
    long bytes = (etext - start + 4095) & -4096L;
    char *copy = mmap(0, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(copy, start, bytes);
    mprotect(copy, bytes, PROT_READ | PROT_EXEC);
    mremap(copy, bytes, bytes, MREMAP_MAYMOVE | MREMAP_FIXED, start);
    // The kernel reports a change of rights to perf events, which it does not do for the move.
    mprotect(start, bytes, PROT_READ | PROT_WRITE | PROT_EXEC);
    puts("ready"), fflush(stdout);
    after_the_move(atol(words[1]));
}
