package engine

import (
	"sort"
	"time"

	"github.com/sluice/sluice/internal/engine/parking"
	"github.com/sluice/sluice/internal/records"
)

// Read asks the caller to read a part of a log a second time, beside its polls.
type Read struct {
	TopicPartition
	// TopicID is the one by which the partition's lanes are named.
	TopicID [16]byte
	From    int64
	// MaxBytes is the most to ask for. A broker sends one producer batch at least.
	MaxBytes int32

	p          *partition
	generation int
}

// ReadResult is what a Read brought. The zero value stands for one that failed.
type ReadResult struct {
	// Entries are all records from the read's From up to Next, as a poll would bring them.
	Entries []Entry
	Next    int64
	// End is the offset after the log's last readable record.
	End int64
	// LogStart is the log's first offset, if that is known to be above From.
	LogStart int64
	// PastEnd says that the log ends at or below From.
	PastEnd   bool
	WireBytes int64
}

// rereadState is what the reader keeps for one partition.
type rereadState struct {
	flying bool
	// Of its latest read:
	turn      uint64
	startedAt time.Duration
	slow      bool
	logEnd    int64
	// generation counts the signs that the log has changed. What was asked for before
	// one may come from the old log.
	generation int
	// cut: the last read showed that the log has lost what the lanes wait for. Only a
	// poll can tell from where, and the partition may be too full for one.
	cut       bool
	retryAt   time.Duration
	retryWait time.Duration

	// After a replay the engine's position lies below the client's, which is at
	// refillTo and has seen nothing newer than refillEpoch. Second reads bring the
	// records between the two. Moving the client instead could race with a rebalance.
	refillTo    int64
	refillEpoch int32
}

// readNeed is a partition's next read.
type readNeed struct {
	wanted bool
	from   int64
	wide   bool
}

func (s *rereadState) refilling(p *partition) bool { return s.refillTo > p.progress.offsets.Position() }

// awaited reports whether a barrier of p must wait for parked records. If those were
// cut from the log, so was the barrier, and waiting could keep p full for ever.
func (s *rereadState) awaited(p *partition) bool { return !s.cut && p.progress.parked.Behind() }

// next says what p needs read, whether or not it is time yet.
func (s *rereadState) next(p *partition, pace *parking.Pace) readNeed {
	table := &p.progress.parked
	if s.flying || !p.active() {
		return readNeed{}
	}
	if audit := table.Audit(); audit != nil {
		return readNeed{true, audit.Next(), true}
	}
	_, span := pace.Size()
	from, wide, ok := table.Sweep(p.standsStill, span)
	if !ok && s.refilling(p) && !p.fetch.full {
		return readNeed{true, p.progress.offsets.Position(), true}
	}
	return readNeed{ok, from, wide}
}

// wake has the caller ask for a read if l has come to need one.
func (s *rereadState) wake(mail *mailbox, p *partition, l *parking.Lane) {
	if !s.flying && l.Behind() && p.progress.parked.Hungry(l, p.standsStill(l)) {
		mail.raise(SignalReads)
	}
}

// NextRead returns a read to make now, if there is one. The caller must pass each
// to ReadDone.
func (e *Engine) NextRead(now time.Duration) (Read, bool) {
	e.now = now
	return e.reader.begin(now, e.owned.all)
}

// ReadDone takes the outcome of a read. The engine takes its entries over. It
// reports whether the partition's reads keep bringing nothing of use.
func (e *Engine) ReadDone(now time.Duration, read Read, result ReadResult) (fruitless bool) {
	e.now = now
	p, s := read.p, &read.p.reread
	e.reader.end(now, s)
	var unpacked int64
	for i := range result.Entries {
		entry := &result.Entries[i]
		entry.Record.size = int32(records.Size(entry.Record.Kafka))
		entry.Record.end, entry.Record.fetchedAt = entry.Offset+1, now
		unpacked += int64(entry.Record.size) + records.Overhead
	}
	e.reader.pace.Spend(now, result.WireBytes, unpacked, result.Next-read.From)
	p.route.totals.RereadBytes += result.WireBytes
	if !p.active() || read.generation != s.generation {
		return false
	}

	// Deleted offsets hold no record, so the read has covered them too.
	e.deleteParked(p, result.LogStart)
	if s.cut = result.PastEnd; result.Next > read.From {
		s.logEnd = result.End
	}
	result.Next = max(result.Next, result.LogStart)
	switch {
	case p.progress.parked.Audit() != nil:
		e.audit(p, result)
	case s.refilling(p) && read.From == p.progress.offsets.Position():
		result.Next = e.refill(p, result)
	default:
		result.Next = e.feed(p, read.From, result)
	}
	if result.Next > read.From {
		s.retryWait = 0
	} else {
		s.retryWait = min(max(2*s.retryWait, firstReadRetry), lastReadRetry)
		s.retryAt = now + s.retryWait
	}
	p.progress.version++
	e.wakeReplaced(p)
	e.parker.unparkEmpty(p)
	e.changed(p)
	return s.retryWait >= lastReadRetry/2
}

// feed gives the parked lanes their records from a read. It returns how far the
// read was of use: from a record of another log on, it is not. The polls will show
// where the two logs part.
func (e *Engine) feed(p *partition, from int64, result ReadResult) (next int64) {
	table, offsets, entries := &p.progress.parked, p.progress.offsets, result.Entries
	table.Answer(from, result.Next, func(offset int64) bool {
		_, found := findEntry(entries, offset)
		return found
	})
	next = min(result.Next, offsets.Position())
	for i := range entries {
		if entries[i].Offset >= next {
			entries = entries[:i]
			break
		}
		if !offsets.Matches(entries[i].Offset, entries[i].Record.Kafka.LeaderEpoch) {
			p.reread.cut = i == 0 && entries[i].Record.Kafka.LeaderEpoch > offsets.LastEpoch()
			entries, next = entries[:i], entries[i].Offset
			break
		}
	}

	fed := map[*parking.Lane]bool{}
	for _, l := range table.Swept(from, next) {
		fed[l] = true
		// A key function that now answers otherwise must not cost a listed record.
		for _, offset := range l.Listed(next) {
			if i, found := findEntry(entries, offset); found {
				entries[i].Lane, entries[i].Barrier = l.Name, false
			}
		}
	}
	whole := !e.parker.budget.Tight()
	for i := range entries {
		entry := &entries[i]
		l := table.Lane(entry.Lane)
		if l == nil || !fed[l] || entry.Record.Control || entry.Barrier || !l.Awaits(entry.Offset) {
			continue
		}
		if table.Admits(l, p.standsStill(l), whole) {
			e.parker.restore(p, l, entry)
		} else {
			l.ReadTo(entry.Offset)
			delete(fed, l)
		}
	}
	for l := range fed {
		l.ReadTo(next)
	}
	return next
}

// findEntry returns the index of the entry at offset.
func findEntry(entries []Entry, offset int64) (i int, found bool) {
	i = sort.Search(len(entries), func(i int) bool { return entries[i].Offset >= offset })
	return i, i < len(entries) && entries[i].Offset == offset
}
