package schedule_test

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice/sluice/parallel/schedule"
)

func TestNewNamesAllThatIsWrongWithAConfig(t *testing.T) {
	seeds := kgo.SeedBrokers("broker.invalid:9092")
	_, err := schedule.New(schedule.Config{}, seeds)
	wantMentions(t, err, "Config.Group", "Config.Topic", "Config.Targets")
	_, err = schedule.New(schedule.Config{Group: "g", Topic: requests, Targets: []string{requests, ladder, "a,b", ""}, DeadLetterTopic: ladder}, seeds)
	wantMentions(t, err, `has "later"`, `has "later.ladder"`, `has "a,b"`, `has ""`, "Config.DeadLetterTopic")
	_, err = schedule.New(schedule.Config{Group: "g", Topic: requests, Targets: []string{target}, DeadLetterTopic: target}, seeds)
	wantMentions(t, err, "Config.DeadLetterTopic", "not among Targets")
	_, err = schedule.New(schedule.Config{Group: "g", Topic: requests, Targets: []string{target}, DeadLetterTopic: dead}, seeds, nil)
	wantMentions(t, err, "option is nil")
}

func TestRunRefusesTopicsThatWouldLoseOrDelayRequestsAndSaysWhatToChange(t *testing.T) {
	setting := func(topic, key, value string) func(*cluster) { return func(k *cluster) { k.set(topic, key, value) } }
	brief := map[string]string{"retention.ms": "1000000"}
	remove := func(k *cluster) { deleteTopic(k, ladder) }
	for name, c := range map[string]struct {
		spoil func(*cluster)
		want  []string
	}{
		"no ladder":          {remove, []string{ladder, "does not exist", "16 partitions"}},
		"few partitions":     {func(k *cluster) { remove(k); must(k.t, k.CreateTopic(ladder, 15, brief)) }, []string{ladder, "15 partitions", "16 rungs", "retention.ms"}},
		"short retention":    {setting(ladder, "retention.ms", "131071999"), []string{ladder, "retention.ms", "at least 131072000"}},
		"retention by size":  {setting(ladder, "retention.bytes", "1000000"), []string{ladder, "retention.bytes", "to -1"}},
		"compacted ladder":   {setting(ladder, "cleanup.policy", "compact,delete"), []string{ladder, "cleanup.policy", "to delete"}},
		"compacted requests": {setting(requests, "cleanup.policy", "compact"), []string{`"later"`, "cleanup.policy"}},
		"patterns":           {func(k *cluster) { k.opts = append(k.opts, kgo.ConsumeRegex()) }, []string{"kgo.ConsumeRegex"}},
	} {
		t.Run(name, func(t *testing.T) {
			onFakeTime(t, func(t *testing.T, k *cluster) {
				k.ask("now", 0)
				c.spoil(k)
				m := k.start(schedule.Config{})
				time.Sleep(5 * time.Second)
				if state := m.Stats().State; state != "stopped" {
					t.Errorf("it is %s", state)
				}
				wantMentions(t, m.stop(), c.want...)
				wantCount(t, k.contents(target), 0)
			})
		})
	}
}

func TestALadderThatWasJustCreatedIsWaitedFor(t *testing.T) {
	onFakeTime(t, func(t *testing.T, k *cluster) {
		deleteTopic(k, ladder)
		k.ask("soon", 3*time.Second)
		k.start(schedule.Config{})
		time.Sleep(time.Second) // in which a broker has yet to learn of it
		must(t, schedule.CreateTopics(t.Context(), k.admin, requests))
		time.Sleep(40 * time.Second)
		wantCount(t, k.contents(target), 1)
	})
}

func TestCreateTopicsWaitsForTheBrokersToKnowTheTopics(t *testing.T) {
	onFakeTime(t, func(t *testing.T, k *cluster) {
		unknown := k.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Metadata}, Topic: "sooner", Err: kerr.UnknownTopicOrPartition, Count: -1})
		began := time.Now()
		time.AfterFunc(time.Second, unknown.Remove)
		must(t, schedule.CreateTopics(t.Context(), k.admin, "sooner"))
		if took := time.Since(began); took < time.Second || took > 2*time.Second {
			t.Errorf("it took %v, want the second for which the topic was unknown", took)
		}
	})
}

func TestCreateTopicsLeavesTopicsAsTheyAreAndALadderMayKeepAllForEver(t *testing.T) {
	onFakeTime(t, func(t *testing.T, k *cluster) {
		k.set(ladder, "retention.ms", "-1")
		must(t, schedule.CreateTopics(t.Context(), k.admin, requests))
		k.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.CreateTopics}, Err: kerr.PolicyViolation, Count: 1})
		wantMentions(t, schedule.CreateTopics(t.Context(), k.admin, "sooner"), "sooner.ladder", "POLICY_VIOLATION")
		k.ask("now", 0)
		k.start(schedule.Config{})
		wantCount(t, k.contents(target), 1)
	})
}
