import io.confluent.parallelconsumer.PCRetriableException;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.atomic.AtomicLong;
import java.util.function.Consumer;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.ByteArraySerializer;
import org.apache.kafka.common.serialization.StringSerializer;

/**
 * A circuit breaker for each tenant, or one for all, and a limit on attempts. Parallel Consumer has
 * neither, and its README tells users to build both into their handler.
 */
final class OutageGuard implements AutoCloseable {
  /** The time between calls while the downstream is down, and the longest wait of a record with limited attempts. */
  static final Duration INTERVAL = Duration.ofSeconds(1);

  private final Job job;
  private final KafkaProducer<String, byte[]> producer;
  private final Map<ConsumerRecord<String, byte[]>, Integer> failures = new ConcurrentHashMap<>();
  /** When each downstream that is down was last tried, by its tenant. */
  private final Map<String, AtomicLong> down = new ConcurrentHashMap<>();

  OutageGuard(Job job) {
    this.job = job;
    producer = new KafkaProducer<>(
        Map.of("bootstrap.servers", String.join(",", job.brokers())), new StringSerializer(), new ByteArraySerializer());
  }

  /** Calls handle, unless the downstream is down. A record that is turned away spends no attempt. */
  void attempt(ConsumerRecord<String, byte[]> record, Consumer<byte[]> handle) {
    String tenant = job.tenants() ? new String(record.headers().lastHeader("tenant").value(), StandardCharsets.UTF_8) : "";
    AtomicLong lastTried = down.get(tenant);
    if (lastTried != null && !mayTry(lastTried)) {
      throw new PCRetriableException("the downstream is down");
    }
    try {
      handle.accept(record.value());
      down.remove(tenant);
    } catch (PCRetriableException e) {
      down.put(tenant, new AtomicLong(System.nanoTime()));
      int most = job.trouble().maxAttempts();
      if (most == 0 || failures.merge(record, 1, Integer::sum) < most) {
        throw e;
      }
      deadLetter(record);
    }
    failures.remove(record);
  }

  private static boolean mayTry(AtomicLong lastTried) {
    long last = lastTried.get();
    long now = System.nanoTime();
    return now - last >= INTERVAL.toNanos() && lastTried.compareAndSet(last, now);
  }

  private void deadLetter(ConsumerRecord<String, byte[]> record) {
    try {
      producer.send(new ProducerRecord<>(job.deadLetters(), record.key(), record.value())).get();
    } catch (InterruptedException | ExecutionException e) {
      throw new IllegalStateException("writing a dead letter", e);
    }
  }

  @Override
  public void close() {
    producer.close();
  }
}
