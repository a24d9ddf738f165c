import java.io.OutputStream;
import java.io.PrintStream;
import java.nio.channels.Channels;
import java.nio.channels.Pipe;
import java.util.concurrent.ArrayBlockingQueue;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Semaphore;
import java.util.concurrent.locks.Lock;
import java.util.concurrent.locks.LockSupport;
import java.util.concurrent.locks.ReadWriteLock;
import java.util.concurrent.locks.ReentrantLock;
import java.util.concurrent.locks.ReentrantReadWriteLock;
import java.util.logging.Logger;
import java.util.logging.SimpleFormatter;
import java.util.logging.StreamHandler;

/** Sets up the scene that its first argument names, says "ready", and ends with its input. */
public final class Scenes {
    interface Work {
        void run() throws Exception;
    }

    static final Thread MAIN = Thread.currentThread();
    static final CountDownLatch GO = new CountDownLatch(1);
    static volatile Object sink;

    /** Starts a thread that does the work for ever. */
    static Thread start(String name, Work work) {
        Thread thread = new Thread(() -> repeat(work), name);
        thread.setDaemon(true);
        thread.start();
        return thread;
    }

    /** Starts a thread that does the work for a second, after the first line of input. */
    static void startBusy(String name, Work work) {
        start(name, () -> {
            GO.await();
            for (long end = System.nanoTime() + 1_000_000_000; System.nanoTime() < end;) {
                work.run();
            }
            new CountDownLatch(1).await();
        });
    }

    static void repeat(Work work) {
        try {
            while (true) {
                work.run();
            }
        } catch (Exception failure) {
            failure.printStackTrace();
            System.exit(1);
        }
    }

    static void awaitWaiting(Thread... threads) throws InterruptedException {
        for (Thread thread : threads) {
            while (thread.getState() == Thread.State.RUNNABLE) {
                Thread.sleep(5);
            }
        }
    }

    /** While it has no subclass, compiled code counts on that. */
    static class Napper {
        void nap(Thread woken, long millis, long rounds) {
            for (long round = 0; round < rounds; round++) {
                // A thread that wakes itself does not wait, so it can make this code hot.
                LockSupport.unpark(woken);
                LockSupport.parkNanos(millis * 1_000_000);
            }
        }
    }

    static class Dreamer {
        void dream(Thread woken, long millis, long rounds) {
            new Napper().nap(woken, millis, rounds);
        }
    }

    static class OtherDreamer extends Dreamer {
        @Override
        void dream(Thread woken, long millis, long rounds) {}
    }

    static void inner(Thread woken, long millis, long rounds) {
        new Napper().nap(woken, millis, rounds);
    }

    static void outer(Thread woken, long millis, long rounds) {
        inner(woken, millis, rounds);
    }

    static void outdated(Dreamer dreamer, Thread woken, long millis, long rounds) {
        dreamer.dream(woken, millis, rounds);
    }

    static long pause;

    /** The JVM runs this, so native frames lie between it and its caller. */
    static class Initialized {
        static {
            repeat(() -> Thread.sleep(pause));
        }
    }

    static synchronized void \u03bb(int depth) throws InterruptedException {
        if (depth > 0) {
            \u03bb(depth - 1);
        }
        while (true) {
            Scenes.class.wait(pause);
        }
    }

    /** Threads that wait in each kind of frame, for so long at a time. */
    static void stacks(long millis) throws Exception {
        pause = millis;
        Dreamer dreamer = new Dreamer();
        for (int round = 0; round < 20_000; round++) {
            outer(MAIN, millis, 2);
            outdated(dreamer, MAIN, millis, 2);
        }
        Object monitor = new Object();
        Lock lock = new ReentrantLock();
        awaitWaiting(start("scene-holding-both-locks", () -> {
            lock.lock();
            synchronized (monitor) {
                repeat(() -> Thread.sleep(millis));
            }
        }));
        awaitWaiting(
            start("scene-in-inlined-methods", () -> outer(MAIN, millis, Long.MAX_VALUE)),
            start("scene-in-outdated-code", () -> outdated(dreamer, MAIN, millis, Long.MAX_VALUE)),
            start("scene-in-an-initializer", () -> sink = new Initialized()),
            start("scene-in-\u03bb-twenty-deep", () -> \u03bb(20)),
            start("scene-before-a-lock", lock::lock),
            start("scene-before-a-monitor", () -> {
                synchronized (monitor) {
                    sink = monitor;
                }
            }));
        sink = Class.forName("Scenes$OtherDreamer");
    }

    static void meet(CountDownLatch both) throws InterruptedException {
        both.countDown();
        both.await();
    }

    static void transfer(Object from, Object to, CountDownLatch both) throws Exception {
        synchronized (from) {
            meet(both);
            synchronized (to) {
                sink = to;
            }
        }
    }

    static void book(Lock first, Lock second, CountDownLatch both) throws Exception {
        first.lock();
        meet(both);
        second.lock();
    }

    static void monitors() throws Exception {
        Object left = new Object(), right = new Object();
        CountDownLatch both = new CountDownLatch(2);
        start("transfers-to-the-right", () -> transfer(left, right, both));
        start("transfers-to-the-left", () -> transfer(right, left, both));
        both.await();
    }

    static void locks() throws Exception {
        Lock left = new ReentrantLock(), right = new ReentrantLock();
        CountDownLatch both = new CountDownLatch(2);
        start("bookings-to-the-right", () -> book(left, right, both));
        start("bookings-to-the-left", () -> book(right, left, both));
        both.await();
    }

    static void audit(Logger logger) {
        logger.info("an order has been placed");
    }

    /** Nobody reads the log. */
    static void logger() throws Exception {
        Pipe pipe = Pipe.open();
        sink = pipe;
        OutputStream out = new PrintStream(Channels.newOutputStream(pipe.sink()));
        Logger logger = Logger.getAnonymousLogger();
        logger.setUseParentHandlers(false);
        logger.addHandler(new StreamHandler(out, new SimpleFormatter()));
        long[] written = {0};
        for (int number = 0; number < 4; number++) {
            start("order-request-worker-" + number, () -> {
                audit(logger);
                written[0]++;
            });
        }
        for (long before = 0; written[0] < 100 || written[0] != before; Thread.sleep(300)) {
            before = written[0];
        }
    }

    /** Most of a small heap stays alive. */
    static void heap() {
        Object[][] kept = new Object[400_000][];
        for (int index = 0; index < kept.length; index++) {
            kept[index] = new Object[4];
        }
        for (int number = 0; number < 3; number++) {
            startBusy("allocating-worker-" + number, () -> {
                for (int index = 0; index < kept.length; index++) {
                    kept[index] = new Object[4];
                }
            });
        }
        startBusy("bystander", () -> sink = crunch(sink == null ? 1 : 2) == 0 ? kept : null);
    }

    /** Pauses that collect nothing. */
    static void dumps() {
        startBusy("dumper", () -> sink = Thread.getAllStackTraces());
        startBusy("bystander", () -> sink = crunch(sink == null ? 1 : 2) == 0 ? MAIN : null);
    }

    static long stir(long value) {
        return value * 6364136223846793005L + (value >>> 29);
    }

    static long crunch(long value) {
        for (long round = 0; round < 100_000; round++) {
            value = stir(value);
        }
        return value;
    }

    static int fibonacci(int number) {
        return number < 2 ? number : fibonacci(number - 1) + fibonacci(number - 2);
    }

    /** Calls are most of what it does, so it is often stopped as it builds or leaves a frame. */
    static void running() {
        startBusy("calculator", () -> sink = fibonacci(25));
    }

    static void idle() throws Exception {
        ExecutorService pool = Executors.newFixedThreadPool(4);
        for (int number = 0; number < 4; number++) {
            pool.submit(() -> {}).get();
        }
        Executors.newScheduledThreadPool(1).submit(() -> {}).get();
        Executors.newWorkStealingPool().submit(() -> {}).get();
        sink = new java.util.Timer();
    }

    /** Each thread is named after what it waits for. */
    static void waits() throws Exception {
        ReadWriteLock lock = new ReentrantReadWriteLock();
        lock.writeLock().lock();
        BlockingQueue<Object> queue = new ArrayBlockingQueue<>(1);
        awaitWaiting(
            start("lock-to-read", lock.readLock()::lock),
            start("lock-to-write", lock.writeLock()::lock),
            start("lock-of-a-semaphore", new Semaphore(0)::acquire),
            start("child-thread", MAIN::join),
            start("condvar-of-a-latch", new CountDownLatch(1)::await),
            start("condvar-of-a-full-queue", () -> queue.put(MAIN)));
    }

    static void deep(int depth) throws InterruptedException {
        if (depth > 0) {
            deep(depth - 1);
        }
        repeat(() -> Thread.sleep(20));
    }

    static void brief() throws InterruptedException {
        Thread.sleep(400);
        Thread.sleep(400);
        System.exit(0);
    }

    /** Its carrier cannot be left while a class is initialized. */
    static void pinned() throws Exception {
        pause = 20;
        Runnable work = () -> sink = new Initialized();
        Thread.class.getMethod("startVirtualThread", Runnable.class).invoke(null, work);
        Thread.sleep(200);
    }

    public static void main(String[] arguments) throws Exception {
        switch (arguments[0]) {
            case "stacks":
                stacks(Long.parseLong(arguments[1]));
                break;
            case "deep":
                awaitWaiting(start("deep", () -> deep(200)));
                break;
            default:
                Scenes.class.getDeclaredMethod(arguments[0]).invoke(null);
        }
        System.out.println("ready");
        while (System.in.read() >= 0) {
            GO.countDown();
        }
        Runtime.getRuntime().halt(0);
    }
}
