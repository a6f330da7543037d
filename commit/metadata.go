package commit

import (
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"math"
	"slices"
	"strings"
	"time"
)

// The format is specified in docs/metadata.md. Stored strings must keep opening.
const (
	prefix = "~sl"
	// Version 2 adds parked lanes and notes, and version 3 tenants. A state is written
	// in the oldest version that can express it, which older releases read.
	plainVersion  = 1
	parkedVersion = 2
	tenantVersion = 3

	flagModeMask      = 0b0011
	flagReadCommitted = 0b0100
	flagBitset        = 0b1000
	flagKeyFunc       = 0b1_0000 // not in version 1

	fixedBytes     = 1 + 4 + 1 + 16 // version, checksum, flags, topic ID
	maxHeaderBytes = fixedBytes + 9 + 5

	// maxOffset leaves room for the longest bitset above it.
	maxOffset = math.MaxInt64 - 8*MaxMetadataBytes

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
	// The rest are those of a Snapshot.
	Next          int64
	Finished      []Range
	FinishedEpoch int32
	Parked        Parked
	Notes         []Note
	Hunt          Hunt
	// Delay is how long each record waits from its timestamp, for those who look at the group from
	// outside. It is stored in whole seconds, rounded up, and only if there is room to spare.
	Delay time.Duration
}

// SetBytes is the room for the set itself in limit bytes of metadata.
func SetBytes(limit int) int {
	return max(0, (limit-len(prefix))*3/4-maxHeaderBytes)
}

// Encode returns m as ASCII text of at most limit bytes. When room is short the
// notes go first, from the last, and then the hunt's. Then the set is cut from the top, and whole is
// false. If the parked lanes do not fit, none of the set is written; and if not
// even the header fits, the text is empty.
func (m Metadata) Encode(limit int) (encoded string, whole bool) {
	room := (limit - len(prefix)) * 3 / 4
	if len(m.Finished) == 0 || len(m.Parked.Lanes) == 0 {
		m.Parked = Parked{}
	}
	// A reader that knows no hunt goes by the last note that it finds for a record.
	if m.Notes = withDelay(append(m.Hunt.notes(m.Next), m.Notes...), m.Next, m.Delay); len(m.Parked.Lanes) > 0 || len(m.Notes) > 0 {
		if raw, whole := m.encodeParked(room); raw != nil {
			return seal(raw), whole
		}
	}
	raw := m.header(plainVersion)
	switch {
	case room < len(raw):
		return "", len(m.Finished) == 0
	case len(m.Parked.Lanes) > 0:
		return seal(raw), false
	}
	body, bitset, whole := encodeBody(m.Next, m.Finished, room-len(raw))
	return seal(appendBody(raw, body, bitset)), whole
}

// encodeParked writes version 2 or 3 in room bytes. It returns nil if the lanes do not
// fit, or if there are none and no note does.
func (m Metadata) encodeParked(room int) (raw []byte, whole bool) {
	// The set is stored from the end of its leading run, which may be far too long
	// for a bitset.
	base, above := m.Next, m.Finished
	if len(above) > 0 && above[0].Start == base {
		base, above = above[0].End, above[1:]
	}
	version := byte(parkedVersion)
	if m.Parked.Tenancy != NoTenants {
		version = tenantVersion
	}
	raw = binary.AppendUvarint(m.header(version), uint64(base-m.Next))
	raw = m.Parked.appendTo(raw, m.Next)
	if room -= len(raw); room < 1 {
		return nil, false
	}
	body, bitset, whole := encodeBody(base, above, room-1)
	if !whole {
		m.Notes = nil
	}
	raw, notes := appendNotes(raw, m.Next, m.Notes, room-len(body))
	if notes == 0 && len(m.Parked.Lanes) == 0 {
		return nil, false
	}
	return appendBody(raw, body, bitset), whole
}

// header writes the fields that all versions begin with, but for the checksum.
func (m Metadata) header(version byte) []byte {
	raw := make([]byte, 5, maxHeaderBytes)
	raw[0] = version
	raw = append(raw, m.Mode&flagModeMask)
	if m.ReadCommitted {
		raw[5] |= flagReadCommitted
	}
	if m.Parked.KeyFunc && version != plainVersion {
		raw[5] |= flagKeyFunc
	}
	raw = append(raw, m.TopicID[:]...)
	raw = binary.AppendUvarint(raw, uint64(m.Next))
	epoch := binary.AppendVarint(nil, int64(m.FinishedEpoch))
	if m.Hunt.Owned && len(raw)+len(epoch) < maxHeaderBytes {
		raw[len(raw)-1] |= 0x80
		raw = append(raw, 0)
	}
	return append(raw, epoch...)
}

func appendBody(raw, body []byte, bitset bool) []byte {
	if bitset {
		raw[5] |= flagBitset
	}
	return append(raw, body...)
}

func seal(raw []byte) string {
	binary.BigEndian.PutUint32(raw[1:], crc32.Checksum(raw[5:], castagnoli))
	return prefix + text.EncodeToString(raw)
}

// unseal undoes seal, and checks the version and the checksum.
func unseal(encoded string) ([]byte, error) {
	payload, ours := strings.CutPrefix(encoded, prefix)
	if !ours {
		return nil, ErrForeign
	}
	if len(encoded) > MaxMetadataBytes {
		return nil, errDamaged
	}
	raw, err := text.DecodeString(payload)
	if err != nil || len(raw) == 0 {
		return nil, errDamaged
	}
	if raw[0] < plainVersion || raw[0] > tenantVersion {
		return nil, fmt.Errorf("commit: the metadata has version %d, and this release reads %d to %d", raw[0], plainVersion, tenantVersion)
	}
	if len(raw) < fixedBytes || binary.BigEndian.Uint32(raw[1:]) != crc32.Checksum(raw[5:], castagnoli) {
		return nil, errDamaged
	}
	return raw, nil
}

// Decode reads what Encode wrote. It returns at most three ranges for each
// byte of its input, whatever that claims.
func Decode(encoded string) (Metadata, error) {
	raw, err := unseal(encoded)
	if err != nil {
		return Metadata{}, err
	}
	version, flags := raw[0], raw[5]
	m := Metadata{Scope: Scope{
		TopicID:       [16]byte(raw[6:fixedBytes]),
		Mode:          flags & flagModeMask,
		ReadCommitted: flags&flagReadCommitted != 0,
	}}
	f := fields{raw[fixedBytes:], flags < flagKeyFunc || version != plainVersion && flags < flagKeyFunc<<1}
	m.Next = f.number(maxOffset)
	owned := len(raw)-len(f.rest) > fixedBytes+varintLen(m.Next)
	epoch, n := binary.Varint(f.rest)
	if n <= 0 || epoch < -1 || epoch > math.MaxInt32 {
		return Metadata{}, errDamaged
	}
	m.FinishedEpoch, f.rest = int32(epoch), f.rest[n:]

	base := m.Next
	if version != plainVersion {
		base += f.number(maxOffset - m.Next)
		m.Parked = f.parked(m.Next, flags&flagKeyFunc != 0, version == tenantVersion)
		m.Hunt, m.Notes = splitHunt(f.notes(m.Next))
		m.Notes, m.Delay = splitDelay(m.Notes)
	}
	m.Hunt.Owned = owned
	ok := true
	if flags&flagBitset != 0 {
		m.Finished = decodeBitset(base, f.rest)
	} else {
		m.Finished, ok = decodeRuns(base, f.rest)
	}
	// From version 2 on the leading run is whole, so an unfinished offset follows it.
	touches := version != plainVersion && len(m.Finished) > 0 && m.Finished[0].Start == base
	if !ok || !f.ok || touches {
		return Metadata{}, errDamaged
	}
	if base > m.Next {
		m.Finished = slices.Insert(m.Finished, 0, Range{m.Next, base})
	}
	return m, nil
}
