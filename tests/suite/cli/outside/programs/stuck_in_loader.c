// The dynamic loader calls `choose` while it relocates the program, and that call never returns.
#include <unistd.h>

static void *choose(void) {
    write(1, "ready\n", 6);
    for (;;) {}
}

static void chosen(void) __attribute__((ifunc("choose")));

int main(void) { chosen(); }
