// A library whose `enter` changes its process: it moves the root directory to JAIL if that is set, and else
// opens 100 files and has the main thread exit. Then it spins.
#define _GNU_SOURCE
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

static void end_this_thread(int number) { syscall(SYS_exit, 0); }

void enter(long rounds, void (*back)(void)) {
    if (getenv("JAIL")) {
        if (chroot(getenv("JAIL")) || chdir("/")) abort();
    } else {
        for (int count = 0; count < 100; count++) open("/dev/null", O_RDONLY);
        signal(SIGALRM, end_this_thread);
        // The host must have answered the command that has brought us here.
        while (access("go", F_OK)) usleep(1000);
        tgkill(getpid(), getpid(), SIGALRM);
    }
    fputs("changed\n", stderr);
    for (;;) {}
}
