import com.rabbitmq.client.Address;
import com.rabbitmq.client.Channel;
import com.rabbitmq.client.Connection;
import com.rabbitmq.client.ConnectionFactory;
import com.rabbitmq.client.Recoverable;
import com.rabbitmq.client.RecoveryListener;
import java.net.URI;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;

/** RabbitMQ's Java client, with its default automatic recovery, carries on when its node is killed. */
public final class Recovery {
    private static final long TIMEOUT_MS = 30_000;
    private static final String EXCHANGE = "amq.direct";
    private static final String EXCLUSIVE_QUEUE = "java.inbox";
    private static final String REPLICATED_QUEUE = "java.jobs";

    private Recovery() {
    }

    public static void main(String[] urls) throws Exception {
        List<Address> addresses = new ArrayList<>();
        for (String url : urls) {
            URI uri = URI.create(url);
            addresses.add(new Address(uri.getHost(), uri.getPort()));
        }
        ConnectionFactory factory = new ConnectionFactory();
        Connection listener = factory.newConnection(addresses);
        int node = addresses.indexOf(new Address(listener.getAddress().getHostAddress(), listener.getPort()));
        Connection publisher = factory.newConnection(List.of(addresses.get((node + 1) % addresses.size())));
        try {
            listenThroughKill(listener, publisher.createChannel(), node);
        } finally {
            listener.abort();
            publisher.abort();
        }
    }

    private static void listenThroughKill(Connection listener, Channel publisher, int node) throws Exception {
        Channel channel = listener.createChannel();
        channel.queueDeclare(EXCLUSIVE_QUEUE, false, true, true, null);
        channel.queueDeclare(REPLICATED_QUEUE, true, false, false, null);
        BlockingQueue<String> inbox = subscribeAlone(channel, EXCLUSIVE_QUEUE);
        BlockingQueue<String> jobs = subscribeAlone(channel, REPLICATED_QUEUE);
        publisher.confirmSelect();
        publish(publisher, EXCLUSIVE_QUEUE, "before");
        publish(publisher, REPLICATED_QUEUE, "unacknowledged");
        expect("exclusive queue", "before", inbox);
        expect("exclusive consumer", "unacknowledged", jobs);

        CountDownLatch recovered = watchRecovery(listener);
        long pid = Long.parseLong(System.getenv("NODE_PIDS").split(" ")[node]);
        ProcessHandle.of(pid).orElseThrow().destroyForcibly();
        if (!recovered.await(TIMEOUT_MS, TimeUnit.MILLISECONDS)) {
            throw new AssertionError("the connection has not recovered");
        }

        publish(publisher, EXCLUSIVE_QUEUE, "after");
        expect("exclusive queue, after kill -9", "after", inbox);
        expect("exclusive consumer, after kill -9", "unacknowledged", jobs);
    }

    /** Binds a queue by its name, and starts an exclusive consumer that acknowledges nothing. */
    private static BlockingQueue<String> subscribeAlone(Channel channel, String queue) throws Exception {
        BlockingQueue<String> bodies = new LinkedBlockingQueue<>();
        channel.queueBind(queue, EXCHANGE, queue);
        channel.basicConsume(queue, false, "", false, true, null,
            (tag, delivery) -> bodies.add(new String(delivery.getBody(), StandardCharsets.UTF_8)), tag -> { });
        return bodies;
    }

    private static CountDownLatch watchRecovery(Connection connection) {
        CountDownLatch recovered = new CountDownLatch(1);
        ((Recoverable) connection).addRecoveryListener(new RecoveryListener() {
            @Override
            public void handleRecovery(Recoverable recoverable) {
                recovered.countDown();
            }

            @Override
            public void handleRecoveryStarted(Recoverable recoverable) {
                // Only the end of the recovery matters.
            }
        });
        return recovered;
    }

    private static void publish(Channel publisher, String key, String body) throws Exception {
        publisher.basicPublish(EXCHANGE, key, null, body.getBytes(StandardCharsets.UTF_8));
        publisher.waitForConfirmsOrDie(TIMEOUT_MS);
    }

    private static void expect(String name, String expected, BlockingQueue<String> bodies) throws Exception {
        String found = bodies.poll(TIMEOUT_MS, TimeUnit.MILLISECONDS);
        if (!expected.equals(found)) {
            throw new AssertionError(name + ": expected " + expected + ", found " + found);
        }
        System.out.println("  ok  " + name);
    }
}
