package parallel_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/parallel"
)

func TestATopicThatTakesNoWritesHoldsOnlyTheLanesThatWriteToIt(t *testing.T) {
	const audit = "audit"
	for name, spoil := range map[string]func(*site){
		"missing": func(*site) {},
		"short of replicas": func(s *site) {
			s.addTopics(audit)
			s.refuseWrites(audit, kerr.NotEnoughReplicas, -1)
		},
	} {
		t.Run(name, func(t *testing.T) {
			onFakeTime(t, 1, func(t *testing.T, s *site) {
				spoil(s)
				m := s.start(parallel.Config{DeadLetterTopic: deadTopic, DrainTimeout: time.Second, Handler: func(ctx context.Context, r *kgo.Record) error {
					receipt := receiptFor(r)
					switch r.Key[0] {
					case 'x':
						receipt.Topic = audit
					case 'o':
						receipt.Value = oversized()
					}
					return parallel.Emit(ctx, receipt)
				}})
				for _, step := range []struct {
					keys     string
					finished int64
				}{{"xab", 2}, {"o", 3}, {"ab", 5}} {
					s.produce(spelled(step.keys)...)
					time.Sleep(5 * time.Second)
					wantIs(t, "finished after "+step.keys, m.Stats().Finished, step.finished)
				}
			})
		})
	}
}

func TestARecreatedOutputTopicIsWrittenToOrEndsRun(t *testing.T) {
	withAndWithoutTransactions(t, func(t *testing.T, prefix string) {
		t.Parallel()
		s := newSite(t, 1)
		m := s.start(parallel.Config{Handler: emitReceipt, TransactionalIDPrefix: prefix})
		s.produce(spelled("a")...)
		s.awaitCommit(0, 1)
		must(t, s.DeleteTopic(outTopic))
		s.addTopics(outTopic)
		s.produce(spelled("ab")...)
		m.awaitCommitsOrEnd(s, 3)
		if err := m.stop(); err != nil {
			wantMentions(t, err.Error(), outTopic, "recreated")
			s.start(parallel.Config{Handler: emitReceipt, TransactionalIDPrefix: prefix})
			s.awaitCommit(0, 3)
		}
		s.wantValues(outTopic, "0", "1")
	})
}

func TestAMissingOutputTopicIsReportedAndWaitedOut(t *testing.T) {
	withAndWithoutTransactions(t, func(t *testing.T, prefix string) {
		t.Parallel()
		s := newSite(t, 1)
		var j journal
		must(t, s.DeleteTopic(outTopic))
		s.produce(spelled("ab")...)
		m := s.start(parallel.Config{Handler: j.handler(emitReceipt), DeadLetterTopic: deadTopic, TransactionalIDPrefix: prefix})
		m.awaitTrouble(outTopic)
		s.addTopics(outTopic)
		s.awaitCommit(0, 2)
		s.wantValues(outTopic, "0", "1")
		s.wantValues(deadTopic)
		wantIs(t, "calls", j.count(), 2)
		m.awaitNoTrouble()
	})
}

func TestADeniedOutputTopicEndsRunAndBlamesNoRecord(t *testing.T) {
	withAndWithoutTransactions(t, func(t *testing.T, prefix string) {
		t.Parallel()
		s := newSite(t, 1)
		s.refuseWrites(outTopic, kerr.TopicAuthorizationFailed, -1)
		s.produce(spelled("ab")...)
		err := s.start(parallel.Config{Handler: emitReceipt, DeadLetterTopic: deadTopic, TransactionalIDPrefix: prefix}).wait()
		wantMentions(t, fmt.Sprint(err), outTopic, "TOPIC_AUTHORIZATION_FAILED", "grant")
		wantIs(t, "commit", s.committed(0).At, 0)
		s.wantValues(deadTopic)
	})
}
