"""PostgreSQL."""

import random
import signal
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from ..errors import SceneError
from ..harness import Stage
from ..load import Client, Request, Window
from ..protocols import Address, Postgres
from ..symptoms import Expectation, baseline, healthy, incident, none_left_waiting
from ..symptoms import prompt, slowed, stuck

READERS = 8
MEMORY_LIMIT_MIB = 64


def program(name: str) -> Path:
    """The newest version's, from where Debian keeps them."""
    found = Path("/usr/lib/postgresql").glob(f"*/bin/{name}")
    return max(found, key=lambda path: float(path.parts[-3]), default=Path(name))


def serve(stage: Stage, data: Path, *settings: str) -> Address:
    address = stage.address()
    options = [f"--{setting}" for setting in settings]
    options += ["-h", address.host, "-p", str(address.port), "-k", str(data)]
    stage.start(program("postgres"), "-D", data, *options, user="postgres", stop=signal.SIGQUIT)
    stage.wait_until("PostgreSQL", lambda: Postgres(address).query("SELECT 1"))
    return address


def start_postgres(stage: Stage, *settings: str) -> Address:
    data = stage.mkdir("primary", "postgres")
    stage.run(program("initdb"), "--no-sync", "--auth=trust", data, user="postgres")
    (data / "pg_hba.conf").write_text("host all,replication all 127.0.0.0/8 trust\n")
    return serve(stage, data, *settings)


def create_orders(session: Postgres, rows: int, note_bytes: int) -> None:
    session.query(
        f"""CREATE TABLE orders AS
                SELECT id, id::bigint * 7919 % 10000 AS cents, repeat('n', {note_bytes}) AS note
                FROM generate_series(1, {rows}) id;
            ALTER TABLE orders ADD PRIMARY KEY (id)"""
    )
    session.query("VACUUM ANALYZE orders")


def reader(server: Address, rows: int, at_once: int) -> Client:
    """A client that looks up random orders."""

    def connect() -> Request:
        session = Postgres(server)

        def look_up() -> None:
            ids = ",".join(map(str, random.sample(range(1, rows + 1), at_once)))
            session.query(f"SELECT sum(cents) FROM orders WHERE id IN ({ids})")

        return look_up

    return connect


def queue_behind_alter(
    stage: Stage, cancel: bool, check: Callable[[float, Window], str]
) -> Expectation:
    server = start_postgres(stage)
    admin, analyst, migration = Postgres(server), Postgres(server), Postgres(server)
    create_orders(admin, 60_000, 20)
    load = stage.clients(READERS, reader(server, 60_000, 1), every=0.1)
    usual = baseline(load)

    def locks(condition: str) -> int:
        sql = f"SELECT pid FROM pg_locks WHERE relation = 'orders'::regclass AND {condition}"
        return len(admin.query(sql))

    [pid] = analyst.query("SELECT pg_backend_pid()")
    analyst.submit("SELECT count(*) FROM orders a JOIN orders b ON a.cents < b.cents * 2")
    stage.wait_until("the long query", lambda: locks(f"pid = {pid}"))
    migration.submit("ALTER TABLE orders ADD COLUMN coupon text")
    stage.wait_until("the readers to queue", lambda: locks("NOT granted") > READERS)
    time.sleep(0.5)
    end_query = partial(admin.query, f"SELECT pg_cancel_backend({pid})")
    return incident(
        f"Readers queue behind an ALTER TABLE, which waits for the long query of backend {pid}.",
        [[pid]],
        check(usual, stage.record(load, midway=end_query if cancel else None)),
    )


def alter_ended(stage: Stage) -> Expectation:
    def hung_and_recovered(usual: float, seen: Window) -> str:
        none_left_waiting(seen)
        longest = sorted(seen.answered)[-READERS:]
        return f"The {READERS} longest: " + slowed(usual, Window(longest, []), at_least=1.5)

    return queue_behind_alter(stage, True, hung_and_recovered)


def alter_stuck(stage: Stage) -> Expectation:
    return queue_behind_alter(stage, False, partial(stuck, clients=READERS))


def memory_limit(stage: Stage) -> Expectation:
    stage.cgroup.enable("memory")
    server = start_postgres(stage, "shared_buffers=24MB")
    admin = Postgres(server)
    rows = 120_000
    create_orders(admin, rows, 1000)
    admin.query("CHECKPOINT")
    # Its backend keeps the memory that it filled the table with, which cannot be reclaimed.
    admin.close()
    load = stage.clients(4, reader(server, rows, 500), every=0.2)
    usual = baseline(load)
    stage.cgroup.limit_memory(MEMORY_LIMIT_MIB)
    time.sleep(1)
    refaults = partial(stage.cgroup.counter, "memory", "workingset_refault_file")
    before = refaults()
    seen = stage.record(load)
    if (pages := refaults() - before) < 1000:
        raise SceneError(f"no thrashing: only {pages} pages were read in again")
    return incident(
        f"PostgreSQL keeps rereading its table, which does not fit the {MEMORY_LIMIT_MIB} MiB "
        f"memory limit of the cgroup {stage.cgroup.name}.",
        [
            [stage.cgroup.name],
            [f"{MEMORY_LIMIT_MIB}{unit}" for unit in (" MiB", ".0 MiB", "MiB", "M")],
        ],
        f"{slowed(usual, seen, at_least=0.01)}; {pages} pages refaulted",
    )


def standby(stage: Stage) -> Expectation:
    """A primary and its streaming standby, with a few pooled sessions and hardly a query."""
    primary = start_postgres(stage)
    admin = Postgres(primary)
    create_orders(admin, 1000, 20)
    data = stage.mkdir("standby", "postgres")
    data.chmod(0o700)
    options = ["--write-recovery-conf", "--checkpoint=fast", "--no-sync"]
    options += ["-h", primary.host, "-p", str(primary.port)]
    stage.run(program("pg_basebackup"), "-D", data, *options, user="postgres")
    replica = serve(stage, data)
    admin.query("DELETE FROM orders WHERE id = 1")
    replayed = partial(Postgres(replica).query, "SELECT count(*) FROM orders")
    stage.wait_until("the standby to catch up", lambda: replayed() == ["999"])
    load = stage.clients(3, reader(replica, 1000, 1), every=1.5)
    time.sleep(1)
    return healthy(
        "The primary and its standby are idle but for two quick queries a second.",
        prompt(stage.record(load)),
    )
