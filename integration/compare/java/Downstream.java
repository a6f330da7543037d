import io.confluent.parallelconsumer.PCRetriableException;
import java.nio.ByteBuffer;
import java.util.concurrent.atomic.AtomicIntegerArray;

/** The handler of a workload with trouble. It is the twin of workload.Downstream in Go. */
final class Downstream {
  private final Probe probe;
  private final Trouble trouble;
  private final AtomicIntegerArray failures;

  Downstream(Probe probe, Job job) {
    this.probe = probe;
    this.trouble = job.trouble();
    this.failures = new AtomicIntegerArray(job.records());
  }

  /** Makes one attempt. Parallel Consumer has no timeout, so a call that hangs keeps its own. */
  void call(byte[] value) {
    if (probe.isCut()) {
      return;
    }
    ByteBuffer task = ByteBuffer.wrap(value);
    int id = task.getInt();
    int previous = task.getInt();
    int micros = task.getInt();
    boolean troubled = task.get() != 0;
    if (previous >= 0 && !isOver(previous) && !probe.isCut()) {
      probe.violations.incrementAndGet();
    }
    int began = probe.begin();
    long since = Math.max(0, began - probe.first.get()) * 1000L;
    boolean bad = since >= trouble.fromNanos() && since < trouble.untilNanos();
    if (bad && troubled && trouble.kind().equals("hang")) {
      Probe.sleep(trouble.timeoutNanos());
    } else if (bad && trouble.kind().equals("outage")) {
      Probe.sleep(micros * 1000L);
    } else if (!(bad && troubled && trouble.kind().equals("stuck"))) {
      probe.work(id, micros, began);
      return;
    }
    failures.incrementAndGet(id);
    probe.failed.incrementAndGet();
    // Any other exception would be logged as an error, with its stack.
    throw new PCRetriableException("the workload fails this call");
  }

  private boolean isOver(int id) {
    return probe.isHandled(id) || trouble.maxAttempts() > 0 && failures.get(id) >= trouble.maxAttempts();
  }
}
