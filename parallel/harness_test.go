package parallel_test

import (
	"flag"
	"runtime"
	"strconv"
	"testing"
	"time"

	"go.uber.org/goleak"
)

const (
	topic = "orders"
	group = "mailer"
	// deadTopic and outTopic have one partition each.
	deadTopic = "orders.dead"
	outTopic  = "receipts"
	// sizeLimit is max.message.bytes of both.
	sizeLimit = 20_000
	// patience bounds a wait for an event. Only a failing test lasts that long.
	patience = time.Minute
)

func TestMain(m *testing.M) {
	// These tests mostly wait, so more than one for each core can run at once.
	// The command line is parsed later, and overrides this.
	if err := flag.Set("test.parallel", strconv.Itoa(max(12, runtime.GOMAXPROCS(0)))); err != nil {
		panic(err)
	}
	goleak.VerifyTestMain(m)
}

// eventually waits for a state that raises no event. It looks less often as the wait goes on,
// and so is late by a hundredth at most.
func eventually(t *testing.T, what string, reached func() bool) {
	t.Helper()
	for began := time.Now(); !reached(); time.Sleep(max(2*time.Millisecond, time.Since(began)/100)) {
		if time.Since(began) > patience {
			t.Fatalf("timed out waiting for %s", what)
		}
	}
}

func receive[T any](t *testing.T, what string, events <-chan T) T {
	t.Helper()
	select {
	case event := <-events:
		return event
	case <-time.After(patience):
		t.Fatalf("timed out waiting for %s", what)
		panic("unreachable")
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
