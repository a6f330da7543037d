package parallel_test

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
)

// These tests are about what a broker forgets as time passes.

func TestOutputGoesOnExactlyOnceAfterItsTransactionalIDHasExpired(t *testing.T) {
	onBothTransactionVersions(t, 1, func(t *testing.T, k *cluster) {
		m := k.start(exactlyOnce(emitReceipt))
		var inputs []*kgo.Record
		for range 3 {
			more := spelled("abcab")
			k.produce(more...)
			inputs = append(inputs, more...)
			k.awaitCommit(0, int64(len(inputs)))
			k.awaitExpiredIDs()
		}
		must(t, m.stop())
		k.wantOneReceiptEach(inputs)
	}, kfake.BrokerConfigs(map[string]string{"transactional.id.expiration.ms": "3000"}))
}

// awaitExpiredIDs waits until the broker knows no transactional id.
func (k *cluster) awaitExpiredIDs() {
	k.t.Helper()
	for deadline := time.Now().Add(patience); len(k.transactionalIDs()) > 0; time.Sleep(time.Second) {
		if time.Now().After(deadline) {
			k.t.Fatalf("%v have not expired", k.transactionalIDs())
		}
	}
}

func TestATombstonesRetentionIsWarnedOf(t *testing.T) {
	for name, c := range map[string]struct{ policy, retention, tombstones, named string }{
		"compacted":               {"compact", "1000", "20000", "raise delete.retention.ms"},
		"deleted later":           {"compact,delete", "600000", "20000", "raise delete.retention.ms"},
		"deleted sooner":          {"compact,delete", "20000", "600000", "raise retention.ms"},
		"only deleted, not early": {"delete", "20000", "1000", "raise retention.ms"},
	} {
		t.Run(name, func(t *testing.T) {
			onFakeTime(t, 1, func(t *testing.T, k *cluster) {
				k.setTopicConfig("cleanup.policy", c.policy)
				k.setTopicConfig("retention.ms", c.retention)
				k.setTopicConfig("delete.retention.ms", c.tombstones)
				began := time.Now()
				m, _, _ := k.parkOneLane()
				m.awaitProblem("300 parked records", c.named)
				wantWithin(t, "the time of the warning", time.Since(began), 10*time.Second, 15*time.Second)
			})
		})
	}
}
