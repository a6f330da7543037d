//go:build integration

package realkafka

import (
	"crypto/rand"
	"errors"
	"testing"

	"github.com/sluice/sluice/integration/internal/kafka"
	"github.com/sluice/sluice/integration/internal/kafka/kafkatest"
	"github.com/sluice/sluice/internal/testtools/history"
	"github.com/sluice/sluice/parallel"
)

// This release gives a read from tiered storage only the fetch's own max wait.
const tieredVersion = "3.7.2"

func TestAParkedKeyCatchesUpFromTieredStorage(t *testing.T) {
	skipUnlessLong(t)
	t.Parallel()
	r := rigOn(t, kafkatest.Start(t, kafka.Options{Version: tieredVersion, Tiered: true}).Addrs(), "", 1, history.ByKey)
	r.topic = r.NewTopic(1, map[string]*string{
		"remote.storage.enable": new("true"), "local.retention.ms": new("1000"), "segment.bytes": new("1048576"),
	})
	const backlog = 2000 // of 2 kB each
	inputs := r.write(backlog, func() (key, value string) {
		key, _ = r.halfStuck()
		noise := make([]byte, 2000)
		rand.Read(noise)
		return key, string(noise)
	})
	cfg := parallel.Config{MaxBufferedRecords: 200, Handler: stick}
	first := r.start(cfg)
	first.awaitParked(1, backlog)
	first.await(func(parallel.Stats) error {
		local, err := r.Admin.ListLocalLogStartOffsets(t.Context(), r.topic)
		return errors.Join(err, want("half of the log is only remote", local[r.topic][0].Offset > backlog/2, true))
	})
	first.stop()

	cfg.Handler = succeed
	second := r.start(cfg)
	r.finish(second)
	must(t, want("over 2 MB were read again", second.Stats().RereadBytes > 2_000_000, true))
	r.judgeOnly(inputs)
}
