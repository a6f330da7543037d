package status

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/sluice/sluice/ordering"
	"github.com/sluice/sluice/parallel"
)

// skipPatience is how long a request waits for a skip, which then goes on without it.
const skipPatience = 8 * time.Second

const warningOfOutage = "This looks like an outage, so these records are probably sound. They will be handled when it ends."

// question asks whether to skip. Its form names the very records that it has
// counted, so the answer takes no others, however long it is in coming.
type question struct {
	Title string
	// Warning says why a skip may be the wrong cure, or is empty.
	Warning string
	// Facts say what will be taken, what will be left, and where it goes.
	Facts   []string
	Fields  url.Values
	Choices []choice
}

// choice is a button of a question.
type choice struct{ Do, Label string }

// ask says what a skip would take. It changes nothing.
func (f *facts) ask(form url.Values) answer {
	if form.Has("tenant") {
		return f.askAboutTenant(field(form, "tenant"))
	}
	at, err := position(form)
	if err != nil {
		return refused(http.StatusBadRequest, "There is nothing to confirm: "+err.Error()+".")
	}
	// A lane that is catching up has another head by now, so its ID counts if it is given.
	l, p := f.survey.find(func(l *parallel.Lane) bool {
		return l.Position == at || l.Topic == at.Topic && l.Partition == at.Partition && laneID(l) == field(form, "lane")
	}), f.partition(at.Topic, at.Partition)
	if l == nil || p == nil {
		return refused(http.StatusConflict, sentence(recordName(at))+" is no longer stuck on this member.")
	}
	x := examine(*f)
	return answer{status: http.StatusOK, Question: x.askAbout(l, p, &x.routes[p.Route])}
}

func laneID(l *parallel.Lane) string { return strconv.FormatUint(uint64(l.ID), 10) }

func (x *examination) askAbout(l *parallel.Lane, p *parallel.PartitionStats, r *route) *question {
	q := &question{
		Title: "Skip records of " + partitionName(p) + "?",
		Fields: url.Values{
			"topic": {l.Topic}, "partition": {fmt.Sprint(l.Partition)}, "offset": {fmt.Sprint(l.Offset)},
			"lane": {laneID(l)}, "end": {fmt.Sprint(l.End)},
		},
	}
	say := func(format string, args ...any) { q.Facts = append(q.Facts, fmt.Sprintf(format, args...)) }
	moving := l.Parked && l.LastError == "" && !isHung(l, x.now) && l.Behind > 0
	switch {
	case r.down:
		q.Warning = warningOfOutage
	case moving:
		q.Warning = "This lane is not failing. Its records will be handled if you leave them."
	}

	first := fmt.Sprintf("The first record is at offset %d", l.Offset)
	if key := x.names.key(l); key != "" {
		first += ", and has the key “" + key + "”"
	}
	if l.Tenant != "" {
		first += ". It belongs to " + x.names.tenantPhrase(l.Tenant)
	}
	say("%s.", first)
	if l.State == "running" {
		say("Its call is running, and will be cancelled.")
	}
	if !moving { // or the record will have finished before anyone can press the button
		q.Choices = append(q.Choices, choice{"skip", "Skip 1 record"})
	}
	if l.Behind > 0 {
		whose := "They all have its key."
		switch {
		case r.Ordering == ordering.Partition:
			whose = "This partition runs in one line, so they are records of any key."
		case r.KeyFunc:
			whose = "The service orders them as one key, though their own keys may differ."
		}
		say("%s behind it, all below offset %d. %s", counted(l.Behind, "more waits", "more wait"), l.End, whose)
		q.Choices = append(q.Choices, choice{"skip-lane", "Skip all " + plural(l.Behind+1, "record")})
	}
	if p.Unfetched > 0 {
		say("The partition has up to %s that this member has not read yet. Those are left, as is all that arrives from now on.", plural(p.Unfetched, "more record"))
	} else if r.Ordering != ordering.Unordered {
		say("Records that arrive from now on are left.")
	}
	say("%s", destination(p.DeadLetterTopic))
	return q
}

func destination(deadLetterTopic string) string {
	if deadLetterTopic == "" {
		return "There is no dead-letter topic. This group will never handle a skipped record, and that cannot be undone."
	}
	return "A skipped record goes to the dead-letter topic " + deadLetterTopic + ", and can be sent back from there."
}

func (h *handler) skip(ctx context.Context, form url.Values) answer {
	at, err := position(form)
	if err != nil {
		return badForm(err)
	}
	ctx, cancel := context.WithTimeout(ctx, skipPatience)
	defer cancel()
	return skipped(1, "at "+recordName(at), h.consumer.Skip(ctx, at))
}

func (h *handler) skipLane(ctx context.Context, form url.Values) answer {
	l, err := h.listed(form)
	if errors.Is(err, parallel.ErrNotHead) {
		return skipped(0, "", err)
	} else if err != nil {
		return badForm(err)
	}
	ctx, cancel := context.WithTimeout(ctx, skipPatience)
	defer cancel()
	count, err := h.consumer.SkipListed(ctx, l)
	return skipped(count, "of the lane at "+recordName(l.Position), err)
}

// listed returns the lane as the form's question listed it. If the form comes from
// no question, it returns the lane as it is now.
func (h *handler) listed(form url.Values) (l parallel.Lane, err error) {
	if l.Position, err = position(form); err != nil {
		return l, err
	}
	if !form.Has("lane") && !form.Has("end") {
		h.surveyor.forget()
		if now := h.surveyor.survey().find(func(other *parallel.Lane) bool { return other.Position == l.Position }); now != nil {
			return *now, nil
		}
		return l, parallel.ErrNotHead
	}
	id, err := strconv.ParseUint(field(form, "lane"), 10, 64)
	if err != nil {
		return l, fmt.Errorf("lane is %q, want the id of a lane", form.Get("lane"))
	}
	l.ID = ordering.Lane(id)
	l.End, err = number(form, "end", math.MaxInt64)
	return l, err
}

// skipped says how a skip of count records went.
func skipped(count int64, which string, err error) answer {
	switch {
	case err == nil:
		return done("Skipped %s %s.", plural(count, "record"), which)
	case errors.Is(err, context.DeadlineExceeded):
		return answer{status: http.StatusAccepted, Notice: fmt.Sprintf("The skip %s goes on, and has taken %s so far. The service's log will say how it ends.", which, plural(count, "record"))}
	}
	return refused(http.StatusConflict, "The skip could not be done: "+reason(err))
}
