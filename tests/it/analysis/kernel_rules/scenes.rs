//! The scenes of `kernel_waits.c`, and what each one's wait is.

/// Scenes that wait for the same thing.
pub struct Group {
    /// With `what`, this picks a rule of `builtin.toml`.
    pub reason: &'static str,
    pub what: Option<&'static str>,
    pub scenes: &'static [(&'static str, Needs)],
}

/// What the test does for a scene. All but `Nothing` take a guest.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Needs {
    Nothing,
    /// Its reads do not reach the disk.
    HeldReads,
    /// Its writes do not.
    HeldWrites,
    /// Its cgroup is above `memory.high`.
    LittleMemory,
    FreezerV1,
    FreezerV2,
}

use Needs::*;

/// The words of the rule that kernel threads play.
pub const IDLE: &str = "work";

/// Threads that every guest has, and that have little to do there.
pub const IDLE_KERNEL_THREADS: [&str; 10] = [
    "kthreadd",
    "ksoftirqd/0",
    "migration/0",
    "kswapd0",
    "kcompactd0",
    "oom_reaper",
    "kdevtmpfs",
    "kauditd",
    "khungtaskd",
    "ksmd",
];

/// The kernel leaves its own locks and a restarted sleep out of the stack of a sleeping thread. So
/// until these waits end, only their user frames or their state may tell of them.
pub const KNOWN_ONLY_AT_THE_END: [&str; 3] =
    ["file_position_mutex", "inode_semaphore", "restarted_sleep"];

pub const GROUPS: &[Group] = &[
    Group {
        reason: "pagefault",
        what: None,
        scenes: &[
            ("fault_in_program", Nothing),
            ("fault_in_system_call", Nothing),
            ("fault_in_file", HeldReads),
        ],
    },
    Group {
        reason: "disk",
        what: Some("a sync to disk"),
        scenes: &[
            ("in_fsync", HeldWrites),
            ("in_fdatasync", HeldWrites),
            ("in_msync", HeldWrites),
            ("in_sync_file_range", HeldWrites),
            ("synchronous_write", HeldWrites),
            ("in_syncfs", HeldWrites),
            ("in_sync", HeldWrites),
        ],
    },
    Group {
        reason: "disk",
        what: Some("dirty pages to be written back"),
        scenes: &[("too_many_dirty_pages", HeldWrites)],
    },
    Group {
        reason: "other",
        what: Some("memory to be reclaimed"),
        scenes: &[("too_much_memory", LittleMemory)],
    },
    Group {
        reason: "lock",
        what: Some("a file lock"),
        scenes: &[("in_flock", Nothing), ("record_lock", Nothing)],
    },
    Group { reason: "lock", what: Some("a mutex"), scenes: &[("inheriting_futex", Nothing)] },
    Group {
        reason: "lock",
        what: Some("a lock in the kernel"),
        scenes: &[
            ("file_position_mutex", Nothing),
            ("inode_semaphore", Nothing),
            ("socket_lock", Nothing),
        ],
    },
    Group {
        reason: "disk",
        what: None,
        scenes: &[
            ("buffered_read", HeldReads),
            ("direct_read", HeldReads),
            ("direct_read_of_device", HeldReads),
            ("fuse_request", Nothing),
        ],
    },
    Group {
        reason: "pipe",
        what: Some("room in a full pipe"),
        scenes: &[("full_pipe", Nothing), ("full_fifo", Nothing), ("splice_to_full_pipe", Nothing)],
    },
    Group {
        reason: "pipe",
        what: Some("data in a pipe"),
        scenes: &[
            ("empty_pipe", Nothing),
            ("empty_fifo", Nothing),
            ("splice_from_empty_pipe", Nothing),
            ("fifo_without_writer", Nothing),
        ],
    },
    Group {
        reason: "network",
        what: Some("room in a full socket"),
        scenes: &[
            ("full_tcp_socket", Nothing),
            ("full_unix_stream", Nothing),
            ("full_datagram_queue", Nothing),
        ],
    },
    Group {
        reason: "network",
        what: Some("a connection to be accepted"),
        scenes: &[("full_tcp_backlog", Nothing), ("full_unix_backlog", Nothing)],
    },
    Group {
        reason: "network",
        what: Some("a new connection"),
        scenes: &[("tcp_accept", Nothing), ("unix_accept4", Nothing)],
    },
    Group {
        reason: "network",
        what: Some("data on a socket"),
        scenes: &[
            ("read_of_tcp", Nothing),
            ("splice_from_tcp", Nothing),
            ("recv_of_unix_stream", Nothing),
            ("recvmmsg_of_datagrams", Nothing),
        ],
    },
    Group {
        reason: "poll",
        what: None,
        scenes: &[
            ("in_epoll_wait", Nothing),
            ("in_epoll_pwait", Nothing),
            ("in_poll", Nothing),
            ("in_ppoll", Nothing),
            ("in_select", Nothing),
            ("io_uring_completion", Nothing),
            ("aio_completion", Nothing),
            ("read_of_eventfd", Nothing),
            ("read_of_inotify", Nothing),
            ("read_of_signalfd", Nothing),
        ],
    },
    Group {
        reason: "sleep",
        what: None,
        scenes: &[
            ("in_nanosleep", Nothing),
            ("restarted_sleep", Nothing),
            ("in_clock_nanosleep", Nothing),
            ("read_of_timerfd", Nothing),
        ],
    },
    Group {
        reason: "sleep",
        what: Some("a signal"),
        scenes: &[("in_pause", Nothing), ("in_sigsuspend", Nothing), ("in_sigwaitinfo", Nothing)],
    },
    Group {
        reason: "child",
        what: Some("a child process"),
        scenes: &[("in_waitpid", Nothing), ("in_waitid", Nothing)],
    },
    Group {
        reason: "child",
        what: Some("a child process to exec"),
        scenes: &[("in_vfork", Nothing), ("in_posix_spawn", Nothing)],
    },
    Group { reason: "lock", what: Some("a semaphore"), scenes: &[("system_v_semaphore", Nothing)] },
    Group {
        reason: "stopped",
        what: Some("a frozen cgroup to be thawed"),
        scenes: &[
            ("frozen_under_v2", FreezerV2),
            ("frozen_under_v1", FreezerV1),
            ("frozen_asleep_under_v1", FreezerV1),
        ],
    },
    Group {
        reason: "other",
        what: Some("input from a terminal"),
        scenes: &[("read_of_terminal", Nothing)],
    },
    Group {
        reason: "other",
        what: Some("a futex"),
        scenes: &[("plain_futex", Nothing), ("several_futexes", Nothing)],
    },
];
