package engine

import (
	"math"
	"time"
)

// ParkedStats describes a partition's parked lanes.
type ParkedStats struct {
	Lanes int
	// Records is their unfinished records, and InMemory those among them that the
	// partition's other counts include.
	Records, InMemory int64
	BytesInMemory     int64
	// First is the lowest offset of those. Age is the time since the oldest of the
	// lanes' heads was written, or 0 while none is in memory.
	First int64
	Age   time.Duration
	// RetentionUsed is how near that record is to its deletion, from 0 to 1.
	RetentionUsed float64
	Obstacle      Obstacle
}

// stats takes time by the number of lanes. It also returns the lane with
// the oldest record in memory, whose Head is nil if there is none.
func (pk *parker) stats(wallTime time.Time, p *partition) (s ParkedStats, oldest lane) {
	s = ParkedStats{Lanes: p.progress.parked.Len(), InMemory: p.park.memory.Records, BytesInMemory: p.park.memory.Bytes}
	if p.pause.reason != NotPaused {
		s.Obstacle = p.park.obstacle
	}
	lowest := int64(math.MaxInt64)
	for _, l := range p.progress.parked.Lanes() {
		s.Records += l.Count()
		line, first := p.lane(l.Name), l.Cursor()
		if line.Head != nil {
			if first = line.Head.Offset; oldest.Head == nil || first < oldest.Head.Offset {
				oldest = line
			}
			if r := line.Head.Record.Kafka; r != nil && r.Timestamp.UnixMilli() > 0 {
				s.Age = max(s.Age, wallTime.Sub(r.Timestamp))
			}
		}
		if first < lowest {
			lowest, s.First = first, first
		}
	}
	if s.Lanes > 0 {
		s.RetentionUsed = retentionUsed(pk.retention[p.Topic], s.Age, p.park.start, s.First, p.fetch.end)
	}
	return s, oldest
}

// behind counts the records that wait for a lane's head, parked ones included.
func (p *partition) behind(l lane) int {
	if parked := l.Head.State.parked; parked != nil {
		return int(parked.Count()) - 1
	}
	return l.behind()
}
