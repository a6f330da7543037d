import io.confluent.parallelconsumer.ParallelConsumerOptions;
import io.confluent.parallelconsumer.ParallelEoSStreamProcessor;
import java.util.concurrent.ThreadFactory;
import java.util.concurrent.ThreadPoolExecutor;

/** Parallel Consumer with virtual threads in its pool, which needs a JDK of version 21 or later. */
final class OnVirtualThreads extends ParallelEoSStreamProcessor<String, byte[]> {
  OnVirtualThreads(ParallelConsumerOptions<String, byte[]> options) {
    super(options);
  }

  /** It uses reflection so that the driver still compiles with JDK 17. */
  @Override
  protected ThreadPoolExecutor setupWorkerPool(int size) {
    ThreadPoolExecutor pool = super.setupWorkerPool(size);
    try {
      Object builder = Thread.class.getMethod("ofVirtual").invoke(null);
      pool.setThreadFactory((ThreadFactory) Class.forName("java.lang.Thread$Builder").getMethod("factory").invoke(builder));
    } catch (ReflectiveOperationException e) {
      throw new IllegalStateException("this JDK has no virtual threads", e);
    }
    return pool;
  }
}
