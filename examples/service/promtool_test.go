//go:build integration

package main

import (
	"os/exec"
	"strings"
	"testing"
)

func promtool(t *testing.T, input string, args ...string) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "promtool", args...)
	if cmd.Err != nil {
		t.Fatalf("%v (on Debian or Ubuntu, `apt-get install prometheus`)", cmd.Err)
	}
	cmd.Stdin = strings.NewReader(input)
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Errorf("promtool %q: %v\n%s", args, err, out)
	}
}

func TestRulesFireOnlyWhenTheyShould(t *testing.T) {
	promtool(t, "", "check", "rules", "--lint-fatal", "alerts.yml")
	promtool(t, "", "test", "rules", "testdata/alerts_test.yml")
}

func TestLiveMetricsPassPromtool(t *testing.T) { promtool(t, liveMetrics(t), "check", "metrics") }
