package schedule

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
)

const (
	// A witness tries again this often, for an hour. It holds its partition's commit back,
	// so it must not stay until Kafka deletes it.
	witnessBackoff  = 5 * time.Second
	witnessAttempts = int(time.Hour / witnessBackoff)
	// longestPutOff bounds how late a request is once its topic has been mended.
	longestPutOff = 1024 * time.Second
)

var errDenied = errors.New("this principal may not write to it; grant Write")

// outlets are the topics in which requests end: the targets and the dead-letter topic.
//
// Output for a topic that cannot be written would fill its partition's memory and commit, or
// end Run if it is denied, and so stop the requests for all other topics. Such a request is
// therefore put off: it goes back to the ladder. Only one stays and fails, the witness, so
// that Stats, the status page and the alerts show the trouble.
type outlets struct {
	names []string
	log   *slog.Logger

	mu      sync.Mutex // guards outages, and takes no other lock
	outages map[string]*outage
}

// outage is a time in which a topic cannot be written.
type outage struct {
	cause                        error
	since, loggedAt, witnessedAt time.Time
}

// newOutlets takes the lack of a dead-letter topic for an outage that never ends.
func newOutlets(cfg Config, log *slog.Logger) *outlets {
	o := &outlets{names: slices.Clone(cfg.Targets), log: log, outages: map[string]*outage{}}
	if cfg.DeadLetterTopic == "" {
		o.outages[""] = &outage{cause: errors.New("such requests are put off until a DeadLetterTopic is set"), since: time.Now()}
	} else {
		o.names = append(o.names, cfg.DeadLetterTopic)
	}
	return o
}

// closed reports whether a topic cannot be written.
func (o *outlets) closed(topic string) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.outages[topic] != nil
}

// admit says what becomes of a request that would end in topic now: it is to be put off for some
// time, or to fail as the witness, or with neither to be written.
func (o *outlets) admit(now time.Time, topic string, attempt int) (putOff time.Duration, failure error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	switch out := o.outages[topic]; {
	case out == nil:
		return 0, nil
	case attempt < witnessAttempts && (attempt > 1 || now.Sub(out.witnessedAt) > 2*witnessBackoff):
		out.witnessedAt = now
		return 0, out.cause
	default:
		return min(max(shortest, now.Sub(out.since)/2), longestPutOff), nil
	}
}

// lookUp asks how the topics are. Without an answer, what was known before stands.
func (o *outlets) lookUp(ctx context.Context, client *kgo.Client) {
	req := kmsg.NewPtrMetadataRequest()
	req.IncludeTopicAuthorizedOperations = true
	req.AllowAutoTopicCreation = client.OptValue(kgo.AllowAutoTopicCreation) == true
	for i := range o.names {
		req.Topics = append(req.Topics, kmsg.MetadataRequestTopic{Topic: &o.names[i]})
	}
	resp, err := req.RequestWith(ctx, client)
	if err != nil {
		return
	}
	for _, topic := range resp.Topics {
		if cause := whyClosed(topic); topic.Topic != nil && o.note(time.Now(), *topic.Topic, cause) {
			o.log.Error("a topic cannot be written, so its requests are put off until it can", "topic", *topic.Topic, "error", cause)
		}
	}
}

// note takes the state of a topic, and reports whether it is time to log its outage.
func (o *outlets) note(now time.Time, topic string, cause error) (log bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if cause == nil {
		delete(o.outages, topic)
		return false
	}
	if o.outages[topic] == nil {
		o.outages[topic] = &outage{since: now}
	}
	out := o.outages[topic]
	out.cause = fmt.Errorf("topic %q cannot be written, so its requests are put off: %w", topic, cause)
	if log = now.Sub(out.loggedAt) >= remindEvery; log {
		out.loggedAt = now
	}
	return log
}

// whyClosed returns why a topic cannot be written, or nil.
func whyClosed(topic kmsg.MetadataResponseTopic) error {
	may := func(op kmsg.ACLOperation) bool { return topic.AuthorizedOperations&(1<<op) != 0 }
	err := kerr.ErrorForCode(topic.ErrorCode)
	// A topic that was described without the right to do so comes from a broker that lists no rights.
	if errors.Is(err, kerr.TopicAuthorizationFailed) || err == nil && may(kmsg.ACLOperationDescribe) && !may(kmsg.ACLOperationWrite) {
		return errDenied
	}
	for _, p := range topic.Partitions {
		if p.Leader < 0 {
			return fmt.Errorf("its partition %d has no leader", p.Partition)
		}
	}
	return err
}
