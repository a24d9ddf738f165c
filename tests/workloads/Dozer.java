/** Says "ready", then sleeps under a method of its own until it gets input. */
public class Dozer {
    static void dozeInJava() throws InterruptedException {
        Thread.sleep(50);
    }

    public static void main(String[] arguments) throws Exception {
        dozeInJava();
        System.out.println("ready");
        while (System.in.available() == 0) {
            dozeInJava();
        }
    }
}
