package kafka

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/sluice/sluice/integration/internal/child"
)

// Clusters never meet, so they can share an id.
const clusterID = "c2x1aWNlLXRlc3Qta2Fma2"

// broker is one JVM, which is a KRaft controller too.
type broker struct {
	id                        int32
	dir                       string
	plain, secure, controller string
	process                   *child.Process // nil until launched
}

func (b *broker) configFile() string { return filepath.Join(b.dir, "server.properties") }
func (b *broker) logFile() string    { return filepath.Join(b.dir, "server.log") }

func (b *broker) kill() {
	if b.process != nil {
		b.process.Kill()
	}
}

// logTail returns the end of the broker's log, to explain a failed start.
func (b *broker) logTail() string {
	log, err := os.ReadFile(b.logFile())
	if err != nil {
		return err.Error()
	}
	return string(log[max(0, len(log)-4000):])
}

func (c *Cluster) addBrokers() error {
	for id := range c.opts.Brokers {
		b := &broker{id: int32(id), dir: filepath.Join(c.dir, strconv.Itoa(id))}
		for _, addr := range []*string{&b.plain, &b.secure, &b.controller} {
			var err error
			if *addr, err = freeAddr(); err != nil {
				return err
			}
		}
		c.brokers = append(c.brokers, b)
	}
	return nil
}

// Ports are taken from below the ephemeral range, where no outgoing connection
// can occupy one while its broker is down. They are taken in turn, so that no
// two brokers of this process get the same, from a random start, so that those
// of other processes hardly can.
const firstPort, portCount = 10_000, 20_000

var (
	portStart  = rand.IntN(portCount)
	portsTaken atomic.Int32
)

func freeAddr() (addr string, err error) {
	for range 100 {
		addr = fmt.Sprintf("127.0.0.1:%d", firstPort+(portStart+int(portsTaken.Add(1)))%portCount)
		var l net.Listener
		if l, err = net.Listen("tcp", addr); err == nil {
			return addr, l.Close()
		}
	}
	return "", fmt.Errorf("finding a free loopback port: %w", err)
}

// javaArgs returns the arguments that run a main class of Kafka.
func (c *Cluster) javaArgs(mainAndArgs ...string) []string {
	jvm := "-Xmx512m -XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
	if c.opts.FullJIT {
		jvm = "-Xms1g -Xmx1g -XX:+UseG1GC"
	}
	args := append(strings.Fields(jvm),
		"-XX:-UsePerfData", // a killed JVM would leave its file behind
		"-Djava.io.tmpdir="+c.dir,
		"-Djava.net.preferIPv4Stack=true",
		"-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
		"-cp", c.classpath)
	return append(args, mainAndArgs...)
}

// format writes the broker's configuration and its empty KRaft log.
func (c *Cluster) format(ctx context.Context, b *broker) error {
	if err := os.Mkdir(b.dir, 0o700); err != nil {
		return err
	}
	if err := os.WriteFile(b.configFile(), c.properties(b), 0o600); err != nil {
		return err
	}
	args := c.javaArgs("kafka.tools.StorageTool", "format", "--cluster-id", clusterID, "--config", b.configFile())
	if out, err := exec.CommandContext(ctx, "java", args...).CombinedOutput(); err != nil {
		return fmt.Errorf("formatting the storage of broker %d (Kafka needs a JDK, version 17 or later): %w\n%s", b.id, err, out)
	}
	return nil
}

// launch starts all the JVMs before it waits for any, since none becomes ready
// without a quorum of controllers.
func (c *Cluster) launch(ctx context.Context, brokers []*broker) error {
	for _, b := range brokers {
		log, err := os.OpenFile(b.logFile(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
		if err != nil {
			return err
		}
		cmd := exec.Command("java", c.javaArgs("kafka.Kafka", b.configFile())...)
		cmd.Dir, cmd.Stdout, cmd.Stderr = b.dir, log, log
		b.process, err = child.Start(cmd)
		log.Close()
		if err != nil {
			return fmt.Errorf("starting broker %d: %w", b.id, err)
		}
	}
	return awaitReady(ctx, brokers)
}
