package parking

import "time"

const (
	largestRead = 1 << 20
	// assumedOffsetBytes stands in until a read has shown what an offset takes.
	assumedOffsetBytes = 128
)

// Pace bounds how much of the log is read again: a quarter of a buffer each
// second, and twice what the member fetches in the ordinary way. The second part
// lets a lane catch up however fast its partition is written.
type Pace struct {
	rate   float64 // bytes a second
	credit float64 // at most a second's worth; below zero after a large read
	at     time.Duration

	unpacked int64 // what one read may take in memory
	// Of the last read that brought records:
	growth      float64 // bytes in memory for each on the wire; 0 until known
	offsetBytes float64
}

// NewPace returns the pace for a buffer of that many bytes.
func NewPace(buffer int64) Pace {
	rate := float64(max(buffer/4, 64<<10))
	return Pace{rate: rate, credit: rate, unpacked: buffer / 16, offsetBytes: assumedOffsetBytes}
}

func (p *Pace) earn(now time.Duration, extra float64) {
	p.credit, p.at = min(p.rate, p.credit+(now-p.at).Seconds()*p.rate+extra), now
}

// Fetched notes bytes that came in the ordinary way.
func (p *Pace) Fetched(now time.Duration, bytes int64) { p.earn(now, 2*float64(bytes)) }

// Lift forgives what was read beyond the pace. That protects other work, of which there is none
// while workers are idle.
func (p *Pace) Lift(now time.Duration) {
	p.earn(now, 0)
	p.credit = max(p.credit, 0)
}

// Spend notes a read that covered so many offsets.
func (p *Pace) Spend(now time.Duration, wire, unpacked, offsets int64) {
	p.earn(now, 0)
	p.credit -= float64(wire)
	if wire > 0 && offsets > 0 {
		p.growth, p.offsetBytes = max(1, float64(unpacked)/float64(wire)), float64(wire)/float64(offsets)
	}
}

// ReadAt is the earliest time for the next read.
func (p *Pace) ReadAt() time.Duration {
	return p.at + time.Duration(max(0, -p.credit)/p.rate*float64(time.Second))
}

// Bytes returns what a read may ask for if so many offsets are worth reading.
func (p *Pace) Bytes(offsets int64) int32 {
	most, _ := p.Size()
	return int32(max(1, min(float64(most), float64(offsets)*p.offsetBytes)))
}

// Size returns the bytes that a wide read may ask for, and about how many offsets
// those cover. The first asks for 1, which brings one producer batch.
func (p *Pace) Size() (bytes int32, offsets int64) {
	size := 1.0
	if p.growth > 0 {
		size = max(1, min(largestRead, float64(p.unpacked)/p.growth))
	}
	return int32(size), int64(size / p.offsetBytes)
}
