package engine

import (
	"github.com/sluice/sluice/internal/engine/ledger"
	"github.com/sluice/sluice/internal/engine/line"
	"github.com/sluice/sluice/ordering"
)

// node is a record that is sorted into its lane.
type node = ledger.Record[state]

// state is what the engine keeps with a record, beside what its ledger knows.
type state struct {
	p         *partition
	send      *Send // its result, until that is safe
	admission *admission
	timer     *line.Place[*ledger.Record[state]] // nil until it first waits for a time
	// spoiled: an earlier record of its lane must run again, so its call must not count.
	spoiled bool
	// telling: it has failed so often that its success would suggest the end of an outage.
	telling bool
	// For the totals: it is finished for the sake of a later one, or of an operator's skip;
	// it has been counted as finished.
	replaced, skipped, counted bool
}

// laneID names a lane across assignments.
type laneID struct {
	TopicPartition
	lane ordering.Lane
}

func laneOf(n *node) laneID { return laneID{n.Own().p.TopicPartition, n.Lane} }

// notifyRecord leaves a notice about n.
func (e *Engine) notifyRecord(kind NoticeKind, n *node, f *Failure) {
	e.mail.NotifyRecord(Notice{Kind: kind, TopicPartition: n.Own().p.TopicPartition, Offset: n.Offset, Failure: f})
}
