package records

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

// The headers that say where a dead letter came from. They are a stored format: see
// docs/failures.md.
const (
	HeaderTopic     = "sluice-topic"
	HeaderPartition = "sluice-partition"
	HeaderOffset    = "sluice-offset"
	HeaderTimestamp = "sluice-timestamp"

	HeaderOriginTopic     = "sluice-origin-topic"
	HeaderOriginPartition = "sluice-origin-partition"
	HeaderOriginOffset    = "sluice-origin-offset"
	HeaderOriginTimestamp = "sluice-origin-timestamp"
)

// Place is where and when a record was written.
type Place struct {
	Topic     string
	Partition int32
	Offset    int64
	Time      time.Time
}

// SameLog reports whether both places are in one partition.
func (p Place) SameLog(other Place) bool {
	return p.Topic == other.Topic && p.Partition == other.Partition
}

// Before reports whether p is sure to have been written before other. Offsets alone do
// not show that, since a topic may have been mirrored or created again between the two.
func (p Place) Before(other Place) bool {
	return p.SameLog(other) && p.Offset < other.Offset && !p.Time.After(other.Time)
}

// placeHeaders names the four headers that hold a Place.
type placeHeaders struct{ topic, partition, offset, timestamp string }

var (
	lastRead     = placeHeaders{HeaderTopic, HeaderPartition, HeaderOffset, HeaderTimestamp}
	firstWritten = placeHeaders{HeaderOriginTopic, HeaderOriginPartition, HeaderOriginOffset, HeaderOriginTimestamp}
)

// Origin returns where r was first written: what its origin headers say, or,
// if it has none, its other dead-letter headers. Otherwise it is r's own place.
func Origin(r *kgo.Record) Place {
	names := firstWritten
	if !names.anyIn(r) {
		names = lastRead
	}
	if place, ok := names.read(r); ok {
		return place
	}
	return PlaceOf(r)
}

// AppendLastRead appends a dead letter's headers for where its source was read.
func AppendLastRead(headers []kgo.RecordHeader, place Place) []kgo.RecordHeader {
	return lastRead.appendTo(headers, place)
}

// AppendOrigin appends a dead letter's headers for where its source was first written.
func AppendOrigin(headers []kgo.RecordHeader, place Place) []kgo.RecordHeader {
	return firstWritten.appendTo(headers, place)
}

// PlaceOf returns r's own place.
func PlaceOf(r *kgo.Record) Place { return Place{r.Topic, r.Partition, r.Offset, r.Timestamp} }

func (names placeHeaders) anyIn(r *kgo.Record) bool {
	h := Headers{Record: r}
	return h.Get(names.topic) != "" || h.Get(names.partition) != "" || h.Get(names.offset) != "" || h.Get(names.timestamp) != ""
}

func (names placeHeaders) read(r *kgo.Record) (place Place, ok bool) {
	get := func(name string) string { return strings.TrimSpace(Headers{Record: r}.Get(name)) }
	topic := get(names.topic)
	if topic == "" || CheckTopic(topic) != nil {
		return Place{}, false
	}
	partition, badPartition := strconv.ParseUint(get(names.partition), 10, 31)
	offset, badOffset := strconv.ParseUint(get(names.offset), 10, 63)
	millis, badTime := strconv.ParseInt(get(names.timestamp), 10, 64)
	// Kafka writes -1 for a record without a timestamp.
	if badPartition != nil || badOffset != nil || badTime != nil || millis < -1 {
		return Place{}, false
	}
	return Place{topic, int32(partition), int64(offset), time.UnixMilli(millis)}, true
}

func (names placeHeaders) appendTo(headers []kgo.RecordHeader, place Place) []kgo.RecordHeader {
	const usualDigits = 32
	free := make([]byte, 0, len(place.Topic)+usualDigits) // one allocation serves all four
	header := func(key string, value []byte) kgo.RecordHeader {
		free = value[len(value):]
		return kgo.RecordHeader{Key: key, Value: slices.Clip(value)}
	}
	headers = append(headers, header(names.topic, append(free, place.Topic...)))
	headers = append(headers, header(names.partition, strconv.AppendInt(free, int64(place.Partition), 10)))
	headers = append(headers, header(names.offset, strconv.AppendInt(free, place.Offset, 10)))
	return append(headers, header(names.timestamp, strconv.AppendInt(free, place.Time.UnixMilli(), 10)))
}
