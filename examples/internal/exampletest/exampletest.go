// Package exampletest runs the example programs in tests.
package exampletest

import (
	"bytes"
	"context"
	"os"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/examples/internal/broker"
	"github.com/sluice/sluice/examples/internal/cli"
	"github.com/sluice/sluice/examples/internal/sandbox"
)

// patience bounds every wait. Only a failing test uses it up.
const patience = 2 * time.Minute

// Must returns the value, or panics: it is for set-up that has no reason to fail.
func Must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// Output is what a program has written so far. It is safe for concurrent use.
type Output struct {
	mu  sync.Mutex
	buf bytes.Buffer
}

func (o *Output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.buf.Write(p)
}

func (o *Output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.buf.String()
}

// Running is a program on a goroutine of its own.
type Running struct {
	Stdout, Stderr Output

	t         *testing.T
	interrupt context.CancelFunc
	done      chan struct{}
	err       error
}

// Start starts a program that sees env and no other variable. It is interrupted
// at the end of the test at the latest.
func Start(t *testing.T, program cli.Program, env map[string]string, args ...string) *Running {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	r := &Running{t: t, interrupt: cancel, done: make(chan struct{})}
	go func() {
		defer close(r.done)
		r.err = program(ctx, cli.Process{Args: args, Getenv: func(name string) string { return env[name] }, Stdout: &r.Stdout, Stderr: &r.Stderr})
	}()
	t.Cleanup(func() {
		if err := r.Interrupt(); t.Failed() {
			t.Logf("%q returned %v\nstdout:\n%s\nstderr:\n%s", args, err, &r.Stdout, &r.Stderr)
		}
	})
	return r
}

// Wait returns the program's result.
func (r *Running) Wait() error {
	<-r.done
	return r.err
}

// Signal does what a signal would.
func (r *Running) Signal() { r.interrupt() }

// Interrupt is Signal and then Wait.
func (r *Running) Interrupt() error {
	r.Signal()
	return r.Wait()
}

// Await waits until the program has written a match, and returns its groups.
func (r *Running) Await(pattern string) (match []string) {
	r.t.Helper()
	Eventually(r.t, "output matching "+pattern, func() bool {
		ended := false
		select {
		case <-r.done:
			ended = true
		default:
		}
		match = regexp.MustCompile(pattern).FindStringSubmatch(r.Stdout.String() + r.Stderr.String())
		if match == nil && ended {
			r.t.Fatalf("the program ended without writing %s", pattern)
		}
		return match != nil
	})
	return match
}

// Succeeds runs a program to its end and returns its standard output.
func Succeeds(t *testing.T, program cli.Program, env map[string]string, args ...string) string {
	t.Helper()
	r := Start(t, program, env, args...)
	if err := r.Wait(); err != nil {
		t.Fatalf("%q: %v", args, err)
	}
	return r.Stdout.String()
}

// Fails runs a program to its end and expects an error that contains want.
func Fails(t *testing.T, want string, program cli.Program, env map[string]string, args ...string) {
	t.Helper()
	if err := Start(t, program, env, args...).Wait(); err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("%q: got error %v, want one with %q", args, err, want)
	}
}

// Row returns the cells that follow the label in the last table row that has it.
func Row(t *testing.T, table, label string) []string {
	t.Helper()
	rows := regexp.MustCompile(`(?m)^ *`+regexp.QuoteMeta(label)+`  +(.*)$`).FindAllStringSubmatch(table, -1)
	if rows == nil {
		t.Fatalf("no row %q in\n%s", label, table)
	}
	return regexp.MustCompile(`  +`).Split(strings.TrimSpace(rows[len(rows)-1][1]), -1)
}

// Eventually polls for something that sends no signal, such as a row in a table.
func Eventually(t *testing.T, what string, happened func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !happened(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

// Cluster is a sandbox that lasts as long as a test.
type Cluster struct {
	*sandbox.Sandbox
	t *testing.T
}

// Fake starts an embedded broker.
func Fake(t *testing.T) Cluster { return open(t, nil) }

// Real connects to KAFKA_BROKERS.
func Real(t *testing.T) Cluster {
	t.Helper()
	var brokers broker.List
	if err := brokers.Set(os.Getenv("KAFKA_BROKERS")); err != nil {
		t.Fatalf("KAFKA_BROKERS: %v (`make integration` starts a broker)", err)
	}
	return open(t, brokers)
}

func open(t *testing.T, brokers broker.List) Cluster {
	box := Must(sandbox.Open(t.Context(), brokers))
	t.Cleanup(func() {
		if err := box.Close(); err != nil {
			t.Error(err)
		}
	})
	return Cluster{box, t}
}

// Write produces each record to the partition that it names.
func (c Cluster) Write(topic string, records ...*kgo.Record) {
	c.t.Helper()
	for _, r := range records {
		r.Topic = topic
	}
	if err := c.Client.ProduceSync(c.t.Context(), records...).FirstErr(); err != nil {
		c.t.Fatal(err)
	}
}

// Records returns all that the topic holds now.
func (c Cluster) Records(topic string) []*kgo.Record {
	c.t.Helper()
	all, err := c.ReadAll(c.t.Context(), topic)
	if err != nil {
		c.t.Fatal(err)
	}
	return all
}

// Headers makes record headers of alternating names and values.
func Headers(pairs ...string) (headers []kgo.RecordHeader) {
	for i := 0; i < len(pairs); i += 2 {
		headers = append(headers, kgo.RecordHeader{Key: pairs[i], Value: []byte(pairs[i+1])})
	}
	return headers
}
