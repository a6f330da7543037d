package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

// commitPrefix starts the commit metadata of stored format 1, and the JSON of a committed
// follows it. That format is read and never written, since Kafka drops a commit after a while.
const commitPrefix = "sluice-redrive-1 "

// committed is which letters of one partition a commit calls sent.
type committed struct {
	// next is the committed offset. Every letter below it has been sent.
	next    int64
	TopicID string `json:"topic_id"`
	Passes  []pass `json:"passes"`
	// Strays were sent in the same request as an earlier letter that was refused.
	Strays []int64 `json:"strays"`
}

// pass says that every letter below Next that matches Filter has been sent.
type pass struct {
	Filter filter `json:"filter"`
	Next   int64  `json:"next"`
}

// readCommits has an entry for each partition of l. It takes a commit that has no
// metadata of redrive's as an offset alone.
func (s *session) readCommits(ctx context.Context, group string, l log) (map[int32]committed, error) {
	ctx, cancel := s.limit(ctx)
	defer cancel()
	commits, err := s.admin.FetchOffsets(ctx, group)
	if err = cmp.Or(err, commits.Error()); err != nil && !errors.Is(err, kerr.GroupIDNotFound) {
		return nil, fmt.Errorf("looking for progress in group %q: %w", group, err)
	}
	all := map[int32]committed{}
	for partition, span := range l.spans {
		stored, _ := commits.Lookup(l.topic, partition)
		c := committed{next: stored.At, TopicID: l.id.String()}
		var err error
		if text, ours := strings.CutPrefix(stored.Metadata, commitPrefix); ours {
			err = json.Unmarshal([]byte(text), &c)
		}
		if c.TopicID != l.id.String() || c.next > span.End || slices.ContainsFunc(c.Passes, func(at pass) bool { return at.Next > span.End }) {
			err = errOtherLog
		}
		if err != nil {
			return nil, fmt.Errorf("the progress of partition %d in group %q cannot be used, so give a new --progress-group: %w", partition, group, err)
		}
		all[partition] = c
	}
	return all, nil
}

func (c committed) sent(r *kgo.Record) bool {
	return r.Offset < c.next || slices.Contains(c.Strays, r.Offset) ||
		slices.ContainsFunc(c.Passes, func(at pass) bool { return r.Offset < at.Next && at.Filter.matches(r) })
}
