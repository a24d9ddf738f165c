import java.io.DataInputStream;
import java.io.InputStream;
import java.lang.management.ManagementFactory;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import javax.management.ObjectName;

/**
 * usage: Plugins COUNT. After a line of input, loads so many classes that differ in name alone. Each
 * sleeps once and is unloaded. It prints where their compiled code lay.
 */
public final class Plugins {
    public static final class Plugin000 implements Runnable {
        @Override
        public void run() {
            doze();
        }
    }

    static boolean isHot;

    public static void doze() {
        try {
            if (isHot) {
                Thread.sleep(10);
            }
        } catch (InterruptedException stopped) {
            Thread.currentThread().interrupt();
        }
    }

    static final class Loader extends ClassLoader {
        Class<?> define(String template, int number) {
            String text = template.replace("Plugin000", String.format("Plugin%03d", number));
            byte[] bytes = text.getBytes(StandardCharsets.ISO_8859_1);
            return defineClass(null, bytes, 0, bytes.length);
        }
    }

    static void runOnce(String template, int number) throws Exception {
        Runnable plugin = (Runnable) new Loader().define(template, number).getConstructor().newInstance();
        for (int call = 1; call <= 1000; call++) {
            isHot = call == 1000;
            plugin.run();
        }
        Object list = ManagementFactory.getPlatformMBeanServer().invoke(
            new ObjectName("com.sun.management:type=DiagnosticCommand"), "compilerCodelist", null, null);
        Arrays.stream(list.toString().split("\n"))
            .filter(line -> line.contains(String.format("Plugin%03d.run", number)))
            .forEach(line -> System.out.println("code " + line.replaceAll(".*\\[|,.*", "")));
    }

    public static void main(String[] arguments) throws Exception {
        InputStream file = Plugins.class.getResourceAsStream("Plugins$Plugin000.class");
        byte[] bytes = new byte[file.available()];
        new DataInputStream(file).readFully(bytes);
        String template = new String(bytes, StandardCharsets.ISO_8859_1);
        runOnce(template, 999);
        System.out.println("ready");
        while (System.in.available() == 0) {
            Thread.sleep(2);
        }
        for (int number = 1; number <= Integer.parseInt(arguments[0]); number++) {
            runOnce(template, number);
            System.gc();
        }
    }
}
