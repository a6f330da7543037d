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

// withArena starts the Java driver and Kafka, as far as they are needed, and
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
		driver, jvm, err := buildDriver(ctx, dir)
		if err != nil {
			return err
		}
		if a.jvm, err = startProcess(driver); err != nil {
			return err
		}
		defer a.jvm.Kill()
		setting = append(setting, "Parallel Consumer "+parallelConsumerVersion+" on "+jvm)
	}

	brokers, broker := kafka.FromEnv(), "the cluster in "+kafka.BrokersEnv
	if len(brokers) == 0 {
		fmt.Fprintln(progress, "Starting Kafka")
		var own *kafka.Cluster
		if own, err = kafka.Start(ctx, kafka.Options{FullJIT: true}); err != nil {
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
	if a.jvm != nil {
		fmt.Fprintln(progress, "Warming up the JVM")
		if err := a.warmUp(ctx); err != nil {
			return err
		}
	}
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
