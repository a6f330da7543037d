// Package attempt is the context of one handler call: its attempt number, and
// the output that the handler stages.
package attempt

import (
	"context"
	"errors"
	"sync"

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

	mu     sync.Mutex // guards the rest; takes no other lock
	staged *staged
	ended  bool
}

type staged struct {
	records []*kgo.Record
	invalid error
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
// so does End report.
func (c *Context) Stage(ctx context.Context, out []*kgo.Record) error {
	copies := make([]*kgo.Record, len(out))
	var invalid error
	for i, r := range out {
		if r == nil {
			invalid = errors.New("parallel: Emit was given a nil record")
			break
		}
		copies[i] = records.Clone(&kgo.Record{
			Topic: r.Topic, Partition: r.Partition, Key: r.Key, Value: r.Value, Headers: r.Headers, Timestamp: r.Timestamp,
		})
		if r.Topic == "" {
			copies[i].Topic = c.Settings.DefaultTopic
		}
		if invalid = records.CheckTopic(copies[i].Topic); invalid != nil {
			invalid = errors.New("parallel: Emit was given a record whose topic " + invalid.Error())
			break
		}
		c.Settings.Propagator.Inject(ctx, records.Headers{Record: copies[i]})
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ended {
		return ErrEnded
	}
	if c.staged == nil {
		c.staged = &staged{}
	}
	if invalid != nil {
		c.staged.invalid = invalid
		return invalid
	}
	c.staged.records = append(c.staged.records, copies...)
	return nil
}

// End closes the call and returns its output, or why that cannot be sent.
func (c *Context) End() ([]*kgo.Record, error) {
	c.mu.Lock()
	s := c.staged
	c.ended, c.staged = true, nil
	c.mu.Unlock()
	if s == nil {
		return nil, nil
	}
	return s.records, s.invalid
}
