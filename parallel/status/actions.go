package status

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice/sluice/parallel"
)

// maxFormBytes has room for a tenant's skip on thousands of partitions.
const maxFormBytes = 1 << 20

// answer is what a response says beside the report.
type answer struct {
	status int
	// Notice says how an action went.
	Notice   string
	Question *question
}

// Failed reports whether the notice is bad news.
func (a answer) Failed() bool { return a.status >= http.StatusBadRequest }

func done(format string, args ...any) answer {
	return answer{status: http.StatusOK, Notice: fmt.Sprintf(format, args...)}
}

func refused(status int, why string) answer { return answer{status: status, Notice: why} }

func badForm(err error) answer {
	return refused(http.StatusBadRequest, "Nothing was done: "+err.Error()+".")
}

// reason says why the consumer refused an action, without the name of its package.
func reason(err error) string { return cmp.Or(errors.Unwrap(err), err).Error() + "." }

func (h *handler) act(r *http.Request) answer {
	if err := r.ParseForm(); err != nil {
		return refused(http.StatusBadRequest, "The form cannot be read: "+err.Error()+".")
	}
	defer h.surveyor.forget()
	form := r.PostForm
	switch action := strings.ToLower(field(form, "do")); action {
	case "retry":
		return h.retry(form)
	case "skip":
		return h.skip(r.Context(), form)
	case "skip-lane":
		return h.skipLane(r.Context(), form)
	case "retry-tenant", "skip-tenant":
		return h.actOnTenant(r.Context(), form, action == "skip-tenant")
	case "pause", "resume":
		return h.pause(form, action == "pause")
	case "concurrency":
		return h.setConcurrency(form)
	default:
		return badForm(fmt.Errorf("\"do\" is %q, want retry, skip, skip-lane, retry-tenant, skip-tenant, pause, resume or concurrency", action))
	}
}

func (h *handler) retry(form url.Values) answer {
	at, err := position(form)
	if err != nil {
		return badForm(err)
	}
	if err := h.consumer.RetryNow(at); err != nil {
		return refused(http.StatusConflict, "Could not retry "+recordName(at)+": "+reason(err))
	}
	return done("Asked to try %s again now.", recordName(at))
}

func (h *handler) setConcurrency(form url.Values) answer {
	n, err := number(form, "concurrency", math.MaxInt32)
	switch {
	case err != nil:
		return badForm(err)
	case n == 0:
		return badForm(errors.New("the concurrency is 0, want 1 or more; to stop all calls, press Pause"))
	case h.consumer.SetConcurrency(int(n)) != nil:
		return badForm(fmt.Errorf("a concurrency of %s is more than a member can have", grouped(n)))
	}
	return done("This member now runs up to %s at once, until it restarts.", plural(n, "call"))
}

// pause acts on one partition if the form names one, and otherwise on the member.
func (h *handler) pause(form url.Values, paused bool) answer {
	if !form.Has("topic") && !form.Has("partition") {
		if paused {
			h.consumer.Pause()
			return done("Paused this member. Running calls go on, and no new one starts.")
		}
		h.consumer.Resume()
		return done("Resumed this member.")
	}
	topic := field(form, "topic")
	n, err := number(form, "partition", math.MaxInt32)
	if err != nil {
		return badForm(err)
	}
	partitions, stats := parallel.Partitions{topic: {int32(n)}}, h.consumer.Stats()
	if !paused {
		if h.consumer.ResumePartitions(partitions); stats.Paused {
			return done("%s/%d will go on when the whole member is resumed.", topic, n)
		}
		return done("Resumed %s/%d.", topic, n)
	}
	// A pause of another member's partition would show nowhere, until the partition came here.
	if !slices.ContainsFunc(stats.Partitions, func(p parallel.PartitionStats) bool { return p.Topic == topic && p.Partition == int32(n) }) {
		return refused(http.StatusConflict, fmt.Sprintf("Could not pause %s/%d: this member does not own it.", topic, n))
	}
	h.consumer.PausePartitions(partitions)
	return done("Paused %s/%d on this member.", topic, n)
}

func field(form url.Values, name string) string { return strings.TrimSpace(form.Get(name)) }

func number(form url.Values, name string, most int64) (int64, error) {
	n, err := strconv.ParseInt(field(form, name), 10, 64)
	if err != nil || n < 0 || n > most {
		return 0, fmt.Errorf("%s is %q, want a whole number", name, form.Get(name))
	}
	return n, nil
}

func position(form url.Values) (at parallel.Position, err error) {
	if at.Topic = field(form, "topic"); at.Topic == "" {
		return at, errors.New("no topic is given")
	}
	partition, err := number(form, "partition", math.MaxInt32)
	if err != nil {
		return at, err
	}
	at.Partition = int32(partition)
	at.Offset, err = number(form, "offset", math.MaxInt64)
	return at, err
}
