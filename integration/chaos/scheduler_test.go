//go:build integration

package chaos

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/integration/internal/child"
	"github.com/sluice/sluice/integration/internal/kafka/kafkatest"
	"github.com/sluice/sluice/parallel/schedule"
)

var scheduling = flag.Bool("scheduler", false, "test the scheduler through deploys and kills, on one broker unless -full is given")

// schedulerEnv makes the test binary a scheduler. It holds a schedulerSpec.
const schedulerEnv = "SLUICE_CHAOS_SCHEDULER"

type schedulerSpec struct {
	Brokers                           []string
	Topic, Target, Dead, Transactions string
}

func runScheduler(encoded string) error {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	var s schedulerSpec
	if err := json.Unmarshal([]byte(encoded), &s); err != nil {
		return err
	}
	scheduler, err := schedule.New(schedule.Config{
		Group: s.Topic, Topic: s.Topic, Targets: []string{s.Target}, DeadLetterTopic: s.Dead, TransactionalIDPrefix: s.Transactions,
		Logger: slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn})),
	}, kgo.SeedBrokers(s.Brokers...), kgo.SessionTimeout(session), kgo.HeartbeatInterval(300*time.Millisecond), kgo.TransactionTimeout(10*time.Second))
	if err != nil {
		return err
	}
	return scheduler.Run(ctx)
}

func (s schedulerSpec) start(t *testing.T) *child.Process {
	self, err := os.Executable()
	must(t, err)
	encoded, err := json.Marshal(s)
	must(t, err)
	cmd := exec.Command(self)
	cmd.Env, cmd.Stderr = append(os.Environ(), schedulerEnv+"="+string(encoded)), t.Output()
	process, err := child.Start(cmd)
	must(t, err)
	t.Cleanup(process.Kill)
	return process
}

// punctuality writes requests, and follows how their records arrive. A record's value is its time.
type punctuality struct {
	mu       sync.Mutex // guards the rest
	asked    int
	arrivals map[string]int // by key
	// late has the lateness of each first arrival since the last call of phase.
	late []time.Duration
}

// ask writes 1,000 requests a second with delays of up to 12 s, until ctx ends.
func (p *punctuality) ask(ctx context.Context, t *testing.T, client *kgo.Client, s schedulerSpec) {
	for ticks := time.Tick(10 * time.Millisecond); ctx.Err() == nil; <-ticks {
		p.mu.Lock()
		first := p.asked
		p.asked += 10
		p.mu.Unlock()
		for i := range 10 {
			due := time.Now().Add(rand.N(12 * time.Second))
			r := &kgo.Record{Topic: s.Target, Key: fmt.Append(nil, first+i), Value: due.AppendFormat(nil, time.RFC3339Nano)}
			client.Produce(t.Context(), schedule.At(s.Topic, due, r), func(_ *kgo.Record, err error) {
				if err != nil && t.Context().Err() == nil {
					t.Error(err)
				}
			})
		}
	}
}

func (p *punctuality) follow(t *testing.T, client *kgo.Client) {
	for t.Context().Err() == nil {
		for r := range client.PollFetches(t.Context()).RecordsAll() {
			due, err := time.Parse(time.RFC3339Nano, string(r.Value))
			late := time.Since(due)
			if err != nil || late < 0 || r.Timestamp.Before(due.Truncate(time.Millisecond)) {
				t.Errorf("record %s, due at %s, was written at %v", r.Key, r.Value, r.Timestamp)
			}
			p.mu.Lock()
			if p.arrivals[string(r.Key)]++; p.arrivals[string(r.Key)] == 1 {
				p.late = append(p.late, late)
			}
			p.mu.Unlock()
		}
	}
}

// phase logs how late records have been since the last phase, and returns how many arrivals so far were repeats.
func (p *punctuality) phase(t *testing.T, name string) (repeats int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, n := range p.arrivals {
		repeats += n - 1
	}
	if slices.Sort(p.late); len(p.late) == 0 {
		t.Fatalf("%s: no record has arrived", name)
	}
	at := func(percent int) time.Duration { return p.late[(len(p.late)-1)*percent/100].Round(time.Millisecond) }
	t.Logf("%s: %d records, late by %v at the median, %v at p99 and %v at most; %d repeats so far", name, len(p.late), at(50), at(99), at(100), repeats)
	p.late = nil
	return repeats
}

func (p *punctuality) missing() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.arrivals) != p.asked {
		return fmt.Errorf("%d of %d records have arrived", len(p.arrivals), p.asked)
	}
	return nil
}

func TestSchedulerThroughDeploysAndKills(t *testing.T) {
	if !*full && !*scheduling {
		t.Skip("it needs the flag -full, which make chaos gives, or -scheduler")
	}
	brokers := startCluster(t).Addrs()
	for transactional, prefix := range map[bool]string{false: "", true: "scheduler"} {
		t.Run(modes[transactional], func(t *testing.T) {
			k := kafkatest.Connect(t, brokers)
			s := schedulerSpec{Brokers: brokers, Topic: kafkatest.Name(), Target: k.NewTopic(4, nil), Dead: k.NewTopic(1, nil), Transactions: prefix}
			must(t, schedule.CreateTopics(t.Context(), k.Admin, s.Topic))
			members := []*child.Process{s.start(t), s.start(t)}
			awaitMembers := func() {
				kafkatest.Await(t, func() error {
					groups, err := k.Admin.DescribeGroups(t.Context(), s.Topic)
					if g := groups[s.Topic]; err == nil && (g.State != "Stable" || len(g.Members) != len(members)) {
						err = fmt.Errorf("the group is %s with %d members", g.State, len(g.Members))
					}
					return err
				})
				time.Sleep(2 * time.Second)
			}
			awaitMembers()

			client, err := kgo.NewClient(kgo.SeedBrokers(brokers...), kgo.ProducerLinger(0), kgo.ConsumeTopics(s.Target), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
			must(t, err)
			t.Cleanup(client.Close)
			p := &punctuality{arrivals: map[string]int{}}
			asking, stopAsking := context.WithCancel(t.Context())
			defer stopAsking()
			var asker, follower sync.WaitGroup
			t.Cleanup(func() { asker.Wait(); follower.Wait() })
			asker.Go(func() { p.ask(asking, t, client, s) })
			follower.Go(func() { p.follow(t, client) })
			time.Sleep(8 * time.Second)
			p.phase(t, "warming up")
			time.Sleep(8 * time.Second)
			p.phase(t, "no fault")

			for range len(members) {
				members = append(members, s.start(t))
				awaitMembers()
				members[0].Signal(syscall.SIGTERM)
				must(t, members[0].Wait())
				members = members[1:]
			}
			awaitMembers()
			if repeats := p.phase(t, "a deploy"); repeats > 0 {
				t.Errorf("a deploy repeated %d records", repeats)
			}

			for range 2 {
				members[0].Kill()
				members = append(members[1:], s.start(t))
				time.Sleep(session)
				awaitMembers()
			}
			stopAsking()
			asker.Wait()
			kafkatest.Await(t, p.missing)
			repeats := p.phase(t, "two kills")
			for _, m := range members {
				m.Signal(syscall.SIGTERM)
				must(t, m.Wait())
			}
			if written := len(k.Read(s.Target)); transactional && (repeats > 0 || written != p.asked) {
				t.Errorf("%d requests gave %d records", p.asked, written)
			}
		})
	}
}
