package output

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice/sluice/internal/report/fault"
)

// clients holds the client that writes.
//
// A broker acknowledges a batch unwritten if it has seen its producer, epoch and
// sequence number before. kgo uses numbers again after a write has failed in a
// transaction, and after it was told to forget a topic. It has no call that takes a
// new epoch, so a new client takes over instead.
type clients struct {
	// borrowed writes until the first renewal, and is not closed here. It may be nil.
	borrowed *kgo.Client
	another  func(kgo.HookBrokerWrite) (*kgo.Client, error)
	own      atomic.Pointer[kgo.Client]
	// retired are closed in the background. draining counts them.
	retired  sync.WaitGroup
	draining atomic.Int32
	// failed is set by each write that fails. unused lasts from a renewal until a write
	// has left a client.
	failed, unused atomic.Bool
}

// OnBrokerWrite implements kgo.HookBrokerWrite.
func (c *clients) OnBrokerWrite(_ kgo.BrokerMetadata, key int16, _ int, _, _ time.Duration, _ error) {
	if key == kmsg.Produce.Int16() {
		c.unused.Store(false)
	}
}

func (c *clients) current() *kgo.Client { return cmp.Or(c.own.Load(), c.borrowed) }

// renew replaces the client. The old one is closed once its writes are answered,
// or when ctx ends. The error is fatal.
func (c *clients) renew(ctx context.Context) error {
	next, err := c.another(c)
	if err != nil {
		return &fault.Error{Err: fmt.Errorf("starting a new producer: %w", err), Fix: "start the process again"}
	}
	c.unused.Store(true)
	if old := c.own.Swap(next); old != nil {
		c.draining.Add(1)
		c.retired.Go(func() {
			defer c.draining.Add(-1)
			_ = old.Flush(ctx) // closing fails what is left
			old.Close()
		})
	}
	return nil
}

// close closes every client but the borrowed one. The context of each renewal has ended.
func (c *clients) close() {
	if own := c.own.Load(); own != nil {
		own.Close()
	}
	c.retired.Wait()
}
