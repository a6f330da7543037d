package parallel_test

import (
	"strconv"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/parallel"
)

func TestADeadLetterThatIsSentBackDoesNotReplaceANewerRecord(t *testing.T) {
	onFakeTime(t, 1, func(t *testing.T, k *cluster) {
		var j journal
		k.produce(spelled("a")...)
		m := k.start(parallel.Config{LatestOnly: true, DeadLetterTopic: deadTopic, Handler: j.handler(failAt(parallel.Permanent(errDeclined), 0))})
		k.awaitCommit(0, 1)
		m.Pause()
		letter := k.contents(deadTopic)[0]
		k.produce(spelled("a")[0], &kgo.Record{Key: letter.Key, Value: letter.Value, Headers: letter.Headers})
		time.Sleep(time.Second)
		m.Resume()
		k.awaitCommit(0, 3)
		wantSame(t, "calls", j.offsets(), 0, 1)
	})
}

func TestARecordReplacesOnlyThoseOfAnEarlierOrigin(t *testing.T) {
	// The records have one key and begin at offset 10. A nil origin is the record's own.
	type origin struct {
		topic  string
		offset int64
		later  time.Duration // than the others were written
	}
	here := func(offset int64) *origin { return &origin{topic: topic, offset: offset} }
	there := func(offset int64) *origin { return &origin{topic: otherTopic, offset: offset} }
	for name, c := range map[string]struct {
		origins []*origin
		want    []int64
	}{
		"an old letter after a new record":    {[]*origin{nil, here(3)}, []int64{10}},
		"a new record after an old letter":    {[]*origin{here(3), nil}, []int64{11}},
		"letters in order":                    {[]*origin{here(3), here(4)}, []int64{11}},
		"letters out of order":                {[]*origin{here(4), here(5), here(3)}, []int64{11}},
		"one letter twice":                    {[]*origin{here(3), here(3)}, []int64{10, 11}},
		"letters of another topic":            {[]*origin{there(31), there(30)}, []int64{10}},
		"origins that cannot be compared":     {[]*origin{nil, there(30)}, []int64{10, 11}},
		"a new record after a foreign letter": {[]*origin{there(30), nil}, []int64{11}},
		"a letter from an earlier log":        {[]*origin{here(500), nil}, []int64{11}},
		"offsets and times that disagree":     {[]*origin{nil, {topic, 3, time.Hour}}, []int64{10, 11}},
	} {
		t.Run(name, func(t *testing.T) {
			onFakeTime(t, 1, func(t *testing.T, k *cluster) {
				var j journal
				records, written := keyed(0, 10+len(c.origins), 1), time.Now()
				for i, o := range c.origins {
					if records[10+i].Timestamp = written; o != nil {
						records[10+i].Headers = []kgo.RecordHeader{
							{Key: parallel.HeaderOriginTopic, Value: []byte(o.topic)},
							{Key: parallel.HeaderOriginPartition, Value: []byte("0")},
							{Key: parallel.HeaderOriginOffset, Value: strconv.AppendInt(nil, o.offset, 10)},
							{Key: parallel.HeaderOriginTimestamp, Value: strconv.AppendInt(nil, written.Add(o.later).UnixMilli(), 10)},
						}
					}
				}
				k.produce(records...)
				k.plantCommit(0, 10, "")
				k.start(parallel.Config{LatestOnly: true, Handler: j.handler(handleNothing)})
				k.awaitCommit(0, int64(len(records)))
				wantSame(t, "calls", j.offsets(), c.want...)
			})
		})
	}
}
