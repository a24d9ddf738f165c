import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.ByteBuffer;
import java.nio.channels.Pipe;

/** As pingpong.c, but 20 Java frames deep. Its caller chooses the CPU. */
public final class PingPong {
    private static final int DEPTH = 20;

    private static void play(int depth, Pipe from, Pipe to) {
        if (depth > 1) {
            play(depth - 1, from, to);
            return;
        }
        ByteBuffer ball = ByteBuffer.allocateDirect(1);
        try {
            while (true) {
                ball.clear();
                from.source().read(ball);
                ball.flip();
                to.sink().write(ball);
            }
        } catch (IOException failure) {
            throw new UncheckedIOException(failure);
        }
    }

    public static void main(String[] arguments) throws IOException {
        Pipe ping = Pipe.open(), pong = Pipe.open();
        new Thread(() -> play(DEPTH, ping, pong)).start();
        System.out.println("ready");
        System.in.read();
        ping.sink().write(ByteBuffer.allocate(1));
        play(DEPTH, pong, ping);
    }
}
