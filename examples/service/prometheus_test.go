//go:build integration

package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/sluice/sluice/examples/internal/cli"
	"github.com/sluice/sluice/examples/internal/exampletest"
)

func tool(t *testing.T, name string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		t.Fatalf("%v (on Debian or Ubuntu, `apt-get install prometheus`)", err)
	}
	return path
}

func promtool(t *testing.T, input string, args ...string) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), tool(t, "promtool"), args...)
	cmd.Stdin = strings.NewReader(input)
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Errorf("promtool %q: %v\n%s", args, err, out)
	}
}

func TestRulesFireOnlyWhenTheyShould(t *testing.T) {
	promtool(t, "", "check", "rules", "--lint-fatal", "alerts.yml")
	promtool(t, "", "test", "rules", "testdata/alerts_test.yml")
}

// program runs the file at path, with no environment.
func program(path string) cli.Program {
	return func(ctx context.Context, p cli.Process) error {
		cmd := exec.CommandContext(ctx, path, p.Args...)
		cmd.Env, cmd.Stdout, cmd.Stderr = []string{}, p.Stdout, p.Stderr
		return cmd.Run()
	}
}

func fetch(t *testing.T, address string) []byte {
	t.Helper()
	resp, err := http.Get(address)
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	body := exampletest.Must(io.ReadAll(resp.Body))
	if resp.StatusCode != http.StatusOK {
		t.Fatalf("%s gave %d %s", address, resp.StatusCode, body)
	}
	return body
}

// TestWhatIsDeployedBesideTheService has nothing go wrong, since that is when a
// series is most likely to be missing.
func TestWhatIsDeployedBesideTheService(t *testing.T) {
	dir := t.TempDir()
	if out, err := exec.CommandContext(t.Context(), "go", "build", "-o", dir, "../../cmd/sluice").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	service := exampletest.Start(t, run, nil, anyPort, "-scene=well")
	member, brokers := service.Await(`url=http://(127\.0\.0\.1:\d+)\n`)[1], service.Await(`brokers=(127\.0\.0\.1:\d+) `)[1]
	exampletest.Eventually(t, "the member to join", func() bool { status, _ := get(t, service, "/readyz"); return status == http.StatusOK })
	watcher := exampletest.Start(t, program(filepath.Join(dir, "sluice")), nil,
		"serve", "--brokers", brokers, "--group=mailer", "--listen=127.0.0.1:0", "--interval=1s").Await(`http://(127\.0\.0\.1:\d+)\n`)[1]

	config := filepath.Join(dir, "prometheus.yml")
	if err := os.WriteFile(config, fmt.Appendf(nil, `{global: {scrape_interval: 1s, evaluation_interval: 1s}, scrape_configs: [
          {job_name: mailer, static_configs: [{targets: [%q]}]}, {job_name: sluice-serve, static_configs: [{targets: [%q]}]}]}`, member, watcher), 0o600); err != nil {
		t.Fatal(err)
	}
	server := exampletest.Start(t, program(tool(t, "prometheus")), nil,
		"--config.file", config, "--storage.tsdb.path", filepath.Join(dir, "data"), "--web.listen-address=127.0.0.1:0")
	server.Await("ready to receive")
	prometheus := server.Await(`Listening on" address=(127\.0\.0\.1:\d+)\s`)[1]

	checkQueries(t, prometheus, append(alertQueries(t), dashboardQueries(t)...))
	checkManifests(t, member, watcher)
	for _, target := range []string{member, watcher} {
		promtool(t, string(fetch(t, "http://"+target+"/metrics")), "check", "metrics")
	}
}

// query is PromQL, with the labels that its results must have.
type query struct {
	expr   string
	labels []string
}

func firstGroups(pattern, text string) (found []string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		found = append(found, match[1])
	}
	return found
}

// alertQueries has each comparison give 0 or 1, so that a rule has data though it does not fire.
func alertQueries(t *testing.T) (queries []query) {
	var file struct {
		Groups []struct {
			Rules []struct {
				Expr        string
				Annotations map[string]string
			}
		}
	}
	if err := yaml.Unmarshal(exampletest.Must(os.ReadFile("alerts.yml")), &file); err != nil || len(file.Groups[0].Rules) < 5 {
		t.Fatalf("read %+v: %v", file, err)
	}
	for _, rule := range file.Groups[0].Rules {
		for expr := range strings.SplitSeq(rule.Expr, " or ") {
			queries = append(queries, query{regexp.MustCompile(` [<>=]=? `).ReplaceAllString(expr, "${0}bool "), firstGroups(`\$labels\.(\w+)`, fmt.Sprint(rule.Annotations))})
		}
	}
	return queries
}

func dashboardQueries(t *testing.T) (queries []query) {
	var dashboard struct {
		Templating struct{ List []struct{ Query string } }
		Panels     []struct {
			Targets []struct{ Expr, LegendFormat string }
		}
	}
	if err := json.Unmarshal(exampletest.Must(os.ReadFile("dashboard.json")), &dashboard); err != nil || len(dashboard.Panels) < 5 {
		t.Fatalf("read %+v: %v", dashboard, err)
	}
	for _, variable := range dashboard.Templating.List {
		if match := regexp.MustCompile(`^label_values\((.*), (\w+)\)$`).FindStringSubmatch(variable.Query); match != nil {
			queries = append(queries, query{match[1], match[2:]})
		}
	}
	variables := strings.NewReplacer("$group", "mailer", "$__rate_interval", "1m")
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			queries = append(queries, query{variables.Replace(target.Expr), firstGroups(`{{(\w+)}}`, target.LegendFormat)})
		}
	}
	return queries
}

func checkQueries(t *testing.T, prometheus string, queries []query) {
	deadline := time.Now().Add(45 * time.Second) // for the first scrapes
	for _, q := range queries {
		var answer struct {
			Data struct {
				Result []struct{ Metric map[string]string }
			}
		}
		for ; ; time.Sleep(200 * time.Millisecond) {
			if err := json.Unmarshal(fetch(t, "http://"+prometheus+"/api/v1/query?query="+url.QueryEscape(q.expr)), &answer); err != nil {
				t.Fatal(err)
			}
			if len(answer.Data.Result) > 0 || time.Now().After(deadline) {
				break
			}
		}
		if len(answer.Data.Result) == 0 {
			t.Errorf("no data for %s", q.expr)
			continue
		}
		for _, label := range q.labels {
			if answer.Data.Result[0].Metric[label] == "" {
				t.Errorf("no label %s in the result of %s", label, q.expr)
			}
		}
	}
}

type probeSpec struct {
	HTTPGet struct{ Path string } `yaml:"httpGet"`
}

type manifest struct {
	Metadata struct{ Name string }
	Spec     struct {
		Triggers []struct{ Metadata map[string]string }
		Template struct {
			Spec struct {
				Containers []struct {
					Env       []struct{ Name, Value string }
					Readiness *probeSpec `yaml:"readinessProbe"`
					Liveness  *probeSpec `yaml:"livenessProbe"`
				}
			}
		}
	}
}

// checkManifests asks the running programs what Kubernetes and KEDA would.
func checkManifests(t *testing.T, member, watcher string) {
	checked := 0
	for documents := yaml.NewDecoder(strings.NewReader(string(exampletest.Must(os.ReadFile("kubernetes.yml"))))); ; {
		var m manifest
		if err := documents.Decode(&m); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			t.Fatal(err)
		}
		for _, trigger := range m.Spec.Triggers {
			var fields map[string]json.RawMessage
			var value float64
			body := fetch(t, "http://"+watcher+exampletest.Must(url.Parse(trigger.Metadata["url"])).Path)
			if checked++; json.Unmarshal(body, &fields) != nil || json.Unmarshal(fields[trigger.Metadata["valueLocation"]], &value) != nil {
				t.Errorf("no number for %v in %s", trigger.Metadata, body)
			}
		}
		for _, container := range m.Spec.Template.Spec.Containers {
			target := watcher
			if m.Metadata.Name == "mailer" {
				env := map[string]string{}
				for _, variable := range container.Env {
					env[variable.Name] = variable.Value
				}
				if s, err := readSettings(process(env)); err != nil || s.listen != ":9464" || s.consumer.DeadLetterTopic == "" {
					t.Errorf("the service reads its environment as %+v: %v", s, err)
				}
				target = member
			}
			for _, probe := range []*probeSpec{container.Readiness, container.Liveness} {
				if probe != nil {
					fetch(t, "http://"+target+probe.HTTPGet.Path)
					checked++
				}
			}
		}
	}
	if checked != 5 {
		t.Errorf("found %d triggers and probes, want 5", checked)
	}
}
