package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"slices"
	"strings"

	"github.com/sluice/sluice/integration/internal/kafka"
	"github.com/sluice/sluice/integration/internal/workload"
)

// shareSettings let one broker serve share groups, with the most locks that Kafka
// allows, and let a member join one quickly.
var shareSettings = map[string]string{
	"share.coordinator.state.topic.replication.factor": "1",
	"share.coordinator.state.topic.min.isr":            "1",
	"share.coordinator.state.topic.num.partitions":     "3",
	"group.share.partition.max.record.locks":           "10000",
	"group.share.max.partition.max.record.locks":       "10000",
	"group.share.heartbeat.interval.ms":                "500",
	"group.share.min.heartbeat.interval.ms":            "500",
}

// withArena builds the Java driver and starts Kafka, as far as they are needed, and
// removes both again after use.
func withArena(ctx context.Context, o options, progress io.Writer, use func(*arena) error) (err error) {
	a := &arena{options: o, progress: progress}
	setting := []string{machine(), runtime.Version()}
	if o.shrink > 1 {
		setting = append(setting, fmt.Sprintf("workloads shrunk %d times", o.shrink))
	}

	if slices.ContainsFunc(o.entrants, entrant.isJava) {
		fmt.Fprintln(progress, "Building the Java driver")
		dir, err := os.MkdirTemp("", "sluice-compare-")
		if err != nil {
			return err
		}
		defer os.RemoveAll(dir)
		if a.driver, err = buildDriver(ctx, dir); err != nil {
			return err
		}
		defer a.stopJVM()
		setting = append(setting, "Parallel Consumer "+parallelConsumerVersion+" on "+a.driver.java)
	}

	brokers, broker := kafka.FromEnv(), "the cluster in "+kafka.BrokersEnv
	if len(brokers) == 0 {
		fmt.Fprintln(progress, "Starting Kafka")
		var own *kafka.Cluster
		if own, err = kafka.Start(ctx, kafka.Options{FullJIT: true, Config: shareSettings}); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, own.Stop()) }()
		brokers, broker = own.Addrs(), "one Apache Kafka "+kafka.DefaultVersion+" broker on the same machine"
	}
	a.setting = strings.Join(append(setting, broker), "; ")

	if a.cluster, err = workload.Connect(ctx, strings.Join(brokers, ",")); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, a.cluster.Close()) }()
	return use(a)
}

// machine describes the hardware. Only Linux gives the processor's name.
func machine() string {
	about := fmt.Sprintf("%s/%s, %d cores", runtime.GOOS, runtime.GOARCH, runtime.NumCPU())
	info, _ := os.ReadFile("/proc/cpuinfo")
	for line := range strings.Lines(string(info)) {
		if key, model, _ := strings.Cut(line, ":"); strings.TrimSpace(key) == "model name" {
			return about + " of " + strings.TrimSpace(model)
		}
	}
	return about
}
