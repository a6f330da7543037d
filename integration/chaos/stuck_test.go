//go:build integration

package chaos

import (
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// write produces n quick records of one key to each partition, and returns the last
// one of each.
func (g *group) write(n int, key string) (last []*kgo.Record) {
	g.t.Helper()
	records := make([]*kgo.Record, n*partitions)
	for i := range records {
		topic, partition := g.place(int32(i % partitions))
		records[i] = &kgo.Record{Topic: topic, Partition: partition, Key: []byte(key), Value: []byte(quick)}
	}
	g.client.Produce(records...)
	return records[len(records)-partitions:]
}

// breakKey makes stuckKey fail on the even partitions until mendKey, and gives
// it that many more records.
func (g *group) breakKey(backlog int) {
	g.t.Helper()
	must(g.t, os.WriteFile(g.BrokenFile, nil, 0o600))
	g.broken = true
	g.write(backlog, stuckKey)
}

func (g *group) mendKey() {
	g.t.Helper()
	must(g.t, os.Remove(g.BrokenFile))
	g.broken = false
}

// awaitFinished waits until handlers have finished these records, which were
// written after since.
func (g *group) awaitFinished(since time.Time, records []*kgo.Record) {
	g.t.Helper()
	g.await(func() error {
		var ends []event
		for _, p := range g.all {
			ends = append(ends, p.find(since, ended)...)
		}
		for _, r := range records {
			if !slices.ContainsFunc(ends, func(e event) bool {
				return e.Finished && e.Partition == g.slot(r.Topic, r.Partition) && e.Offset == r.Offset
			}) {
				return fmt.Errorf("%d@%d has not finished", r.Partition, r.Offset)
			}
		}
		return nil
	})
}
