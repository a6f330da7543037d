package records_test

import (
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"
	"unsafe"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/internal/records"
)

func sample() *kgo.Record {
	return &kgo.Record{
		Topic: "orders", Partition: 3, Offset: 7, LeaderEpoch: 2, Timestamp: time.Unix(1e9, 0),
		Key: []byte("key"), Value: []byte("value"),
		Headers: []kgo.RecordHeader{{Key: "Trace", Value: []byte("old")}, {Key: "id", Value: []byte("1")}, {Key: "TRACE", Value: []byte("new")}},
	}
}

func TestSizeCountsKeyValueAndHeaders(t *testing.T) {
	if got, want := records.Size(sample()), len("key"+"value"+"Traceold"+"id1"+"TRACEnew"); got != want {
		t.Fatalf("got %d, want %d", got, want)
	}
}

func TestACloneSharesNoMemory(t *testing.T) {
	original := sample()
	clone := records.Clone(original)
	// The client's header keys may point into the fetch response too.
	if unsafe.StringData(clone.Headers[0].Key) == unsafe.StringData(original.Headers[0].Key) {
		t.Error("a header's key is shared")
	}
	clear(original.Key)
	clear(original.Value)
	clear(original.Headers[0].Value)
	clear(original.Headers)
	if !reflect.DeepEqual(clone, sample()) {
		t.Errorf("got %+v", clone)
	}
}

func TestAnAppendToOnePartOfACloneLeavesTheOthers(t *testing.T) {
	clone := records.Clone(sample())
	for _, part := range [][]byte{clone.Key, clone.Value, clone.Headers[0].Value} {
		_ = append(part, '!')
	}
	if !reflect.DeepEqual(clone, sample()) {
		t.Errorf("got %+v", clone)
	}
}

func TestACloneKeepsNilApartFromEmpty(t *testing.T) {
	for _, r := range []*kgo.Record{
		{},
		{Key: []byte{}, Value: []byte{}, Headers: []kgo.RecordHeader{}},
		{Headers: []kgo.RecordHeader{{Key: "nil"}, {Key: "empty", Value: []byte{}}}},
	} {
		if got := records.Clone(r); !reflect.DeepEqual(got, r) {
			t.Errorf("got %#v, want %#v", got, r)
		}
	}
}

func TestHeadersGiveTheLastValueInAnyLetterCase(t *testing.T) {
	h := records.Headers{Record: sample()}
	if got, missing := h.Get("trace"), h.Get("other"); got != "new" || missing != "" {
		t.Fatalf("got %q and %q", got, missing)
	}
}

func TestSettingAHeaderReplacesAllOfItsName(t *testing.T) {
	h := records.Headers{Record: sample()}
	h.Set("trace", "newest")
	if !slices.Equal(h.Keys(), []string{"id", "trace"}) || h.Get("trace") != "newest" || h.Get("id") != "1" {
		t.Fatalf("got %q", h.Record.Headers)
	}
}

func TestOnlyKafkasTopicNamesPass(t *testing.T) {
	for _, name := range []string{"a", "Orders.v2_eu-1", "...", strings.Repeat("x", 249)} {
		if err := records.CheckTopic(name); err != nil {
			t.Errorf("%q %v", name, err)
		}
	}
	for _, name := range []string{"", ".", "..", "secret a", "secret\n", "secret,b", "secreté", "secret" + strings.Repeat("x", 244)} {
		if err := records.CheckTopic(name); err == nil || strings.Contains(err.Error(), "secret") {
			t.Errorf("%q gives %v, want an error without the name", name, err)
		}
	}
}
