package commit

import (
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"math"
	"strings"
)

// The format is specified in docs/metadata.md. Stored strings must keep opening.
const (
	prefix  = "~sl"
	version = 1

	flagModeMask      = 0b0011
	flagReadCommitted = 0b0100
	flagBitset        = 0b1000

	fixedBytes     = 1 + 4 + 1 + 16 // version, checksum, flags, topic ID
	maxHeaderBytes = fixedBytes + 9 + 5

	// MaxMetadataBytes is the longest metadata that Kafka can store.
	MaxMetadataBytes = math.MaxInt16
)

// ErrForeign is Decode's error for metadata that sluice did not write.
var ErrForeign = errors.New("commit: not sluice's metadata")

var (
	errDamaged = errors.New("commit: the metadata is damaged")
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
	text       = base64.RawStdEncoding.Strict()
)

// Scope is what a completed set is valid for.
type Scope struct {
	TopicID [16]byte
	// Mode is the ordering mode's number, from 0 to 3.
	Mode          uint8
	ReadCommitted bool
}

// Metadata is what sluice stores beside a committed offset.
type Metadata struct {
	Scope
	// Next, Finished and FinishedEpoch are those of a Snapshot.
	Next          int64
	Finished      []Range
	FinishedEpoch int32
}

// bodyLimit is the room for the set itself in limit bytes of metadata.
func bodyLimit(limit int) int {
	return max(0, (limit-len(prefix))*3/4-maxHeaderBytes)
}

// Encode returns m as ASCII text of at most limit bytes. A set that does not
// fit is cut from the top, and whole is false. If not even the header fits,
// the text is empty.
func (m Metadata) Encode(limit int) (encoded string, whole bool) {
	raw := make([]byte, 5, maxHeaderBytes)
	raw[0] = version
	raw = append(raw, m.Mode&flagModeMask)
	if m.ReadCommitted {
		raw[5] |= flagReadCommitted
	}
	raw = append(raw, m.TopicID[:]...)
	raw = binary.AppendUvarint(raw, uint64(m.Next))
	raw = binary.AppendVarint(raw, int64(m.FinishedEpoch))

	room := (limit-len(prefix))*3/4 - len(raw)
	if room < 0 {
		return "", len(m.Finished) == 0
	}
	body, bitset, whole := encodeBody(m.Next, m.Finished, room)
	if bitset {
		raw[5] |= flagBitset
	}
	raw = append(raw, body...)
	binary.BigEndian.PutUint32(raw[1:], crc32.Checksum(raw[5:], castagnoli))
	return prefix + text.EncodeToString(raw), whole
}

// Decode reads what Encode wrote. It returns at most three ranges for each
// byte of its input, whatever that claims.
func Decode(encoded string) (Metadata, error) {
	payload, ours := strings.CutPrefix(encoded, prefix)
	if !ours {
		return Metadata{}, ErrForeign
	}
	if len(encoded) > MaxMetadataBytes {
		return Metadata{}, errDamaged
	}
	raw, err := text.DecodeString(payload)
	if err != nil || len(raw) == 0 {
		return Metadata{}, errDamaged
	}
	if raw[0] != version {
		return Metadata{}, fmt.Errorf("commit: the metadata has version %d, and this release reads %d", raw[0], version)
	}
	if len(raw) < fixedBytes || binary.BigEndian.Uint32(raw[1:]) != crc32.Checksum(raw[5:], castagnoli) {
		return Metadata{}, errDamaged
	}
	flags := raw[5]
	m := Metadata{Scope: Scope{
		TopicID:       [16]byte(raw[6:fixedBytes]),
		Mode:          flags & flagModeMask,
		ReadCommitted: flags&flagReadCommitted != 0,
	}}
	next, rest, ok := cutLength(raw[fixedBytes:], math.MaxInt64-8*MaxMetadataBytes)
	epoch, n := binary.Varint(rest)
	if !ok || n <= 0 || epoch < -1 || epoch > math.MaxInt32 || flags >= flagBitset<<1 {
		return Metadata{}, errDamaged
	}
	m.Next, m.FinishedEpoch = next, int32(epoch)
	if flags&flagBitset != 0 {
		m.Finished = decodeBitset(next, rest[n:])
	} else if m.Finished, ok = decodeRuns(next, rest[n:]); !ok {
		return Metadata{}, errDamaged
	}
	return m, nil
}
