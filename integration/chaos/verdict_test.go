//go:build integration

package chaos

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice/sluice/integration/internal/kafka/kafkatest"
	"github.com/sluice/sluice/internal/testtools/history"
	"github.com/sluice/sluice/parallel"
)

// verdict is what a finished group did.
type verdict struct {
	records int
	// uncalled never got a handler call.
	uncalled int
	// truncatedCalls were for records that the log then lost. They are not judged.
	truncatedCalls int
	// calls judges the handlers and the commits, and output what a reader saw.
	calls, output history.Report
	// A partition stands still from one call's start to the next. moved lists
	// those times where the member changed, and kept the others.
	moved, kept durations
	handOvers   durations
}

type durations []time.Duration

func (d durations) median() time.Duration { return slices.Sorted(slices.Values(d))[len(d)/2] }

// judge merges the members' events with what the brokers stored. Times are
// measured from from to to.
func (g *group) judge(from, to time.Time) verdict {
	var input []*kgo.Record
	for _, topic := range g.inputs() {
		input = append(input, g.client.Read(topic)...)
	}
	var log survivingLog
	if g.truncated {
		log = survivingLog{}
		for _, r := range input {
			log[r.Partition] = append(log[r.Partition], r)
		}
	}
	h := history.History{Calls: g.calls(log), Outages: g.outages, Commits: g.commits(log), Optional: map[history.Record]bool{}}
	var dead []history.Record
	for _, r := range input {
		h.Records = append(h.Records, g.record(g.slot(r.Topic, r.Partition), r.Offset, string(r.Key)))
		if record := h.Records[len(h.Records)-1]; g.isSkipped(r) {
			dead, h.Optional[record] = append(dead, record), true
		} else if string(r.Value) == poisoned {
			dead = append(dead, record)
		}
	}
	if g.LatestOnly {
		h.Optional = allButLasts(h.Records)
	}
	v := verdict{records: len(h.Records), uncalled: uncalled(h), calls: h.Check(), truncatedCalls: len(g.calls(nil)) - len(h.Calls)}
	excuseRepeats(&v.calls, func(repeat history.Violation) bool {
		// A dead letter finishes its record some time after the call, so the
		// commits that came before a crash need not list it.
		crashed := slices.ContainsFunc(g.outages, func(o history.Outage) bool {
			return strings.HasPrefix(repeat.Detail, "finished on "+o.Member+" ")
		})
		return g.mayRepeat || crashed && slices.Contains(dead, repeat.Record)
	})

	var seen []history.Record
	for _, r := range g.client.Read(g.Output) {
		slot := g.slot(g.header(r, parallel.HeaderTopic), int32(g.number(r, parallel.HeaderPartition)))
		in := g.record(slot, g.number(r, parallel.HeaderOffset), string(r.Key))
		if log == nil || log.has(in.Partition, in.Offset, int32(g.number(r, epochHeader))) {
			seen = append(seen, in)
		}
	}
	switch {
	case !g.Transactional: // there are only dead letters, which a crash may repeat
		v.output = history.CheckOutput(dead, firsts(seen))
	case g.LatestOnly: // a record that was replaced has no output
		v.output = history.CheckOutput(slices.DeleteFunc(slices.Clone(h.Records), func(r history.Record) bool {
			return h.Optional[r] && !slices.Contains(seen, r)
		}), seen)
	default:
		v.output = history.CheckOutput(h.Records, seen)
	}

	last := map[int32]history.Call{}
	for _, call := range h.Calls {
		switch before, ok := last[call.Partition]; {
		case !ok || call.Start.Before(from) || call.Start.After(to):
		case before.Member == call.Member:
			v.kept = append(v.kept, call.Start.Sub(before.Start))
		default:
			v.moved = append(v.moved, call.Start.Sub(before.Start))
		}
		last[call.Partition] = call
	}
	for _, p := range g.all {
		for _, e := range p.find(from, released) {
			if e.At.Before(to) {
				v.handOvers = append(v.handOvers, e.Took)
			}
		}
	}
	return v
}

// record names a record for the judge.
func (g *group) record(slot int32, offset int64, key string) history.Record {
	return history.Record{Topic: g.Input, Partition: slot, Offset: offset, Lane: key}
}

// excuseRepeats counts the repeats that are allowed as replays.
func excuseRepeats(r *history.Report, allowed func(history.Violation) bool) {
	before := len(r.Violations)
	r.Violations = slices.DeleteFunc(r.Violations, func(v history.Violation) bool { return v.Kind == history.Repeat && allowed(v) })
	r.Replays += before - len(r.Violations)
}

func firsts(records []history.Record) []history.Record {
	met := map[history.Record]bool{}
	return slices.DeleteFunc(records, func(r history.Record) bool {
		defer func() { met[r] = true }()
		return met[r]
	})
}

func (g *group) header(r *kgo.Record, header string) string {
	i := slices.IndexFunc(r.Headers, func(h kgo.RecordHeader) bool { return h.Key == header })
	if i < 0 {
		g.t.Fatalf("output %d@%d has no header %s", r.Partition, r.Offset, header)
	}
	return string(r.Headers[i].Value)
}

func (g *group) number(r *kgo.Record, header string) int64 {
	n, err := strconv.ParseInt(g.header(r, header), 10, 64)
	must(g.t, err)
	return n
}

// calls returns every member's handler calls for the records of log, in the
// order of their starts.
func (g *group) calls(log survivingLog) (calls []history.Call) {
	for _, p := range g.all {
		index := map[int64]int{}
		for _, e := range p.find(time.Time{}, started, ended) {
			if e.Kind == ended {
				if i, ok := index[e.Call]; ok {
					calls[i].End, calls[i].Finished = e.At, e.Finished
				}
				continue
			}
			if !log.has(e.Partition, e.Offset, e.Epoch) {
				continue
			}
			index[e.Call] = len(calls)
			calls = append(calls, history.Call{
				Record: g.record(e.Partition, e.Offset, e.Key),
				Member: p.name, Start: e.At,
			})
		}
	}
	slices.SortStableFunc(calls, func(a, b history.Call) int { return a.Start.Compare(b.Start) })
	return calls
}

// commits reads the group's commits from the coordinator's own log, so that no
// member's word is taken for them.
//
// After a rebalance has refused a transaction, sluice repeats its last commit to
// learn whether results may go again. That one covers nothing new, and is left out, up to
// once for each of a cooperative group's two rounds.
func (g *group) commits(log survivingLog) (commits []history.Commit) {
	const lastOffsetKeyVersion = 1 // later ones are of other kinds of record
	last, repeats := map[int32]kmsg.OffsetCommitValue{}, map[int32]int{}
	for _, r := range g.client.Read("__consumer_offsets") {
		var key kmsg.OffsetCommitKey
		if key.ReadFrom(r.Key) != nil || key.Version > lastOffsetKeyVersion || key.Group != g.Group {
			continue
		}
		key.Topic, key.Partition = g.Input, g.slot(key.Topic, key.Partition)
		var value kmsg.OffsetCommitValue
		must(g.t, value.ReadFrom(r.Value))
		before, known := last[key.Partition]
		if last[key.Partition] = value; !g.Transactional || !known || before.Offset != value.Offset || before.Metadata != value.Metadata {
			repeats[key.Partition] = 0
		} else if repeats[key.Partition]++; repeats[key.Partition] <= 2 {
			continue
		}
		commits = append(commits, history.Commit{
			Topic: key.Topic, Partition: key.Partition, Next: log.reach(key.Partition, value.Offset, value.LeaderEpoch),
			At: time.UnixMilli(value.CommitTimestamp + 1), // the broker rounds down
		})
	}
	if len(commits) < partitions {
		g.t.Fatalf("the coordinator's log has only %d commits of %s", len(commits), g.Group)
	}
	return commits
}

// membershipIsKept wants partitions to be lost only in an outage.
func membershipIsKept(g *group) {
	for _, p := range g.all {
		for _, e := range p.find(time.Time{}, lost) {
			if !slices.ContainsFunc(g.outages, func(o history.Outage) bool {
				return o.Member == p.name && e.At.After(o.From) && (o.To.IsZero() || e.At.Before(o.To))
			}) {
				g.t.Errorf("%s lost partitions %v at %s, in no outage", p.name, e.Partitions, e.At.Format(time.StampMilli))
			}
		}
	}
}

// keptPartitionsWork wants no kept partition to wait for a drain of overSession.
func keptPartitionsWork(g *group, v verdict) {
	if still := slices.Max(v.kept); g.Protocol != kafkatest.Eager && still > session {
		g.t.Errorf("a kept partition stood still for %s", still)
	}
}

func handOverIsQuick(g *group, v verdict) {
	if took := v.handOvers.median(); took > 100*time.Millisecond {
		g.t.Errorf("the median hand-over took %s, want at most 100 ms", took)
	}
}
