package engine_test

import (
	"fmt"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/sluice/sluice/ordering"
)

// Every history may mix any features and faults. The first test draws them evenly. The others
// lean towards some corner that an even draw would seldom reach.

func TestSimulatedGroupKeepsThePromises(t *testing.T) {
	for _, mode := range modes {
		for _, v := range variants(8) {
			simulate(t, fmt.Sprint(mode, ",", v), nil, func(t *rapid.T) settings { return drawSettings(t, mode, v) })
		}
	}
}

// Lanes are parked early and often: keys are stuck, and soon fill the buffer.
func TestSimulatedParkingKeepsThePromises(t *testing.T) {
	for _, v := range variants(8) {
		simulate(t, v.String(), func(w *world) bool { return w.parked }, func(t *rapid.T) settings {
			s := drawSettings(t, ordering.Key, variant{v.batches, v.transactional, false})
			s.MaxBufferedRecords, s.MaxBufferedBytes = pick(t, "buffer", 6, 12), pick[int64](t, "bytes", 1<<20, 400)
			s.keys, s.stuckKeys, s.backlog = pick(t, "lanes", 4, 8), pick(t, "stuckKeys", 2, 1, 3), pick(t, "long backlog", 40, 60)
			s.partitions, s.Routes[0].MaxAttempts, s.invalid, s.brisk = min(s.partitions, 2), 0, 3*s.invalid, true
			s.keyFuncs = !v.transactional && pick(t, "keyFuncs", false, true)
			if v.tight { // room for one, two or three parked lanes
				s.huge, s.MaxMetadataBytes = pick(t, "huge", true, false), pick(t, "MaxMetadataBytes", 116, 146, 176)
			}
			return s
		})
	}
}

// Workers go through records without the engine.
func TestSimulatedStreaksKeepThePromises(t *testing.T) {
	for _, mode := range modes {
		simulate(t, mode.String(), func(w *world) bool { return w.streaked }, func(t *rapid.T) settings {
			s := drawSettings(t, mode, variant{tight: pick(t, "tight", false, false, true)})
			s.streaks, s.tokenGap, s.Limits, s.backlog, s.emitting = true, 0, nil, 30, 8*s.emitting
			s.Routes[0].Limits, s.Routes[0].LatestOnly = nil, false
			return s
		})
	}
}

// Calls hang, sends are refused, and an operator skips and retries what is stuck.
func TestSimulatedOperatorKeepsThePromises(t *testing.T) {
	for _, v := range variants(4) {
		simulate(t, v.String(), func(w *world) bool { return w.skipped }, func(t *rapid.T) settings {
			s := drawSteady(t, v)
			s.operated, s.slow, s.emitting, s.badOutput = true, pick(t, "often slow", 2, 4), pick(t, "often emitting", 1, 2), pick(t, "often bad", 2, 4)
			s.stuckKeys = pick(t, "stuckKeys", 0, 0, 0, 1)
			return s
		})
	}
}

// Calls fail often, and their attempts or their time soon run out.
func TestSimulatedRetriesKeepThePromises(t *testing.T) {
	for _, v := range variants(4) {
		simulate(t, v.String(), nil, func(t *rapid.T) settings {
			s := drawSteady(t, v)
			s.failing, s.slow, s.emitting, s.operated = 2, 0, pick(t, "seldom emitting", 0, 6), false
			s.Routes[0].RetryFor, s.Routes[0].MaxAttempts = pick(t, "short RetryFor", 150*ms, 5*ms, 2*time.Second), pick(t, "few attempts", 0, 0, 3)
			return s
		})
	}
}

// drawSteady gives a few lanes to one member, which keeps them long enough for troubles to pile up.
func drawSteady(t *rapid.T, v variant) settings {
	s := drawSettings(t, pick(t, "mode", ordering.Key, ordering.Key, ordering.Partition), v)
	s.members, s.partitions, s.keys, s.backlog = 1, min(2, s.partitions), pick(t, "few keys", 2, 1, 3), 12
	s.Concurrency, s.steady, s.brisk = max(2, s.Concurrency), true, true
	return s
}

// variant is the settings that change the engine's work most, and so get a test each.
type variant struct{ batches, transactional, tight bool }

func (v variant) String() string {
	return fmt.Sprintf("batches=%t,transactional=%t,tight=%t", v.batches, v.transactional, v.tight)
}

// variants lists all eight, or the four with roomy metadata.
func variants(count int) (list []variant) {
	for bits := range count {
		list = append(list, variant{bits&1 != 0, bits&2 != 0, bits&4 != 0})
	}
	return list
}

// simulate plays many histories. If reaches is set, a fifth of them must do so.
func simulate(t *testing.T, name string, reaches func(*world) bool, draw func(*rapid.T) settings) {
	t.Run(name, func(t *testing.T) {
		t.Parallel()
		played, reached := 0, 0
		rapid.Check(t, func(t *rapid.T) {
			played++
			if w := play(t, draw(t)); reaches == nil || reaches(w) {
				reached++
			}
		})
		if reached < played/5 && !t.Failed() {
			t.Errorf("only %d of %d histories reached what this test is for", reached, played)
		}
	})
}
