package status_test

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/ordering"
	"github.com/sluice/sluice/parallel"
)

// question presses the first lane's Skip…, and returns the page with the question.
func (s *service) question(parts ...string) string {
	s.t.Helper()
	return s.ask(everything, get("?confirm=skip&"+s.fields(s.ask(everything, get("?list=lanes"), 200), "Skip…")), 200, parts...)
}

func (s *service) skipAll(question string, code int, parts ...string) {
	s.t.Helper()
	s.ask(everything, post("do=skip-lane&"+s.fields(question, "Skip all")), code, parts...)
}

func TestASkipTakesExactlyWhatItsQuestionSaid(t *testing.T) {
	for name, cfg := range map[string]parallel.Config{
		"in memory": {}, "parked": {MaxBufferedRecords: 40}, "as dead letters": {MaxBufferedRecords: 40, DeadLetterTopic: "dead"},
		"in transactions": {DeadLetterTopic: "dead", TransactionalIDPrefix: "mailer"},
	} {
		t.Run(name, func(t *testing.T) {
			withService(t, 1, func(t *testing.T, s *service) {
				cfg.Handler = s.refusing(0)
				s.start(cfg)
				s.write(0, "bad", 91)
				s.trickle(5, "sound-#", 20)
				question := s.question("Skip all 91 records", "Records that arrive from now on are left")
				s.trickle(11, "bad", 1)
				s.skipAll(question, 200, "Skipped 91 records")
				s.skipAll(question, 409)
				time.Sleep(time.Second)
				if stats := s.Stats(); stats.Skipped != 91 || stats.Partitions[0].Remaining != 11 {
					t.Errorf("%d are skipped and %d remain, want 91 and 11", stats.Skipped, stats.Partitions[0].Remaining)
				}
			})
		})
	}
}

func TestTheQuestionSaysThatAPartitionsLaneHasOtherKeys(t *testing.T) {
	withService(t, 1, func(_ *testing.T, s *service) {
		s.write(0, "bad", 1)
		s.write(0, "sound-#", 80)
		s.start(parallel.Config{Ordering: ordering.Partition, Handler: s.refusing(0)})
		s.skipAll(s.question("Skip all 81 records", "records of any key"), 200, "Skipped 81 records")
	})
}

func TestTheQuestionSaysWhatAPauseHasLeftUnread(t *testing.T) {
	withService(t, 1, func(t *testing.T, s *service) {
		s.write(0, "bad", 3)
		s.start(parallel.Config{MaxBufferedRecords: 20, Handler: s.refusing(0)})
		s.Pause()
		s.trickle(10, "bad", 50)
		time.Sleep(5 * time.Second)
		question := s.question("has not read yet. Those are left")
		var taken, left int64
		_, err := fmt.Sscan(strings.Join(regexp.MustCompile(`(?s)up to (\d+) more records.*Skip all (\d+) records`).FindStringSubmatch(question)[1:], " "), &left, &taken)
		must(t, err)
		s.skipAll(question, 200, fmt.Sprintf("Skipped %d records", taken))
		if stats := s.Stats(); taken+left != 503 || stats.Skipped != taken {
			t.Errorf("it said that it would take %d and leave %d of 503, and took %d", taken, left, stats.Skipped)
		}
	})
}

func TestAMendedLaneIsCatchingUpAndItsBacklogCanBeDropped(t *testing.T) {
	withService(t, 1, func(t *testing.T, s *service) {
		s.start(parallel.Config{MaxBufferedRecords: 100, Handler: s.refusing(500 * time.Millisecond), Backoff: func(int, error) time.Duration { return time.Minute }})
		s.write(0, "bad", 300)
		s.trickle(3, "sound-#", 5)
		time.Sleep(15 * time.Second)
		s.wantVerdict("stuck", "“bad”", "answered 403", "skip it")
		s.mended.Store(true)
		time.Sleep(65 * time.Second)
		s.wantVerdict("catching_up", "done in about 2 min")

		list := s.ask(everything, get("?list=lanes"), 200, "parked")
		time.Sleep(3 * time.Second)
		question := s.ask(everything, get("?confirm=skip&"+s.fields(list, "Skip…")), 200, "This lane is not failing")
		time.Sleep(3 * time.Second)
		s.write(0, "bad", 4)
		s.skipAll(question, 200, "Skipped 24")
		time.Sleep(5 * time.Second)
		s.wantVerdict("well")
		if stats := s.Stats(); stats.Finished != 319 || stats.Finished-stats.Skipped < 15+50+4 {
			t.Errorf("%d are finished, and %d of those skipped", stats.Finished, stats.Skipped)
		}
	})
}

func TestTheQuestionWarnsInAnOutage(t *testing.T) {
	withService(t, 1, func(_ *testing.T, s *service) {
		s.start(parallel.Config{Handler: func(context.Context, *kgo.Record) error { return errors.New("refused") }})
		s.trickle(12, "key-#", 8)
		s.question("This looks like an outage")
	})
}
