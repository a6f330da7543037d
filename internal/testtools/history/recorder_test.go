package history_test

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/internal/testtools/history"
)

func succeed(context.Context, *kgo.Record) error { return nil }

func keyed(offset int64, key string) *kgo.Record {
	return &kgo.Record{Topic: "t", Offset: offset, Key: []byte(key)}
}

func TestRecorderFollowsConcurrentLanes(t *testing.T) {
	rec := history.NewRecorder(history.ByKey)
	handler := rec.Wrap("a", succeed)
	var wg sync.WaitGroup
	for key := range int64(8) {
		wg.Go(func() {
			for i := range int64(100) {
				r := keyed(i*8+key, strconv.FormatInt(key, 10))
				_ = handler(t.Context(), r)
				rec.Expect(r)
			}
		})
	}
	wg.Wait()
	if err := rec.Wait(t.Context()); err != nil {
		t.Fatal(err)
	}
	if n := len(rec.History().Calls); n != 800 {
		t.Errorf("%d calls, want 800", n)
	}
	wantCounts(t, rec.History().Check(), nil)
}

func TestRecorderSeesOverlapOnAClockThatStandsStill(t *testing.T) {
	for name, tc := range map[string]struct {
		lane history.LaneFunc
		keys [2]string
		want counts
	}{
		"one key":       {history.ByKey, [2]string{"x", "x"}, counts{history.Overlap: 1}},
		"two keys":      {history.ByKey, [2]string{"x", "y"}, nil},
		"one partition": {history.ByPartition, [2]string{"x", "y"}, counts{history.Overlap: 1}},
		"unordered":     {history.Unordered, [2]string{"x", "x"}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				rec := history.NewRecorder(tc.lane)
				first, second := keyed(0, tc.keys[0]), keyed(1, tc.keys[1])
				rec.Expect(first, second)
				_ = rec.Wrap("a", func(ctx context.Context, _ *kgo.Record) error {
					return rec.Wrap("a", succeed)(ctx, second)
				})(t.Context(), first)
				wantCounts(t, rec.History().Check(), tc.want)
			})
		})
	}
}

func TestOnlyANilResultFinishesARecord(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rec, r := history.NewRecorder(history.ByKey), keyed(0, "x")
		rec.Expect(r)
		_ = rec.Wrap("a", func(context.Context, *kgo.Record) error { return errors.New("no") })(t.Context(), r)
		func() {
			defer func() { _ = recover() }()
			_ = rec.Wrap("a", func(context.Context, *kgo.Record) error { panic("no") })(t.Context(), r)
		}()
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if err := rec.Wait(ctx); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("Wait returned %v with a record unfinished", err)
		}
		wantCounts(t, rec.History().Check(), counts{history.Loss: 1})

		time.AfterFunc(time.Second, func() { _ = rec.Wrap("a", succeed)(t.Context(), r) })
		if err := rec.Wait(t.Context()); err != nil {
			t.Fatal(err)
		}
		wantCounts(t, rec.History().Check(), nil)
	})
}

func TestOnlyACrashExcusesARepeat(t *testing.T) {
	rec, r := history.NewRecorder(history.ByKey), keyed(0, "x")
	rec.Expect(r)
	_ = rec.Wrap("a", succeed)(t.Context(), r)
	rec.Crash("a")
	_ = rec.Wrap("b", succeed)(t.Context(), r)
	wantCounts(t, rec.History().Check(), nil)
	_ = rec.Wrap("c", succeed)(t.Context(), r)
	wantCounts(t, rec.History().Check(), counts{history.Repeat: 1})
}
