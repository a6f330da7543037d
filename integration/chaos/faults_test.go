//go:build integration

package chaos

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"syscall"
	"time"
)

// fault is one way to disturb a settled group of three.
type fault struct {
	name   string
	inject func(g *group, round int)
	// rounds is how often a full run injects it, and shortRounds a short one.
	rounds, shortRounds int
	load                load
	static              bool
	// anyProtocol runs each mode under only one protocol, where that matters little.
	anyProtocol bool
	// onlyTransactional leaves out the mode plain.
	onlyTransactional bool
	// Scenarios with the same stage have the cluster to themselves, all at once,
	// and go through the same broker failures.
	stage string
	// alone gives each scenario the cluster to itself, to time it.
	alone bool
	// prepare changes the group before it has members or records.
	prepare func(*group)
	// check judges what is particular to this fault.
	check func(*group, verdict)
}

var faults = []fault{
	{name: "kill", inject: kill, rounds: 10, shortRounds: 1, load: mixedLoad},
	{name: "freeze", inject: freeze, rounds: 4, shortRounds: 1, load: mixedLoad},
	{name: "cut-off", inject: cutNetwork, rounds: 4, shortRounds: 1, load: mixedLoad},
	{name: "long-drain", inject: longDrain, rounds: 2, shortRounds: 1, load: mixedLoad, check: keptPartitionsWork},
	{name: "fenced", inject: fence, rounds: 4, shortRounds: 1, load: mixedLoad, onlyTransactional: true, prepare: ownPrefixes},
	{name: "parked-crash", inject: whileParked(kill), rounds: 4, shortRounds: 2, load: mixedLoad, prepare: parking},
	{name: "parked-silence", inject: whileParked(cutNetwork), rounds: 2, load: mixedLoad, anyProtocol: true, prepare: parking},
	{name: "parked-deploy", inject: whileParked(deploy), rounds: 4, shortRounds: 2, load: mixedLoad, prepare: parking},
	{name: "tenant-crash", inject: besideDeadTenant(kill), rounds: 2, load: mixedLoad, anyProtocol: true, prepare: withTenants},
	{name: "tenant-deploy", inject: besideDeadTenant(deploy), rounds: 2, shortRounds: 2, load: mixedLoad, prepare: withTenants},
	{name: "tenant-burst", inject: besideBurst(killOrDeploy), rounds: 2, load: mixedLoad, anyProtocol: true, prepare: withTenants},
	{name: "rolling", inject: rollingRestart, rounds: 20, shortRounds: 3, load: mixedLoad},
	{name: "static", inject: rollingRestart, rounds: 20, shortRounds: 3, load: mixedLoad, static: true},
	{name: "routes", inject: killOrDeploy, rounds: 4, shortRounds: 2, load: mixedLoad, anyProtocol: true, prepare: routed},
	{name: "latest-only", inject: afterBurst(killOrDeploy), rounds: 4, shortRounds: 2, load: cleanLoad, anyProtocol: true, prepare: latestOnly, check: recordsWereReplaced},
	{name: "operator", inject: whileSkipping(killOrDeploy), rounds: 4, shortRounds: 2, load: hopelessLoad, anyProtocol: true, prepare: operated, check: lanesWereParked},
	{name: "hand-over", inject: leaveAndJoin, rounds: 10, load: quickLoad, alone: true, check: handOverIsQuick},
	// On one broker these three are the same.
	{name: "coordinator", inject: killBroker, rounds: 1, load: mixedLoad, stage: "coordinator", prepare: coordinatedBy(true)},
	{name: "leader", inject: killBroker, rounds: 1, load: mixedLoad, stage: "leader", prepare: coordinatedBy(false)},
	{name: "all-brokers", inject: restartBrokers, rounds: 1, shortRounds: 1, load: mixedLoad, stage: "all-brokers"},
	{name: "truncated", inject: truncate(false), rounds: 1, load: cleanLoad, anyProtocol: true, stage: "truncated", prepare: fragileInput, check: workWasTruncated},
	{name: "down-truncated", inject: truncate(true), rounds: 1, load: cleanLoad, anyProtocol: true, stage: "truncated", prepare: fragileInput, check: workWasTruncated},
}

// rollingRestart does not wait between the two steps, so that their rebalances
// run into each other. Every other time the new member comes first.
func rollingRestart(g *group, round int) {
	old := g.live[0]
	if round%2 == 1 && old.spec.InstanceID == "" {
		g.start("")
		g.stop(old)
	} else {
		g.stop(old)
		g.start(old.spec.InstanceID)
	}
	g.settle()
}

// deploy replaces every member.
func deploy(g *group, _ int) {
	for round := range members {
		rollingRestart(g, round)
	}
}

func killOrDeploy(g *group, round int) {
	if round%2 == 0 {
		kill(g, round)
	} else {
		deploy(g, round)
	}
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
