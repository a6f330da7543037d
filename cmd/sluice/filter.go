package main

import (
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"flag"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/parallel"
)

// filter chooses dead letters. The zero value chooses all. It gives the same
// answer for a letter at any time, and its JSON is part of stored progress of format 1.
type filter struct {
	Error string `json:"error,omitempty"` // in lower case
	// Key is a digest, so that no key is stored in a commit.
	Key   string `json:"key,omitempty"`
	Topic string `json:"topic,omitempty"`
	Group string `json:"group,omitempty"`
	// Since and Until are Unix times in milliseconds.
	Since int64  `json:"since,omitempty"`
	Until int64  `json:"until,omitempty"`
	IDs   string `json:"ids,omitempty"` // with a comma before and after each
}

func (f *filter) declare(flags *flag.FlagSet) {
	// An empty value is most likely an unset shell variable, and must not choose every letter.
	choose := func(name, usage string, set func(string) error) {
		flags.Func(name, "only letters "+usage, func(text string) error {
			if strings.TrimSpace(text) == "" {
				return errors.New("it is empty")
			}
			return set(text)
		})
	}
	choose("error", "whose error contains this `text`, in any case", func(text string) error {
		f.Error = strings.ToLower(strings.ToValidUTF8(text, "\uFFFD"))
		return nil
	})
	choose("key", "with this `key`, plain or in quotes as \"dead\" shows it", func(text string) error {
		if unquoted, err := strconv.Unquote(text); err == nil && text[0] == '"' {
			text = unquoted
		}
		f.Key = digest([]byte(text))
		return nil
	})
	choose("from", "that came from this `topic`", func(text string) error { f.Topic = strings.TrimSpace(text); return nil })
	choose("group", "that the group of this `name` gave up", func(text string) error { f.Group = text; return nil })
	choose("since", "written at or after this `time`: 2030-01-31T09:00:00Z, or an age such as 90m or 2d", setTime(&f.Since))
	choose("until", "written before this `time`", setTime(&f.Until))
	choose("id", "with these ids, as `partition:offset,...` in the dead-letter topic", f.addIDs)
}

func (f *filter) check() error {
	return require(f.Until == 0 || f.Since < f.Until, "--since is not before --until, so no letter can match")
}

func (f *filter) addIDs(list string) error {
	ids := split(list)
	if len(ids) == 0 {
		return errors.New("it is empty")
	}
	for i, text := range ids {
		before, after, _ := strings.Cut(text, ":")
		partition, badPartition := strconv.ParseUint(before, 10, 31)
		offset, badOffset := strconv.ParseUint(after, 10, 63)
		if badPartition != nil || badOffset != nil {
			return fmt.Errorf("%q is not partition:offset", text)
		}
		ids[i] = letterID(int32(partition), int64(offset))
	}
	ids = append(ids, split(f.IDs)...)
	slices.Sort(ids)
	f.IDs = "," + strings.Join(ids, ",") + ","
	return nil
}

func letterID(partition int32, offset int64) string { return fmt.Sprintf("%d:%d", partition, offset) }

func setTime(millis *int64) func(string) error {
	return func(text string) error {
		at, err := parseTime(text, time.Now())
		*millis = max(1, at.UnixMilli()) // 0 stands for no bound
		return err
	}
}

func parseTime(text string, now time.Time) (time.Time, error) {
	text = strings.ToLower(strings.TrimSpace(text))
	if days, err := strconv.ParseUint(strings.TrimSuffix(text, "d"), 10, 16); err == nil && strings.HasSuffix(text, "d") {
		return now.Add(-time.Duration(days) * 24 * time.Hour), nil
	}
	if age, err := time.ParseDuration(text); err == nil {
		return now.Add(-age.Abs()), nil
	}
	at, err := time.Parse(time.RFC3339, strings.ToUpper(strings.Replace(text, " ", "T", 1)))
	if err != nil {
		return at, errors.New("want a time with its zone, such as 2030-01-31T09:00:00Z, or an age such as 90m or 2d")
	}
	return at, nil
}

func digest(key []byte) string {
	sum := sha256.Sum256(key)
	return base64.RawStdEncoding.EncodeToString(sum[:15])
}

func (f *filter) matches(r *kgo.Record) bool {
	written := r.Timestamp.UnixMilli()
	return (f.Since == 0 || written >= f.Since) &&
		(f.Until == 0 || written < f.Until) &&
		(f.Topic == "" || header(r, parallel.HeaderTopic) == f.Topic) &&
		(f.Group == "" || header(r, parallel.HeaderGroup) == f.Group) &&
		(f.Error == "" || strings.Contains(strings.ToLower(header(r, parallel.HeaderError)), f.Error)) &&
		(f.Key == "" || digest(r.Key) == f.Key) &&
		(f.IDs == "" || strings.Contains(f.IDs, ","+letterID(r.Partition, r.Offset)+","))
}
