import com.google.gson.Gson;
import java.io.BufferedOutputStream;
import java.io.BufferedReader;
import java.io.DataOutputStream;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.FutureTask;
import java.util.concurrent.TimeUnit;
import java.util.function.Consumer;

/** Answers each job on standard input with a trace, as contender.Drive does in Go. */
public final class Driver {
  private static final long SETTLE_MILLIS = 200;

  private final Job job;
  private final Probe probe;
  private final Member[] members = new Member[2];
  private volatile boolean over;
  private volatile int restarts;

  private Driver(Job job) {
    this.job = job;
    this.probe = new Probe(job.records());
  }

  public static void main(String[] args) {
    var in = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
    var out = new DataOutputStream(new BufferedOutputStream(System.out));
    try {
      for (String line; (line = in.readLine()) != null; ) {
        new Driver(new Gson().fromJson(line, Job.class)).run(out);
      }
    } catch (Exception e) {
      e.printStackTrace();
      System.exit(1);
    }
  }

  private void run(DataOutputStream out) throws Exception {
    long cpu = cpuNanos();
    var group = new FutureTask<Void>(this::form);
    new Thread(group).start();
    if (job.restarts() == 0 && !deploys()) {
      group.get();
    }
    probe.await(job.limitNanos(), () -> job.restarts() > 0 && !group.isDone());
    cpu = cpuNanos() - cpu;
    int restarted = restarts;
    over = true;
    group.get();
    for (Member member : members) {
      if (member != null) {
        member.stop();
      }
    }
    Arrays.fill(members, null);
    System.gc(); // so that the next job pays for none of this one's garbage
    probe.writeTrace(out, restarted, cpu);
  }

  /** Starts one member, or two that it then replaces in turn. */
  private Void form() throws InterruptedException {
    if (job.restarts() == 0) {
      Consumer<byte[]> handle = job.trouble() == null ? probe::handle : new Downstream(probe, job)::call;
      members[0] = new Member(job, job.concurrency(), handle);
      if (deploys()) {
        deploy(handle);
      }
      return null;
    }
    for (int i = 0; i < members.length + job.restarts(); i++) {
      if (members[i % 2] != null) {
        Thread.sleep(SETTLE_MILLIS);
        members[i % 2].stop();
      }
      var working = new CountDownLatch(1);
      members[i % 2] = new Member(job, Math.max(1, job.concurrency() / 2), value -> {
        working.countDown();
        probe.handle(value);
      });
      while (!working.await(5, TimeUnit.MILLISECONDS)) {
        if (over) {
          return null;
        }
      }
      restarts = Math.max(0, i - 1);
    }
    return null;
  }

  private boolean deploys() {
    return job.trouble() != null && job.trouble().deployNanos() > 0;
  }

  /** Starts another member at the trouble's time, and stops the first. */
  private void deploy(Consumer<byte[]> handle) throws InterruptedException {
    while (probe.first.get() == 0) {
      Thread.sleep(5);
    }
    TimeUnit.NANOSECONDS.sleep(job.trouble().deployNanos());
    members[1] = new Member(job, job.concurrency(), handle);
    members[0].stop();
    members[0] = null;
  }

  private static long cpuNanos() {
    return ProcessHandle.current().info().totalCpuDuration().orElseThrow().toNanos();
  }
}
