// With PLUGIN, a library that spins in a function of that name. Two such builds differ only in the name.
// Without it, a library whose `enter` loads and unloads two of them in turn, so that both get one address.
#include <dlfcn.h>
#include <stdio.h>
#include <time.h>

#ifdef PLUGIN
__attribute__((noipa, visibility("protected"))) void PLUGIN(void) {
    for (volatile int round = 0; round < 50000; round++) {}
}
void run(void) { PLUGIN(); }
#else
static long microseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

__attribute__((noipa)) static void use(const char *path, long length) {
    void *library = dlopen(path, RTLD_NOW), (*run)(void) = dlsym(library, "run");
    for (long end = microseconds() + length; microseconds() < end;) run();
    dlclose(library);
}
__attribute__((noipa)) static void use_long(void) { use("./long.so", 21300); }
__attribute__((noipa)) static void use_short(void) { use("./short.so", 7100); }

void enter(long rounds, void (*back)(void)) {
    for (int round = 0; round < 50; round++) use_long(), use_short();
    fputs("plugins done\n", stderr);
    back();
}
#endif
