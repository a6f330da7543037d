package parallel_test

import (
	"context"
	"log/slog"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/kafka/output"
	"github.com/sluice/sluice/internal/records"
	"github.com/sluice/sluice/ordering"
	"github.com/sluice/sluice/parallel"
)

func leastConfig() parallel.Config {
	return parallel.Config{Group: group, Topics: []string{topic}, Handler: func(context.Context, *kgo.Record) error { return nil }}
}

func TestNewRefusesADurationThatLacksItsUnit(t *testing.T) {
	for _, field := range []string{"CommitInterval", "DrainTimeout", "MaxDelay", "RetryFor", "HandlerTimeout", "Delay"} {
		for _, value := range []time.Duration{1, 30, 5000, time.Millisecond - 1, time.Millisecond} {
			cfg := leastConfig()
			cfg.Logger = slog.New(slog.DiscardHandler)
			reflect.ValueOf(&cfg).Elem().FieldByName(field).SetInt(int64(value))
			_, err := parallel.New(cfg, kgo.SeedBrokers("unused.invalid:9092"))
			if refused := err != nil && strings.Contains(err.Error(), "Config."+field+" is "+value.String()); refused != (value < time.Millisecond) {
				t.Errorf("a %s of %v gives %v", field, value, err)
			}
		}
	}
}

func TestNewWarnsOfASettingThatItIgnores(t *testing.T) {
	key := func(*kgo.Record) []byte { return nil }
	for want, change := range map[string]func(*parallel.Config){
		"":                 func(c *parallel.Config) { c.KeyFunc = key },
		"Config.KeyFunc":   func(c *parallel.Config) { c.KeyFunc, c.Ordering = key, ordering.Unordered },
		"Config.BatchSize": func(c *parallel.Config) { c.BatchSize = 10 },
		"Config.MaxDelay":  func(c *parallel.Config) { c.MaxDelay, c.Delay = time.Hour, time.Minute },
		"Config.Routes[0].KeyFunc": func(c *parallel.Config) {
			*c = parallel.Config{Group: group, Routes: []parallel.Route{{Topics: c.Topics, Handler: c.Handler, KeyFunc: key, Ordering: ordering.Partition}}}
		},
	} {
		var logs strings.Builder
		cfg := leastConfig()
		change(&cfg)
		cfg.Logger = slog.New(slog.NewTextHandler(&logs, nil))
		if _, err := parallel.New(cfg, kgo.SeedBrokers("unused.invalid:9092")); err != nil || !strings.Contains(logs.String(), want) || (want == "") != (logs.Len() == 0) {
			t.Errorf("want a warning of %q, got %q and %v", want, logs.String(), err)
		}
	}
}

func TestNewWantsOneWayToNameTenants(t *testing.T) {
	both, blank := leastConfig(), leastConfig()
	both.TenantHeader, both.TenantFunc, blank.TenantHeader = "tenant", func(*kgo.Record) string { return "" }, " "
	for want, cfg := range map[string]parallel.Config{"both set": both, "the name of a header": blank} {
		if _, err := parallel.New(cfg, kgo.SeedBrokers("unused.invalid:9092")); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestTheExportedNamesAreThoseInUse(t *testing.T) {
	for _, pair := range [][2]string{
		{parallel.RecordRunning, engine.Running.String()}, {parallel.RecordFailed, engine.Failed.String()},
		{parallel.RecordAwaitsLane, engine.WaitLane.String()}, {parallel.RecordAwaitsBackoff, engine.WaitBackoff.String()},
		{parallel.RecordAwaitsDelay, engine.WaitDelay.String()}, {parallel.RecordAwaitsToken, engine.WaitToken.String()},
		{parallel.RecordAwaitsLimit, engine.WaitLimit.String()}, {parallel.RecordAwaitsWindow, engine.WaitWindow.String()},
		{parallel.RecordAwaitsWorker, engine.WaitWorker.String()}, {parallel.RecordAwaitsOutput, engine.WaitOutput.String()},
		{parallel.PausedByUser, engine.PausedByUser.String()}, {parallel.PausedByMetadata, engine.PausedByMetadata.String()},
		{parallel.PausedByBackpressure, engine.PausedByBackpressure.String()}, {parallel.RecordAwaitsTenant, engine.WaitTenant.String()},
		{parallel.HeaderTopic, records.HeaderTopic}, {parallel.HeaderPartition, records.HeaderPartition},
		{parallel.HeaderOffset, records.HeaderOffset}, {parallel.HeaderTimestamp, records.HeaderTimestamp},
		{parallel.HeaderGroup, output.HeaderGroup}, {parallel.HeaderAttempts, output.HeaderAttempts}, {parallel.HeaderError, output.HeaderError},
		{parallel.HeaderOriginTopic, records.HeaderOriginTopic}, {parallel.HeaderOriginPartition, records.HeaderOriginPartition},
		{parallel.HeaderOriginOffset, records.HeaderOriginOffset}, {parallel.HeaderOriginTimestamp, records.HeaderOriginTimestamp},
	} {
		if pair[0] != pair[1] {
			t.Errorf("%q is exported for %q", pair[0], pair[1])
		}
	}
}
