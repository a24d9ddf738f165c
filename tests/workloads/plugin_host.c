// usage: plugin_host MODE LIBRARY... After "ready" and a go, it waits once inside each library and
// says "done". It stays until its input closes.
//
//   keep     leaves the libraries loaded
//   unload   unloads them, and then computes without ever waiting
//   worker   has a forked worker do the work, and exit
#include "waits.h"
#include <dlfcn.h>
#include <poll.h>
#include <sys/wait.h>

FRAME void use(char **libraries, int count, int unload) {
    for (int i = 0; i < count; i++) {
        void *library = dlopen(libraries[i], RTLD_NOW);
        CHECK(library);
        ((void (*)(long))dlsym(library, "in_plugin"))(count > 1 ? 1 : 500);
        if (unload) CHECK(dlclose(library) == 0);
    }
}

int main(int argc, char **argv) {
    CHECK(argc >= 3);
    int unload = strcmp(argv[1], "unload") == 0;
    say("ready");
    await_go();
    if (strcmp(argv[1], "worker") != 0) {
        use(argv + 2, argc - 2, unload);
    } else if (fork() == 0) {
        use(argv + 2, argc - 2, 0);
        _exit(0);
    }
    wait(NULL);
    say("done");
    while (unload && poll(&(struct pollfd){STDIN_FILENO, POLLIN, 0}, 1, 0) == 0) {}
    await_go();
}
