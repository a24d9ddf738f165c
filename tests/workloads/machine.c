// usage: machine CGROUP GROUPS THREADS BIRTHS [REQUESTS]. A machine in miniature: one process of
// THREADS mostly idle threads in each of GROUPS new cgroups, and BIRTHS short programs a second. Every
// 20th of those has a cgroup of its own, which goes when it does. With REQUESTS, a server starts so
// many brief threads a second.
#include "waits.h"
#include <fcntl.h>
#include <signal.h>
#include <sys/stat.h>
#include <sys/wait.h>

static const char *root;

FRAME void await_work(void) { pause(); }

FRAME void await_timer(long ms) { sleep_ms(ms); }

// Of ten threads, one wakes every second or so, two every 5 to 60 seconds, and the others never.
FRAME void worker(long number, int depth) {
    if (depth > 0) return worker(number, depth - 1);
    long spread = (number + getpid()) * 7919;
    while (root) {
        if (number % 10 == 0) await_timer(1000 + spread % 500);
        else if (number % 10 < 3) await_timer(5000 + spread % 55000);
        else await_work();
    }
}

static void *run_worker(void *number) {
    worker((long)number, 10 + (long)number % 10);
    return NULL;
}

static const char *group(const char *kind, long number, const char *file) {
    static char path[4096];
    snprintf(path, sizeof path, "%s/%s-%ld.scope%s", root, kind, number, file);
    return path;
}

static void join(const char *kind, long number) {
    mkdir(group(kind, number, ""), 0755);
    int members = open(group(kind, number, "/cgroup.procs"), O_WRONLY);
    CHECK(members >= 0 && write(members, "0", 1) == 1 && close(members) == 0);
}

static void resident(long number, long threads, int arrivals) {
    join("service", number);
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 128 << 10);
    for (long left = threads - 1; left > 0; left--) {
        pthread_t thread;
        CHECK((errno = pthread_create(&thread, &small, run_worker, (void *)left)) == 0);
    }
    close(arrivals);
    run_worker(NULL);
}

FRAME void *handle_request(void *unused) {
    static pthread_mutex_t table = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&table);
    sleep_us(200);
    pthread_mutex_unlock(&table);
    await_timer(20);
    return unused;
}

static void serve(long requests) {
    while (root) {
        pthread_t thread;
        CHECK((errno = pthread_create(&thread, NULL, handle_request, NULL)) == 0);
        pthread_detach(thread);
        sleep_us(950000 / requests);
    }
}

int main(int argc, char **argv) {
    CHECK(argc == 5 || argc == 6);
    root = argv[1];
    long groups = atol(argv[2]), threads = atol(argv[3]), births = atol(argv[4]);
    int arrivals[2];
    CHECK(pipe(arrivals) == 0);
    for (long number = 0; number < groups; number++) {
        pid_t child = fork();
        CHECK(child >= 0);
        if (child == 0) resident(number, threads, arrivals[1]);
    }
    char none;
    CHECK(close(arrivals[1]) == 0 && read(arrivals[0], &none, 1) == 0);
    if (argc == 6 && fork() == 0) {
        join("server", 0);
        serve(atol(argv[5]));
    }
    say("ready");
    if (births == 0) pause();
    signal(SIGCHLD, SIG_IGN);
    for (long number = 0;; number++) {
        if (fork() == 0) {
            number % 20 == 0 ? join("job", number) : join("service", number % groups);
            execlp("sleep", "sleep", "0.2", NULL);
            _exit(1);
        }
        rmdir(group("job", number - 5 * births, ""));
        sleep_us(1000000 / births);
    }
}
