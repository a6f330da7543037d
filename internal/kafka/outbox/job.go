package outbox

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/records"
	"github.com/sluice/sluice/internal/report/fault"
)

// recordFraming is roughly what a record takes on the wire beside its content.
const recordFraming = 16

// A map keeps the room for keptJobs. It gives up more only every so often, since a
// busy outbox is empty between its rounds too, and would have to grow it for each.
const (
	keptJobs    = 256
	shrinkEvery = 5 * time.Second
)

var (
	// ErrNoPartition marks the answer for a record that the partitioner sent to a
	// partition which its topic does not have.
	ErrNoPartition = errors.New("the record is addressed to no partition of its topic")
	// ErrDropped is given to Host.Ended for a dead letter that is no longer wanted.
	ErrDropped = errors.New("the partition was released")
)

// job is a Send on its way. It lasts through all the times that the engine
// offers that Send.
type job struct {
	send *engine.Send
	// records is what remains to be written.
	records []*kgo.Record
	// suspect is set once it was in a batch that the broker refused for some
	// record's sake. It then goes out one record at a time.
	suspect bool
	ended   bool

	// The rest is for transactions.
	proven   bool  // the broker has taken all of it once
	sent     int   // how many records are given to the open transaction
	accepted int   // how many of those are acknowledged
	refusal  error // of one of its own records
}

func wireSize(list ...*kgo.Record) (size int) {
	for _, r := range list {
		size += records.Size(r) + recordFraming
	}
	return size
}

func writeError(r *kgo.Record, err error) error {
	return fmt.Errorf("writing to topic %q: %w", r.Topic, err)
}

// refusesRecord reports whether err is about a record rather than its topic.
// The broker refuses whole batches, so the record may be another one.
func refusesRecord(err error) bool {
	if code, ok := errors.AsType[*kerr.Error](err); ok {
		return slices.Contains([]*kerr.Error{
			kerr.MessageTooLarge, kerr.RecordListTooLarge, kerr.InvalidRecord, kerr.InvalidTimestamp, kerr.InvalidTopicException,
		}, code)
	}
	return errors.Is(err, ErrNoPartition)
}

// jobs holds every job that has not ended, and ends them.
type jobs struct {
	host     Host
	all      map[*engine.Send]*job
	discards int // the engine's count at the last sweep
	// grown says that all has had more than keptJobs. It is not let go before shrinkAt.
	grown    bool
	shrinkAt time.Duration
}

func newJobs(host Host) jobs { return jobs{host: host, all: map[*engine.Send]*job{}} }

// of returns the job of s.
func (js *jobs) of(s *engine.Send) *job {
	j := js.all[s]
	if j == nil {
		j = &job{send: s, records: s.Output}
		if s.Dead != nil {
			j.records = []*kgo.Record{js.host.Letter(s.Dead)}
		}
		js.all[s] = j
		js.grown = js.grown || len(js.all) > keptJobs
	}
	return j
}

// shrink lets go of the room that a burst has left in the map, and reports whether it did.
func (js *jobs) shrink(now time.Duration, o *Orders) bool {
	if !js.grown || len(js.all) > 0 {
		return false
	}
	if now < js.shrinkAt {
		o.wakeBy(js.shrinkAt)
		return false
	}
	js.all, js.grown, js.shrinkAt = map[*engine.Send]*job{}, false, now+shrinkEvery
	return true
}

func (js *jobs) end(j *job, err error) {
	if j.ended {
		return
	}
	j.ended = true
	delete(js.all, j.send)
	if j.send.Dead != nil {
		js.host.Ended(j.send.Dead, err)
	}
}

// finish ends jobs that are written for good, and finishes their inputs.
func (js *jobs) finish(list []*job) {
	if len(list) == 0 {
		return
	}
	for _, j := range list {
		js.end(j, nil)
	}
	js.host.Update(func(e *engine.Engine, now time.Duration) {
		for _, j := range list {
			e.Acked(now, j.send)
		}
	})
}

// refuse ends a job that can never be written.
func (js *jobs) refuse(j *job, err error) {
	js.end(j, err)
	if dead := j.send.Dead; dead != nil {
		err = fmt.Errorf("%w; and its dead letter is refused: %w", dead.Failure.Err, err)
	}
	f := &engine.Failure{Err: err, Text: fault.Text(err), Permanent: true}
	js.host.Update(func(e *engine.Engine, now time.Duration) { e.Refused(now, j.send, f) })
}

// explain shows on the inputs of held jobs why they wait. A nil cause clears that.
func (js *jobs) explain(list []*job, cause error) {
	if len(list) == 0 {
		return
	}
	var f *engine.Failure
	if cause != nil {
		f = &engine.Failure{Err: cause, Text: fault.Text(cause)}
	}
	js.host.Update(func(e *engine.Engine, _ time.Duration) {
		for _, j := range list {
			e.Explain(j.send, f)
		}
	})
}

// collect returns the jobs that the engine offers. It first ends those that the
// engine has discarded, and reports whether there were any.
func (js *jobs) collect() (offered []*job, swept bool) {
	var sends []*engine.Send
	var gone []*job
	js.host.Update(func(e *engine.Engine, _ time.Duration) {
		if sends = e.TakeSends(); js.discards == e.Discards() {
			return
		}
		js.discards = e.Discards()
		for s, j := range js.all {
			if e.Discarded(s) {
				gone = append(gone, j)
			}
		}
	})
	for _, j := range gone {
		js.end(j, ErrDropped)
	}
	for _, s := range sends {
		offered = append(offered, js.of(s))
	}
	return offered, len(gone) > 0
}

func withoutEnded(list []*job) []*job {
	return slices.DeleteFunc(list, func(j *job) bool { return j.ended })
}
