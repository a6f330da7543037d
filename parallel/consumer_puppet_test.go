package parallel_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/parallel"
)

var errTestOver = errors.New("the test is over")

// puppet is a handler that a test works by hand. The calls that it holds wait
// for the test's verdict, and the others succeed at once.
type puppet struct {
	t     *testing.T
	holds func(*kgo.Record) bool
	// deaf makes held calls ignore their context.
	deaf bool

	mu      sync.Mutex
	started map[int32][]int64
	held    []*puppetCall // those that await has not yet given out
}

type puppetCall struct {
	*kgo.Record
	ctx     context.Context
	verdict chan error
}

func newPuppet(t *testing.T, holds func(*kgo.Record) bool) *puppet {
	return &puppet{t: t, holds: holds, started: map[int32][]int64{}}
}

func holdAll(*kgo.Record) bool  { return true }
func holdNone(*kgo.Record) bool { return false }

func holdOffsets(offsets ...int64) func(*kgo.Record) bool {
	return func(r *kgo.Record) bool { return slices.Contains(offsets, r.Offset) }
}

func (p *puppet) handle(ctx context.Context, r *kgo.Record) error {
	call, hold := &puppetCall{r, ctx, make(chan error, 1)}, p.holds(r)
	p.mu.Lock()
	p.started[r.Partition] = append(p.started[r.Partition], r.Offset)
	if hold {
		p.held = append(p.held, call)
	}
	p.mu.Unlock()
	if !hold {
		return nil
	}
	cancelled := ctx.Done()
	if p.deaf {
		cancelled = nil
	}
	select {
	case err := <-call.verdict:
		return err
	case <-cancelled:
		return ctx.Err()
	case <-p.t.Context().Done():
		return errTestOver
	}
}

// await returns the next held call of a record.
func (p *puppet) await(partition int32, offset int64) (call *puppetCall) {
	p.t.Helper()
	eventually(p.t, fmt.Sprintf("a call of offset %d on partition %d", offset, partition), func() bool {
		p.mu.Lock()
		defer p.mu.Unlock()
		i := slices.IndexFunc(p.held, func(c *puppetCall) bool { return c.Partition == partition && c.Offset == offset })
		if i >= 0 {
			call = p.held[i]
			p.held = slices.Delete(p.held, i, i+1)
		}
		return i >= 0
	})
	return call
}

// offsets returns a partition's offsets in the order in which their calls began.
func (p *puppet) offsets(partition int32) []int64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.started[partition])
}

// wantRan checks a partition's calls so far, in any order.
func (p *puppet) wantRan(partition int32, want ...int64) {
	p.t.Helper()
	if got := slices.Sorted(slices.Values(p.offsets(partition))); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		p.t.Fatalf("partition %d ran the offsets %v, want %v", partition, got, want)
	}
}

func (c *puppetCall) finish() { c.verdict <- nil }

func (c *puppetCall) awaitCancel(t *testing.T, want error) {
	t.Helper()
	receive(t, "the handler to be cancelled", c.ctx.Done())
	if cause := context.Cause(c.ctx); !errors.Is(cause, want) {
		t.Fatalf("the handler was cancelled because of %q, want %q", cause, want)
	}
}

// offsetsIn returns the offsets from start up to, and without, end.
func offsetsIn(start, end int64) (offsets []int64) {
	for offset := start; offset < end; offset++ {
		offsets = append(offsets, offset)
	}
	return offsets
}

func doNothing(context.Context, *kgo.Record) error { return nil }

// refusing returns a handler that fails the chosen records for good, and gives
// the others to next. They stay unfinished, and no drain waits for them.
func refusing(chosen func(*kgo.Record) bool, next parallel.Handler) parallel.Handler {
	return func(ctx context.Context, r *kgo.Record) error {
		if chosen(r) {
			return parallel.Permanent(errors.New("refused"))
		}
		return next(ctx, r)
	}
}

func (m *member) awaitStats(what string, reached func(parallel.Stats) bool) (last parallel.Stats) {
	m.t.Helper()
	seen := false
	defer func() {
		if !seen {
			m.t.Logf("the last stats were %+v", last)
		}
	}()
	eventually(m.t, what, func() bool {
		last = m.Stats()
		if seen = reached(last); !seen && last.State == "stopped" {
			m.t.Fatalf("Run ended while waiting for %s", what)
		}
		return seen
	})
	return last
}

func (m *member) awaitFinishedCount(n int64) parallel.Stats {
	m.t.Helper()
	return m.awaitStats(fmt.Sprintf("%d finished records", n), func(s parallel.Stats) bool { return s.Finished >= n })
}

// awaitLogLine waits for one line that has all the parts.
func (m *member) awaitLogLine(parts ...string) {
	m.t.Helper()
	eventually(m.t, fmt.Sprintf("a log line with %q", parts), func() bool {
		return slices.ContainsFunc(strings.Split(m.logs.String(), "\n"), func(line string) bool { return hasParts(line, parts) })
	})
}

func hasParts(text string, parts []string) bool {
	return !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(text, part) })
}

func wantErrorWith(t *testing.T, err error, parts ...string) {
	t.Helper()
	if err == nil || !hasParts(err.Error(), parts) {
		t.Fatalf("the error is %v, want one with %q", err, parts)
	}
}

func (k *cluster) wantCommit(partition int32, want int64) {
	k.t.Helper()
	if got := k.committed(partition).At; got != want {
		k.t.Fatalf("partition %d has the commit %d, want %d", partition, got, want)
	}
}
