// Package history judges what a group of consumers did with its records: that
// none was lost, that each lane ran in order and one call at a time, and that
// nothing ran again except where an outage allows it.
//
// It knows nothing of how sluice works. Tests in one process fill a History
// through a Recorder; tests of several processes merge their logs into one.
package history

import (
	"fmt"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// History is everything that a run is judged by. All its times must come from
// one machine's clock.
type History struct {
	// Records are those that have to finish.
	Records []Record
	// Optional marks those of them that may finish without a successful call, since a
	// later record replaces them or an operator has skipped them.
	Optional map[Record]bool
	Calls    []Call
	Outages  []Outage
	// Commits, in the order in which the broker stored them, are optional.
	// With them, commits are checked too, and an outage excuses fewer repeats.
	Commits []Commit
}

// Record is a record's place in the log and its lane within the partition.
type Record struct {
	Topic     string
	Partition int32
	Offset    int64
	Lane      string
}

func (r Record) String() string { return fmt.Sprintf("%s/%d@%d", r.Topic, r.Partition, r.Offset) }

// Call is one run of a handler.
type Call struct {
	Record
	// Member names a consumer. A restarted one needs a new name.
	Member string
	// End is zero if the call never returned.
	Start, End time.Time
	// Finished is false if the record has to run again.
	Finished bool
}

// Outage is a time in which a member could not hand over cleanly: it was
// killed, frozen, cut off or expelled. What it had not committed may run again,
// and its running calls may overlap with another member's.
type Outage struct {
	Member string
	// To is zero if the member never came back.
	From, To time.Time
}

// Commit is an offset that the broker accepted, at the time At.
type Commit struct {
	Topic     string
	Partition int32
	// Next is the next offset to read.
	Next int64
	At   time.Time
}

// LaneFunc names a record's lane within its partition.
type LaneFunc func(*kgo.Record) string

// ByKey puts records with equal keys in one lane.
func ByKey(r *kgo.Record) string { return string(r.Key) }

// ByPartition puts a whole partition in one lane.
func ByPartition(*kgo.Record) string { return "" }

// Unordered gives each record a lane of its own.
func Unordered(r *kgo.Record) string { return strconv.FormatInt(r.Offset, 10) }

// Record describes r, which must have been produced or fetched.
func (lane LaneFunc) Record(r *kgo.Record) Record {
	return Record{Topic: r.Topic, Partition: r.Partition, Offset: r.Offset, Lane: lane(r)}
}

// CheckOutput judges exactly-once output. Each element of seen is the input of
// one output, in the order in which a reader saw the outputs.
func CheckOutput(inputs, seen []Record) Report {
	calls := make([]Call, len(seen))
	for i, r := range seen {
		at := time.Unix(int64(i), 0)
		calls[i] = Call{Record: r, Member: "output", Start: at, End: at, Finished: true}
	}
	return History{Records: inputs, Calls: calls}.Check()
}
