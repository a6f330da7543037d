//go:build integration

package chaos

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
)

// fault is one way to disturb a settled group of three.
type fault struct {
	name   string
	inject func(g *group, round int)
	// rounds is how often a full run injects it, and shortRounds a short one.
	rounds, shortRounds int
	load                load
	static              bool
	// alone gives it the cluster to itself, to kill brokers or to time them.
	alone bool
	// check judges what is particular to this fault.
	check func(*group, verdict)
}

var faults = []fault{
	{name: "kill", inject: kill, rounds: 10, shortRounds: 1, load: mixedLoad},
	{name: "freeze", inject: freeze, rounds: 4, shortRounds: 1, load: mixedLoad},
	{name: "cut-off", inject: cutNetwork, rounds: 4, shortRounds: 1, load: mixedLoad},
	{name: "long-drain", inject: longDrain, rounds: 2, shortRounds: 1, load: mixedLoad, check: keptPartitionsWork},
	{name: "rolling", inject: rollingRestart, rounds: 20, shortRounds: 3, load: mixedLoad},
	{name: "static", inject: rollingRestart, rounds: 20, shortRounds: 3, load: mixedLoad, static: true},
	{name: "hand-over", inject: leaveAndJoin, rounds: 10, load: quickLoad, alone: true, check: handOverIsQuick},
	// On one broker these three are the same.
	{name: "coordinator", inject: killCoordinator, rounds: 1, load: mixedLoad, alone: true},
	{name: "leader", inject: killLeader, rounds: 1, load: mixedLoad, alone: true},
	{name: "all-brokers", inject: restartBrokers, rounds: 1, shortRounds: 1, load: mixedLoad, alone: true},
}

// rollingRestart does not wait between the two steps, so that their rebalances
// run into each other. Every other time the new member comes first.
func rollingRestart(g *group, round int) {
	old := g.live[0]
	if round%2 == 1 && old.instanceID == "" {
		g.start("")
		g.stop(old)
	} else {
		g.stop(old)
		g.start(old.instanceID)
	}
	g.settle()
}

func leaveAndJoin(g *group, _ int) {
	g.stop(g.live[0])
	g.settle()
	g.start("")
	g.settle()
}

// longDrain makes one member's stop outlast the session, and then another's revoke.
func longDrain(g *group, _ int) {
	drain := func(p *process, cause func()) {
		g.hold(p, holdDrain)
		since := time.Now()
		cause()
		g.settle()
		g.await(func() error {
			if !slices.ContainsFunc(p.find(since, released), func(e event) bool { return e.Took > session }) {
				return fmt.Errorf("no drain of %s outlasted the session", p.name)
			}
			return nil
		})
	}
	drain(g.live[0], func() { g.stop(g.live[0]) })
	drain(g.live[0], func() { g.start("") })
}

func kill(g *group, _ int) {
	time.Sleep(rand.N(time.Second)) // to any point between two commits
	victim := g.live[0]
	g.beginOutage(victim)
	g.drop(victim)
	victim.Kill()
	g.start("")
	g.settle()
}

func freeze(g *group, round int) {
	isolate(g, round, func(p *process) { p.Signal(syscall.SIGSTOP) }, func(p *process) { p.Signal(syscall.SIGCONT) })
}

func cutNetwork(g *group, round int) {
	isolate(g, round, func(p *process) { g.tell(p, cutOff) }, func(p *process) { g.tell(p, reconnect) })
}

// isolate takes a member with queued records away, until the others have
// committed past those. Every other time that outlasts its open transaction too.
func isolate(g *group, round int, begin, end func(*process)) {
	victim := g.live[0]
	g.hold(victim, holdWorkers)
	g.beginOutage(victim)
	g.drop(victim)
	began, lasts := time.Now(), overSession+time.Second
	if g.Transactional && round%2 == 1 {
		lasts = transactionTimeout + 3*time.Second
	}
	begin(victim)
	g.settle()
	g.catchUp()
	time.Sleep(time.Until(began.Add(lasts)))
	end(victim)

	g.live = append(g.live, victim)
	g.await(func() error {
		if slices.Contains(g.live, victim) && len(victim.find(began, assigned)) == 0 {
			return fmt.Errorf("%s has not rejoined", victim.name)
		}
		return nil
	})
	g.recover()
	if next := victim.find(began, started, assigned); len(next) > 0 && next[0].Kind == started {
		g.t.Errorf("%s started %d@%d before it had rejoined, %s into its outage",
			victim.name, next[0].Partition, next[0].Offset, next[0].At.Sub(began))
	}
}

func killCoordinator(g *group, _ int) { killBroker(g, coordinator(g)) }

// killLeader kills a broker that leads input partitions and is not the coordinator.
func killLeader(g *group, _ int) {
	topics, err := g.client.Admin.ListTopics(g.t.Context(), g.Input)
	must(g.t, err)
	spared, all := coordinator(g), topics[g.Input].Partitions.Sorted()
	i := slices.IndexFunc(all, func(p kadm.PartitionDetail) bool { return p.Leader != spared })
	if i < 0 {
		g.t.Fatalf("broker %d leads every partition", spared)
	}
	killBroker(g, all[i].Leader)
}

func coordinator(g *group) int32 {
	found := g.client.Admin.FindGroupCoordinators(g.t.Context(), g.Group)
	must(g.t, found.Error())
	return found[g.Group].NodeID
}

// killBroker wants the work to resume while the broker is still down.
func killBroker(g *group, node int32) {
	g.beginOutage(g.live...)
	g.cluster.Kill(node)
	g.settle()
	g.catchUp()
	restore(g, node)
}

func restartBrokers(g *group, _ int) {
	g.beginOutage(g.live...)
	restore(g, []int32{0, 1, 2}[:len(g.Brokers)]...)
}

// restore restarts brokers, and gives them back the partitions that they led.
func restore(g *group, nodes ...int32) {
	ctx := g.t.Context()
	must(g.t, g.cluster.Restart(ctx, nodes...))
	g.await(func() error {
		if _, err := g.client.Admin.ElectLeaders(ctx, kadm.ElectPreferredReplica, nil); err != nil {
			return err
		}
		topics, err := g.client.Admin.ListTopicsWithInternal(ctx)
		topics.EachPartition(func(p kadm.PartitionDetail) {
			if len(p.ISR) < len(g.Brokers) || p.Leader != p.Replicas[0] {
				err = fmt.Errorf("%s/%d has the leader %d, and %v of %v in sync", p.Topic, p.Partition, p.Leader, p.ISR, p.Replicas)
			}
		})
		return err
	})
	g.recover()
}
