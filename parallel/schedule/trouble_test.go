package schedule_test

import (
	"bytes"
	"log/slog"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"github.com/sluice/sluice/parallel"
	"github.com/sluice/sluice/parallel/schedule"
)

// journal is a log that may be read while it is written.
type journal struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (j *journal) Write(line []byte) (int, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.text.Write(line)
}

func (j *journal) String() string {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.text.String()
}

func (j *journal) logger() *slog.Logger { return slog.New(slog.NewTextHandler(j, nil)) }

func login(user string) kgo.Opt { return kgo.SASL(plain.Auth{User: user, Pass: user}.AsMechanism()) }

// withRights has the users admin and scheduler, who may both do anything until that is denied.
func withRights(t *testing.T, test func(*testing.T, *cluster)) {
	onBroker(t, []kfake.Opt{
		kfake.EnableSASL(), kfake.EnableACLs(), kfake.Superuser("PLAIN", "admin", "admin"), kfake.User("PLAIN", "scheduler", "scheduler"),
	}, []kgo.Opt{login("admin")}, func(t *testing.T, k *cluster) {
		all := kadm.NewACLs().Allow("User:scheduler").Topics("*").Groups("*").TransactionalIDs("*").Clusters()
		_, err := k.admin.CreateACLs(t.Context(), all.ResourcePatternType(kadm.ACLPatternLiteral).Operations(kadm.OpAll))
		must(t, err)
		k.opts[len(k.opts)-1] = login("scheduler")
		test(t, k)
	})
}

// The breakers spoil a topic, and return how to mend it.

func deleteTopic(k *cluster, topic string) (mend func()) {
	_, err := k.admin.DeleteTopic(k.t.Context(), topic)
	must(k.t, err)
	return func() { must(k.t, k.CreateTopic(topic, 1, nil)) }
}

func denyWrites(k *cluster, topic string) (mend func()) {
	denial := kadm.NewACLs().Deny("User:scheduler").DenyHosts("*").Topics(topic).ResourcePatternType(kadm.ACLPatternLiteral).Operations(kadm.OpWrite)
	_, err := k.admin.CreateACLs(k.t.Context(), denial)
	must(k.t, err)
	return func() {
		_, err := k.admin.DeleteACLs(k.t.Context(), denial)
		must(k.t, err)
	}
}

func TestATopicThatCannotBeWrittenDelaysOnlyItsOwnRequests(t *testing.T) {
	for name, c := range map[string]struct {
		spoil               func(*cluster, string) func()
		asks, ends, because string
		prefix              string
		size                int
	}{
		"a deleted target":            {deleteTopic, other, other, "UNKNOWN_TOPIC", "", 100_000},
		"a denied target":             {denyWrites, other, other, "grant", "scheduler", 0},
		"a deleted dead-letter topic": {deleteTopic, "nowhere", dead, "UNKNOWN_TOPIC", "", 0},
	} {
		t.Run(name, func(t *testing.T) {
			withRights(t, func(t *testing.T, k *cluster) {
				var log journal
				cfg := schedule.Config{TransactionalIDPrefix: c.prefix, Logger: log.logger()}
				m := k.start(cfg)
				time.Sleep(time.Second)
				mend := c.spoil(k, c.ends)
				time.Sleep(2 * time.Second)

				// They alternate on one partition, where the large ones are more than there is room for as output.
				const count = 120
				var batch []*kgo.Record
				due := time.Now().Add(3 * time.Second)
				for i := range count {
					batch = append(batch,
						schedule.At(requests, due, &kgo.Record{Topic: c.asks, Key: []byte("key"), Value: []byte(strconv.Itoa(i) + strings.Repeat(" ", c.size))}),
						schedule.At(requests, due, &kgo.Record{Topic: target, Key: []byte("key"), Value: []byte(due.Format(time.RFC3339Nano))}))
				}
				read := k.follow(target)
				k.produce(batch...)
				time.Sleep(25 * time.Second)
				got := read()
				wantCount(t, got, count)
				if late := got[count-1].lateness(t); late > 2*time.Second {
					t.Errorf("the healthy target's last record is %v late", late)
				}
				if stuck := m.Lanes(10); len(stuck) != 1 || m.Stats().Waiting.Output > 0 {
					t.Errorf("%d requests are stuck and %d held, want only the one that shows the trouble", len(stuck), m.Stats().Waiting.Output)
				}
				wantMentions(t, m.Lanes(1), c.ends, c.because)
				wantMentions(t, log.String(), "cannot be written", "topic="+c.ends)
				if s := m.Stats(); s.State != parallel.StateRunning || s.Finished > 14*count {
					t.Errorf("it is %s after %d steps, want it running, with growing waits between a request's steps", s.State, s.Finished)
				}

				must(t, m.stop())
				k.start(cfg)
				time.Sleep(time.Second)
				mend()
				time.Sleep(12 * time.Second)
				arrived, values := k.contents(c.ends), map[string]bool{}
				for _, a := range arrived {
					values[string(a.Value)] = true
				}
				if len(arrived) != count || len(values) != count {
					t.Errorf("%d records of %d requests have arrived since it was mended, want %d", len(arrived), len(values), count)
				}
			})
		})
	}
}

func TestRequestsThatMakeNoSenseWaitInTheLadderForADeadLetterTopic(t *testing.T) {
	onFakeTime(t, func(t *testing.T, k *cluster) {
		const count = 20
		m := k.startWith(schedule.Config{})
		for range count {
			k.produce(schedule.At(requests, time.Now(), &kgo.Record{Topic: "nowhere"}))
		}
		k.ask("later", 3*time.Second)
		time.Sleep(8 * time.Second)
		wantCount(t, k.contents(target), 1)
		if stuck := m.Lanes(count); len(stuck) != 1 {
			t.Errorf("%d requests are stuck, want only the one that shows the trouble", len(stuck))
		}
		wantMentions(t, m.Lanes(1), schedule.HeaderTarget, "DeadLetterTopic")

		must(t, m.stop())
		k.start(schedule.Config{})
		time.Sleep(5 * time.Second)
		wantCount(t, k.contents(dead), count)
	})
}

func TestASettingThatIsSpoiledLaterIsReportedAndRequestsGoOn(t *testing.T) {
	onFakeTime(t, func(t *testing.T, k *cluster) {
		var log journal
		k.start(schedule.Config{Logger: log.logger()})
		time.Sleep(time.Second)
		k.set(ladder, "retention.ms", "3600000")
		k.ask("later", 32*time.Second)
		time.Sleep(33 * time.Second)
		wantMentions(t, log.String(), "level=ERROR", "retention.ms=3600000", "at least 131072000")
		wantCount(t, k.contents(target), 1)
	})
}

func TestASchedulerThatCannotReadTheSettingsWarnsOnceAndRuns(t *testing.T) {
	for cause, want := range map[*kerr.Error]string{kerr.TopicAuthorizationFailed: "grant DescribeConfigs on both", kerr.UnknownServerError: "UNKNOWN_SERVER_ERROR"} {
		t.Run(cause.Message, func(t *testing.T) {
			onFakeTime(t, func(t *testing.T, k *cluster) {
				k.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.DescribeConfigs}, Err: cause, Count: -1})
				var log journal
				k.ask("later", 32*time.Second)
				m := k.start(schedule.Config{Logger: log.logger()})
				time.Sleep(33 * time.Second)
				wantCount(t, k.contents(target), 1)
				must(t, m.stop())
				if wantMentions(t, log.String(), want); strings.Count(log.String(), "retention cannot be read") != 1 {
					t.Errorf("want one warning in %s", &log)
				}
			})
		})
	}
}
