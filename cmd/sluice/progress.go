package main

import (
	"errors"
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"
)

// Progress is stored as one record for each block. This is a stored format: see docs/command.md.
const (
	progressFormat = "sluice-redrive-2"
	blockOffsets   = 1024
)

var errOtherLog = errors.New("the topic has been recreated or cut since")

// progress is the offsets of a dead-letter topic that need no sending: their letters
// have been sent back or gone past, or they hold none.
type progress struct {
	name    string
	of      log
	blocks  map[block]*marks
	changed map[block]bool
}

// block names blockOffsets offsets of a partition.
type block struct {
	partition int32
	first     int64
}

// marks has a bit for each offset of a block, the lowest bit first.
type marks [blockOffsets / 8]byte

func newProgress(name string, of log) *progress {
	return &progress{name, of, map[block]*marks{}, map[block]bool{}}
}

func blockOf(partition int32, offset int64) block {
	return block{partition, offset - offset%blockOffsets}
}

func (p *progress) has(partition int32, offset int64) bool {
	m := p.blocks[blockOf(partition, offset)]
	return m != nil && m[offset%blockOffsets/8]&(1<<(offset%8)) != 0
}

// add takes in the offsets from start up to end.
func (p *progress) add(partition int32, start, end int64) {
	for offset := start; offset < end; offset++ {
		if !p.has(partition, offset) {
			p.change(blockOf(partition, offset))[offset%blockOffsets/8] |= 1 << (offset % 8)
		}
	}
}

// change returns the marks of b, and has them saved next time.
func (p *progress) change(b block) *marks {
	if p.blocks[b] == nil {
		p.blocks[b] = new(marks)
	}
	p.changed[b] = true
	return p.blocks[b]
}

// firstMissing returns the lowest offset from start up that p does not have.
func (p *progress) firstMissing(partition int32, start int64) int64 {
	for p.has(partition, start) {
		start++
	}
	return start
}

// keyPrefix begins the key of each of p's records, and of no other's.
func (p *progress) keyPrefix() string {
	return fmt.Sprintf("%s %s %s ", progressFormat, p.of.topic, p.name)
}

// takeChanges returns a record for each block that has changed since the last call.
func (p *progress) takeChanges(topic string) (records []*kgo.Record) {
	for b := range p.changed {
		key := fmt.Appendf(nil, "%s%s:%d:%d", p.keyPrefix(), p.of.id, b.partition, b.first)
		value := *p.blocks[b]
		records = append(records, &kgo.Record{Topic: topic, Key: key, Value: value[:]})
	}
	p.changed = map[block]bool{}
	return records
}

// load takes in a stored record, unless it is part of another progress.
func (p *progress) load(r *kgo.Record) error {
	rest, ours := strings.CutPrefix(string(r.Key), p.keyPrefix())
	if !ours || strings.Contains(rest, " ") { // another name may begin with p's and a space
		return nil
	}
	id, place, _ := strings.Cut(rest, ":")
	var b block
	if _, err := fmt.Sscanf(place, "%d:%d", &b.partition, &b.first); err != nil || len(r.Value) != len(marks{}) {
		return fmt.Errorf("its record at offset %d is damaged", r.Offset)
	}
	p.blocks[b] = new(marks(r.Value))
	if id != p.of.id.String() {
		return errOtherLog
	}
	for offset := max(b.first, p.of.spans[b.partition].End); offset < b.first+blockOffsets; offset++ {
		if p.has(b.partition, offset) {
			return errOtherLog
		}
	}
	return nil
}
