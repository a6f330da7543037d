import java.time.Duration;

/** What goes wrong and the rules for retrying, as workload.Trouble in Go describes them. */
record Trouble(
    String kind,
    long fromNanos,
    long untilNanos,
    long deployNanos,
    long backoffNanos,
    long maxBackoffNanos,
    long timeoutNanos,
    int maxAttempts) {

  /** The backoff after a failed attempt, counted from 1. */
  Duration waitAfter(int attempt) {
    return Duration.ofNanos(Math.min(backoffNanos << Math.min(Math.max(attempt - 1, 0), 20), maxBackoffNanos));
  }
}
