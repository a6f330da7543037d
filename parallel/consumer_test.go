package parallel_test

import (
	"context"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/parallel"
)

func TestAConsumerWorksCommitsAndRunsOnce(t *testing.T) {
	t.Parallel()
	k := newCluster(t, 1)
	k.produce(keyed(0, 100, 10)...)
	m := k.start(parallel.Config{Handler: func(context.Context, *kgo.Record) error { return nil }})
	k.awaitCommit(0, 100)
	if p := m.partition(0); p.BufferedRecords != 0 || m.Stats().Finished != 100 {
		t.Errorf("stats are %+v, want 100 finished and none buffered", m.Stats())
	}
	must(t, m.stop())
	if m.Run(t.Context()) == nil {
		t.Error("a second Run returned nil")
	}
}
