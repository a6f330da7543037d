package workload

import (
	"bufio"
	"bytes"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"
	"time"
)

func values(p *Plan) [][]byte {
	var values [][]byte
	for _, task := range p.tasks {
		values = append(values, p.record(task, rand.NewChaCha8([32]byte{})).Value)
	}
	return values
}

func TestProbeCountsViolationsAndRepeats(t *testing.T) {
	plan := Spec{Partitions: 1, Records: 4, Keys: 1}.Plan()
	for name, c := range map[string]struct {
		order                        []int
		handled, violations, repeats int
	}{
		"in order": {[]int{0, 1, 2, 3}, 4, 0, 0},
		"swapped":  {[]int{0, 2, 1, 3}, 4, 1, 0},
		"replayed": {[]int{0, 1, 0, 1, 2, 3}, 4, 0, 2},
		"skipped":  {[]int{0, 1, 3}, 3, 1, 0},
	} {
		probe := NewProbe(plan.Records)
		for _, i := range c.order {
			probe.Handle(values(plan)[i])
		}
		if f := plan.Measure(probe.Trace()); f.Handled != c.handled || f.Violations != c.violations || f.Repeats != c.repeats {
			t.Errorf("%s: got %+v, want %+v", name, f, c)
		}
	}
}

func TestEfficiencyIsBoundByWorkersAndByTheBusiestKey(t *testing.T) {
	// Four calls of 1 ms, one after another.
	trace := Trace{Calls: []int32{1, 1, 1, 1}, Start: []int32{1, 1001, 2001, 3001}, End: []int32{1001, 2001, 3001, 4001}}
	for _, c := range []struct {
		keys int
		cut  int32
		want float64
	}{{keys: 1, want: 1}, {keys: 1000, want: 0.5}, {keys: 1, cut: 8001, want: 0.5}} {
		trace.Cut = c.cut
		plan := Spec{Partitions: 1, Records: 4, Keys: c.keys, Concurrency: 2, Work: Fixed(time.Millisecond)}.Plan()
		if got := plan.Measure(trace).Efficiency; got != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}

func TestUnfinishedRunIsCutOff(t *testing.T) {
	plan := Spec{Partitions: 1, Records: 2, Keys: 1}.Plan()
	probe := NewProbe(plan.Records)
	probe.Handle(values(plan)[0])
	if err := probe.Wait(t.Context(), time.Millisecond, nil); err != nil {
		t.Fatal(err)
	}
	probe.Handle(values(plan)[1])
	if f := plan.Measure(probe.Trace()); !f.Cut || f.Handled != 1 {
		t.Errorf("got %+v, want a cut after one record", f)
	}
}

func TestRecordUnhandledAtTheCutWaitedUntilThen(t *testing.T) {
	trace := Trace{Start: []int32{300, 0, 0, 0}, Cut: 1000}
	sent := []time.Time{time.UnixMicro(100), time.UnixMicro(400), time.UnixMicro(2000), {}}
	if got, want := trace.Waits(sent), []time.Duration{micros(200), micros(600)}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestTraceSurvivesThePipe(t *testing.T) {
	want := Trace{BaseMicros: 1, Cut: 2, Violations: 3, Restarts: 4, CPU: 5, Calls: []int32{6, 7}, Start: []int32{8, 9}, End: []int32{10, 11}}
	var pipe bytes.Buffer
	if err := want.Write(&pipe); err != nil {
		t.Fatal(err)
	}
	if got, err := ReadTrace(bufio.NewReader(&pipe), 2); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v, want %+v", got, err, want)
	}
}

func TestPickTakesFamiliesInAnyCase(t *testing.T) {
	for list, want := range map[string][]string{
		"w5, W1": {"W1-20", "W1-100", "W1-10000", "W5"},
		"w1-100": {"W1-100"},
	} {
		got, err := Pick(list, []string{"W1-20", "W1-100", "W1-10000", "W2", "W5"}, func(name string) string { return name })
		if err != nil || !slices.Equal(got, want) {
			t.Errorf("%q: got %v, %v, want %v", list, got, err, want)
		}
	}
}
