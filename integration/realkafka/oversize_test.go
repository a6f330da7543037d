//go:build integration

package realkafka

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/internal/testtools/history"
	"github.com/sluice/sluice/parallel"
)

const oversizeAt = 7

// smallTopic has room for a batch of all the good records, and not for the bad one.
var smallTopic = map[string]*string{"max.message.bytes": new("20000")}

// sharedBatch makes the good records travel with the bad one.
var sharedBatch = kgo.ProducerLinger(200 * time.Millisecond)

// writeOneOversize writes 20 records with keys of their own, and returns the
// good ones and the one that is too large for smallTopic.
func (r *rig) writeOneOversize() (good, bad []*kgo.Record) {
	offset := -1
	records := r.write(20, func() (key, value string) {
		noise := make([]byte, 10)
		if offset++; offset == oversizeAt {
			noise = make([]byte, 50_000)
		}
		rand.Read(noise)
		return fmt.Sprint("key-", offset), string(noise)
	})
	return slices.Concat(records[:oversizeAt], records[oversizeAt+1:]), records[oversizeAt:][:1]
}

func TestAnOversizeOutputFailsOnlyItsOwnInput(t *testing.T) {
	t.Parallel()
	inBothModes(t, func(t *testing.T, prefix string) {
		r := newRig(t, shared, 1, history.ByKey)
		output, dead := r.NewTopic(1, smallTopic), r.NewTopic(1, nil)
		good, bad := r.writeOneOversize()

		r.finish(r.start(parallel.Config{Handler: emitting(output, succeed), DeadLetterTopic: dead, TransactionalIDPrefix: prefix}, sharedBatch))
		r.judge()
		r.wantOutput(output, good)
		r.wantOutput(dead, bad)
		if reason := header(r.Read(dead)[0], parallel.HeaderError); !strings.Contains(reason, "MESSAGE_TOO_LARGE") {
			t.Errorf("the dead letter's error is %q, want the broker's refusal", reason)
		}
	})
}

func TestAnOversizeDeadLetterHoldsOnlyItsOwnRecord(t *testing.T) {
	t.Parallel()
	inBothModes(t, func(t *testing.T, prefix string) {
		r := newRig(t, shared, 1, history.ByKey)
		dead := r.NewTopic(1, smallTopic)
		good, bad := r.writeOneOversize()
		cfg := parallel.Config{DeadLetterTopic: dead, TransactionalIDPrefix: prefix, Handler: func(context.Context, *kgo.Record) error {
			return parallel.Permanent(errors.New("bad order"))
		}}

		m := r.start(cfg, sharedBatch)
		m.await(func(s parallel.Stats) error {
			return errors.Join(want("dead letters", int(s.DeadLetters), len(good)), want("failed records", s.Waiting.Failed, 1))
		})
		if oldest := m.Stats().Partitions[0].Oldest; oldest.Offset != oversizeAt || !strings.Contains(oldest.LastError, "MESSAGE_TOO_LARGE") {
			t.Errorf("the oldest record is %+v, want offset %d with the broker's refusal", oldest, oversizeAt)
		}
		m.stop()
		r.wantOutput(dead, good)
		must(t, want("the commit", r.commit().At, oversizeAt))

		cfg.DeadLetterTopic = r.NewTopic(1, nil)
		r.finish(r.start(cfg))
		r.wantOutput(cfg.DeadLetterTopic, bad)
	})
}
