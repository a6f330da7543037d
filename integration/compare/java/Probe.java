import com.google.gson.Gson;
import java.io.DataOutputStream;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.time.Instant;
import java.time.temporal.ChronoUnit;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicIntegerArray;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.locks.LockSupport;
import java.util.function.BooleanSupplier;

/** The handler. It is the twin of workload.Probe in Go, which gives the reasons. */
final class Probe {
  private static final int CLOCK_EVERY = 64;

  private record Header(long baseMicros, int first, long failed, int cut, long violations, int restarts, long cpuNanos) {}

  private final long baseMicros = ChronoUnit.MICROS.between(Instant.EPOCH, Instant.now());
  private final long baseNanos = System.nanoTime();
  private final AtomicIntegerArray calls;
  private final int[] start;
  private final int[] end;
  final AtomicLong violations = new AtomicLong();
  final AtomicLong failed = new AtomicLong();
  final AtomicInteger first = new AtomicInteger();
  private volatile int cut;

  Probe(int records) {
    calls = new AtomicIntegerArray(records);
    start = new int[records];
    end = new int[records];
  }

  void handle(byte[] value) {
    if (cut != 0) {
      return;
    }
    ByteBuffer task = ByteBuffer.wrap(value);
    int id = task.getInt();
    int previous = task.getInt();
    int micros = task.getInt();
    if (previous >= 0 && calls.get(previous) == 0 && cut == 0) {
      violations.incrementAndGet();
    }
    if (micros == 0 && id % CLOCK_EVERY != 0) {
      calls.incrementAndGet(id);
      return;
    }
    work(id, micros, begin());
  }

  /** Returns the time at which a call begins, and notes the first. */
  int begin() {
    int now = now();
    if (first.get() == 0) {
      first.compareAndSet(0, now);
    }
    return now;
  }

  /** Takes a record's time, and counts it as handled. */
  void work(int id, int micros, int began) {
    sleep(micros * 1000L);
    int ended = now();
    if (cut == 0 && calls.incrementAndGet(id) == 1) {
      start[id] = began;
      end[id] = ended;
    }
  }

  boolean isHandled(int id) {
    return calls.get(id) > 0;
  }

  boolean isCut() {
    return cut != 0;
  }

  /** Before JDK 21, Thread.sleep rounds to whole milliseconds. */
  static void sleep(long nanos) {
    long due = System.nanoTime() + nanos;
    for (long left = nanos; left > 0; left = due - System.nanoTime()) {
      LockSupport.parkNanos(left);
    }
  }

  private int now() {
    return (int) Math.max(1, (System.nanoTime() - baseNanos) / 1000);
  }

  /** Returns once every record is handled or the run is cut off, which waits while hold is true. */
  void await(long limitNanos, BooleanSupplier hold) throws InterruptedException {
    long began = 0;
    for (int next = 0; ; Thread.sleep(5)) {
      while (next < calls.length() && calls.get(next) > 0) {
        next++;
      }
      if (next == calls.length()) {
        return;
      }
      if (first.get() == 0) {
        continue;
      }
      if (began == 0) {
        began = System.nanoTime();
      }
      if (System.nanoTime() - began >= limitNanos && !hold.getAsBoolean()) {
        cut = now();
        return;
      }
    }
  }

  /** Writes what workload.ReadTrace reads. No call of handle may still be running. */
  void writeTrace(DataOutputStream out, int restarts, long cpuNanos) throws IOException {
    out.writeBytes(new Gson().toJson(new Header(baseMicros, first.get(), failed.get(), cut, violations.get(), restarts, cpuNanos)) + "\n");
    for (int id = 0; id < calls.length(); id++) {
      out.writeInt(calls.get(id));
    }
    for (int[] column : new int[][] {start, end}) {
      for (int time : column) {
        out.writeInt(time);
      }
    }
    out.flush();
  }
}
