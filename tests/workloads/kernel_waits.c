// usage: kernel_waits SCENE. Prints "ready", and then its main thread waits at one place in the
// kernel, inside the function of that name, until it is killed. Files go to the working directory.
#include "scenes.h"
#include <linux/aio_abi.h>
#include <linux/fuse.h>
#include <linux/futex.h>
#include <linux/io_uring.h>
#include <linux/userfaultfd.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/inotify.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/sem.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/timerfd.h>
#include <sys/uio.h>
#include <sys/un.h>
#include <sys/wait.h>

enum { BLOCK = 1 << 16, DAY = 86400 };

static _Alignas(BLOCK) char block[BLOCK];
static const struct timespec day = {DAY, 0};

static void (*scene)(void);

// Defines a scene, which picks itself at the start if the command line names it.
#define SCENE(name)                                                                                \
    FRAME void name(void);                                                                         \
    __attribute__((constructor)) static void offer_##name(int argc, char **argv) {                 \
        if (argc == 2 && strcmp(argv[1], #name) == 0) scene = name;                                \
    }                                                                                              \
    void name(void)

#define WAIT(call) (say("ready"), (void)!(call))

HELPER int checked(int result) {
    CHECK(result >= 0);
    return result;
}

FRAME __attribute__((noreturn)) void rest(void) {
    for (;;) pause();
}

// Page faults, and locks whose holder is stuck in one.

static int faults;

// A page whose faults nobody serves.
HELPER char *absent_page(void) {
    long size = sysconf(_SC_PAGESIZE);
    char *page = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    faults = checked(syscall(SYS_userfaultfd, 0));
    CHECK(ioctl(faults, UFFDIO_API, &(struct uffdio_api){.api = UFFD_API}) == 0);
    struct uffdio_register range = {{(uintptr_t)page, size}, UFFDIO_REGISTER_MODE_MISSING, 0};
    CHECK(ioctl(faults, UFFDIO_REGISTER, &range) == 0);
    return page;
}

static char *holders_page;

static void *holder(void *fd) { return (void *)write((intptr_t)fd, holders_page, 1); }

// Leaves a thread in a write to `fd`, with all the locks that this takes.
HELPER int locked(int fd) {
    holders_page = absent_page();
    start_thread(holder, (void *)(intptr_t)fd);
    struct uffd_msg fault;
    CHECK(read(faults, &fault, sizeof fault) == sizeof fault);
    return fd;
}

HELPER int connection(void) { return connect_to(listen_on_loopback()); }

SCENE(fault_in_program) {
    volatile char *page = absent_page();
    WAIT(*page);
}

SCENE(fault_in_system_call) {
    char *page = absent_page();
    WAIT(getcwd(page, 1024));
}

SCENE(file_position_mutex) {
    int fd = locked(open_file("position"));
    WAIT(lseek(fd, 0, SEEK_SET));
}

SCENE(inode_semaphore) {
    locked(open_file("inode"));
    WAIT(chmod("inode", 0644));
}

SCENE(socket_lock) {
    int fd = locked(connection());
    WAIT(shutdown(fd, SHUT_WR));
}

// The disk, which the test holds. The file "cold" is not in memory.

HELPER int dirty_file(const char *name) {
    int fd = open_file(name);
    fill_file(fd, BLOCK);
    return fd;
}

SCENE(fault_in_file) {
    volatile char *bytes = mmap(NULL, BLOCK, PROT_READ, MAP_SHARED, open_file("cold"), 0);
    WAIT(*bytes);
}

SCENE(buffered_read) {
    int fd = open_file("cold");
    WAIT(read(fd, block, BLOCK));
}

SCENE(direct_read) {
    int fd = checked(open("cold", O_RDONLY | O_DIRECT));
    WAIT(read(fd, block, BLOCK));
}

SCENE(direct_read_of_device) {
    int fd = checked(open("/dev/vda", O_RDONLY | O_DIRECT));
    WAIT(pread(fd, block, BLOCK, 255 << 20));
}

SCENE(in_fsync) {
    int fd = dirty_file("fsync");
    WAIT(fsync(fd));
}

SCENE(in_fdatasync) {
    int fd = dirty_file("fdatasync");
    WAIT(fdatasync(fd));
}

SCENE(in_msync) {
    void *bytes = mmap(NULL, BLOCK, PROT_WRITE, MAP_SHARED, dirty_file("msync"), 0);
    WAIT(msync(bytes, BLOCK, MS_SYNC));
}

SCENE(in_sync) {
    dirty_file("sync");
    WAIT(syscall(SYS_sync));
}

SCENE(in_syncfs) {
    int fd = dirty_file("syncfs");
    WAIT(syncfs(fd));
}

SCENE(in_sync_file_range) {
    int fd = dirty_file("range");
    WAIT(sync_file_range(fd, 0, BLOCK, SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER));
}

SCENE(synchronous_write) {
    int fd = checked(open("synchronous", O_WRONLY | O_CREAT | O_DSYNC, 0600));
    WAIT(write(fd, block, BLOCK));
}

// The test allows these two a few megabytes.

SCENE(too_many_dirty_pages) {
    int fd = open_file("dirty");
    WAIT((fill_file(fd, 64 << 20), 0));
}

SCENE(too_much_memory) {
    int fd = checked(memfd_create("memory", 0));
    WAIT((fill_file(fd, 64 << 20), 0));
}

// A file system whose server answers the first request and no other.
SCENE(fuse_request) {
    CHECK(unshare(CLONE_NEWNS) == 0 && mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) == 0);
    int server = checked(open("/dev/fuse", O_RDWR));
    char options[64];
    snprintf(options, sizeof options, "fd=%d,rootmode=40000,user_id=0,group_id=0", server);
    CHECK(mkdir("fuse", 0700) == 0 && mount("silent", "fuse", "fuse", 0, options) == 0);
    CHECK(read(server, block, BLOCK) > 0);
    struct {
        struct fuse_out_header header;
        struct fuse_init_out init;
    } answer = {
        {sizeof answer, 0, ((struct fuse_in_header *)block)->unique},
        {.major = FUSE_KERNEL_VERSION, .minor = FUSE_KERNEL_MINOR_VERSION},
    };
    CHECK(write(server, &answer, sizeof answer) == sizeof answer);
    WAIT(access("fuse/file", F_OK));
}

// Locks that programs take.

SCENE(in_flock) {
    CHECK(flock(open_file("flock"), LOCK_EX) == 0);
    int fd = open_file("flock");
    WAIT(flock(fd, LOCK_EX));
}

SCENE(record_lock) {
    struct flock whole = {.l_type = F_WRLCK};
    CHECK(fcntl(open_file("records"), F_OFD_SETLK, &whole) == 0);
    int fd = open_file("records");
    WAIT(fcntl(fd, F_SETLKW, &whole));
}

static int futex_word;
static pthread_barrier_t owned;

static void *owner(void *unused) {
    futex_word = gettid();
    pthread_barrier_wait(&owned);
    rest();
    return unused;
}

SCENE(inheriting_futex) {
    pthread_barrier_init(&owned, NULL, 2);
    start_thread(owner, NULL);
    pthread_barrier_wait(&owned);
    WAIT(syscall(SYS_futex, &futex_word, FUTEX_LOCK_PI_PRIVATE, 0, NULL));
}

SCENE(plain_futex) { WAIT(syscall(SYS_futex, &futex_word, FUTEX_WAIT_PRIVATE, 0, &day)); }

SCENE(several_futexes) {
    struct futex_waitv waiter = {.uaddr = (uintptr_t)&futex_word, .flags = FUTEX_32};
    WAIT(syscall(SYS_futex_waitv, &waiter, 1, 0, NULL, 0));
    // Before 5.16.
    CHECK(errno == ENOSYS);
    syscall(SYS_futex, &futex_word, FUTEX_WAIT_PRIVATE, 0, NULL);
}

SCENE(system_v_semaphore) {
    // The semaphore goes with the namespace.
    CHECK(unshare(CLONE_NEWIPC) == 0);
    int set = checked(semget(IPC_PRIVATE, 1, 0600));
    WAIT(semop(set, &(struct sembuf){.sem_op = -1}, 1));
}

// Pipes and sockets.

static int ends[2];

HELPER void fill(int fd) {
    CHECK(fcntl(fd, F_SETFL, O_NONBLOCK) == 0);
    while (write(fd, block, BLOCK) > 0) {}
    CHECK(errno == EAGAIN && fcntl(fd, F_SETFL, 0) == 0);
}

HELPER int fifo(const char *name) {
    CHECK(mkfifo(name, 0600) == 0);
    return open_file(name);
}

SCENE(full_pipe) {
    CHECK(pipe(ends) == 0);
    fill(ends[1]);
    WAIT(write(ends[1], block, BLOCK));
}

SCENE(full_fifo) {
    int fd = fifo("full");
    fill(fd);
    WAIT(write(fd, block, BLOCK));
}

SCENE(splice_to_full_pipe) {
    CHECK(pipe(ends) == 0);
    fill(ends[1]);
    WAIT(vmsplice(ends[1], &(struct iovec){block, BLOCK}, 1, 0));
}

SCENE(empty_pipe) {
    CHECK(pipe(ends) == 0);
    WAIT(read(ends[0], block, 1));
}

SCENE(empty_fifo) {
    int fd = fifo("empty");
    WAIT(read(fd, block, 1));
}

SCENE(splice_from_empty_pipe) {
    CHECK(pipe(ends) == 0);
    int sink = connection();
    WAIT(splice(ends[0], NULL, sink, NULL, 1, 0));
}

SCENE(fifo_without_writer) {
    CHECK(mkfifo("unwritten", 0600) == 0);
    WAIT(open("unwritten", O_RDONLY));
}

HELPER int unix_pair(int type) {
    CHECK(socketpair(AF_UNIX, type, 0, ends) == 0);
    return ends[0];
}

static struct sockaddr_un unix_address;
static socklen_t unix_address_size = sizeof unix_address;

// A Unix socket with an address that the kernel picks.
HELPER int unix_server(int type) {
    int fd = socket(AF_UNIX, type, 0);
    CHECK(bind(fd, &(struct sockaddr){AF_UNIX, {0}}, sizeof(sa_family_t)) == 0);
    CHECK(getsockname(fd, &unix_address, &unix_address_size) == 0);
    CHECK(type == SOCK_DGRAM || listen(fd, 0) == 0);
    return fd;
}

HELPER int unix_client(int type) {
    int fd = socket(AF_UNIX, type, 0);
    CHECK(connect(fd, &unix_address, unix_address_size) == 0);
    return fd;
}

HELPER void write_for_ever(int fd, size_t size) {
    say("ready");
    while (write(fd, block, size) > 0) {}
}

SCENE(full_tcp_socket) { write_for_ever(connection(), BLOCK); }

SCENE(full_unix_stream) { write_for_ever(unix_pair(SOCK_STREAM), BLOCK); }

SCENE(full_datagram_queue) {
    unix_server(SOCK_DGRAM);
    write_for_ever(unix_client(SOCK_DGRAM), 1);
}

SCENE(full_tcp_backlog) {
    int listener = listen_on_loopback();
    CHECK(listen(listener, 0) == 0);
    say("ready");
    for (;;) connect_to(listener);
}

SCENE(full_unix_backlog) {
    unix_server(SOCK_STREAM);
    say("ready");
    for (;;) unix_client(SOCK_STREAM);
}

SCENE(tcp_accept) {
    int listener = listen_on_loopback();
    WAIT(accept(listener, NULL, NULL));
}

SCENE(unix_accept4) {
    int listener = unix_server(SOCK_STREAM);
    WAIT(accept4(listener, NULL, NULL, 0));
}

// The accepting end, since the other one waits for a reply.
HELPER int accepted(void) {
    int listener = listen_on_loopback();
    connect_to(listener);
    return checked(accept(listener, NULL, NULL));
}

SCENE(read_of_tcp) {
    int fd = accepted();
    WAIT(read(fd, block, 1));
}

SCENE(splice_from_tcp) {
    int fd = accepted();
    CHECK(pipe(ends) == 0);
    WAIT(splice(fd, NULL, ends[1], NULL, 1, 0));
}

SCENE(recv_of_unix_stream) {
    int fd = unix_pair(SOCK_STREAM);
    WAIT(recv(fd, block, 1, 0));
}

SCENE(recvmmsg_of_datagrams) {
    int fd = unix_pair(SOCK_DGRAM);
    WAIT(recvmmsg(fd, &(struct mmsghdr){0}, 1, 0, NULL));
}

// Events, timers and signals.

SCENE(in_epoll_wait) { WAIT(epoll_wait(epoll_create1(0), &(struct epoll_event){0}, 1, -1)); }

SCENE(in_epoll_pwait) {
    WAIT(epoll_pwait(epoll_create1(0), &(struct epoll_event){0}, 1, -1, NULL));
}

SCENE(in_poll) { WAIT(poll(NULL, 0, DAY * 1000)); }

SCENE(in_ppoll) { WAIT(ppoll(NULL, 0, &day, NULL)); }

SCENE(in_select) { WAIT(select(0, NULL, NULL, NULL, NULL)); }

SCENE(io_uring_completion) {
    int ring = checked(syscall(SYS_io_uring_setup, 1, &(struct io_uring_params){0}));
    WAIT(syscall(SYS_io_uring_enter, ring, 0, 1, IORING_ENTER_GETEVENTS, NULL, 0));
}

SCENE(aio_completion) {
    aio_context_t context = 0;
    CHECK(syscall(SYS_io_setup, 1, &context) == 0);
    WAIT(syscall(SYS_io_getevents, context, 1, 1, &(struct io_event){0}, NULL));
}

HELPER sigset_t *no_signal(void) {
    static sigset_t set;
    return &set;
}

HELPER char state_of(pid_t pid) {
    char path[32], state;
    snprintf(path, sizeof path, "/proc/%d/stat", pid);
    FILE *stat = fopen(path, "r");
    CHECK(stat && fscanf(stat, "%*d %*s %c", &state) == 1 && fclose(stat) == 0);
    return state;
}

SCENE(read_of_eventfd) { WAIT(read(eventfd(0, 0), block, BLOCK)); }

SCENE(read_of_inotify) { WAIT(read(inotify_init1(0), block, BLOCK)); }

SCENE(read_of_signalfd) { WAIT(read(signalfd(-1, no_signal(), 0), block, BLOCK)); }

SCENE(read_of_timerfd) { WAIT(read(timerfd_create(CLOCK_MONOTONIC, 0), block, BLOCK)); }

SCENE(in_nanosleep) { WAIT(syscall(SYS_nanosleep, &day, NULL)); }

SCENE(in_clock_nanosleep) { WAIT(syscall(SYS_clock_nanosleep, CLOCK_MONOTONIC, 0, &day, NULL)); }

// A stop and a continuation, as from a debugger, move a sleep into another system call.
SCENE(restarted_sleep) {
    pid_t sleeper = getpid();
    if (checked(fork()) == 0) {
        while (state_of(sleeper) != 'S') sleep_ms(1);
        kill(sleeper, SIGSTOP);
        while (state_of(sleeper) != 'T') sleep_ms(1);
        kill(sleeper, SIGCONT);
        say("ready");
        rest();
    }
    nanosleep(&day, NULL);
}

SCENE(in_pause) {
#ifdef SYS_pause
    WAIT(pause());
#else
    // libc's `pause` polls here.
    WAIT(sigsuspend(no_signal()));
#endif
}

SCENE(in_sigsuspend) { WAIT(sigsuspend(no_signal())); }

SCENE(in_sigwaitinfo) { WAIT(sigwaitinfo(no_signal(), NULL)); }

SCENE(read_of_terminal) {
    int master = checked(posix_openpt(O_RDWR | O_NOCTTY));
    CHECK(unlockpt(master) == 0);
    int terminal = checked(ioctl(master, TIOCGPTPEER, O_RDWR | O_NOCTTY));
    WAIT(read(terminal, block, 1));
}

// Children.

HELPER pid_t resting_child(void) {
    pid_t child = checked(fork());
    if (child == 0) rest();
    return child;
}

SCENE(in_waitpid) {
    pid_t child = resting_child();
    WAIT(waitpid(child, NULL, 0));
}

SCENE(in_waitid) {
    pid_t child = resting_child();
    WAIT(waitid(P_PID, child, &(siginfo_t){0}, WEXITED));
}

SCENE(in_vfork) {
    say("ready");
    if (vfork() == 0) rest();
}

// The child never gets to its exec.
SCENE(in_posix_spawn) {
    CHECK(mkfifo("spawn", 0600) == 0);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, 0, "spawn", O_RDONLY, 0);
    WAIT(posix_spawn(&(pid_t){0}, "/bin/true", &actions, NULL, (char *[]){"true", NULL}, environ));
}

// The test freezes these.

SCENE(frozen_under_v2) { WAIT(pause()); }

SCENE(frozen_under_v1) { WAIT(pause()); }

// This one is not woken for it. It freezes where it is, or before 6.1 at the end of its sleep.
SCENE(frozen_asleep_under_v1) {
    say("ready");
    for (;;) sleep_ms(100);
}

int main(void) {
    CHECK(scene);
    scene();
    rest();
}
