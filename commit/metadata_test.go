package commit_test

import (
	"encoding/base64"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"math"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/sluice/sluice/commit"
)

var topicID = [16]byte{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15}

// golden strings are stored in clusters. Add to them, and never change one.
var golden = []struct {
	name, text string
	metadata   commit.Metadata
}{
	{"no set", "~slAQ0mrVoEAAECAwQFBgcICQoLDA0ODyoB", commit.Metadata{
		Scope: commit.Scope{TopicID: topicID, ReadCommitted: true}, Next: 42, FinishedEpoch: commit.NoEpoch,
	}},
	{"run lengths", "~slAUo9aVwEAAECAwQFBgcICQoLDA0OD+gHDgHzAwJi", commit.Metadata{
		Scope: commit.Scope{TopicID: topicID, ReadCommitted: true}, Next: 1000, Finished: ranges(1001, 1500, 1502, 1600), FinishedEpoch: 7,
	}},
	{"bitset", "~slAZihTvwKAAECAwQFBgcICQoLDA0ODwIA9gI", commit.Metadata{
		Scope: commit.Scope{TopicID: topicID, Mode: 2}, Next: 2, Finished: ranges(3, 5, 6, 10, 11, 12), FinishedEpoch: 0,
	}},
	{"longest header", "~slAZ70h5gBAAAAAAAAAAAAAAAAAAAAAICAgICAgICAQP7///8PAICAgICAIA", commit.Metadata{
		Scope: commit.Scope{Mode: 1}, Next: 1 << 62, Finished: ranges(1<<62, 1<<62+1<<40), FinishedEpoch: math.MaxInt32,
	}},
	{"a parked lane and a note", "~slArQ0N6AEAAECAwQFBgcICQoLDA0OD+gHDqDCHgEBAgMEBQYHCACowwEBAAyA4s+qBgACYg", commit.Metadata{
		Scope: commit.Scope{TopicID: topicID, ReadCommitted: true}, Next: 1000, Finished: ranges(1000, 501_000, 501_002, 501_100), FinishedEpoch: 7,
		Parked: commit.Parked{Lanes: []commit.ParkedLane{{Lane: 0x0102030405060708, First: 1000, Count: 25_000}}},
		Notes:  []commit.Note{{Offset: 1000, Attempts: 12, Since: 1_700_000_000}},
	}},
	{"a lane parked under a key function", "~slAiAJv0YUAAECAwQFBgcICQoLDA0OD+gHDqDCHgEBAgMEBQYHCACowwEAAAAAAAAA/wA", commit.Metadata{
		Scope: commit.Scope{TopicID: topicID, ReadCommitted: true}, Next: 1000, Finished: ranges(1000, 501_000), FinishedEpoch: 7,
		Parked: commit.Parked{Lanes: []commit.ParkedLane{{Lane: 0x0102030405060708, First: 1000, Count: 25_000}}, KeyFunc: true, Sum: 255},
	}},
}

func TestStoredStringsKeepTheirMeaning(t *testing.T) {
	for _, g := range golden {
		t.Run(g.name, func(t *testing.T) {
			if got, err := commit.Decode(g.text); err != nil || !reflect.DeepEqual(got, g.metadata) {
				t.Errorf("Decode gives %+v, %v; want %+v", got, err, g.metadata)
			}
			if got, whole := g.metadata.Encode(4096); got != g.text || !whole {
				t.Errorf("Encode gives %q, %t; want %q", got, whole, g.text)
			}
		})
	}
}

func drawMetadata(t *rapid.T) commit.Metadata {
	m := commit.Metadata{
		Scope: rapid.Make[commit.Scope]().Draw(t, "scope"),
		Next:  rapid.Int64Range(0, 1<<62).Draw(t, "next"), FinishedEpoch: rapid.Int32Min(commit.NoEpoch).Draw(t, "epoch"),
	}
	m.Mode %= 4
	length := rapid.Int64Range(1, rapid.SampledFrom([]int64{2, 20, 300, 1 << 40}).Draw(t, "longest"))
	end := m.Next - 1 // the first range may start at Next
	for range rapid.IntRange(0, 60).Draw(t, "ranges") {
		start := end + length.Draw(t, "hole")
		end = start + length.Draw(t, "run")
		m.Finished = append(m.Finished, commit.Range{Start: start, End: end})
	}
	return m
}

func TestMetadataSurvivesTheRoundTrip(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := drawMetadata(t)
		text, whole := m.Encode(4096)
		if got, err := commit.Decode(text); !whole || err != nil || !reflect.DeepEqual(got, m) {
			t.Fatalf("%q, whole %t, gives %+v, %v; want %+v", text, whole, got, err, m)
		}
		if strings.ContainsFunc(text, func(r rune) bool { return r <= ' ' || r > '~' }) {
			t.Fatalf("%q is not printable ASCII", text)
		}
	})
}

func TestASetThatDoesNotFitIsCutFromTheTop(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		m := drawMetadata(t)
		full, _ := m.Encode(4096)
		bare, _ := commit.Metadata{Next: m.Next, FinishedEpoch: m.FinishedEpoch}.Encode(4096)
		reached := int64(0)
		for limit := range len(full) + 2 {
			text, whole := m.Encode(limit)
			if len(text) > limit || (text == "") != (limit < len(bare)) || limit >= len(full) && text != full {
				t.Fatalf("a limit of %d gives %q; the whole is %q", limit, text, full)
			}
			got, err := commit.Decode(text)
			if text != "" && err != nil {
				t.Fatalf("a limit of %d gives %q: %v", limit, text, err)
			}
			if n := len(got.Finished); n > 0 {
				reached = max(reached, got.Finished[n-1].End)
			}
			if want := commit.Below(m.Finished, reached); !slices.Equal(got.Finished, want) || whole != slices.Equal(want, m.Finished) {
				t.Fatalf("a limit of %d keeps %v, whole %t; want %v", limit, got.Finished, whole, want)
			}
		}
	})
}

func TestOtherClientsMetadataIsForeign(t *testing.T) {
	for _, text := range []string{"", "~", "~s", "kgo-5e1c9a4e", "bgAFCg==", `{"offset":3}`, " " + golden[1].text, "\xff\x00"} {
		if _, err := commit.Decode(text); !errors.Is(err, commit.ErrForeign) {
			t.Errorf("Decode(%q) gives %v", text, err)
		}
	}
}

func wantDamaged(t *testing.T, text string) {
	t.Helper()
	if m, err := commit.Decode(text); err == nil || errors.Is(err, commit.ErrForeign) || !reflect.DeepEqual(m, commit.Metadata{}) {
		t.Errorf("Decode(%.80q) gives %+v, %v", text, m, err)
	}
}

func TestAnyChangedOrMissingCharacterIsNoticed(t *testing.T) {
	for _, g := range golden {
		wantDamaged(t, g.text+"A")
		for i := len("~sl"); i < len(g.text); i++ {
			wantDamaged(t, g.text[:i])
			wantDamaged(t, g.text[:i]+g.text[i+1:])
			for c := byte(' '); c <= '~'; c++ {
				if c != g.text[i] {
					wantDamaged(t, g.text[:i]+string(c)+g.text[i+1:])
				}
			}
		}
	}
}

// seal gives checked bytes the prefix, a version and a checksum that matches.
func seal(version byte, checked []byte) string {
	raw := binary.BigEndian.AppendUint32([]byte{version}, crc32.Checksum(checked, crc32.MakeTable(crc32.Castagnoli)))
	return "~sl" + base64.RawStdEncoding.EncodeToString(append(raw, checked...))
}

// fields is the flags, a topic ID and then varints.
func fields(flags byte, varints ...uint64) []byte {
	raw := append([]byte{flags}, topicID[:]...)
	for _, v := range varints {
		raw = binary.AppendUvarint(raw, v)
	}
	return raw
}

func TestAnUnknownVersionIsNamed(t *testing.T) {
	if _, err := commit.Decode(seal(4, fields(0, 5, 0))); err == nil || !strings.Contains(err.Error(), "version 4") {
		t.Fatalf("got %v", err)
	}
}

func TestNonsenseUnderAGoodChecksumIsRefused(t *testing.T) {
	if _, err := commit.Decode(seal(1, fields(0, 5, 0, 1, 1))); err != nil {
		t.Fatalf("the sound case: %v", err)
	}
	for name, checked := range map[string][]byte{
		"no flags":                nil,
		"no offset":               fields(0),
		"no epoch":                fields(0, 5),
		"reserved flag":           fields(0x10, 5, 0),
		"negative offset":         fields(0, 1<<63, 0),
		"bitset past the maximum": append(fields(8, math.MaxInt64, 0), 0xff),
		"epoch below -1":          fields(0, 5, 3),
		"epoch above 32 bits":     fields(0, 5, 1<<32),
		"hole without a run":      fields(0, 5, 0, 1),
		"empty run":               fields(0, 5, 0, 1, 0),
		"runs that touch":         fields(0, 5, 0, 1, 1, 0, 1),
		"hole past the maximum":   fields(0, 5, 0, math.MaxInt64, 1),
		"run past the maximum":    fields(0, 5, 0, 1, math.MaxInt64),
		"unfinished varint":       append(fields(0, 5, 0, 1), 0x80),
		"longer than Kafka's":     append(fields(8, 5, 0), make([]byte, commit.MaxMetadataBytes)...),
	} {
		t.Run(name, func(t *testing.T) { wantDamaged(t, seal(1, checked)) })
	}
}

func TestDecodeAllocatesInProportionToItsInput(t *testing.T) {
	const body = commit.MaxMetadataBytes*3/4 - 40
	for name, text := range map[string]string{
		"densest bitset": seal(1, append(fields(8, 0, 0), slices.Repeat([]byte{0x55}, body)...)),
		"densest runs":   seal(1, append(fields(0, 0, 0), slices.Repeat([]byte{1}, body&^1)...)),
		"longest run":    seal(1, fields(0, 0, 0, 1, 1<<62)),
	} {
		const rounds = 4
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		for range rounds {
			if m, err := commit.Decode(text); err != nil || len(m.Finished) > 3*len(text) {
				t.Fatalf("%s: %d ranges from %d bytes, %v", name, len(m.Finished), len(text), err)
			}
		}
		runtime.ReadMemStats(&after)
		// A range is 16 bytes, and a slice that grows allocates up to six times its length.
		if got, limit := (after.TotalAlloc-before.TotalAlloc)/rounds, uint64(300*len(text)); got > limit {
			t.Errorf("%s: %d bytes are allocated for %d of input", name, got, len(text))
		}
	}
}

func FuzzDecode(f *testing.F) {
	for _, g := range golden {
		f.Add([]byte(g.text))
	}
	f.Add(fields(0, 5, 0, 1, 1, 300, 1<<40))
	f.Add(append(fields(0x0e, 5, 14), 0x55, 0xff, 0))
	f.Add(append(fields(0, 5, 0, 9, 1), 1, 2, 3, 4, 5, 6, 7, 8, 0, 1, 1, 0, 3, 100, 0, 2, 2))
	f.Add(append(fields(0, 5, 0, 9, 0), 1, 2, 3, 4, 5, 6, 7, 8, 1, 1, 2, 3, 4, 5, 6, 0, 7, 100, 0, 2, 2))
	f.Fuzz(func(t *testing.T, input []byte) {
		// Sealing takes the fuzzer past the checksum.
		for _, text := range []string{string(input), seal(1, input), seal(2, input), seal(3, input)} {
			m, err := commit.Decode(text)
			if err != nil {
				continue
			}
			end := m.Next - 1
			for _, r := range m.Finished {
				if r.Start <= end || r.End <= r.Start {
					t.Fatalf("the ranges do not ascend from %d: %v", m.Next, m.Finished)
				}
				end = r.End
			}
			if m.Next < 0 || m.FinishedEpoch < commit.NoEpoch || len(m.Finished) > 3*len(text) {
				t.Fatalf("%d bytes give %+v", len(text), m)
			}
			if len(m.Finished) == 0 {
				m.Parked = commit.Parked{} // with no set they overrule nothing, and are not written
			}
			again, whole := m.Encode(len(text))
			if back, err := commit.Decode(again); !whole || err != nil || !reflect.DeepEqual(back, m) {
				t.Fatalf("%+v comes back as %+v, whole %t, %v", m, back, whole, err)
			}
		}
	})
}
