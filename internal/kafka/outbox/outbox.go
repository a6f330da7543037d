// Package outbox decides when the output of handlers is written, and what
// follows from each answer. It is passive: it has no goroutine, lock, clock or
// I/O, and is not safe for concurrent use. Package output drives it against
// Kafka, and the engine's simulation drives it against a model.
//
// The driver tells an [Outbox] what has happened, calls Next, and carries out
// the [Orders]. It calls Next again after each answer, after the engine's
// SignalSends, and at Orders.WakeAt.
//
// There are two, AtLeastOnce and ExactlyOnce. Both hold a send until its topics have been
// looked up and found, so output for a missing topic never reaches the client. The broker
// refuses whole batches, so the sends of a refused batch are suspects, which go out one record
// at a time until the bad one is found. Without transactions they use a client of their own, so
// that other output for the topic need not wait for them.
//
// # Transactions
//
//   - A result joins only when it has a chance, since one failed write aborts all. Its topic
//     must be known to take writes, or pass a trial, which is a transaction with that one send.
//     Its partition's last offsets must have been accepted. After a failed write, results that
//     have not been tried wait until those that were aborted are committed.
//   - The bytes that have joined and are not acknowledged stay under an eighth of what was
//     acknowledged in the last ten seconds. The present rate would mislead, since a quota lets
//     a burst through first.
//   - A failed write may be in the log all the same, even a refused one, since the answer to an
//     earlier try may have been lost. So every failed write aborts its transaction. If the
//     abort gives no new epoch, as with transaction.version below 2, a new client does.
//   - kgo ends no transaction that produced nothing, and would not learn the epoch from a raw
//     request. So a commit without output uses a second transactional id, with a new epoch each
//     time.
package outbox

import (
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/internal/engine"
)

// Outbox is an [AtLeastOnce] or an [ExactlyOnce].
type Outbox interface {
	// Next returns what to do now.
	Next(now time.Duration) Orders
	// Answered takes a Write whose Results are all filled in.
	Answered(now time.Duration, w *Write)
	// Looked takes what was found for each topic of Orders.Look.
	Looked(now time.Duration, found map[string]Topic)
}

// Host is what an Outbox needs of its consumer. No method waits for Kafka.
type Host interface {
	// Update runs f with the engine locked.
	Update(f func(e *engine.Engine, now time.Duration))
	// Letter builds the record of a dead letter. One call of Ended follows.
	Letter(d *engine.DeadLetter) *kgo.Record
	// Ended says that a dead letter is written, if err is nil, or never will be.
	Ended(d *engine.DeadLetter, err error)
	// Oversize returns an error if r is certain to be refused for its size.
	// limit is that of its topic, or 0 if that is not known.
	Oversize(r *kgo.Record, limit int) error
	// Fail ends the run if no retry can mend err, and reports whether it did.
	// The drain has then begun.
	Fail(err error) bool
}

// Orders is what the driver does next, in the order of the fields. It waits for
// none of it.
type Orders struct {
	// Recall asks to take back every write that has not left the client. Each is
	// still answered.
	Recall bool
	// Renew asks for a new client for all further writes, since a client keeps a
	// topic's first id for ever. With transactions it comes with the step Begin.
	Renew  bool
	Writes []*Write
	Look   []string
	// Step is the next request of a transaction. One is under way at a time.
	Step Step
	// Outcome ends the commit that was asked for.
	Outcome *Outcome
	// Problem says which output is held, and why. It is nil if none is.
	Problem error
	WakeAt  time.Duration
}

// Write is records to produce in their order.
type Write struct {
	// Records belong to the outbox, so the driver gives the client copies.
	Records []*kgo.Record
	// Results is for the driver to fill in, by record.
	Results []Result
	// Alone is set if its one record must share no batch, so that a refusal is that
	// record's own. No other such write is in flight to its topic. Outside a
	// transaction ordinary ones may be, so the driver uses another client for it.
	Alone bool

	jobs   []*job
	sentAt time.Duration
	// overdue is set once it no longer counts against its topics' bounds.
	overdue bool
	answers int32
	index   int // in AtLeastOnce.flying
	// oneJob and oneResult are the room for jobs and Results in most writes.
	oneJob    [1]*job
	oneResult [1]Result
}

// Answer fills in the result of one record, and reports whether that was the last.
func (w *Write) Answer(record int, result Result) (complete bool) {
	w.Results[record] = result
	w.answers++
	return int(w.answers) == len(w.Results)
}

// Result is the answer for one record.
type Result struct {
	Partition int32
	Err       error
}

// Topic is what the brokers say of a topic.
type Topic struct {
	// Err is set if the topic is missing, or if no broker answered.
	Err error
	// Unwell is set if a partition lacks a leader or replicas.
	Unwell error
	// Limit is its max.message.bytes, or 0 if that is not known.
	Limit int
}

// take empties a list and returns what it held.
func take[T any](list *[]T) []T {
	taken := *list
	*list = nil
	return taken
}

// shift removes the first element of a list and returns it.
func shift[T any](list *[]*T) *T {
	first := (*list)[0]
	(*list)[0], *list = nil, (*list)[1:]
	return first
}
