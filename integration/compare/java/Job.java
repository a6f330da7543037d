import java.util.List;

/** One run, as contender.Job in Go describes it. */
record Job(
    List<String> brokers,
    String topic,
    String group,
    int records,
    int concurrency,
    int restarts,
    long heartbeatNanos,
    long limitNanos,
    int buffer,
    boolean virtual,
    boolean tenants,
    Trouble trouble,
    String deadLetters) {}
