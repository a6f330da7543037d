//go:build integration

package chaos

import (
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/integration/internal/kafka"
	"github.com/sluice/sluice/integration/internal/kafka/kafkatest"
	"github.com/sluice/sluice/internal/testtools/history"
)

const members = 3

// group is a consumer group under load, with topics of its own.
type group struct {
	spec
	t         *testing.T
	cluster   *kafka.Cluster
	client    *kafkatest.Client
	company   *company // nil unless its fault has a stage
	dir       string
	stopFeeds []func()

	all     []*process
	live    []*process // those that should have partitions, oldest first
	outages []history.Outage
	fenced  int // members that exited so, and were replaced

	ownPrefixes bool // each member has its own TransactionalIDPrefix
	broken      bool // stuckKey fails, so the commit cannot catch up
	mayRepeat   bool // members are rolled back, and discard the completed sets
	truncated   bool // the input has lost records
}

func newGroup(t *testing.T, cluster *kafka.Cluster, s scenario) *group {
	client := kafkatest.Connect(t, cluster.Addrs())
	g := &group{t: t, cluster: cluster, client: client, company: s.company, dir: t.ArtifactDir(), spec: spec{
		Brokers: cluster.Addrs(), Protocol: s.protocol, Transactional: s.transactional, BrokenFile: filepath.Join(t.TempDir(), "broken"),
		Group: kafkatest.Name(), Input: client.NewTopic(partitions, nil), Output: client.NewTopic(3, nil),
	}}
	if s.prepare != nil {
		s.prepare(g)
	}
	for i, topic := range g.inputs() {
		random := rand.New(rand.NewPCG(1, uint64(2+i)))
		g.stopFeeds = append(g.stopFeeds, client.Feed(topic, partitions/int32(len(g.inputs())), func() (key, value string) { return s.load(random) }))
	}
	return g
}

// start adds a member, which is static if it has an instance id.
func (g *group) start(instanceID string) {
	s, name := g.spec, fmt.Sprint("member-", len(g.all))
	s.InstanceID = instanceID
	if g.Transactional {
		s.TransactionalIDPrefix = g.Group
	}
	if g.ownPrefixes {
		s.TransactionalIDPrefix += "." + name + "."
	}
	p := startProcess(g.t, name, g.dir, s)
	g.all, g.live = append(g.all, p), append(g.live, p)
}

// drop stops counting on p.
func (g *group) drop(p *process) {
	g.live = slices.DeleteFunc(g.live, func(other *process) bool { return other == p })
}

// stop sends SIGTERM, and wants a clean exit.
func (g *group) stop(members ...*process) {
	g.t.Helper()
	for _, p := range members {
		g.drop(p)
		p.Signal(syscall.SIGTERM)
	}
	for _, p := range members {
		select {
		case <-p.Done():
		case <-time.After(kafkatest.Patience):
			p.Signal(syscall.SIGQUIT) // for its goroutines' stacks
		}
		if p.Wait() != nil {
			g.t.Error(p.obituary())
		}
	}
}

func (g *group) tell(p *process, c command) {
	g.t.Helper()
	_, err := fmt.Fprintln(p.commands, c)
	must(g.t, err)
}

// hold gives p a command to hold calls, and waits until it does.
func (g *group) hold(p *process, c command) {
	g.t.Helper()
	since := time.Now()
	g.tell(p, c)
	g.await(func() error {
		if len(p.find(since, holding)) == 0 {
			return fmt.Errorf("%s holds no calls", p.name)
		}
		return nil
	})
}

// await waits for check, and watches over the live members meanwhile.
func (g *group) await(check func() error) {
	g.t.Helper()
	kafkatest.Await(g.t, func() error {
		for _, p := range slices.Clone(g.live) {
			if p.exited() {
				g.replaceFenced(p)
			}
		}
		return check()
	})
}

// replaceFenced does what a supervisor would. A member may exit by itself only
// when an outage has cost it its transactional producer.
func (g *group) replaceFenced(p *process) {
	g.t.Helper()
	failure := p.find(time.Time{}, failed)
	inOutage := slices.ContainsFunc(g.outages, func(o history.Outage) bool { return o.Member == p.name && o.To.IsZero() })
	if !g.Transactional || !inOutage || len(failure) == 0 || !strings.Contains(failure[0].Error, "producer is fenced") {
		g.t.Fatal(p.obituary())
	}
	g.fenced++
	g.drop(p)
	g.start(p.spec.InstanceID)
}

// settle waits until the live members have even shares, and work on all of them.
func (g *group) settle() {
	g.t.Helper()
	g.await(func() error {
		var all []int32
		for _, p := range g.live {
			share := p.working()
			if len(share) != partitions/len(g.live) {
				return fmt.Errorf("%s, one of %d members, works on partitions %v", p.name, len(g.live), share)
			}
			all = append(all, share...)
		}
		if slices.Sort(all); len(slices.Compact(all)) != partitions {
			return fmt.Errorf("the members work only on partitions %v", all)
		}
		return nil
	})
}

// catchUp waits until the group has committed a new record of each partition,
// or while a key is stuck has finished one. The log ends would not do: after a
// broker's outage the load lags too.
func (g *group) catchUp() {
	g.t.Helper()
	since := time.Now()
	latest := g.write(1, hotKey)
	if g.broken {
		g.awaitFinished(since, latest)
		return
	}
	g.awaitCommitted(latest)
}

// awaitCommitted waits until the commits have passed these records, one to a partition.
func (g *group) awaitCommitted(records []*kgo.Record) {
	g.t.Helper()
	for _, topic := range g.inputs() {
		ends := map[int32]int64{}
		for _, r := range records {
			if r.Topic == topic {
				ends[r.Partition] = r.Offset + 1
			}
		}
		g.await(func() error { return g.client.Behind(g.Group, topic, ends) })
	}
}

// beginOutage excuses these members from handing over cleanly.
func (g *group) beginOutage(members ...*process) {
	for _, p := range members {
		g.outages = append(g.outages, history.Outage{Member: p.name, From: time.Now()})
	}
}

// recover waits until the group is whole and at work, and ends the outages of
// the members that lived through them.
func (g *group) recover() {
	g.t.Helper()
	g.settle()
	g.catchUp()
	g.settle()
	for i, o := range g.outages {
		if o.To.IsZero() && slices.ContainsFunc(g.live, func(p *process) bool { return p.name == o.Member }) {
			g.outages[i].To = time.Now()
		}
	}
}

// finish ends the load, and stops the members once they have done it all.
func (g *group) finish() {
	g.t.Helper()
	for _, stop := range g.stopFeeds {
		stop()
	}
	g.catchUp()
	g.stop(slices.Clone(g.live)...)
}
