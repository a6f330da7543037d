package main

import (
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestASilentBrokerIsWaitedForOnlyOnce(t *testing.T) {
	t.Parallel()
	silent := must(net.Listen("tcp", "127.0.0.1:0"))
	defer silent.Close()
	var waits atomic.Int32
	go func() {
		for conn, err := silent.Accept(); err == nil; conn, err = silent.Accept() {
			defer conn.Close()
			waits.Add(1)
		}
	}()
	opts := []kgo.Opt{kgo.SeedBrokers(silent.Addr().String(), fake(t).brokers[0]), kgo.RetryBackoffFn(func(int) time.Duration { return time.Millisecond })}
	for waits.Load() == 0 { // kgo asks its seeds in a random order
		client := must(kgo.NewClient(append(impatience(4*time.Second, nil), opts...)...))
		must(kmsg.NewPtrMetadataRequest().RequestWith(t.Context(), client))
		client.Close()
	}
	if n := waits.Load(); n != 1 {
		t.Errorf("it was waited for %d times, want once", n)
	}
}
