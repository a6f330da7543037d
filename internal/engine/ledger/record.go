package ledger

import (
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/commit"
	"github.com/sluice/sluice/internal/engine/ledger/parking"
	"github.com/sluice/sluice/internal/engine/limit"
	"github.com/sluice/sluice/internal/engine/mail"
	"github.com/sluice/sluice/internal/engine/retry"
	"github.com/sluice/sluice/internal/records"
	"github.com/sluice/sluice/ordering"
)

// Entry is a fetched record with its offset and lane.
type Entry = ordering.Entry[Description]

// Description is what the caller knows of a fetched record. The exported fields stay the
// caller's, which may change Due and Invalid while it holds the record.
type Description struct {
	// Kafka is nil only in an entry that stands for a gap: offsets without a
	// record, which the completed set had no room for.
	Kafka *kgo.Record
	// Due is the earliest time to run.
	Due time.Duration
	// Invalid, if set, fails the record for good without a handler call.
	Invalid *mail.Failure
	// Charges has one for each limit that charges records, or is nil if none does.
	Charges *[]limit.Charge
	// Tenant is nil under a route without tenants, and if it is not known.
	Tenant *Tenant
	// Control marks a transaction marker, which is finished unseen.
	Control bool

	// inSet: it belongs to a parked lane or tenant, and came in the inherited completed set.
	inSet     bool
	copied    bool // Kafka shares no memory with a fetch
	passed    bool // as of the last Upcoming that returned it
	size      int32
	end       int64 // finishing it finishes the offsets up to here: a gap may follow it
	fetchedAt time.Duration
	version   *version // of its key, under LatestOnly
}

// NeedsHandler reports whether only a call can finish the record.
func (d *Description) NeedsHandler() bool { return d.Kafka != nil && d.Invalid == nil }

// Passed reports whether a streak leaves out an entry of Upcoming, which goes to its parked lane.
func (d *Description) Passed() bool { return d.passed }

// Size is what the record counts for in the buffer.
func (d *Description) Size() int64 { return int64(d.size) }

// FetchedAt is when the record came into memory.
func (d *Description) FetchedAt() time.Duration { return d.fetchedAt }

// age is how long the record has been both in memory and due.
func (d *Description) age(now time.Duration) time.Duration {
	return max(0, now-max(d.fetchedAt, d.Due))
}

// arrive completes the description of a record that has just been read.
func arrive(now time.Duration, entry *Entry) {
	d := &entry.Record
	d.size, d.end, d.fetchedAt = int32(records.Size(d.Kafka)), entry.Offset+1, now
}

func offsetsOf(entry *Entry) commit.Range {
	return commit.Range{Start: entry.Offset, End: entry.Record.end}
}

// Record is an entry that has been sorted into its lane. Its methods are its transitions.
type Record[X any] ordering.Node[Description, state[X]]

// state is what the ledger knows of a sorted record.
type state[X any] struct {
	ledger *Ledger[X]
	parked *parking.Lane // its lane, if that is parked
	drawn  *parking.Lane // its tenant, if it counts against what that may have in memory

	// Only move and book change these three.
	phase  Phase
	status Status
	booked booking

	timed     bool // it waits until readyAt
	throttled bool // it has waited for a limit, as those behind it probably will
	absolved  bool // since its last call, along with all behind it
	// Of a drawn record: it is still in the set, under its tenant's entry; whether it has been
	// tried; what its hole takes.
	covered   bool
	trial     trial
	holeBytes uint8
	joinedAt  int32 // its place among the ledger's joined records, from 1; or 0

	readyAt   time.Duration // when it last became runnable, or will
	startedAt time.Duration // of its latest call
	history   retry.History
	own       X
}

func record[X any](n *ordering.Node[Description, state[X]]) *Record[X] { return (*Record[X])(n) }

func (r *Record[X]) node() *ordering.Node[Description, state[X]] {
	return (*ordering.Node[Description, state[X]])(r)
}

// entry returns the parked lane or tenant whose entry says whether the record is finished, or nil
// if the completed set does.
func (r *Record[X]) entry() *parking.Lane {
	if r.State.covered {
		return r.State.drawn
	}
	return r.State.parked
}

// Own returns the part that the ledger's caller keeps with the record.
func (r *Record[X]) Own() *X { return &r.State.own }

// History returns the record's failures.
func (r *Record[X]) History() *retry.History { return &r.State.history }

// Phase is how far the record has come.
func (r *Record[X]) Phase() Phase { return r.State.phase }

// Status is what the record does or waits for. It is Queued if neither is known.
func (r *Record[X]) Status() Status { return r.State.status }

// Dropped reports whether the record has left unfinished, so that a late result must not count.
// Only finished records are recycled, which keeps the answer true.
func (r *Record[X]) Dropped() bool { return r.State.phase >= PhaseStray }

// Parked reports whether the record belongs to a parked lane.
func (r *Record[X]) Parked() bool { return r.State.parked != nil }

// First reports whether no earlier record of its lane is left.
func (r *Record[X]) First() bool { return r.node().First() }

// Ahead returns the previous sorted record of its lane, or nil.
func (r *Record[X]) Ahead() *Record[X] { return record(r.node().Ahead()) }

// Behind returns the next sorted record of its lane, or nil.
func (r *Record[X]) Behind() *Record[X] { return record(r.node().Behind()) }

// Newer returns the next sorted record of its partition that is not parked, or nil.
func (r *Record[X]) Newer() *Record[X] { return record(r.node().Newer()) }

// Older returns the previous sorted record of its partition that is not parked, or nil.
func (r *Record[X]) Older() *Record[X] { return record(r.node().Older()) }

// StartedAt is when its latest call began, or 0.
func (r *Record[X]) StartedAt() time.Duration { return r.State.startedAt }

// Until is when its wait ends, if that has an end.
func (r *Record[X]) Until() time.Duration { return r.State.readyAt }

// ReadyAt is when it last became runnable, or will.
func (r *Record[X]) ReadyAt() time.Duration { return max(r.Record.fetchedAt, r.State.readyAt) }
