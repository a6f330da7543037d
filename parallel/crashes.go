package parallel

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/commit"
	"github.com/sluice/sluice/internal/engine"
)

// This file has what an operator sees of the hunt for a record that kills the process.

// ErrCrashed is the failure of a record that has killed the process three times, each time as its
// only call. It fails for good, as after Permanent, and the handler is not called again.
var ErrCrashed = errors.New("parallel: the process died three times while this record was its only call")

// court is shared by all consumers, since they share the process's death.
var court engine.Court

// logSuspect runs on the worker, so that the line is written before the handler can kill the process.
func logSuspect(log *slog.Logger, r *kgo.Record) {
	log.Warn("running a suspect alone: if the process dies now, this record may be why", "topic", r.Topic, "partition", r.Partition, "offset", r.Offset)
}

// crashProblems has one problem for each partition with accused records, and one for all those
// that are only searched.
func crashProblems(s *engine.Stats) (list []Problem) {
	var first *engine.PartitionStats
	searched := 0
	for i := range s.Partitions {
		switch p := &s.Partitions[i]; {
		case len(p.Hunt.Accused) > 0:
			next := "each runs alone once more after a wait, and is put aside if the process dies again"
			if p.Hunt.AllKill {
				next = "no call has succeeded since several records did that, so none is put aside; if this began with a deploy, roll it back"
			}
			list = append(list, Problem{
				Subject: "crash in " + p.String(), Since: p.Hunt.Since,
				Error: fmt.Sprintf("the process has died while the record at each of the offsets %v was its only call; %s", p.Hunt.Accused, next),
			})
		case p.Hunt.Searching:
			first, searched = cmp.Or(first, p), searched+1
		}
	}
	if first != nil {
		list = append(list, Problem{
			Subject: "crash", Since: first.Hunt.Since,
			Error: fmt.Sprintf("the last two owners of %d partitions died, such as those of %s, so their records run apart to find one that kills the process",
				searched, first.TopicPartition),
		})
	}
	return list
}

// CrashReport is the hunt for a record that kills the process, as of a commit.
type CrashReport struct {
	// Since is when the first death was noticed.
	Since time.Time `json:"since"`
	// Suspects is the offsets that the owner was running apart from all others, or nil.
	// If the owner has died, it did so while they ran.
	Suspects *OffsetRange `json:"suspects"`
	// Accused has the offsets of the records that were the only call of a process that died,
	// and will be tried again. Convicted has those that fail with ErrCrashed.
	Accused   []int64 `json:"accused"`
	Convicted []int64 `json:"convicted"`
}

// crashReportOf returns nil unless there is a hunt, or a record that one has found.
func crashReportOf(h commit.Hunt) *CrashReport {
	if h.Deaths < commit.MaxDeaths && len(h.Accused) == 0 {
		return nil
	}
	r := &CrashReport{Since: time.Unix(h.Since, 0), Accused: []int64{}, Convicted: []int64{}}
	if h.Running.Start < h.Running.End {
		r.Suspects = &OffsetRange{h.Running.Start, h.Running.End}
	}
	for _, a := range h.Accused {
		if a.Strikes == commit.Convicted {
			r.Convicted = append(r.Convicted, a.Offset)
		} else {
			r.Accused = append(r.Accused, a.Offset)
		}
	}
	return r
}
