package output

import (
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/internal/records"
)

// Place is where and when a record was written.
type Place struct {
	Topic     string
	Partition int32
	Offset    int64
	Time      time.Time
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
	return placeOf(r)
}

func placeOf(r *kgo.Record) Place { return Place{r.Topic, r.Partition, r.Offset, r.Timestamp} }

func (names placeHeaders) anyIn(r *kgo.Record) bool {
	h := records.Headers{Record: r}
	return h.Get(names.topic) != "" || h.Get(names.partition) != "" || h.Get(names.offset) != "" || h.Get(names.timestamp) != ""
}

func (names placeHeaders) read(r *kgo.Record) (place Place, ok bool) {
	get := func(name string) string { return strings.TrimSpace(records.Headers{Record: r}.Get(name)) }
	topic := get(names.topic)
	if topic == "" || records.CheckTopic(topic) != nil {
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

func (names placeHeaders) write(r *kgo.Record, place Place) {
	h := records.Headers{Record: r}
	h.Set(names.topic, place.Topic)
	h.Set(names.partition, strconv.Itoa(int(place.Partition)))
	h.Set(names.offset, strconv.FormatInt(place.Offset, 10))
	h.Set(names.timestamp, strconv.FormatInt(place.Time.UnixMilli(), 10))
}
