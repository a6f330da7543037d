package main

import (
	"cmp"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice/sluice/parallel"
)

// queue holds the letters of a redrive, and puts them in order.
//
// A lane's letters may lie in any partitions of the dead-letter topic, and only the service
// knows its lanes. But no lane spans two partitions of its own topic, so sorting
// each of those by offset is right for every ordering mode and KeyFunc.
type queue struct {
	letters []queued
	targets map[target]*target
	bodies  spool
	encoded []byte // reused by add
}

// target is where a letter goes back to. Its partition is -1 if the letter names none.
type target struct {
	topic     string
	partition int64
}

// queued is a letter without its body.
type queued struct {
	to        *target
	rank      int64 // its first offset in that partition
	written   int64 // in Unix milliseconds
	offset    int64
	at        int64 // of the body in the spool
	partition int32
	size      int32
}

func (l queued) id() string { return letterID(l.partition, l.offset) }

func (q *queue) add(letter *kgo.Record) error {
	to := target{header(letter, parallel.HeaderTopic), number(letter, parallel.HeaderPartition)}
	if q.targets[to] == nil {
		q.targets[to] = new(to)
	}
	// A record that was sent back before has failed at a later offset than its first.
	rank := number(letter, parallel.HeaderOffset)
	origin, when := parallel.Origin(letter)
	if (target{origin.Topic, int64(origin.Partition)}) == to {
		rank = origin.Offset
	}
	body := kmsg.Record{Key: letter.Key, Value: letter.Value, Headers: restoredHeaders(letter, origin, when)}
	q.encoded = body.AppendTo(q.encoded[:0])
	at, err := q.bodies.add(q.encoded)
	q.letters = append(q.letters, queued{q.targets[to], rank, letter.Timestamp.UnixMilli(), letter.Offset, at, letter.Partition, int32(len(q.encoded))})
	return err
}

// sort puts the oldest letters first, so that all targets get work from the start. Each
// target's letters then change places among themselves.
func (q *queue) sort() {
	byAge := func(a, b queued) int {
		return cmp.Or(cmp.Compare(a.written, b.written), cmp.Compare(a.partition, b.partition), cmp.Compare(a.offset, b.offset))
	}
	slices.SortFunc(q.letters, byAge)
	places := map[*target][]int{}
	for i, l := range q.letters {
		places[l.to] = append(places[l.to], i)
	}
	var own []queued
	for _, places := range places {
		own = own[:0]
		for _, i := range places {
			own = append(own, q.letters[i])
		}
		slices.SortFunc(own, func(a, b queued) int { return cmp.Or(cmp.Compare(a.rank, b.rank), byAge(a, b)) })
		for n, i := range places {
			q.letters[i] = own[n]
		}
	}
}

// take removes the first letters: at most so many, and so many bytes unless that leaves none.
func (q *queue) take(most, bytes int) (taken []queued) {
	n := 1
	for bytes -= int(q.letters[0].size); n < min(most, len(q.letters)) && int(q.letters[n].size) <= bytes; n++ {
		bytes -= int(q.letters[n].size)
	}
	taken, q.letters = q.letters[:n], q.letters[n:]
	return taken
}

// record returns the record that the letter was made from, addressed to where it
// failed. Its timestamp is new, or retention might remove it unread.
func (q *queue) record(l queued) (*kgo.Record, error) {
	encoded, err := q.bodies.get(l.at, int(l.size))
	if err != nil {
		return nil, err
	}
	var body kmsg.Record
	if err := body.UnsafeReadFrom(encoded); err != nil {
		return nil, err
	}
	r := &kgo.Record{Topic: l.to.topic, Partition: int32(l.to.partition), Key: body.Key, Value: body.Value, Headers: make([]kgo.RecordHeader, len(body.Headers))}
	for i, h := range body.Headers {
		r.Headers[i] = kgo.RecordHeader{Key: h.Key, Value: h.Value}
	}
	return r, nil
}
