// Package kafka starts real Apache Kafka for tests and benchmarks, on free
// loopback ports, with its data in a temporary folder. Releases from 3.3 on run
// under KRaft, and older ones with ZooKeeper. It needs a JDK of version 17 or
// later, and Maven the first time that a Kafka version is used.
package kafka

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"

	"golang.org/x/sync/errgroup"
)

// BrokersEnv is the environment variable that names an existing cluster.
const BrokersEnv = "KAFKA_BROKERS"

// Options describe a cluster. The zero value is one small broker.
type Options struct {
	// Version is the Kafka release, 2.8 or later. The default is DefaultVersion.
	Version string
	// Brokers is 1, the default, or 3. With 3, topics have three replicas, of
	// which two must be in sync, and the cluster works on without one broker.
	Brokers int
	// Config overrides broker settings, by Kafka's names.
	Config map[string]string
	// Secure adds a listener with SASL/SCRAM-SHA-256 over TLS, on which users
	// may do only what an ACL allows. Addrs stays open, to set both up.
	Secure bool
	// Tiered lets topics move their old segments to a folder that stands for remote
	// storage. It needs release 3.6 or later, and one broker.
	Tiered bool
	// FullJIT runs the JVM as in production, for benchmarks. Without it the
	// JVM is tuned to start quickly in little memory.
	FullJIT bool
}

// Cluster is a running Kafka cluster. Its brokers have the node ids 0, 1 and
// so on. Stop, Kill and Restart must not be called concurrently.
type Cluster struct {
	opts        Options
	id          string
	classpath   string
	dir         string
	brokers     []*broker
	zooKeeper   *zooKeeper // nil under KRaft
	certificate certificate
}

// Start starts a cluster and returns once it serves producers, groups and
// transactions. ctx bounds only the start; the caller must call Stop.
func Start(ctx context.Context, opts Options) (*Cluster, error) {
	opts.Version = cmp.Or(opts.Version, DefaultVersion)
	opts.Brokers = cmp.Or(opts.Brokers, 1)
	c := &Cluster{opts: opts, id: rand.Text()[:21] + "A"} // 16 bytes in base64
	if err := c.start(ctx); err != nil {
		return nil, errors.Join(fmt.Errorf("kafka: %w", err), c.Stop())
	}
	return c, nil
}

func (c *Cluster) start(ctx context.Context) (err error) {
	if n := c.opts.Brokers; n != 1 && n != 3 {
		return fmt.Errorf("the number of brokers is %d, want 1 or 3", n)
	}
	if _, err := exec.LookPath("java"); err != nil {
		return fmt.Errorf("install a JDK, version 17 or later (Debian: apt-get install default-jdk-headless): %w", err)
	}
	if c.classpath, err = classpath(ctx, "kafka_2.13", c.opts.Version); err != nil {
		return err
	}
	if c.opts.Tiered {
		plugin, err := classpath(ctx, "kafka-storage@test", c.opts.Version)
		if err != nil {
			return err
		}
		c.classpath += string(os.PathListSeparator) + plugin
	}
	if c.dir, err = os.MkdirTemp("", "sluice-kafka-"); err != nil {
		return err
	}
	if c.opts.Secure {
		if c.certificate, err = newCertificate(); err != nil {
			return err
		}
	}
	if Before(c.opts.Version, 3, 3) {
		if err := c.startZooKeeper(); err != nil {
			return err
		}
	}
	if err := c.addBrokers(); err != nil {
		return err
	}
	g, gctx := errgroup.WithContext(ctx)
	for _, b := range c.brokers {
		g.Go(func() error { return c.format(gctx, b) })
	}
	if err := g.Wait(); err != nil {
		return err
	}
	return c.launch(ctx, c.brokers)
}

// Addrs returns the brokers' plaintext addresses, by node id.
func (c *Cluster) Addrs() []string {
	return c.addrs(func(b *broker) string { return b.plain })
}

// SecureAddrs returns the addresses of the listeners that Options.Secure adds.
func (c *Cluster) SecureAddrs() []string {
	return c.addrs(func(b *broker) string { return b.secure })
}

func (c *Cluster) addrs(of func(*broker) string) []string {
	addrs := make([]string, len(c.brokers))
	for i, b := range c.brokers {
		addrs[i] = of(b)
	}
	return addrs
}

// TLS returns a client configuration that trusts the brokers' certificate, or
// nil without Options.Secure.
func (c *Cluster) TLS() *tls.Config { return c.certificate.trust.Clone() }

// Kill ends the brokers with these node ids by SIGKILL.
func (c *Cluster) Kill(nodes ...int32) {
	for _, node := range nodes {
		c.brokers[node].kill()
	}
}

// Restart starts these brokers again with their data and addresses, killing
// any that still run, and returns once they serve.
func (c *Cluster) Restart(ctx context.Context, nodes ...int32) error {
	c.Kill(nodes...)
	if c.zooKeeper != nil {
		if err := c.zooKeeper.awaitExpiry(ctx); err != nil {
			return fmt.Errorf("kafka: %w", err)
		}
	}
	brokers := make([]*broker, len(nodes))
	for i, node := range nodes {
		brokers[i] = c.brokers[node]
	}
	if err := c.launch(ctx, brokers); err != nil {
		return fmt.Errorf("kafka: %w", err)
	}
	return nil
}

// Stop kills every broker and removes the data.
func (c *Cluster) Stop() error {
	for _, b := range c.brokers {
		b.kill()
	}
	if c.zooKeeper != nil {
		c.zooKeeper.kill()
	}
	return os.RemoveAll(c.dir)
}

// FromEnv returns the addresses in KAFKA_BROKERS, or none if it is blank.
func FromEnv() []string {
	return strings.Fields(strings.ReplaceAll(os.Getenv(BrokersEnv), ",", " "))
}
