package output

import (
	"context"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/fault"
)

// problemSubject names failing writes on the board of problems.
const problemSubject = "output"

const resendAfter = 250 * time.Millisecond

// Writer sends output outside transactions.
type Writer struct {
	producer
	suspects []*job
	failed   []*job
	resendAt time.Time
	troubled map[*job]bool // have failed, and are not through yet
}

// NewWriter returns a Writer with nothing to send.
func NewWriter(cfg Config) *Writer {
	return &Writer{producer: producer{Config: cfg}, troubled: map[*job]bool{}}
}

// Run sends until ctx ends.
func (w *Writer) Run(ctx context.Context) {
	for {
		var resend <-chan time.Time
		if wait := w.step(ctx); wait > 0 {
			resend = time.After(wait)
		}
		select {
		case <-ctx.Done():
			return
		case <-w.Wake:
		case <-resend:
		}
	}
}

// step deals with new sends and with the client's answers. It returns the time
// until the next resend, or 0.
func (w *Writer) step(ctx context.Context) (wait time.Duration) {
	w.settle(w.collect(), false)
	if len(w.suspects) > 0 && w.inFlight > 0 {
		return 0 // nothing new goes out until they can go alone
	}
	for len(w.suspects) > 0 {
		j := w.suspects[0]
		w.suspects = w.suspects[1:]
		w.sendAlone(ctx, j)
		w.settle([]*job{j}, true)
	}
	w.suspects = nil

	if len(w.failed) > 0 && !time.Now().Before(w.resendAt) {
		for _, j := range w.failed {
			delete(w.troubled, j)
		}
		again, _ := w.dropOrphans(w.failed)
		w.failed = nil
		for _, j := range again {
			w.troubled[j] = true
			w.start(ctx, j)
		}
	}
	var sends []*engine.Send
	w.Update(func(e *engine.Engine, _ time.Duration) { sends = e.TakeSends() })
	for _, s := range sends {
		w.start(ctx, w.newJob(s))
	}
	if len(w.troubled) == 0 {
		w.Problems.Set(problemSubject, nil)
	}
	if len(w.failed) > 0 {
		wait = max(time.Until(w.resendAt), time.Millisecond)
	}
	return wait
}

func (w *Writer) settle(jobs []*job, wentAlone bool) {
	var acked []*job
	for _, j := range jobs {
		delete(w.troubled, j)
		switch err := j.err(); {
		case err == nil:
			acked = append(acked, j)
		case refusesRecord(err) && wentAlone:
			w.refuse(j)
		case refusesRecord(err):
			j.keepUnwritten()
			w.suspects = append(w.suspects, j)
		case fault.Fatal(err) != nil:
			w.Fail(fault.Fatal(err))
			w.refuse(j) // so that the drain does not wait for it
		default:
			w.Problems.Set(problemSubject, err)
			if len(w.failed) == 0 {
				w.resendAt = time.Now().Add(resendAfter)
			}
			j.keepUnwritten()
			w.failed, w.troubled[j] = append(w.failed, j), true
		}
	}
	w.acknowledge(acked, true)
}

// keepUnwritten leaves in j the records that failed, and those that overtook
// one of them in its partition, so that the last copies are in order.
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
	j.records, j.results = kept, nil
}
