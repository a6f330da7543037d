package engine_test

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/engine/limit"
)

// An abort puts a result back ahead of a running call. That result is refused in a drain, which
// spoils the call. The drain then runs out of time.
func TestASpoiledCallThatOutlastsItsPartitionKeepsItsPlaceUnderALimit(t *testing.T) {
	s := newScript(t, func(cfg *Config) { cfg.Transactional, cfg.Limits = true, []limit.Spec{{Calls: 1, Keyed: true}} })
	fetch := func(p int32, offset int64) {
		r := engine.Record{Kafka: &kgo.Record{Partition: p, Offset: offset}, Charges: &[]limit.Charge{{Key: "tenant", Cost: 1}}}
		s.Fetched(s.now, engine.Fetch{TopicPartition: partition(p), End: offset + 1, Entries: []engine.Entry{{Offset: offset, Lane: 1, Record: r}}})
	}
	fetch(0, 0)
	fetch(0, 1)
	s.Return(s.now, s.start(0, 0), engine.Result{Output: []*kgo.Record{{Topic: "out"}}})
	send := s.TakeSends()[0]
	s.Join(s.now, send)
	call := s.start(0, 1)
	s.Withdraw(s.now, send)
	s.revokeFirst()
	s.Refused(s.now, s.TakeSends()[0], &engine.Failure{Permanent: true})
	s.wait(time.Minute)
	s.commit()

	fetch(1, 0)
	s.start(1)
	s.succeed(call)
	s.start(1, 0)
}
