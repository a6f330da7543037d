//go:build integration

package chaos

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice/integration/internal/kafka"
	"github.com/sluice/sluice/integration/internal/kafka/kafkatest"
	"github.com/sluice/sluice/internal/testtools/history"
)

var (
	full       = flag.Bool("full", false, "run every round of every fault under every protocol, on three brokers")
	releases   = flag.Bool("releases", false, "test an upgrade from an old commit, and a rollback to it")
	sideBySide = flag.Int("side-by-side", 6, "how many scenarios share the cluster at a time")
)

var modes = map[bool]string{false: "plain", true: "txn"}

// scenario is one fault, on a group of its own.
type scenario struct {
	fault
	protocol      kafkatest.Protocol
	transactional bool
	company       *company
}

func (s scenario) String() string {
	return fmt.Sprintf("%s/%s/%s", s.name, s.protocol, modes[s.transactional])
}

// scenarios lists the full run, or else a short one, in which the faults take
// turns at the protocols.
func scenarios() (all []scenario) {
	for i, f := range faults {
		for j, transactional := range []bool{false, true} {
			protocols := kafkatest.Protocols
			if !*full {
				f.rounds = f.shortRounds
			}
			if !*full || f.anyProtocol {
				protocols = protocols[(i+j)%len(protocols):][:1]
			}
			for _, protocol := range protocols {
				all = append(all, scenario{fault: f, protocol: protocol, transactional: transactional})
			}
		}
	}
	return slices.DeleteFunc(all, func(s scenario) bool { return s.rounds == 0 || s.onlyTransactional && !s.transactional })
}

func startCluster(t *testing.T) *kafka.Cluster {
	opts := kafka.Options{Config: map[string]string{
		"group.consumer.session.timeout.ms":                           fmt.Sprint(session.Milliseconds()),
		"transaction.abort.timed.out.transaction.cleanup.interval.ms": "1000",
		"auto.leader.rebalance.enable":                                "false",
	}}
	if *full {
		opts.Brokers = 3
	}
	return kafkatest.Start(t, opts)
}

func TestFaults(t *testing.T) {
	if *sideBySide < 1 {
		t.Fatalf("-side-by-side is %d, want 1 or more", *sideBySide)
	}
	cluster := startCluster(t)

	all := scenarios()
	rows := make([][]string, len(all))
	run := func(i int) error {
		s := all[i]
		if s.company != nil {
			defer s.company.leave()
		}
		t.Run(s.String(), func(t *testing.T) {
			measured := slices.Repeat([]string{"?"}, len(verdict{}.cells(0)))
			defer func() {
				result := map[bool]string{false: "ok", true: "FAILED"}[t.Failed()]
				rows[i] = slices.Concat([]string{s.name, string(s.protocol), modes[s.transactional], fmt.Sprint(s.rounds)}, measured, []string{result})
			}()
			measured = s.run(t, cluster)
		})
		return nil
	}

	// Not t.Parallel, whose limit is the number of cores: scenarios mostly wait.
	var running errgroup.Group
	running.SetLimit(*sideBySide)
	var planted bool
	running.Go(func() error {
		t.Run("planted", func(t *testing.T) {
			planted = true
			judgeCatchesPlantedFaults(t, cluster)
		})
		return nil
	})
	for i := 0; i < len(all); {
		if all[i].stage == "" && !all[i].alone {
			next := i
			running.Go(func() error { return run(next) })
			i++
			continue
		}
		end := i + 1
		for end < len(all) && !all[i].alone && all[end].stage == all[i].stage {
			end++
		}
		must(t, running.Wait())
		var onStage errgroup.Group
		for company := newCompany(end - i); i < end; i++ {
			next := i
			all[next].company = company
			onStage.Go(func() error { return run(next) })
		}
		must(t, onStage.Wait())
	}
	must(t, running.Wait())

	if rows = slices.DeleteFunc(rows, func(row []string) bool { return row == nil }); len(rows) > 0 {
		must(t, printTable(os.Stdout, rows))
	} else if !planted {
		t.Error("the filter matches no scenario; their names are fault/protocol/mode, such as kill/eager/txn")
	}
}

// run returns what it measured, as cells of the table.
func (s scenario) run(t *testing.T, cluster *kafka.Cluster) []string {
	g := newGroup(t, cluster, s)
	for i := range members {
		instanceID := ""
		if s.static {
			instanceID = fmt.Sprint("instance-", i)
		}
		g.start(instanceID)
	}
	g.recover()
	g.client.AwaitProtocol(g.Group, s.protocol)

	from := time.Now()
	for round := range s.rounds {
		s.inject(g, round)
	}
	if g.broken {
		g.mendKey()
	}
	g.recover()
	to := time.Now()
	g.finish()

	v := g.judge(from, to)
	if err := v.calls.Err(); err != nil {
		t.Errorf("handler calls: %v", err)
	}
	if err := v.output.Err(); err != nil {
		t.Errorf("output: %v", err)
	}
	membershipIsKept(g)
	if s.check != nil {
		s.check(g, v)
	}
	return v.cells(g.fenced)
}

// judgeCatchesPlantedFaults has a member's handler lose, repeat and swap records,
// and wants just those reported, from its calls and from its output.
func judgeCatchesPlantedFaults(t *testing.T, cluster *kafka.Cluster) {
	g := newGroup(t, cluster, scenario{fault: fault{load: mixedLoad}, protocol: kafkatest.Cooperative, transactional: true})
	g.start("")
	g.settle()
	type finding struct {
		kind   history.Kind
		offset int64
	}
	var want []finding
	for _, plant := range []struct {
		value string
		kind  history.Kind
	}{{plantedLoss, history.Loss}, {plantedRepeat, history.Repeat}, {plantedReorder, history.Order}, {plantedReorder, history.Order}} {
		r := &kgo.Record{Topic: g.Input, Key: []byte(plant.value), Value: []byte(plant.value)}
		g.client.Produce(r)
		want = append(want, finding{plant.kind, r.Offset})
	}
	g.finish()

	v := g.judge(time.Time{}, time.Now())
	for name, report := range map[string]history.Report{"calls": v.calls, "output": v.output} {
		var got []finding
		for _, violation := range report.Violations {
			got = append(got, finding{violation.Kind, violation.Record.Offset})
		}
		// The deferred record may be committed before it runs, which is a loss too.
		got = slices.DeleteFunc(got, func(f finding) bool { return f == finding{history.Loss, want[2].offset} })
		if slices.SortFunc(got, func(a, b finding) int { return int(a.offset - b.offset) }); !slices.Equal(got, want) {
			t.Errorf("in the %s the judge found %v, want %v", name, got, want)
		}
	}
}
