package group

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/sluice/sluice/internal/engine"
)

const (
	// usualRequestBytes is about half of what a broker takes by default.
	usualRequestBytes = 512 << 10
	// recordOverhead is an upper bound for what a commit takes in the offsets
	// topic, besides its metadata and the names of its group and topic.
	recordOverhead = 80
	// lowerLimitLasts is how long a limit that was learned from a refusal is kept.
	// The refusal may have had another cause.
	lowerLimitLasts = 10 * time.Minute
)

// splitter divides a commit into requests that the broker can store. The
// coordinator writes each request as one batch to the offsets topic, whose
// max.message.bytes a consumer cannot read. So the limit is found by trying.
type splitter struct {
	group   string
	limit   int
	learned time.Time
}

// send passes every commit to request, which sets their Errs. It returns an error
// of its own if the broker did not answer, and then nothing more is sent.
func (s *splitter) send(now time.Time, commits []*engine.Commit, request func([]*engine.Commit) error) {
	if s.limit == 0 || now.Sub(s.learned) > lowerLimitLasts {
		s.limit = usualRequestBytes
	}
	// The smallest come first. If the very first is refused alone, size is not the cause.
	slices.SortStableFunc(commits, func(a, b *engine.Commit) int { return cmp.Compare(s.size(a), s.size(b)) })
	for limit, first := s.limit, true; len(commits) > 0; {
		n, size := 1, s.size(commits[0])
		for ; n < len(commits) && size+s.size(commits[n]) <= limit; n++ {
			size += s.size(commits[n])
		}
		err := request(commits[:n])
		refused := err == nil && refusedForSize(commits[:n])
		switch {
		case refused && n > 1:
			limit = size / 2
			continue
		case refused && first && errors.Is(commits[0].Err, kerr.UnknownServerError):
			err = commits[0].Err
		case !refused && err == nil && limit < s.limit:
			s.limit, s.learned = limit, now
		}
		if err != nil {
			for _, c := range commits {
				c.Err = err
			}
			return
		}
		commits, first = commits[n:], false
	}
}

func (s *splitter) size(c *engine.Commit) int {
	return len(s.group) + len(c.Topic) + len(c.Metadata) + recordOverhead
}

// refusedForSize reports whether the size of a request may be why none of it was
// stored. Some of its partitions may have been refused before that, each for itself.
func refusedForSize(part []*engine.Commit) bool {
	return slices.ContainsFunc(part, func(c *engine.Commit) bool { return mayBeTooLarge(c.Err) }) &&
		!slices.ContainsFunc(part, func(c *engine.Commit) bool { return c.Err == nil })
}

// mayBeTooLarge reports whether err is an answer to a request whose batch is too
// large. Kafka 4 has no code for that.
func mayBeTooLarge(err error) bool {
	return errors.Is(err, kerr.UnknownServerError) || errors.Is(err, kerr.InvalidCommitOffsetSize) ||
		errors.Is(err, kerr.MessageTooLarge) || errors.Is(err, kerr.RecordListTooLarge)
}
