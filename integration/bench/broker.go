package main

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/sluice/sluice/integration/internal/child"
	"github.com/sluice/sluice/integration/internal/workload"
)

// brokerEnv makes this program the broker. In a process of its own, the
// broker's CPU, heap and garbage stay out of the figures.
const brokerEnv = "SLUICE_BENCH_BROKER"

// serveIfBroker returns only if this process is not a broker. A broker prints
// its address and serves until its standard input ends. It answers each line of
// that with the CPU time that it has used.
func serveIfBroker() {
	if os.Getenv(brokerEnv) == "" {
		return
	}
	cluster, err := kfake.NewCluster(kfake.NumBrokers(1))
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench: starting kfake:", err)
		os.Exit(1)
	}
	fmt.Println(cluster.ListenAddrs()[0])
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		fmt.Println(int64(workload.CPU()))
	}
	os.Exit(0)
}

// broker is kfake in another process.
type broker struct {
	addr      string
	stop      func()
	questions io.Writer
	answers   io.Reader
}

// startBroker starts an empty broker on a loopback port.
func startBroker() (*broker, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	cmd := exec.Command(self)
	cmd.Env, cmd.Stderr = append(os.Environ(), brokerEnv+"=1"), os.Stderr
	stdin, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	process, err := child.Start(cmd)
	if err != nil {
		return nil, fmt.Errorf("starting the broker: %w", err)
	}
	b := &broker{stop: process.Kill, questions: stdin, answers: bufio.NewReader(stdout)}
	if _, err := fmt.Fscanln(b.answers, &b.addr); err != nil {
		b.stop()
		return nil, fmt.Errorf("reading the broker's address: %w", err)
	}
	return b, nil
}

// cpu is the CPU time that the broker has used.
func (b *broker) cpu() (used time.Duration, err error) {
	if _, err = fmt.Fprintln(b.questions); err == nil {
		_, err = fmt.Fscanln(b.answers, &used)
	}
	if err != nil {
		return 0, fmt.Errorf("asking the broker for its CPU time: %w", err)
	}
	return used, nil
}
