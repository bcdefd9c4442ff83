// A library whose `enter` leaves threads in the unusual stack that the variable CASE names.
// The thread `spins` runs at the top of that stack, and the thread `waits` sleeps there.
#define _GNU_SOURCE
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <time.h>
#include <ucontext.h>
#include <unistd.h>

// Neither inlined nor renamed. The file is built without tail calls.
#define FRAME __attribute__((noipa, used)) static
#define STACK_BYTES (64 << 10)

static __thread __attribute__((tls_model("initial-exec"))) int is_waiter;
static _Atomic int arrived, to_interrupt;
static volatile int never;

FRAME void stay(void) {
    if (getenv("CRASH")) abort();
    arrived++;
    while (is_waiter) pause();
    while (!never) {}
}

// Signals.

FRAME void on_signal(int number) { stay(); }
FRAME void interrupted(void) {
    volatile char room[200];
    to_interrupt = gettid();
    while (!never) room[0] = 1;
}
FRAME void on_first_signal(int number) { raise(SIGVTALRM); }

static void handle(int number, void (*handler)(int)) {
    sigaction(number, &(struct sigaction){.sa_handler = handler, .sa_flags = SA_ONSTACK}, 0);
}
static void use_alternate_stack(void *stack) { sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = STACK_BYTES}, 0); }

FRAME void in_handler(void) { handle(SIGALRM, on_signal), interrupted(); }
FRAME void in_two_handlers(void) { handle(SIGALRM, on_first_signal), handle(SIGVTALRM, on_signal), interrupted(); }
FRAME void on_lower_stack(void) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS;
    use_alternate_stack(mmap((void *)(1L << 32), STACK_BYTES, PROT_READ | PROT_WRITE, flags, -1, 0)), in_handler();
}
// The alternate stack is a part of an outer frame, so the walk has to move down from it.
FRAME void on_higher_stack(void) {
    char stack[STACK_BYTES];
    use_alternate_stack(stack), in_handler();
}
FRAME void write_to_null(void) { *(volatile int *)(long)never = 1; }
FRAME void after_a_fault(void) { handle(SIGSEGV, on_signal), write_to_null(); }

// What compilers and libc make.

FRAME void realigned(void) {
    _Alignas(64) volatile char aligned[64];
    volatile char sized_at_run_time[never + 100];
    aligned[0] = sized_at_run_time[0] = 1;
    stay();
}
FRAME void in_vdso(void) {
    arrived++;
    for (struct timespec now; !never;) clock_gettime(CLOCK_MONOTONIC, &now);
}
__attribute__((optimize("no-omit-frame-pointer,no-optimize-sibling-calls"))) FRAME void with_fp(void) { stay(); }
FRAME void coroutine(void) { with_fp(); }
FRAME void on_own_context(void) {
    ucontext_t here, there;
    getcontext(&there);
    there.uc_stack = (stack_t){.ss_sp = malloc(STACK_BYTES), .ss_size = STACK_BYTES};
    there.uc_link = &here;
    makecontext(&there, coroutine, 0);
    swapcontext(&here, &there);
}

// Assembly.

#ifdef __x86_64__
#define BARE(name, code)                                                                                     \
    __attribute__((visibility("hidden"))) void name(void);                                                   \
    __asm__(".text\n.p2align 4\n.type " #name ", @function\n" #name ":\n" code "\n.size " #name ", .-" #name "\nnop\n")
#define WITH_TABLE(name, code) BARE(name, ".cfi_startproc\n" code "\n.cfi_endproc")
#define SPIN "lock incl arrived(%rip)\n1: jmp 1b"

// As the dynamic loader's resolver is. The callee saves the register, and overwrites it.
WITH_TABLE(by_rbx, "push %rbx; .cfi_adjust_cfa_offset 8; .cfi_offset rbx, -16; mov %rsp, %rbx\n"
                   ".cfi_def_cfa_register rbx; and $-64, %rsp; sub $128, %rsp; call overwrites_rbx; ud2");
WITH_TABLE(overwrites_rbx, "push %rbx; .cfi_adjust_cfa_offset 8; .cfi_offset rbx, -16; mov $1, %ebx; call stay; ud2");
// As much of OpenSSL is: the frame's address is in a scratch register, or is `[rsp + 8] + 8`.
WITH_TABLE(by_r11, "mov %rsp, %r11; .cfi_def_cfa_register r11; sub $200, %rsp; and $-64, %rsp\n" SPIN);
WITH_TABLE(by_expression, "mov %rsp, %rax; sub $200, %rsp; and $-64, %rsp; mov %rax, 8(%rsp)\n"
                          ".cfi_escape 0x0f, 5, 0x77, 8, 0x06, 0x23, 8; call stay; ud2");

BARE(bare_with_fp, "push %rbp; mov %rsp, %rbp; sub $512, %rsp; call bare_with_pushes; ud2");
BARE(bare_with_pushes, "push %rbx; push %rbp; sub $24, %rsp; mov $1, %ebp; call stay; ud2");
BARE(bare_leaf, SPIN);
// Nothing tells where this one's caller is, and the frame pointer leads past that caller.
BARE(bare_and_odd, "nop; sub $4096, %rsp\n" SPIN);
BARE(bare_stub, "jmp *to_bare_stub(%rip)");
BARE(bare_restorer, "mov $15, %eax; syscall");
__attribute__((used)) static void (*to_bare_stub)(void) = bare_stub;

FRAME void calls_by_rbx(void) { by_rbx(); }
FRAME void calls_by_r11(void) { by_r11(); }
FRAME void calls_by_expression(void) { by_expression(); }
FRAME void calls_bare_frames(void) { bare_with_fp(); }
FRAME void calls_bare_leaf(void) { bare_leaf(); }
FRAME void calls_bare_and_odd(void) { bare_and_odd(); }
FRAME void calls_bare_stub(void) { arrived++, bare_stub(); }

FRAME void calls_null(void) { handle(SIGSEGV, on_signal), ((void (*)(void))(long)never)(); }

// One thread is halted in such a frame while the other fails in one.
WITH_TABLE(fails_by_r11, "mov %rsp, %r11; .cfi_def_cfa_register r11; sub $200, %rsp; ud2");
FRAME void crashes_by_r11(void) { is_waiter ? fails_by_r11() : by_r11(); }

// The stub's pointer is set to the stub itself.
FRAME void calls_plt_stub(void) {
    unsigned char *stub;
    __asm__("lea getpgrp@PLT(%%rip), %0" : "=r"(stub));
    unsigned char *jump = memmem(stub, 16, "\xff\x25", 2);
    *(void *volatile *)(jump + 6 + *(int *)(jump + 2)) = stub;
    arrived++, getpgrp();
}

// musl's handlers return to code without a table.
FRAME void with_bare_restorer(void) {
    const long has_restorer = 0x4000000, action[] = {(long)on_signal, has_restorer, (long)bare_restorer, 0};
    syscall(SYS_rt_sigaction, SIGALRM, action, 0, 8);
    interrupted();
}
#endif

#define CASE(name, can_wait) {#name, name, can_wait}
static const struct { const char *name; void (*run)(void); int can_wait; } cases[] = {
    CASE(in_handler, 1), CASE(in_two_handlers, 1), CASE(on_lower_stack, 1), CASE(on_higher_stack, 1),
    CASE(after_a_fault, 1), CASE(realigned, 1), CASE(in_vdso, 0), CASE(on_own_context, 1),
#ifdef __x86_64__
    CASE(calls_by_rbx, 1), CASE(calls_by_r11, 0), CASE(calls_by_expression, 1), CASE(calls_bare_frames, 1),
    CASE(calls_bare_leaf, 0), CASE(calls_bare_and_odd, 0), CASE(calls_bare_stub, 0), CASE(calls_plt_stub, 0),
    CASE(with_bare_restorer, 1), CASE(calls_null, 1), CASE(crashes_by_r11, 1),
#endif
};
static int chosen;

// The array gives it a frame pointer, which a careless walk from further in would follow.
FRAME void *thread_main(void *waits) {
    volatile char sized_at_run_time[never + 16];
    sized_at_run_time[0] = is_waiter = waits != 0;
    prctl(PR_SET_NAME, is_waiter ? "waits" : "spins");
    cases[chosen].run();
    return 0;
}

void enter(long rounds, void (*back)(void)) {
    while (strcmp(cases[chosen].name, getenv("CASE"))) chosen++;
    for (long waits = 0; waits <= cases[chosen].can_wait; waits++) {
        pthread_t thread;
        pthread_create(&thread, 0, thread_main, (void *)waits);
        for (; arrived == waits; usleep(1000)) {
            if (!to_interrupt) continue;
            // It must have used CPU time since, so that it is inside its loop.
            clockid_t clock;
            struct timespec first, now;
            pthread_getcpuclockid(thread, &clock), clock_gettime(clock, &first);
            do usleep(1000), clock_gettime(clock, &now);
            while ((now.tv_sec - first.tv_sec) * 1000000000 + now.tv_nsec - first.tv_nsec < 1000000);
            to_interrupt = 0, pthread_kill(thread, SIGALRM);
        }
    }
    fputs("in place\n", stderr);
    back();
}
