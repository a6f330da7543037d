package commit

import (
	"encoding/binary"
	"math"
)

func bitsetBytes(offsets int64) int64 { return (offsets + 7) / 8 }

// encodeBody writes ranges in at most room bytes. It takes the encoding that
// reaches higher, and the smaller one if both hold everything.
func encodeBody(next int64, ranges []Range, room int) (body []byte, bitset, whole bool) {
	if len(ranges) == 0 {
		return nil, false, true
	}
	top := ranges[len(ranges)-1].End
	runs, runsEnd := encodeRuns(next, ranges, room)
	bitsEnd := next + min(top-next, 8*int64(room))
	if runsEnd > bitsEnd || runsEnd == bitsEnd && int64(len(runs)) <= bitsetBytes(bitsEnd-next) {
		return runs, false, runsEnd == top
	}
	body = make([]byte, bitsetBytes(bitsEnd-next))
	for _, r := range Below(ranges, bitsEnd) {
		for i := r.Start - next; i < r.End-next; i++ {
			body[i/8] |= 1 << (i % 8)
		}
	}
	return body, true, bitsEnd == top
}

// encodeRuns writes as many ranges as fit, and returns where the last one ends.
func encodeRuns(next int64, ranges []Range, room int) (body []byte, end int64) {
	end = next
	for _, r := range ranges {
		if len(body)+varintLen(r.Start-end)+varintLen(r.End-r.Start) > room {
			break
		}
		body = binary.AppendUvarint(body, uint64(r.Start-end))
		body = binary.AppendUvarint(body, uint64(r.End-r.Start))
		end = r.End
	}
	return body, end
}

func decodeRuns(end int64, body []byte) (ranges []Range, ok bool) {
	for len(body) > 0 {
		var gap, length int64
		if gap, body, ok = cutLength(body, math.MaxInt64-end); !ok || gap == 0 && len(ranges) > 0 {
			return nil, false
		}
		start := end + gap
		if length, body, ok = cutLength(body, math.MaxInt64-start); !ok || length == 0 {
			return nil, false
		}
		end = start + length
		ranges = append(ranges, Range{start, end})
	}
	return ranges, true
}

func decodeBitset(next int64, body []byte) (ranges []Range) {
	for i := range int64(len(body)) * 8 {
		switch last := len(ranges) - 1; {
		case body[i/8]&(1<<(i%8)) == 0:
		case last >= 0 && ranges[last].End == next+i:
			ranges[last].End++
		default:
			ranges = append(ranges, Range{next + i, next + i + 1})
		}
	}
	return ranges
}

// cutLength reads a varint of at most limit from the front of b.
func cutLength(b []byte, limit int64) (value int64, rest []byte, ok bool) {
	v, n := binary.Uvarint(b)
	if n <= 0 || v > uint64(limit) {
		return 0, nil, false
	}
	return int64(v), b[n:], true
}
