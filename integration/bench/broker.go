package main

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"

	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/sluice/sluice/integration/internal/child"
)

// brokerEnv makes this program the broker. In a process of its own, the
// broker's CPU, heap and garbage stay out of the figures.
const brokerEnv = "SLUICE_BENCH_BROKER"

// serveIfBroker returns only if this process is not a broker. A broker prints
// its address and serves until its standard input ends.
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
	_, _ = io.Copy(io.Discard, os.Stdin) // an error is an end too
	os.Exit(0)
}

// startBroker starts an empty broker on a loopback port.
func startBroker() (addr string, stop func(), err error) {
	self, err := os.Executable()
	if err != nil {
		return "", nil, err
	}
	cmd := exec.Command(self)
	cmd.Env, cmd.Stderr = append(os.Environ(), brokerEnv+"=1"), os.Stderr
	if _, err := cmd.StdinPipe(); err != nil {
		return "", nil, err
	}
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		return "", nil, err
	}
	process, err := child.Start(cmd)
	if err != nil {
		return "", nil, fmt.Errorf("starting the broker: %w", err)
	}
	line, err := bufio.NewReader(stdout).ReadString('\n')
	if err != nil {
		process.Kill()
		return "", nil, fmt.Errorf("reading the broker's address: %w", err)
	}
	return strings.TrimSpace(line), process.Kill, nil
}
