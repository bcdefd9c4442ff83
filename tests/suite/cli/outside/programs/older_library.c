/* Greets the command as the first release of the library does, and then answers nothing. */
#include <stddef.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

int main(void) {
    struct sockaddr_un name = { AF_UNIX };
    int length = sprintf(name.sun_path + 1, "sigdump.%d.0", getpid()), listener = socket(AF_UNIX, SOCK_STREAM, 0);
    if (bind(listener, (struct sockaddr *)&name, offsetof(struct sockaddr_un, sun_path) + 1 + length)) return 1;
    listen(listener, 8);
    puts("ready");
    fflush(stdout);
    for (;;) {
        dprintf(accept(listener, 0, 0), "{\"hello\":{\"version\":1,\"service\":\"shop\",\"directory\":\"/tmp\",\"formats\":[],"
                                        "\"profiling\":null,\"activities\":[],\"warnings\":[]}}\n");
    }
}
