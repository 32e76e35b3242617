import com.rabbitmq.client.AMQP;
import com.rabbitmq.client.AMQP.BasicProperties;
import com.rabbitmq.client.Channel;
import com.rabbitmq.client.ConfirmCallback;
import com.rabbitmq.client.Connection;
import com.rabbitmq.client.ConnectionFactory;
import com.rabbitmq.client.Delivery;
import com.rabbitmq.client.Return;
import com.rabbitmq.client.ShutdownSignalException;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.NavigableSet;
import java.util.Objects;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.ConcurrentSkipListSet;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;

/** What people build with RabbitMQ's Java client. One node declares, another publishes, and the third consumes. */
public final class Interop {
    private static final long TIMEOUT_MS = 20_000;
    private static final BasicProperties PERSISTENT = new BasicProperties.Builder().deliveryMode(2).build();

    private final Channel admin;
    private final Channel producer;
    private final Channel consumer;

    private Interop(List<Connection> nodes) throws Exception {
        admin = nodes.get(0).createChannel();
        producer = nodes.get(1).createChannel();
        consumer = nodes.get(2).createChannel();
        producer.confirmSelect();
    }

    private interface Steps<T> {
        void run(T subject) throws Exception;
    }

    public static void main(String[] urls) throws Exception {
        List<Connection> nodes = new ArrayList<>();
        try {
            for (String url : urls) {
                ConnectionFactory factory = new ConnectionFactory();
                factory.setUri(url);
                nodes.add(factory.newConnection());
            }
            run(nodes, "work queue", Interop::workQueue);
            run(nodes, "confirms, one by one", interop -> interop.confirmsInBatchesOf(1));
            run(nodes, "confirms, in batches", interop -> interop.confirmsInBatchesOf(50));
            run(nodes, "confirms, asynchronous", Interop::asynchronousConfirms);
            run(nodes, "nack from a full queue", Interop::fullQueue);
            run(nodes, "topic routing", Interop::topics);
            run(nodes, "priority", Interop::priority);
            run(nodes, "delay by TTL and dead letter", Interop::deadLetterDelay);
            run(nodes, "delayed exchange", Interop::delayedExchange);
            run(nodes, "returns", Interop::returns);
            run(nodes, "alternate exchange", Interop::alternateExchange);
            run(nodes, "transaction", Interop::transaction);
            run(nodes, "commit to a full queue", Interop::failedCommit);
            run(nodes, "oversized transaction", Interop::oversizedTransaction);
            run(nodes, "consumer time-out", Interop::consumerTimeout);
            run(nodes, "direct reply-to", Interop::directReplyTo);
        } finally {
            nodes.forEach(Connection::abort);
        }
    }

    private static void run(List<Connection> nodes, String name, Steps<Interop> scenario) throws Exception {
        Interop interop = new Interop(nodes);
        scenario.run(interop);
        for (Channel channel : List.of(interop.admin, interop.producer, interop.consumer)) {
            channel.close();
        }
        System.out.println("  ok  " + name);
    }

    private void workQueue() throws Exception {
        String queue = queue("work", Map.of());
        Channel quitter = admin.getConnection().createChannel();
        quitter.basicQos(1);
        BlockingQueue<Delivery> abandoned = subscribe(quitter, queue, false);
        publish("", queue, PERSISTENT, "a", "b", "c");
        expect("a", text(next(abandoned)));

        consumer.basicQos(1);
        BlockingQueue<Delivery> inbox = subscribe(consumer, queue, false);
        expect("b", text(acknowledge(next(inbox))));
        expect("c", text(acknowledge(next(inbox))));
        quitter.close();
        Delivery again = acknowledge(next(inbox));
        expect(List.of("a", true), List.of(text(again), again.getEnvelope().isRedeliver()));
    }

    private void confirmsInBatchesOf(int size) throws Exception {
        String queue = queue("batches-of-" + size, Map.of());
        for (int sent = 1; sent <= 200; sent++) {
            producer.basicPublish("", queue, PERSISTENT, new byte[100]);
            if (sent % size == 0) {
                producer.waitForConfirmsOrDie(TIMEOUT_MS);
            }
        }
        expect(200L, consumer.messageCount(queue));
    }

    private void asynchronousConfirms() throws Exception {
        String queue = queue("asynchronous", Map.of());
        NavigableSet<Long> outstanding = new ConcurrentSkipListSet<>();
        CountDownLatch confirmed = new CountDownLatch(2000);
        ConfirmCallback onAck = (number, multiple) -> {
            NavigableSet<Long> covered = outstanding.subSet(multiple ? 0 : number, true, number, true);
            while (covered.pollFirst() != null) {
                confirmed.countDown();
            }
        };
        producer.addConfirmListener(onAck, (number, multiple) -> System.err.println("nack of " + number));
        for (int sent = 0; sent < 2000; sent++) {
            outstanding.add(producer.getNextPublishSeqNo());
            producer.basicPublish("", queue, PERSISTENT, new byte[100]);
        }
        expect(true, confirmed.await(TIMEOUT_MS, TimeUnit.MILLISECONDS));
        expect(2000L, consumer.messageCount(queue));
    }

    private void fullQueue() throws Exception {
        String queue = queue("full", Map.of("x-max-length", 1, "x-overflow", "reject-publish"));
        publish("", queue, PERSISTENT, "fits");
        producer.basicPublish("", queue, PERSISTENT, new byte[1]);
        expect(false, producer.waitForConfirms(TIMEOUT_MS));
        expect(List.of("fits"), drain(queue));
    }

    private void topics() throws Exception {
        String exchange = exchange("events", "topic", Map.of());
        String europe = bound(queue("europe", Map.of()), exchange, "eu.#");
        String paid = bound(queue("paid", Map.of()), exchange, "*.paid");
        for (String key : List.of("eu.paid", "eu.fr.sent", "us.paid", "us.sent")) {
            publish(exchange, key, PERSISTENT, key);
        }
        expect(List.of("eu.paid", "eu.fr.sent"), drain(europe));
        expect(List.of("eu.paid", "us.paid"), drain(paid));
    }

    private void priority() throws Exception {
        String queue = queue("ranked", Map.of("x-max-priority", 10));
        for (int priority : List.of(1, 9, 0, 5)) {
            publish("", queue, PERSISTENT.builder().priority(priority).build(), "p" + priority);
        }
        expect(List.of("p9", "p5", "p1", "p0"), drain(queue));
    }

    private void deadLetterDelay() throws Exception {
        String due = queue("due", Map.of());
        String holding = queue("holding",
            Map.of("x-message-ttl", 300, "x-dead-letter-exchange", "", "x-dead-letter-routing-key", due));
        BlockingQueue<Delivery> inbox = subscribe(consumer, due, true);
        long began = System.nanoTime();
        publish("", holding, PERSISTENT, "reminder");
        Delivery delivery = next(inbox);
        expectElapsed(began, 300);
        Map<?, ?> death = (Map<?, ?>) ((List<?>) delivery.getProperties().getHeaders().get("x-death")).get(0);
        expect(List.of("reminder", holding, "expired", 1L),
            List.of(text(delivery), death.get("queue").toString(), death.get("reason").toString(), death.get("count")));
    }

    private void delayedExchange() throws Exception {
        String exchange = exchange("later", "x-delayed-message", Map.of("x-delayed-type", "direct"));
        String queue = bound(queue("scheduled", Map.of()), exchange, "job");
        BlockingQueue<Delivery> inbox = subscribe(consumer, queue, true);
        long began = System.nanoTime();
        for (int delay : List.of(3_600_000, 300)) {
            publish(exchange, "job", PERSISTENT.builder().headers(Map.of("x-delay", delay)).build(), "after " + delay);
        }
        Delivery delivery = next(inbox);
        expectElapsed(began, 300);
        expect("after 300", text(delivery));
        expect(-300, delivery.getProperties().getHeaders().get("x-delay"));
    }

    private void returns() throws Exception {
        BlockingQueue<Return> returned = new LinkedBlockingQueue<>();
        producer.addReturnListener(returned::add);
        publish("amq.direct", "nowhere", PERSISTENT, "lost");
        Return message = next(returned);
        expect(List.of(312, "nowhere"), List.of(message.getReplyCode(), message.getRoutingKey()));
    }

    private void alternateExchange() throws Exception {
        String fallback = exchange("fallback", "fanout", Map.of());
        String strays = bound(queue("strays", Map.of()), fallback, "");
        String exchange = exchange("picky", "direct", Map.of("alternate-exchange", fallback));
        String wanted = bound(queue("wanted", Map.of()), exchange, "known");
        for (String key : List.of("known", "unknown")) {
            publish(exchange, key, PERSISTENT, key);
        }
        expect(List.of(List.of("known"), List.of("unknown")), List.of(drain(wanted), drain(strays)));
    }

    private void transaction() throws Exception {
        String queue = queue("ledger", Map.of());
        admin.txSelect();
        admin.basicPublish("", queue, PERSISTENT, bytes("undone"));
        admin.txRollback();
        admin.basicPublish("", queue, PERSISTENT, bytes("done"));
        admin.txCommit();
        expect(List.of("done"), drain(queue));
    }

    private void failedCommit() throws Exception {
        String input = queue("input", Map.of());
        String output = queue("output", Map.of("x-max-length", 1, "x-overflow", "reject-publish"));
        publish("", input, PERSISTENT, "order");
        expectRefusal(channel -> {
            channel.txSelect();
            channel.basicAck(channel.basicGet(input, false).getEnvelope().getDeliveryTag(), false);
            channel.basicPublish("", output, PERSISTENT, bytes("invoice"));
            channel.basicPublish("", output, PERSISTENT, bytes("parcel"));
            channel.txCommit();
        });
        expect("order", text(next(subscribe(consumer, input, true))));
        expect(List.of(), drain(output));
    }

    private void oversizedTransaction() throws Exception {
        String queue = queue("bulk", Map.of());
        expectRefusal(channel -> {
            channel.txSelect();
            for (int sent = 0; sent < 64; sent++) {
                channel.basicPublish("", queue, PERSISTENT, new byte[1 << 20]);
            }
            channel.txCommit();
        });
        admin.txSelect();
        admin.basicPublish("", queue, PERSISTENT, new byte[1 << 20]);
        admin.txCommit();
        expect(1L, consumer.messageCount(queue));
    }

    private void consumerTimeout() throws Exception {
        String queue = queue("impatient", Map.of("x-consumer-timeout", 200));
        BlockingQueue<String> cancelled = new LinkedBlockingQueue<>();
        String tag = admin.basicConsume(queue, false, (idler, delivery) -> { }, (String idler) -> cancelled.add(idler));
        long began = System.nanoTime();
        publish("", queue, PERSISTENT, "neglected");
        expect(tag, next(cancelled));
        expectElapsed(began, 200);
        expect(true, next(subscribe(consumer, queue, true)).getEnvelope().isRedeliver());
    }

    private void directReplyTo() throws Exception {
        String queue = queue("requests", Map.of());
        BlockingQueue<Delivery> replies = subscribe(producer, "amq.rabbitmq.reply-to", true);
        publish("", queue, PERSISTENT.builder().replyTo("amq.rabbitmq.reply-to").build(), "ping");
        Delivery request = next(subscribe(consumer, queue, true));
        consumer.basicPublish("", request.getProperties().getReplyTo(), null, bytes("pong"));
        expect("pong", text(next(replies)));
    }

    private String queue(String name, Map<String, Object> arguments) throws Exception {
        return admin.queueDeclare("java." + name, true, false, false, arguments).getQueue();
    }

    private String exchange(String name, String type, Map<String, Object> arguments) throws Exception {
        admin.exchangeDeclare("java." + name, type, true, false, arguments);
        return "java." + name;
    }

    private String bound(String queue, String exchange, String key) throws Exception {
        admin.queueBind(queue, exchange, key);
        return queue;
    }

    /** Publishes mandatory messages, and waits for their confirms. */
    private void publish(String exchange, String key, BasicProperties properties, String... bodies) throws Exception {
        for (String body : bodies) {
            producer.basicPublish(exchange, key, true, properties, bytes(body));
        }
        producer.waitForConfirmsOrDie(TIMEOUT_MS);
    }

    /** Runs steps on a channel of their own, which the broker must close with 406. */
    private void expectRefusal(Steps<Channel> steps) throws Exception {
        Channel channel = admin.getConnection().createChannel();
        try {
            steps.run(channel);
        } catch (IOException | ShutdownSignalException refusal) {
            expect(406, ((AMQP.Channel.Close) channel.getCloseReason().getReason()).getReplyCode());
            return;
        }
        throw new AssertionError("nothing was refused");
    }

    private Delivery acknowledge(Delivery delivery) throws Exception {
        consumer.basicAck(delivery.getEnvelope().getDeliveryTag(), false);
        return delivery;
    }

    private List<String> drain(String queue) throws Exception {
        List<String> bodies = new ArrayList<>();
        for (var got = consumer.basicGet(queue, true); got != null; got = consumer.basicGet(queue, true)) {
            bodies.add(new String(got.getBody(), StandardCharsets.UTF_8));
        }
        return bodies;
    }

    private static BlockingQueue<Delivery> subscribe(Channel channel, String queue, boolean autoAck) throws Exception {
        BlockingQueue<Delivery> inbox = new LinkedBlockingQueue<>();
        channel.basicConsume(queue, autoAck, (tag, delivery) -> inbox.add(delivery), tag -> { });
        return inbox;
    }

    private static <T> T next(BlockingQueue<T> inbox) throws InterruptedException {
        return Objects.requireNonNull(inbox.poll(TIMEOUT_MS, TimeUnit.MILLISECONDS), "nothing arrived in time");
    }

    private static byte[] bytes(String text) {
        return text.getBytes(StandardCharsets.UTF_8);
    }

    private static String text(Delivery delivery) {
        return new String(delivery.getBody(), StandardCharsets.UTF_8);
    }

    /** Queue time counts whole milliseconds, so the last one may be incomplete. */
    private static void expectElapsed(long beganNanos, long delayMs) {
        long elapsedMs = TimeUnit.NANOSECONDS.toMillis(System.nanoTime() - beganNanos);
        if (elapsedMs < delayMs - 1) {
            throw new AssertionError("a delay of " + delayMs + " ms ended after " + elapsedMs);
        }
    }

    private static void expect(Object expected, Object found) {
        if (!expected.equals(found)) {
            throw new AssertionError("expected " + expected + ", found " + found);
        }
    }
}
