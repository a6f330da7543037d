// Package attempt is the context of one handler call: its attempt number, and
// the output that the handler stages.
package attempt

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kgo"
	"go.opentelemetry.io/otel/propagation"

	"github.com/sluice/sluice/internal/records"
)

// Settings are shared by all calls of a consumer.
type Settings struct {
	Propagator propagation.TextMapPropagator
	// DefaultTopic is for output that names none.
	DefaultTopic string
}

// Context is used for one call only, so that a goroutine that outlives its
// handler cannot emit into a later one.
type Context struct {
	context.Context
	Settings *Settings
	Number   int
	// Batch is how many records a batch handler was given, and 0 for another.
	Batch int

	// staged is nil until the first Emit, and closed from End on. So a call without output takes no lock.
	staged atomic.Pointer[staged]
}

// Output is what a call has staged.
type Output struct {
	Records []*kgo.Record
	// Owners holds the index in the batch that each record belongs to. It is nil
	// if any belongs to the call as a whole.
	Owners []int
}

type staged struct {
	mu sync.Mutex // guards the rest; takes no other lock
	Output
	ended   bool
	invalid error
	one     [1]*kgo.Record // the room for Records in most calls
}

// closed stands for the output of every call that has ended.
var closed = &staged{ended: true}

func newStaged() *staged {
	s := &staged{}
	s.Records = s.one[:0]
	return s
}

type key struct{}

// From returns the call that ctx derives from, or nil.
func From(ctx context.Context) *Context {
	c, _ := ctx.Value(key{}).(*Context)
	return c
}

// Value makes the call visible to From.
func (c *Context) Value(k any) any {
	if k == (key{}) {
		return c
	}
	return c.Context.Value(k)
}

// ErrEnded is Stage's error once the handler has returned.
var ErrEnded = errors.New("parallel: Emit was called after its handler returned")

// Stage keeps copies of out, with the trace of ctx. If one can never be sent,
// End reports that too.
func (c *Context) Stage(ctx context.Context, out []*kgo.Record) error {
	copies, invalid := c.appendCopies(ctx, make([]*kgo.Record, 0, 1), out)
	return c.keep(copies, nil, invalid)
}

// StageFor is Stage for output that belongs to one record of a batch.
func (c *Context) StageFor(ctx context.Context, index int, out []*kgo.Record) error {
	copies, invalid := c.appendCopies(ctx, make([]*kgo.Record, 0, 1), out)
	switch {
	case c.Batch == 0:
		invalid = errors.New("parallel: EmitFor was called from a Handler, want a BatchHandler; use Emit")
	case index < 0 || index >= c.Batch:
		invalid = fmt.Errorf("parallel: EmitFor was given index %d, want 0 to %d", index, c.Batch-1)
	}
	return c.keep(copies, slices.Repeat([]int{index}, len(copies)), invalid)
}

func (c *Context) appendCopies(ctx context.Context, copies, out []*kgo.Record) ([]*kgo.Record, error) {
	for _, r := range out {
		if r == nil {
			return nil, errors.New("parallel: Emit was given a nil record")
		}
		kept := records.Clone(&kgo.Record{
			Topic: r.Topic, Partition: r.Partition, Key: r.Key, Value: r.Value, Headers: r.Headers, Timestamp: r.Timestamp,
		})
		if r.Topic == "" {
			kept.Topic = c.Settings.DefaultTopic
		}
		if err := records.CheckTopic(kept.Topic); err != nil {
			return nil, errors.New("parallel: Emit was given a record whose topic " + err.Error())
		}
		c.Settings.Propagator.Inject(ctx, records.Headers{Record: kept})
		copies = append(copies, kept)
	}
	return copies, nil
}

func (c *Context) keep(copies []*kgo.Record, owners []int, invalid error) error {
	if c.staged.Load() == nil {
		c.staged.CompareAndSwap(nil, newStaged())
	}
	s := c.staged.Load()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ended {
		return ErrEnded
	}
	if invalid != nil {
		s.invalid = invalid
		return invalid
	}
	s.Records, s.Owners = append(s.Records, copies...), append(s.Owners, owners...)
	return nil
}

// End closes the call and returns its output, or why that cannot be sent.
func (c *Context) End() (Output, error) {
	s := c.staged.Swap(closed)
	if s == nil || s == closed {
		return Output{}, nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ended = true; len(s.Owners) < len(s.Records) {
		s.Owners = nil
	}
	return s.Output, s.invalid
}
