import jakarta.servlet.http.HttpServlet;
import jakarta.servlet.http.HttpServletRequest;
import jakarta.servlet.http.HttpServletResponse;
import java.io.IOException;
import java.util.Queue;
import java.util.UUID;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.locks.LockSupport;
import java.util.logging.Logger;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import org.apache.catalina.Context;
import org.apache.catalina.startup.Tomcat;

/** usage: Market HOST PORT DIRECTORY. A servlet in Tomcat, which logs to standard error. */
public final class Market extends HttpServlet {
    private static final long serialVersionUID = 1;
    private static final Logger AUDIT = Logger.getLogger("audit");
    private static final Object STOCK = new Object();
    private static final Object LEDGER = new Object();
    private static final Queue<byte[]> OFFERS = new ConcurrentLinkedQueue<>();

    private static String listProducts() {
        return IntStream.range(0, 20)
            .mapToObj(number -> "Product " + number)
            .collect(Collectors.joining(", "));
    }

    private static String auditVisit() {
        String products = listProducts();
        AUDIT.info("visit " + UUID.randomUUID() + " saw " + products);
        return products;
    }

    /** Stands for a round trip to a database. */
    private static void save() {
        LockSupport.parkNanos(2_000_000);
    }

    private static String placeOrder() {
        synchronized (STOCK) {
            save();
            synchronized (LEDGER) {
                return "placed";
            }
        }
    }

    private static String refundOrder() {
        synchronized (LEDGER) {
            save();
            synchronized (STOCK) {
                return "refunded";
            }
        }
    }

    /** Grows the cache. Each offer takes 88 bytes of the heap. */
    private static String loadOffers(int count) {
        for (int loaded = 0; loaded < count; loaded++) {
            OFFERS.add(new byte[48]);
        }
        return "loaded";
    }

    /** Replaces the oldest offers in the cache. */
    private static String refreshOffers() {
        for (int replaced = 0; replaced < 4000; replaced++) {
            OFFERS.add(new byte[48]);
            OFFERS.remove();
        }
        return "refreshed";
    }

    @Override
    protected void doGet(HttpServletRequest request, HttpServletResponse response) throws IOException {
        String body = switch (request.getPathInfo()) {
            case "/products" -> listProducts();
            case "/visit" -> auditVisit();
            case "/order" -> placeOrder();
            case "/refund" -> refundOrder();
            case "/load" -> loadOffers(Integer.parseInt(request.getParameter("offers")));
            case "/offers" -> refreshOffers();
            default -> throw new IllegalArgumentException(request.getPathInfo());
        };
        response.setContentLength(body.length());
        response.getWriter().print(body);
    }

    public static void main(String[] arguments) throws Exception {
        Tomcat tomcat = new Tomcat();
        tomcat.setBaseDir(arguments[2]);
        tomcat.setPort(Integer.parseInt(arguments[1]));
        tomcat.getConnector().setProperty("address", arguments[0]);
        Context context = tomcat.addContext("", null);
        Tomcat.addServlet(context, "market", new Market()).addMapping("/*");
        tomcat.start();
        tomcat.getServer().await();
    }
}
