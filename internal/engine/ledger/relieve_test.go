package ledger_test

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/internal/engine/ledger"
	"github.com/sluice/sluice/internal/engine/mail"
	"github.com/sluice/sluice/ordering"
)

// Each operation is a second in which 20 full partitions, with 100,000 keys in all, have nothing to park.
func BenchmarkLookingForLanesToPark(b *testing.B) {
	set := ledger.NewSet[struct{}](ledger.Config{MaxRecords: 100_000, MaxBytes: 64 << 20, MaxMetadataBytes: 4096}, mail.NewBox())
	books := make([]*book, 20)
	for i := range books {
		log := make([]ledger.Entry, 5000)
		for offset := range log {
			lane := ordering.Unordered.Lane([16]byte{}, nil, int64(offset))
			log[offset] = ledger.Entry{Offset: int64(offset), Lane: lane, Record: ledger.Description{Kafka: new(kgo.Record)}}
		}
		books[i] = set.Open(0, ledger.Opening{}, ledger.Rules{}, struct{}{})
		books[i].Append(0, log, 0)
		for r := books[i].Take(); r != nil; r = books[i].Take() {
			r.Wait(0, ledger.Wait{Why: ledger.WaitWindow, Until: mail.Never})
		}
	}
	b.ReportAllocs()
	for now := time.Duration(0); b.Loop(); {
		for end := now + time.Second; now < end; now += 10 * time.Millisecond {
			for _, l := range books {
				if l.Relieve(now, ledger.Pressure{Full: true}) {
					b.Fatal("a lane of one record is parked")
				}
			}
		}
	}
}
