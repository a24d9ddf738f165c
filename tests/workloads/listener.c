// usage: listener tcp|udp|client 4|6 PORT [headless]. Opens the port on loopback, where 0 is any
// free one, or connects to it. Prints "ready PID PORT" and sleeps; if headless, without its main
// thread.
#include "waits.h"
#include <netinet/in.h>
#include <pthread.h>
#include <string.h>
#include <sys/socket.h>

static int port;

static void *rest(void *main_thread) {
    if (main_thread) CHECK(pthread_join(*(pthread_t *)main_thread, NULL) == 0);
    printf("ready %d %d\n", getpid(), port);
    fflush(stdout);
    for (;;) sleep_ms(600000);
    return NULL;
}

int main(int argc, char **argv) {
    CHECK(argc >= 4);
    int is_udp = !strcmp(argv[1], "udp"), is_v6 = !strcmp(argv[2], "6");
    in_port_t wanted = htons(atoi(argv[3]));
    struct sockaddr_in v4 = {.sin_family = AF_INET, .sin_port = wanted};
    struct sockaddr_in6 v6 = {.sin6_family = AF_INET6, .sin6_port = wanted};
    v4.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    v6.sin6_addr = in6addr_loopback;
    struct sockaddr *address = is_v6 ? (void *)&v6 : (void *)&v4;
    socklen_t length = is_v6 ? sizeof v6 : sizeof v4;

    int fd = socket(address->sa_family, is_udp ? SOCK_DGRAM : SOCK_STREAM, 0);
    if (!strcmp(argv[1], "client")) {
        CHECK(connect(fd, address, length) == 0);
    } else {
        CHECK(bind(fd, address, length) == 0);
        CHECK(is_udp || listen(fd, 8) == 0);
    }
    CHECK(getsockname(fd, address, &length) == 0);
    port = ntohs(is_v6 ? v6.sin6_port : v4.sin_port);

    static pthread_t main_thread, other;
    if (argc == 4) rest(NULL);
    main_thread = pthread_self();
    CHECK(pthread_create(&other, NULL, rest, &main_thread) == 0);
    pthread_exit(NULL);
}
