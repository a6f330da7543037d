package output

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/fault"
)

// problemSubject names failing writes on the board of problems.
const problemSubject = "output"

const (
	resendAfter = 250 * time.Millisecond
	// silentAfter is when a topic without an answer is a problem. The client
	// retries some refusals for ever, and tells nobody.
	silentAfter = 5 * time.Second
)

// Writer sends output outside transactions.
//
// A suspect goes out record by record, each with nothing else in flight to its
// topic, so that a refusal is that record's own. Other topics go on meanwhile.
type Writer struct {
	producer
	waiting  []*job
	failed   []*job // until the next resend
	traffic  map[string]*traffic
	flying   map[*job]bool
	troubled map[*job]error // have failed, and are not through yet
}

// traffic is a topic with records in flight.
type traffic struct {
	records int
	alone   bool
	since   time.Time // the first send, or the latest answer
}

// NewWriter returns a Writer with nothing to send.
func NewWriter(cfg Config) *Writer {
	return &Writer{
		producer: producer{Config: cfg},
		traffic:  map[string]*traffic{}, flying: map[*job]bool{}, troubled: map[*job]error{},
	}
}

// Run sends until ctx ends.
func (w *Writer) Run(ctx context.Context) {
	ticker := time.NewTicker(resendAfter)
	defer ticker.Stop()
	releases := 0
	sending, recall := context.WithCancel(ctx)
	for {
		select {
		case <-ctx.Done():
			recall()
			return
		case <-w.Wake:
		case <-ticker.C:
			w.resend()
			w.report()
		}
		waited := len(w.waiting)
		if w.settle(w.collect()); len(w.waiting) > waited {
			w.waiting, _ = w.dropOrphans(w.waiting) // a suspect's partition may have gone while it flew
		}
		var sends []*engine.Send
		before := releases
		w.Update(func(e *engine.Engine, _ time.Duration) { releases, sends = e.Releases(), e.TakeSends() })
		for _, s := range sends {
			w.waiting = append(w.waiting, w.newJob(s))
		}
		if releases != before {
			// Such output would land after the next owner's. kgo heeds only the context
			// of a batch's first record, so all is recalled, and the rest sent again.
			// It cannot recall a write whose outcome it does not know.
			if w.waiting, _ = w.dropOrphans(w.waiting); w.orphanInFlight() {
				recall()
				sending, recall = context.WithCancel(ctx)
			}
		}
		w.dispatch(sending)
	}
}

// orphanInFlight reports whether output of a released partition is in flight.
func (w *Writer) orphanInFlight() (found bool) {
	w.Update(func(e *engine.Engine, _ time.Duration) {
		for j := range w.flying {
			owned, _ := e.Owners(j.send)
			found = found || owned == 0
		}
	})
	return found
}

// dispatch starts every waiting job that may go now.
func (w *Writer) dispatch(ctx context.Context) {
	reserved := map[string]bool{}
	for _, j := range w.waiting {
		if j.suspect {
			reserved[j.records[0].Topic] = true
		}
	}
	closed := func(r *kgo.Record) bool {
		return reserved[r.Topic] || w.traffic[r.Topic] != nil && w.traffic[r.Topic].alone
	}
	w.waiting = slices.DeleteFunc(w.waiting, func(j *job) bool {
		switch {
		case j.suspect && w.traffic[j.records[0].Topic] == nil:
			j.records, j.later = j.records[:1:1], j.records[1:]
		case j.suspect || slices.ContainsFunc(j.records, closed):
			return false
		}
		for _, r := range j.records {
			if w.traffic[r.Topic] == nil {
				w.traffic[r.Topic] = &traffic{alone: j.suspect, since: time.Now()}
			}
			w.traffic[r.Topic].records++
		}
		w.flying[j] = true
		w.start(ctx, j)
		return true
	})
}

func (w *Writer) settle(jobs []*job) {
	var acked []*job
	now := time.Now()
	for _, j := range jobs {
		for _, r := range j.records {
			t := w.traffic[r.Topic]
			if t.records, t.since = t.records-1, now; t.records == 0 {
				delete(w.traffic, r.Topic)
			}
		}
		delete(w.flying, j)
		delete(w.troubled, j)
		switch err := j.err(); {
		case err == nil && len(j.later) == 0:
			acked = append(acked, j)
		case refusesRecord(err) && j.suspect:
			w.refuse(j)
		case fault.Fatal(err) != nil:
			w.Fail(fault.Fatal(err))
			w.refuse(j) // so that the drain does not wait for it
		case err == nil || refusesRecord(err):
			j.suspect = true
			j.keepUnwritten()
			w.waiting = append(w.waiting, j)
		default:
			w.noteRecreated(j)
			j.keepUnwritten()
			w.failed, w.troubled[j] = append(w.failed, j), err
		}
	}
	w.acknowledge(acked, true)
}

// resend lets the failed jobs go again, unless their partitions are gone.
func (w *Writer) resend() {
	if len(w.failed)+len(w.waiting) == 0 {
		return
	}
	w.purgeRecreated()
	w.waiting, _ = w.dropOrphans(append(w.failed, w.waiting...))
	w.failed = nil
}

func (w *Writer) report() {
	var problem error
	for j, err := range w.troubled {
		if j.orphaned {
			delete(w.troubled, j)
		} else {
			problem = err
		}
	}
	for topic, t := range w.traffic {
		if problem == nil && time.Since(t.since) > silentAfter {
			problem = fmt.Errorf("topic %q acknowledges nothing: it may be missing, or short of a leader or of replicas", topic)
		}
	}
	w.Problems.Set(problemSubject, problem)
}

// keepUnwritten leaves in j the records that failed or have not gone, and those
// that overtook a failed one in its partition, so that the last copies are in order.
func (j *job) keepUnwritten() {
	var kept []*kgo.Record
	var broken []engine.TopicPartition
	for i, r := range j.records {
		tp := engine.TopicPartition{Topic: r.Topic, Partition: j.results[i].partition}
		overtook := slices.Contains(broken, tp)
		if j.results[i].err != nil && !overtook {
			broken = append(broken, tp)
		}
		if j.results[i].err != nil || overtook {
			kept = append(kept, r)
		}
	}
	if kept == nil {
		kept = j.later
	} else {
		kept = append(kept, j.later...)
	}
	j.records, j.later, j.results = kept, nil, nil
}
