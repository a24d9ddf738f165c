import java.util.concurrent.locks.LockSupport;

/** As pingpong.c, but with park and unpark, 20 Java frames deep. Its caller chooses the CPU. */
public final class PingPong {
    private static final int DEPTH = 20;
    private static volatile Thread turn;

    private static void play(int depth, Thread partner) {
        if (depth > 1) {
            play(depth - 1, partner);
            return;
        }
        while (true) {
            while (turn != Thread.currentThread()) {
                LockSupport.park();
            }
            turn = partner;
            LockSupport.unpark(partner);
        }
    }

    public static void main(String[] arguments) throws java.io.IOException {
        Thread main = Thread.currentThread();
        Thread partner = new Thread(() -> play(DEPTH, main));
        partner.start();
        System.out.println("ready");
        System.in.read();
        turn = main;
        play(DEPTH, partner);
    }
}
