package group

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/sluice/sluice/internal/engine"
)

// coordinator stores requests of up to limit bytes of metadata, and refuses larger ones as Kafka 4 does.
type coordinator struct {
	limit, requests, refusals int
	splitter
}

// commit sends that many full sets, and returns how many were accepted.
func (c *coordinator) commit(now time.Time, partitions int) (accepted int) {
	c.requests, c.refusals = 0, 0
	commits, metadata := make([]*engine.Commit, partitions), strings.Repeat("x", 4096)
	for i := range commits {
		commits[i] = &engine.Commit{Metadata: metadata, Err: errUnanswered}
	}
	c.send(now, commits, func(part []*engine.Commit) error {
		var answer error
		if c.requests++; len(part)*len(metadata) > c.limit {
			answer = kerr.UnknownServerError
			c.refusals++
		}
		for _, one := range part {
			one.Err = answer
		}
		return nil
	})
	for _, one := range commits {
		if one.Err == nil {
			accepted++
		}
	}
	return accepted
}

func TestADefaultBrokerRefusesNoPartOfALargeCommit(t *testing.T) {
	c := coordinator{limit: 1 << 20}
	if accepted := c.commit(time.Now(), 3000); accepted != 3000 || c.refusals > 0 || c.requests > 25 {
		t.Errorf("%d were accepted, in %d requests with %d refusals", accepted, c.requests, c.refusals)
	}
}

func TestALowerLimitIsLearnedAndLaterForgotten(t *testing.T) {
	c, now := coordinator{limit: 20_000}, time.Now()
	if accepted := c.commit(now, 300); accepted != 300 {
		t.Fatalf("%d were accepted, want all", accepted)
	}
	if c.commit(now.Add(time.Second), 300); c.refusals > 0 {
		t.Errorf("the next commit met %d refusals, want none", c.refusals)
	}
	c.limit = 1 << 20
	if c.commit(now.Add(time.Hour), 300); c.requests > 3 {
		t.Errorf("an hour later a commit takes %d requests, want 3", c.requests)
	}
}

func TestACoordinatorThatRefusesEverythingCostsFewRequestsAndTeachesNothing(t *testing.T) {
	c, now := coordinator{}, time.Now()
	if accepted := c.commit(now, 3000); accepted > 0 || c.requests > 10 {
		t.Errorf("%d were accepted in %d requests, want none in 10 at most", accepted, c.requests)
	}
	c.limit = 1 << 20
	if c.commit(now, 300); c.requests > 3 {
		t.Errorf("the next commit takes %d requests, want 3", c.requests)
	}
}

func TestARequestWithNoAnswerFailsWhatIsLeftOfTheCommit(t *testing.T) {
	commits, requests := make([]*engine.Commit, 100), 0
	for i := range commits {
		commits[i] = &engine.Commit{Metadata: strings.Repeat("x", 30_000)}
	}
	new(splitter).send(time.Now(), commits, func([]*engine.Commit) error {
		if requests++; requests == 2 {
			return errUnanswered
		}
		return nil
	})
	if first, last := commits[0].Err, commits[99].Err; requests != 2 || first != nil || !errors.Is(last, errUnanswered) {
		t.Errorf("after %d requests the first has %v and the last %v", requests, first, last)
	}
}

// A broker refuses a deleted or denied topic first, and tries to store the rest.
func TestAPartitionThatIsRefusedForItselfDoesNotHideThatTheRequestIsTooLarge(t *testing.T) {
	commits := make([]*engine.Commit, 20)
	for i := range commits {
		commits[i] = &engine.Commit{Metadata: strings.Repeat("x", 4096)}
	}
	deleted := commits[7]
	new(splitter).send(time.Now(), commits, func(part []*engine.Commit) error {
		for _, c := range part {
			if c.Err = nil; c == deleted {
				c.Err = kerr.UnknownTopicID
			} else if len(part) > 4 {
				c.Err = kerr.UnknownServerError
			}
		}
		return nil
	})
	for i, c := range commits {
		if (c.Err != nil) != (c == deleted) {
			t.Errorf("commit %d has the error %v", i, c.Err)
		}
	}
}
