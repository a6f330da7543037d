package parallel_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// compactAfter lets time pass, and then compacts the log.
func (k *cluster) compactAfter(wait time.Duration) {
	time.Sleep(wait)
	k.Compact()
}

func TestAParkedLaneIsReportedAsLostExactlyIfItsLastRecordVanishes(t *testing.T) {
	const last = parkingRecords - 5 // of the broken key
	for _, ends := range []string{"an update", "a tombstone", "a tombstone and a later update"} {
		// The steps are: deploy, compact, and compact once tombstones have expired.
		for _, steps := range []string{"c", "ce", "dce", "cde", "ced"} {
			t.Run(fmt.Sprint(ends, "/", steps), func(t *testing.T) {
				onFakeTime(t, 1, func(t *testing.T, k *cluster) {
					var d tenants
					k.setTopicConfig("cleanup.policy", "compact")
					k.setTopicConfig("delete.retention.ms", "10000")
					records := withBrokenKeys(parkingRecords, 1)
					records[1].Key = []byte("first") // or kfake, unlike Kafka, would move the log's start
					if ends != "an update" {
						records[last].Value = nil
					}
					oneBatch := k.backlog(50, records)
					m := k.start(d.config(), oneBatch)
					m.awaitParked(parkingHealthy, parkingBroken)
					k.produce(keyed(0, 1, 1)...) // the newest batch is never compacted
					m.awaitFinished(parkingHealthy + 1)
					want := int64(last)
					if strings.HasSuffix(ends, "later update") {
						m.Pause()
						time.Sleep(time.Second)
						k.produce(&kgo.Record{Key: records[last].Key, Value: []byte("back")})
						want = parkingRecords + 1
					}
					for _, step := range steps {
						switch step {
						case 'd':
							must(t, m.stop())
							m = k.start(d.config(), oneBatch)
							time.Sleep(2 * time.Second)
						case 'c':
							k.compactAfter(0)
						case 'e':
							k.compactAfter(11 * time.Second)
						}
					}
					d.mended.Store(true)
					m.Resume()
					k.awaitCommit(0, k.PartitionInfo(topic, 0).HighWatermark)
					time.Sleep(2 * time.Second)

					// After "cd" the tombstone is in memory when it expires.
					lost := ends == "a tombstone" && steps != "c" && steps != "cde"
					wantIs(t, "the last record ran", slices.Contains(d.served["broken0"], want), !lost)
					wantIs(t, "an error is logged", len(m.linesWith("ERROR", "delete.retention.ms")) == 1, lost)
					wantIs(t, "it is counted", m.Stats().ParkedLost == 1, lost)
					wantIs(t, "parked lanes", m.Stats().ParkedLanes, 0)
				})
			})
		}
	}
}

// Without the permission, an entry that leads to no record may have been moved past the lane's last one.
func TestAnInheritedLaneIsNotSaidToBeLostWhenTheTopicsSettingsAreDenied(t *testing.T) {
	for cause, lost := range map[*kerr.Error]int64{kerr.TopicAuthorizationFailed: 0, kerr.InvalidRequest: 1} {
		t.Run(cause.Message, func(t *testing.T) {
			onFakeTime(t, 1, func(t *testing.T, k *cluster) {
				var d tenants
				k.setTopicConfig("cleanup.policy", "compact")
				k.setTopicConfig("delete.retention.ms", "10000")
				k.failRequests(kmsg.DescribeConfigs, cause)
				records := withBrokenKeys(parkingRecords, 1)
				records[0].Key, records[parkingRecords-5].Value = []byte("first"), nil // an entry at 0 cannot have moved
				oneBatch := k.backlog(50, records)
				m := k.start(d.config(), oneBatch)
				m.awaitParked(parkingHealthy+1, parkingBroken-1)
				k.produce(keyed(0, 1, 1)...)
				m.awaitFinished(parkingHealthy + 2)
				must(t, m.stop())
				k.compactAfter(0)
				k.compactAfter(11 * time.Second)

				m = k.start(d.config(), oneBatch)
				k.awaitCommit(0, k.PartitionInfo(topic, 0).HighWatermark)
				time.Sleep(2 * time.Second)
				wantIs(t, "lost records", m.Stats().ParkedLost, lost)
				wantIs(t, "a warning is logged", len(m.linesWith("WARN", "compaction has taken")) == 1, lost == 0)
			})
		})
	}
}
