package group

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/commit"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/report/fault"
)

// Rules say how to read a stored commit.
type Rules struct {
	// Mode is the ordering mode's number.
	Mode uint8
	// KeyFunc says that lanes are named through a function of the user's.
	KeyFunc bool
	// Tenancy says how tenants are named.
	Tenancy commit.Tenancy
	// Spare is for engine.Assignment.
	Spare int64
	// NoRepeats makes it a fatal error that stored progress cannot be used.
	NoRepeats bool
}

// Resumed says where a partition goes on.
type Resumed struct {
	engine.Assignment
	Arrival *Arrival
	// Err says why that is not known yet. Unless it is fatal, the caller tries again.
	Err error
	// FetchEpoch is the epoch with which kgo checks From.Next against the log. See FetchFrom.
	FetchEpoch int32

	// Distrusted says why stored progress is not used, so that records repeat.
	Distrusted error
	// Uncheckable is true if the broker gave no means to check the completed set.
	Uncheckable bool
	// Copied is true if the commit came with the topic from another cluster.
	Copied bool
	// Added is true if the partition starts at its first record in spite of the start
	// offset, because the group has read its topic before, or was running before that existed.
	Added bool

	otherTopic *commit.Metadata // the stored metadata, if it names another topic id
	noEpochs   bool             // the broker cannot say where an epoch ends
	leader     int32            // the broker that was asked
	cutAt      *kgo.EpochOffset // see CheckSeeks
}

// FetchFrom is where the client starts, which behind parked lanes or old holes is above the commit.
func (r *Resumed) FetchFrom() kgo.EpochOffset {
	if r.cutAt != nil {
		return *r.cutAt
	}
	offset, epoch := r.Start()
	if offset == r.From.Next || r.noEpochs {
		epoch = r.FetchEpoch
	}
	return kgo.EpochOffset{Offset: offset, Epoch: epoch}
}

// Resume works out where the arrivals go on. It calls found once for each leader,
// on a goroutine of its own and as soon as that leader has answered, so that a
// slow broker delays only its own partitions. Every arrival is in one of those
// calls, and Resume returns after the last.
func (m *Member) Resume(ctx context.Context, arrivals []*Arrival, rules func(topic string) Rules, found func([]Resumed)) {
	if len(arrivals) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, RequestTimeout)
	defer cancel()
	all, topics := m.lookUp(ctx, arrivals)
	m.readCommits(ctx, all, topics, rules)

	led := map[int32][]Resumed{}
	for _, r := range all {
		id := int32(-1)
		if r.Err == nil {
			id = topics[r.Topic].Leaders[r.Partition].ID
		}
		led[id] = append(led[id], r)
	}
	var leaders sync.WaitGroup
	for id, resumed := range led {
		leaders.Go(func() {
			leader{m, id}.resume(ctx, resumed, topics, rules)
			found(resumed)
		})
	}
	leaders.Wait()
}

// lookUp finds the arrivals' topics, which must exist and be the ones seen before.
func (m *Member) lookUp(ctx context.Context, arrivals []*Arrival) ([]Resumed, map[string]Topic) {
	names := map[string]bool{}
	for _, a := range arrivals {
		names[a.Topic] = true
	}
	topics, err := m.Topics(ctx, slices.Collect(maps.Keys(names)))
	all := make([]Resumed, len(arrivals))
	for i, a := range arrivals {
		r, topic := &all[i], topics[a.Topic]
		r.Arrival, r.TopicPartition, r.TopicID = a, a.TopicPartition, topic.ID
		r.Err = cmp.Or(err, topic.Err, m.CheckID(a.Topic, a.topicID), m.CheckID(a.Topic, topic.ID))
		if _, known := topic.Leaders[a.Partition]; !known && r.Err == nil {
			r.Err = kerr.UnknownTopicOrPartition
		}
	}
	return all, topics
}

// readCommits takes in what the coordinator knows.
func (m *Member) readCommits(ctx context.Context, all []Resumed, topics map[string]Topic, rulesOf func(topic string) Rules) {
	var unread []engine.TopicPartition
	for _, r := range all {
		if r.Err == nil && r.Arrival.stored == nil {
			unread = append(unread, r.TopicPartition)
		}
	}
	commits := sync.OnceValues(func() (map[engine.TopicPartition]storedCommit, error) {
		return m.fetchCommits(ctx, unread, topics, true)
	})
	uncommitted := map[string]Topic{}
	for i := range all {
		r := &all[i]
		if r.Err == nil && r.Arrival.stored == nil {
			commits, err := commits()
			stored, listed := commits[r.TopicPartition]
			if r.Err = cmp.Or(err, kerr.ErrorForCode(stored.ErrorCode)); r.Err == nil && !listed {
				r.Err = errUnanswered
			}
			if r.Err == nil {
				r.Arrival.stored = &stored
			}
		}
		switch {
		case r.Err != nil:
		case r.Arrival.stored.Offset >= 0:
			rules := rulesOf(r.Topic)
			r.Spare = rules.Spare
			r.read(commit.Scope{TopicID: r.TopicID, Mode: rules.Mode, ReadCommitted: m.ReadCommitted}, rules)
		case m.Start.movesWithLog():
			uncommitted[r.Topic] = topics[r.Topic]
		}
	}

	unknown := m.noteNewTopics(ctx, uncommitted)
	for i := range all {
		if r := &all[i]; r.Err == nil && r.Arrival.stored.Offset < 0 && m.Start.movesWithLog() {
			r.Added, r.Err = r.Partition >= m.originalPartitions(r.Topic) || m.appearedLater(r.Topic, r.TopicID), unknown[r.Topic]
		}
	}
}

// resume does the part of Resume that needs the logs.
func (l leader) resume(ctx context.Context, resumed []Resumed, topics map[string]Topic, rulesOf func(topic string) Rules) {
	var tps []engine.TopicPartition
	setEpochs := map[engine.TopicPartition]int32{}
	for _, r := range resumed {
		tps = append(tps, r.TopicPartition)
		if r.hasSet() && r.From.FinishedEpoch != commit.NoEpoch {
			setEpochs[r.TopicPartition] = r.From.FinishedEpoch
		}
	}
	logs := l.newLogs(ctx, tps, setEpochs)
	for i := range resumed {
		r, rules := &resumed[i], rulesOf(resumed[i].Topic)
		if r.Err == nil {
			r.leader, r.LeaderEpoch = l.id, max(topics[r.Topic].Leaders[r.Partition].Epoch, commit.NoEpoch)
			r.Err = r.place(logs, l.member.Start, rules)
		}
		if r.Err == nil && r.Distrusted != nil && rules.NoRepeats {
			r.Err = l.member.refusal(r)
		}
	}
}

// place settles the offset and the completed set.
func (r *Resumed) place(logs logs, start StartOffset, rules Rules) (err error) {
	tp := r.TopicPartition
	committed := r.Arrival.stored.Offset >= 0
	if r.otherTopic != nil {
		end := logs.ends(tp)
		if end.Err != nil {
			return end.Err
		}
		if why := CheckCopy(*r.otherTopic, r.From.Epoch, end); why != nil {
			r.discardSet(why)
			committed, start = false, StartOffset{}
		} else if r.Copied, r.Unsaved = true, true; len(r.otherTopic.Finished) > 0 {
			r.discardSet(errors.New("the completed set was written for the topic of which this one is a copy"))
		}
	}

	if committed {
		r.FetchEpoch, err = r.fetchEpoch(logs)
	} else {
		if r.Added {
			start = StartOffset{}
		}
		r.From, r.FetchEpoch, r.Unsaved = commit.Snapshot{Epoch: commit.NoEpoch, FinishedEpoch: commit.NoEpoch}, commit.NoEpoch, true
		r.From.Next, err = logs.find(tp, start)
	}
	if err == nil && r.hasSet() {
		err = r.checkSet(logs, rules)
	}
	if err != nil || r.From.Epoch != commit.NoEpoch {
		return err
	}

	// A commit without an epoch would look like MirrorMaker's to CheckCopy. The
	// epoch of a later record serves as well as that of the record before it.
	end := logs.ends(tp)
	if end.Err == nil && r.From.Next <= end.Offset {
		r.From.Epoch = max(end.Epoch, commit.NoEpoch)
	}
	return end.Err
}

// fetchEpoch returns the committed epoch, unless the broker cannot check it.
func (r *Resumed) fetchEpoch(logs logs) (int32, error) {
	if r.Arrival.fetchEpoch != nil {
		return *r.Arrival.fetchEpoch, nil
	}
	err := logs.checkEpochSupport()
	if Unsupported(err) {
		return commit.NoEpoch, nil
	}
	return r.From.Epoch, err
}

// refusal is the fatal error for a distrusted commit where nothing may repeat.
func (m *Member) refusal(r *Resumed) error {
	return &fault.Error{
		Err: fmt.Errorf("exactly-once output cannot go on at %s: %w", r.TopicPartition, r.Distrusted),
		Fix: fmt.Sprintf("undo the change; or accept repeats, stop the group and clear the set with "+
			"kafka-consumer-groups.sh --group %q --topic %s:%d --reset-offsets --to-offset %d --execute",
			m.Group, r.Topic, r.Partition, r.From.Next),
	}
}
