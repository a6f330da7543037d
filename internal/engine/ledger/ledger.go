package ledger

import (
	"time"

	"github.com/sluice/sluice/commit"
	"github.com/sluice/sluice/internal/engine/ledger/parking"
	"github.com/sluice/sluice/internal/engine/mail"
	"github.com/sluice/sluice/internal/engine/retry"
	"github.com/sluice/sluice/ordering"
)

// Rules is how a route's records are ordered and retried.
type Rules struct {
	Ordering ordering.Mode
	// KeyFunc says that lanes are named through a function of the user's.
	KeyFunc    bool
	LatestOnly bool
	// FixedDelay is how long every record waits, or 0. Under one, none overtakes a lane that waits.
	FixedDelay time.Duration
	// Tenancy says how tenants are named, and Troubles which of them are down.
	Tenancy  commit.Tenancy
	Troubles Troubles
	retry.Policy
}

// Opening is a partition and where it goes on.
type Opening struct {
	mail.TopicPartition
	TopicID [16]byte
	From    commit.Snapshot
	// Start is where the client fetches it from. That is From.Next, or the end of a run of the set.
	Start int64
	// Unsaved says that the group's stored commit is missing or must not be used again.
	Unsaved bool
	// LeaderEpoch is stored with a completed set whose records have no epoch.
	LeaderEpoch int32
}

// Ledger is the records of one assignment.
type Ledger[X any] struct {
	name  mail.TopicPartition
	set   *Set[X]
	rules Rules
	blank X // what each record's own part starts as

	queue   ordering.Queue[Description, state[X]]
	offsets *commit.Tracker
	parked  parking.Table
	notes   notebook

	counts  [Statuses]int // of the records in their lanes; counts[Queued] means nothing
	bytes   int64
	keyless int // records in the lane of null keys
	strays  int // records in that phase
	// end is the log's as it was last seen, and measuredEnd as it was last looked up. Each may be -1.
	end, measuredEnd int64
	// spared counts the records that are, and sparedSince is when that last rose from 0.
	spared      int
	sparedSince time.Duration

	// stalled: the completed set had no room for the oldest runnable record.
	stalled bool
	// crowded lasts from when the set has no room for the record at refusedAt until it
	// takes that one or a later one. Unlike stalled, it outlasts the retries of older records.
	crowded   bool
	refusedAt int64

	// draining has dropped the records from droppedFrom up, unsorted.
	draining    bool
	droppedFrom int64
	// heirs has the offset of the record that stood behind each failing head when the drain began.
	heirs map[*Record[X]]int64
	// spots is where the records stood then, if commits may need marks.
	spots []spot

	commits  commits
	results  results[X]
	loan     loan
	park     parkState
	tenants  tenants[X]
	reread   rereadState
	refill   refill
	copied   copyMark[X]
	versions *versions[X] // nil without LatestOnly
}

// Open returns the ledger of a new assignment. blank is what each record's own part starts as.
// If the audit of the inherited lanes has failed already, the caller must Replay.
func (s *Set[X]) Open(now time.Duration, o Opening, rules Rules, blank X) *Ledger[X] {
	l := &Ledger[X]{
		name: o.TopicPartition, set: s, rules: rules, blank: blank, end: -1, measuredEnd: -1,
		offsets: commit.NewTracker(o.From),
		parked:  parking.NewTable(s.budget, o.From, o.Start, rules.KeyFunc, rules.Tenancy),
		notes:   newNotebook(s.cfg.Origin, now, o.From),
		commits: commits{
			scope:  commit.Scope{TopicID: o.TopicID, Mode: uint8(rules.Ordering), ReadCommitted: s.cfg.ReadCommitted},
			stored: Receipt{offset: o.From.Next}, leaderEpoch: o.LeaderEpoch,
		},
	}
	s.open = append(s.open, l)
	l.refill = refill{to: o.Start, epoch: o.From.FinishedEpoch, leapTo: o.Start}
	if l.leap(); l.Refilling() {
		s.mail.Raise(mail.SignalReads)
	}
	l.queue.Absent, l.parked.SortedBelow = l.awaitsParked, l.sortedBelow
	if rules.Tenancy != commit.NoTenants {
		l.tenants = tenants[X]{accounts: map[ordering.Tenant]*account{}, covered: map[*parking.Lane]*Record[X]{}}
		l.parked.SetRoom(l.setRoom())
	}
	if rules.LatestOnly {
		l.versions = newVersions[X]()
	}
	if inherited := o.From.Finished; len(inherited) > 0 {
		l.results.to, l.results.lastingTo = inherited[len(inherited)-1].End, inherited[len(inherited)-1].End
		l.tenants.inheritedTo = l.results.to
	}
	if o.Unsaved {
		l.commits.stored.offset = -1
		l.requireCommit()
	}
	if l.toldDelay() > 0 {
		l.commits.version++ // the stored commit may not tell of it
	}
	l.passAudit()
	if l.parked.Len() > 0 {
		l.sorted()
		s.mail.Raise(mail.SignalReads)
		s.mail.AdvanceBy(now + ReviewInterval)
	}
	return l
}

// count adds an entry to the sums, or with sign -1 takes it out.
func (l *Ledger[X]) count(entry *Entry, sign int) {
	size := int64(sign) * int64(entry.Record.size)
	l.bytes += size
	l.set.bytes += size
	l.set.records += sign
	if entry.Lane == ordering.Keyless {
		l.keyless += sign
	}
	if entry.Record.Tenant != nil {
		l.tenants.count(entry, sign)
	}
	if l.versions != nil {
		l.versions.count(entry, sign)
	}
}

func (l *Ledger[X]) notify(n mail.Notice) {
	n.TopicPartition = l.name
	l.set.mail.Notify(n)
}
