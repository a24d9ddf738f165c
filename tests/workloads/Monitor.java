/** Four threads take one monitor in turn, and its holder sleeps. Runs until its input closes. */
public final class Monitor {
    private static final Object INVENTORY = new Object();

    private static void reserve() {
        try {
            while (true) {
                synchronized (INVENTORY) {
                    Thread.sleep(10);
                }
                Thread.sleep(1);
            }
        } catch (InterruptedException stopped) {
            Thread.currentThread().interrupt();
        }
    }

    public static void main(String[] arguments) throws java.io.IOException {
        for (int number = 0; number < 4; number++) {
            Thread worker = new Thread(Monitor::reserve, "checkout-" + number);
            worker.setDaemon(true);
            worker.start();
        }
        System.out.println("ready");
        System.in.readAllBytes();
    }
}
