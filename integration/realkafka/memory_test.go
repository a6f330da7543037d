//go:build integration

package realkafka

import (
	"context"
	"crypto/rand"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice/sluice/integration/internal/kafka/kafkatest"
	"github.com/sluice/sluice/internal/testtools/history"
	"github.com/sluice/sluice/ordering"
	"github.com/sluice/sluice/parallel"
)

// fetchCount is a hook that counts fetched bytes, and heartbeats as a clock that
// stands still when the member does.
type fetchCount struct{ bytes, heartbeats atomic.Int64 }

func (f *fetchCount) OnBrokerRead(_ kgo.BrokerMetadata, key int16, bytes int, _, _ time.Duration, _ error) {
	switch key {
	case kmsg.Fetch.Int16():
		f.bytes.Add(int64(bytes))
	case kmsg.Heartbeat.Int16():
		f.heartbeats.Add(1)
	}
}

// Kafka keeps each partition's size limit in the fetch session, and cuts a
// response in the middle of a batch. kfake does neither in the same way.
func TestAFullMemberStopsFetchingAndThenFinishesEveryPartition(t *testing.T) {
	t.Parallel()
	const partitions, buffer = 30, 1 << 20
	r := newRig(t, shared, partitions, history.ByKey)
	n := 0
	r.write(partitions*200, func() (key, value string) {
		noise := make([]byte, 1000)
		rand.Read(noise)
		n++
		return fmt.Sprint("key-", n%7), string(noise)
	})
	stalled := make(chan struct{})
	release := sync.OnceFunc(func() { close(stalled) })
	defer release()
	var fetched fetchCount
	m := r.start(parallel.Config{
		Ordering: ordering.Partition, MaxBufferedBytes: buffer,
		Handler: func(context.Context, *kgo.Record) error { <-stalled; return nil },
	}, kgo.WithHooks(&fetched))
	m.await(func(s parallel.Stats) error { return want("running calls", s.Running, partitions) })
	kafkatest.Await(t, func() error {
		before, until := fetched.bytes.Load(), fetched.heartbeats.Load()+7
		m.await(func(parallel.Stats) error { return want("seven heartbeats", fetched.heartbeats.Load() >= until, true) })
		return want("fetching has stopped", fetched.bytes.Load()-before < 1000, true)
	})
	if held := m.Stats().BufferedBytes; held > 2*buffer {
		t.Errorf("%d bytes are buffered, want at most twice the limit", held)
	}

	release()
	r.finish(m)
	r.judge()
}
