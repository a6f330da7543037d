import io.confluent.parallelconsumer.ParallelConsumerOptions;
import io.confluent.parallelconsumer.ParallelConsumerOptions.CommitMode;
import io.confluent.parallelconsumer.ParallelConsumerOptions.ProcessingOrder;
import io.confluent.parallelconsumer.ParallelStreamProcessor;
import java.time.Duration;
import java.util.Collections;
import java.util.List;
import java.util.Properties;
import java.util.function.Consumer;
import org.apache.kafka.clients.consumer.CooperativeStickyAssignor;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.StringDeserializer;

/** Confluent Parallel Consumer as one member of a group. */
final class Member {
  private final ParallelStreamProcessor<String, byte[]> processor;
  private final OutageGuard guard; // null unless attempts are limited or there are tenants

  Member(Job job, int concurrency, Consumer<byte[]> handle) {
    var client = new Properties();
    client.put("bootstrap.servers", String.join(",", job.brokers()));
    client.put("group.id", job.group());
    client.put("enable.auto.commit", "false");
    client.put("auto.offset.reset", "earliest");
    client.put("partition.assignment.strategy", CooperativeStickyAssignor.class.getName());
    client.put("fetch.max.wait.ms", "100");
    client.put("max.poll.records", Math.max(500, Math.min(5000, job.buffer() / 2)));
    if (job.heartbeatNanos() > 0) {
      client.put("heartbeat.interval.ms", (int) Duration.ofNanos(job.heartbeatNanos()).toMillis());
    }
    var options = ParallelConsumerOptions.<String, byte[]>builder()
        .consumer(new KafkaConsumer<>(client, new StringDeserializer(), new ByteArrayDeserializer()))
        .ordering(ProcessingOrder.KEY)
        .maxConcurrency(concurrency)
        .messageBufferSize(job.buffer())
        .commitMode(CommitMode.PERIODIC_CONSUMER_ASYNCHRONOUS)
        .commitInterval(Duration.ofSeconds(1));
    Trouble trouble = job.trouble();
    guard = trouble != null && (trouble.maxAttempts() > 0 || job.tenants()) ? new OutageGuard(job) : null;
    if (trouble != null) {
      options.retryDelayProvider(record -> {
        Duration wait = trouble.waitAfter(record.getNumberOfFailedAttempts());
        return trouble.maxAttempts() == 0 ? wait : Collections.min(List.of(wait, OutageGuard.INTERVAL));
      });
      options.shutdownTimeout(Duration.ofSeconds(10).plusNanos(trouble.timeoutNanos())); // longer than any call
    }
    processor = job.virtual() ? new OnVirtualThreads(options.build()) : ParallelStreamProcessor.createEosStreamProcessor(options.build());
    processor.subscribe(List.of(job.topic()));
    if (guard == null) {
      processor.poll(context -> handle.accept(context.getSingleConsumerRecord().value()));
    } else {
      processor.poll(context -> guard.attempt(context.getSingleConsumerRecord(), handle));
    }
  }

  /** Waits for running handlers, commits and leaves the group. */
  void stop() {
    processor.closeDontDrainFirst();
    if (guard != null) {
      guard.close();
    }
  }
}
