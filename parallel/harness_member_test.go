package parallel_test

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/parallel"
)

// member is a running consumer. The test's end stops it.
type member struct {
	*parallel.Consumer
	t      *testing.T
	cancel context.CancelFunc
	done   chan struct{}
	err    error
	logs   *logBuffer
}

// unhurried are client options that make hours of fake time cheap.
var unhurried = []kgo.Opt{kgo.FetchMaxWait(10 * time.Second), kgo.HeartbeatInterval(10 * time.Second)}

// start runs a consumer. It fills in the group, the topic, a logger and short intervals.
func (k *cluster) start(cfg parallel.Config, opts ...kgo.Opt) *member {
	k.t.Helper()
	m := k.prepare(cfg, opts...)
	m.run()
	return m
}

// prepare is start without the Run, for a handler that refers to its member.
func (k *cluster) prepare(cfg parallel.Config, opts ...kgo.Opt) *member {
	k.t.Helper()
	m := &member{t: k.t, done: make(chan struct{}), logs: &logBuffer{}}
	cfg.Group, cfg.Logger = group, slog.New(slog.NewTextHandler(m.logs, nil))
	if cfg.Topics == nil {
		cfg.Topics = []string{topic}
	}
	if cfg.CommitInterval == 0 {
		cfg.CommitInterval = 10 * time.Millisecond
	}
	var err error
	m.Consumer, err = parallel.New(cfg, slices.Concat([]kgo.Opt{
		k.seeds(), kgo.HeartbeatInterval(50 * time.Millisecond), kgo.MetadataMinAge(50 * time.Millisecond),
	}, k.opts, opts)...)
	must(k.t, err)
	return m
}

func (m *member) run() {
	ctx, cancel := context.WithCancel(m.t.Context())
	m.cancel = cancel
	go func() {
		defer close(m.done)
		m.err = m.Run(ctx)
	}()
	m.t.Cleanup(func() {
		if <-m.done; m.t.Failed() {
			m.t.Logf("Run returned %v after logging:\n%s", m.err, m.logs)
		}
	})
}

// wait returns Run's error.
func (m *member) wait() error {
	m.t.Helper()
	receive(m.t, "Run to return", m.done)
	return m.err
}

func (m *member) stop() error {
	m.t.Helper()
	m.cancel()
	return m.wait()
}

// partition returns the stats of a partition of the topic, or the zero value.
func (m *member) partition(n int32) parallel.PartitionStats {
	for _, p := range m.Stats().Partitions {
		if p.Topic == topic && p.Partition == n {
			return p
		}
	}
	return parallel.PartitionStats{}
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

func (m *member) awaitFinished(n int64) parallel.Stats {
	m.t.Helper()
	return m.awaitStats(fmt.Sprintf("%d finished records", n), func(s parallel.Stats) bool { return s.Finished >= n })
}

// awaitOwned waits until m has n partitions, none draining, and returns them.
func (m *member) awaitOwned(n int) (owned []int32) {
	m.t.Helper()
	s := m.awaitStats(fmt.Sprintf("the member to own %d partitions", n), func(s parallel.Stats) bool {
		return len(s.Partitions) == n && !slices.ContainsFunc(s.Partitions, isDraining)
	})
	for _, p := range s.Partitions {
		owned = append(owned, p.Partition)
	}
	return owned
}

// awaitOldest waits until partition 0's commit is held by a record in that state.
func (m *member) awaitOldest(offset int64, state string) (oldest parallel.OldestRecord) {
	m.t.Helper()
	eventually(m.t, fmt.Sprintf("offset %d to be oldest in state %q", offset, state), func() bool {
		if o := m.partition(0).Oldest; o != nil {
			oldest = *o
		}
		return oldest.Offset == offset && oldest.State == state
	})
	return oldest
}

// awaitLine returns the first log line that has all the parts.
func (m *member) awaitLine(parts ...string) string {
	m.t.Helper()
	eventually(m.t, fmt.Sprintf("a log line with %q", parts), func() bool { return len(m.linesWith(parts...)) > 0 })
	return m.linesWith(parts...)[0]
}

func (m *member) linesWith(parts ...string) []string {
	return slices.DeleteFunc(strings.Split(m.logs.String(), "\n"), func(line string) bool { return !hasParts(line, parts) })
}

// awaitProblem waits until Stats and the log have a problem with those words
// in its subject or error.
func (m *member) awaitProblem(words ...string) {
	m.t.Helper()
	m.awaitStats("a problem with "+strings.Join(words, ", "), func(s parallel.Stats) bool {
		return slices.ContainsFunc(s.Problems, func(p parallel.Problem) bool { return hasParts(p.Subject+" "+p.Error, words) })
	})
	m.awaitLine(append(words, "WARN", "waiting out a problem")...)
}

func (m *member) awaitNoProblem() {
	m.t.Helper()
	eventually(m.t, "the problems to go", func() bool { return len(m.Stats().Problems) == 0 })
}

type logBuffer struct {
	mu  sync.Mutex
	buf bytes.Buffer
}

func (b *logBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buf.Write(p)
}

func (b *logBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buf.String()
}
