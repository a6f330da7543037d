package client_test

import (
	"context"
	"net"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/internal/kafka/client"
)

func TestSampleIsCutIfItFillsItsResponseHoweverSmallItsBatchesAre(t *testing.T) {
	for _, batch := range []int{200, 2000, 20_000} {
		for bytes, want := range map[int]bool{20_000: false, 120_000: true} {
			sizer := client.NewFetchSizer(64<<20, client.Settings{})
			cl, err := kgo.NewClient(append(sizer.Options(), kgo.Dialer(func(context.Context, string, string) (net.Conn, error) {
				return nil, net.ErrClosed
			}))...)
			if err != nil {
				t.Fatal(err)
			}
			sizer.BeforePoll(0, 500)
			for range bytes / batch {
				sizer.OnFetchBatchRead(kgo.BrokerMetadata{}, "a", 0, kgo.FetchBatchMetrics{NumRecords: 1, CompressedBytes: batch, UncompressedBytes: batch})
			}
			if got := sizer.AfterPoll(); got != want {
				t.Errorf("%d bytes in batches of %d: cut is %t, want %t", bytes, batch, got, want)
			}
			cl.Close()
		}
	}
}
