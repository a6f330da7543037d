package schedule_test

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"go.opentelemetry.io/otel/propagation"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/sluice/sluice/parallel/schedule"
)

func TestRequestsArriveOnceAndOnTimeThroughDeploys(t *testing.T) {
	for name, c := range map[string]struct {
		prefix string
		late   time.Duration
	}{"at least once": {"", time.Millisecond}, "exactly once": {"scheduler", 2 * time.Second}} {
		t.Run(name, func(t *testing.T) {
			onFakeTime(t, func(t *testing.T, k *cluster) {
				const count = 120
				cfg, random := schedule.Config{TransactionalIDPrefix: c.prefix}, rand.New(rand.NewPCG(1, 2))
				read, first := k.follow(target), k.start(cfg)
				time.Sleep(time.Second)
				for i := range count {
					k.ask(strconv.Itoa(i), time.Duration(random.Int64N(int64(25*time.Second))))
					time.Sleep(50 * time.Millisecond)
				}
				deploy := time.Now()
				k.start(cfg)
				time.Sleep(3 * time.Second)
				must(t, first.stop())
				time.Sleep(25 * time.Second)

				got, keys := read(), map[string]bool{}
				wantCount(t, got, count)
				for _, a := range got {
					keys[string(a.Key)] = true
					most := c.late
					if since := a.at.Sub(deploy); since > 0 && since < 7*time.Second {
						most += 2 * time.Second // a member learns of a rebalance from its heartbeat
					}
					if late := a.lateness(t); late < 0 || late > most {
						t.Errorf("record %s is %v late, want 0 to %v", a.Key, late, most)
					}
				}
				if len(keys) != count {
					t.Errorf("%d requests arrived, want %d", len(keys), count)
				}
			})
		})
	}
}

// The scheduler runs only around each step, since days of heartbeats take long even on fake time.
func TestALongDelayIsOnTimeInFewWritesAndOutlastsTheRetention(t *testing.T) {
	for delay, mostWrites := range map[time.Duration]int{3 * day: 20, 30 * day: 60} {
		t.Run(delay.String(), func(t *testing.T) {
			onFakeTime(t, func(t *testing.T, k *cluster) {
				steps := k.newClient(append(unhurried, kgo.ConsumeTopics(ladder, target))...)
				due := time.Now().Add(delay)
				k.ask("a", delay)
				m := k.start(schedule.Config{})
				for writes := 2; ; writes++ {
					r := steps.PollRecords(t.Context(), 1).Records()[0]
					if r.Topic == target {
						if !time.Now().Equal(due) || writes > mostWrites {
							t.Errorf("it is %v late after %d writes, want it on time within %d", time.Since(due), writes, mostWrites)
						}
						return
					}
					if age := time.Since(r.Timestamp); age > time.Second {
						t.Fatalf("a step has a timestamp of %v ago, from which its retention counts", age)
					}
					if wait := 2 * time.Second << r.Partition; wait > 10*time.Second {
						time.Sleep(time.Second)
						must(t, m.stop())
						time.Sleep(time.Until(r.Timestamp.Add(wait - time.Second)))
						k.ApplyRetention()
						m = k.start(schedule.Config{})
					}
				}
			})
		})
	}
}

func TestARecordArrivesWholeOnThePartitionOfItsKeyAndInItsTrace(t *testing.T) {
	byLength := kgo.BasicConsistentPartitioner(func(string) func(*kgo.Record, int) int {
		return func(r *kgo.Record, n int) int { return len(r.Key) % n }
	})
	for name, opts := range map[string][]kgo.Opt{"by default": nil, "with a partitioner": {kgo.RecordPartitioner(byLength)}} {
		t.Run(name, func(t *testing.T) {
			onFakeTime(t, func(t *testing.T, k *cluster) {
				const trace = "0af7651916cd43dd8448eb211c80319c"
				own := headers("tenant", "a", "tenant", "b")
				direct := map[string]*kgo.Record{}
				for i, value := range [][]byte{nil, {}, []byte("hello"), {0, 255}} {
					r := &kgo.Record{Topic: target, Key: []byte("order-123"[i:]), Value: value, Headers: slices.Concat(own, headers("traceparent", "00-"+trace+"-b7ad6b7169203331-01"))}
					k.produce(schedule.At(requests, time.Now().Add(7*time.Second), r))
					must(t, k.newClient(opts...).ProduceSync(t.Context(), r).FirstErr())
					direct[string(r.Key)] = r
				}
				k.start(schedule.Config{TracerProvider: sdktrace.NewTracerProvider(), Propagator: propagation.TraceContext{}},
					append(opts, kgo.ConsumeStartOffset(kgo.NewOffset().AtEnd()))...)
				time.Sleep(8 * time.Second)

				got := slices.DeleteFunc(k.contents(target), func(a arrival) bool { return time.Since(a.Timestamp) > 2*time.Second })
				wantCount(t, got, len(direct))
				for _, a := range got {
					want := direct[string(a.Key)]
					if a.Partition != want.Partition || !reflect.DeepEqual(a.Value, want.Value) || len(a.Headers) != 3 || !reflect.DeepEqual(a.Headers[:2], own) {
						t.Errorf("got %+v, want %+v", a.Record, want)
					}
					wantMentions(t, headerOf(a.Record, "traceparent"), trace)
				}
			})
		})
	}
}

func TestTheHeadersMayBeWrittenInAnyOrdinaryForm(t *testing.T) {
	onFakeTime(t, func(t *testing.T, k *cluster) {
		began := time.Now()
		const in = 5 * time.Second // fake time begins with the year 2000
		forms := map[string]time.Duration{
			"2000-01-01T00:00:05Z": in, "2000-01-01t00:00:05z": in, "2000-01-01 02:00:05+02:00": in, " 2000-01-01T00:00:05.250Z\n": in + 250*time.Millisecond,
			"946684805000": in, " 946684805001 ": in + time.Millisecond, "1999-12-31T23:00:00Z": 0, "0": 0, "0001-01-01T00:00:00Z": 0,
			// These are what strftime, PostgreSQL, Java and Python print.
			"2000-01-01T05:30:05+0530": in, "1999-12-31 23:00:05-01": in, "2000-01-01T00:00Z": 0, "2000-01-01T01:00:05+01:00[Europe/Paris]": in,
			"946684805000.0": in, "946684805000.25": in + time.Millisecond,
		}
		for form := range forms {
			k.produce(&kgo.Record{Topic: requests, Key: []byte(form), Headers: headers("sluice-due", "overridden", "Sluice-Due", form, "SLUICE-TARGET", " "+target)})
		}
		k.start(schedule.Config{})
		time.Sleep(2 * in)
		got := k.contents(target)
		wantCount(t, got, len(forms))
		for _, a := range got {
			if after := a.Timestamp.Sub(began); after != forms[string(a.Key)] || len(a.Headers) > 0 {
				t.Errorf("%q arrived after %v with the headers %v, want %v and none", a.Key, after, a.Headers, forms[string(a.Key)])
			}
		}
	})
}

func TestARequestThatMakesNoSenseBecomesADeadLetterThatSaysWhy(t *testing.T) {
	onFakeTime(t, func(t *testing.T, k *cluster) {
		due := func(text string) []kgo.RecordHeader {
			return headers(schedule.HeaderTarget, target, schedule.HeaderDue, text)
		}
		bad := []struct {
			headers []kgo.RecordHeader
			why     string
		}{
			{nil, "no sluice-target header"},
			{headers(schedule.HeaderTarget, "payments", schedule.HeaderDue, "2000-01-02T00:00:00Z"), "not among the scheduler's targets"},
			{headers(schedule.HeaderTarget, ladder, schedule.HeaderDue, "0"), "not among the scheduler's targets"},
			{headers(schedule.HeaderTarget, target), "no sluice-due header"},
			{due("tomorrow"), "is no time"},
			{due("-1"), "is no time"},
			{due("2000-01-01T00:00:05"), "with a zone"},
			{due("2000-02-30T00:00:05Z"), "is no time"},
			{due("946684805"), "Unix seconds"},
			{due("946684805.5"), "Unix seconds"},
			{due("9.46684805E11"), "is no time"},
			{due("2000-01-01T00:00:05[Europe/Paris]"), "with a zone"},
			{due("946684805000000"), "over 100 years"},
			{due("9223372036854775807"), "over 100 years"},
			{due("99999999999999999999"), "is no time"},
		}
		for i, r := range bad {
			k.produce(&kgo.Record{Topic: requests, Key: []byte(strconv.Itoa(i)), Headers: r.headers})
		}
		k.produce(&kgo.Record{Topic: ladder, Key: []byte("1"), Headers: bad[1].headers})
		k.ask("good", time.Second)
		k.start(schedule.Config{})
		time.Sleep(2 * time.Second)

		letters := k.contents(dead)
		wantCount(t, letters, len(bad)+1)
		for _, letter := range letters {
			i, _ := strconv.Atoi(string(letter.Key))
			wantMentions(t, headerOf(letter.Record, "sluice-error"), bad[i].why)
		}
		wantCount(t, k.contents(target), 1)
	})
}

func TestAFullRungHoldsUpNoOtherAndRaisesNoAlert(t *testing.T) {
	onFakeTime(t, func(t *testing.T, k *cluster) {
		const rounds, each = 8, 500
		m := k.start(schedule.Config{}, kgo.FetchMaxPartitionBytes(1000))
		for range rounds {
			batch := make([]*kgo.Record, each)
			for i := range batch {
				batch[i] = schedule.At(requests, time.Now().Add(time.Hour), &kgo.Record{Topic: target})
			}
			k.produce(batch...)
			time.Sleep(100 * time.Millisecond)
		}
		read := k.follow(target)
		k.ask("soon", 7*time.Second)
		time.Sleep(11 * time.Second)
		got := read()
		if wantCount(t, got, 1); got[0].lateness(t) != 0 {
			t.Errorf("it is %v late", got[0].lateness(t))
		}
		s, notDue := m.Stats(), int64(0)
		for _, p := range s.Partitions {
			if notDue += p.NotDue; p.PauseReason != "" {
				t.Errorf("got %+v, want no pause", p)
			}
		}
		if s.BufferedRecords > rounds*each/2 || notDue != rounds*each || len(s.Problems) > 0 {
			t.Errorf("%d are buffered and %d not due, with the problems %v", s.BufferedRecords, notDue, s.Problems)
		}
	})
}

func TestALadderWithMorePartitionsSpreadsEachRungOverThem(t *testing.T) {
	onFakeTime(t, func(t *testing.T, k *cluster) {
		_, err := k.admin.UpdatePartitions(t.Context(), 35, ladder)
		must(t, err)
		read := k.follow(target)
		k.start(schedule.Config{})
		for i := range 4 {
			time.Sleep(time.Millisecond)
			k.ask(strconv.Itoa(i), 5*time.Second)
		}
		time.Sleep(6 * time.Second)
		got, used := read(), map[int32]int{}
		wantCount(t, got, 4)
		for i, step := range k.contents(ladder) {
			if used[step.Partition]++; got[i].lateness(t) != 0 {
				t.Errorf("a record is %v late", got[i].lateness(t))
			}
		}
		if fmt.Sprint(used) != "map[1:2 17:2]" {
			t.Errorf("the steps by partition are %v, want both of the second rung's in turn", used)
		}
	})
}

func TestAtLeavesItsRecordAloneAndReplacesAnEarlierRequest(t *testing.T) {
	r := &kgo.Record{Topic: target, Partition: 3, Timestamp: time.Unix(1, 0), Value: []byte("v"), Headers: headers("Sluice-Due", "0", "a", "b")}
	got := schedule.At(requests, time.Date(2031, 5, 6, 9, 0, 0, 5, time.FixedZone("", 3600)), r)
	want := &kgo.Record{Topic: requests, Value: []byte("v"), Headers: headers("a", "b", "sluice-target", target, "sluice-due", "2031-05-06T08:00:00.000000005Z")}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
	got.Value[0], got.Headers[0].Value[0] = 'x', 'x'
	if string(r.Value) != "v" || !reflect.DeepEqual(r.Headers, headers("Sluice-Due", "0", "a", "b")) {
		t.Errorf("the record has become %+v", r)
	}
}
