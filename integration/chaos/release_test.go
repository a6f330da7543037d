//go:build integration

package chaos

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/integration/internal/kafka/kafkatest"
)

// The last commits that know only version 1 of the metadata, and only up to version 2.
const firstRelease, secondRelease = "4f90a6b", "2047a84"

// memberFiles are all that a member needs. They must build against both.
var memberFiles = []string{"member_test.go", "worker_test.go", "link_test.go"}

// noFeatures stands in for features_test.go and scheduler_test.go, which they cannot build.
const noFeatures = `package chaos

import (
	"context"
	"errors"

	"github.com/sluice/sluice/parallel"
)

const schedulerEnv = "` + schedulerEnv + `"

func runScheduler(string) error { return errors.ErrUnsupported }

func (w *worker) withFeatures(cfg parallel.Config) parallel.Config { return cfg }
func (w *worker) operate(context.Context, *parallel.Consumer)      {}
`

// buildOldMember returns today's member, built against an old commit.
func buildOldMember(t *testing.T, oldRelease string) string {
	tree := t.TempDir()
	run := func(dir, name string, args ...string) {
		cmd := exec.CommandContext(t.Context(), name, args...)
		cmd.Dir = dir
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("building commit %s, which needs a clone with its history: %s: %v\n%s", oldRelease, cmd, err, out)
		}
	}
	archive, binary, dir := filepath.Join(tree, "old.tar"), filepath.Join(tree, "member"), filepath.Join(tree, "integration", "chaos")
	run("../..", "git", "archive", "--output", archive, oldRelease)
	run(tree, "tar", "-xf", archive)
	for _, name := range memberFiles {
		source, err := os.ReadFile(name)
		must(t, err)
		must(t, os.WriteFile(filepath.Join(dir, name), source, 0o600))
	}
	must(t, os.WriteFile(filepath.Join(dir, "features_test.go"), []byte(noFeatures), 0o600))
	run(dir, "go", append([]string{"test", "-c", "-vet=off", "-tags", "integration", "-o", binary, "features_test.go"}, memberFiles...)...)
	return binary
}

func TestUpgradeAndRollback(t *testing.T) {
	if !*releases {
		t.Skip("it needs the flag -releases, which make compat gives")
	}
	first, second := buildOldMember(t, firstRelease), buildOldMember(t, secondRelease)
	cluster := startCluster(t)
	for i, f := range []fault{
		{name: "upgrade", inject: upgrade, prepare: func(g *group) { parking(g); g.Binary = first }},
		{name: "rollback", inject: rollBack(first, parkKey), prepare: parking},
		{name: "parked-upgrade", inject: upgradeParked, prepare: func(g *group) { parking(g); g.Binary = second }},
		{name: "tenant-upgrade", inject: upgradeToTenants, prepare: func(g *group) { g.TenantHeader, g.Binary = tenantHeader, second }},
		{name: "tenant-rollback", inject: rollBack(second, parkTenant), prepare: withTenants},
	} {
		f.rounds, f.load = 1, mixedLoad
		for j, transactional := range []bool{false, true} {
			s := scenario{fault: f, protocol: kafkatest.Protocols[(i+j)%len(kafkatest.Protocols)], transactional: transactional}
			t.Run(s.String(), func(t *testing.T) {
				t.Parallel()
				s.run(t, cluster)
			})
		}
	}
}

// replaceAll is a rolling deploy of another build.
func (g *group) replaceAll(binary string) {
	g.Binary = binary
	deploy(g, 0)
}

// upgrade passes completed sets between old and new members, and wants nothing
// repeated. Then the key that was stuck all along is parked.
func upgrade(g *group, _ int) {
	g.breakKey(5)
	g.catchUp()
	g.replaceAll("")
	parkKey(g)
}

// upgradeParked passes parked lanes between old and new members, and wants nothing repeated.
func upgradeParked(g *group, _ int) {
	parkKey(g)
	g.replaceAll("")
	g.awaitParked()
}

// upgradeToTenants is upgrade for members that gain a TenantHeader, with a tenant dead all along.
// Their buffers are large, since that setting may come only while nothing is parked.
func upgradeToTenants(g *group, _ int) {
	g.breakTenant(4)
	g.catchUp()
	g.replaceAll("")
	g.catchUp()
}

func parkKey(g *group) {
	g.breakKey(stuckBacklog)
	g.awaitParked()
	g.catchUp()
}

func parkTenant(g *group) {
	g.breakTenant(stuckBacklog)
	g.awaitTenantParked(partitions)
	g.catchUp()
}

// rollBack goes back with lanes or tenants parked. Without transactions the old members
// repeat what is finished above the commit. With them they refuse to run, until
// new members have let those catch up.
func rollBack(old string, park func(*group)) func(*group, int) {
	return func(g *group, _ int) {
		if park(g); !g.Transactional {
			g.mayRepeat = true
			g.replaceAll(old)
			return
		}
		g.stop(slices.Clone(g.live)...)
		g.Binary = old
		g.start("")
		refuser := g.live[0]
		g.beginOutage(refuser)
		g.drop(refuser)
		g.await(func() error {
			if !refuser.exited() {
				return fmt.Errorf("%s runs on", refuser.name)
			}
			return nil
		})
		if failure := refuser.find(time.Time{}, failed); len(failure) == 0 || !strings.Contains(failure[0].Error, "version") {
			g.t.Error(refuser.obituary())
		}

		g.Binary = ""
		for range members {
			g.start("")
		}
		g.mendKey()
		g.recover()
		g.replaceAll(old)
	}
}
