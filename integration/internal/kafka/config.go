package kafka

import (
	"fmt"
	"maps"
	"path/filepath"
	"strconv"
	"strings"
)

// testSettings shorten Kafka's waits and shrink its buffers. They leave alone
// every limit that a consumer can run into, such as offset.metadata.max.bytes.
var testSettings = map[string]string{
	"group.initial.rebalance.delay.ms":         "0",
	"group.min.session.timeout.ms":             "1000",
	"group.consumer.min.session.timeout.ms":    "1000",
	"group.consumer.min.heartbeat.interval.ms": "100",
	"group.consumer.heartbeat.interval.ms":     "500",
	"offsets.topic.num.partitions":             "3",
	"transaction.state.log.num.partitions":     "3",
	"log.cleaner.dedupe.buffer.size":           "8388608",
	// A killed broker cannot register again until its session has run out.
	"broker.session.timeout.ms":    "5000",
	"broker.heartbeat.interval.ms": "500",
}

// settings returns the broker's configuration.
func (c *Cluster) settings(b *broker) map[string]string {
	replicas, inSync := strconv.Itoa(len(c.brokers)), strconv.Itoa(len(c.brokers)/2+1)
	listeners := "PLAINTEXT://" + b.plain
	if c.opts.Secure {
		listeners += ",SASL_SSL://" + b.secure
	}
	settings := map[string]string{
		"log.dirs":                                 filepath.Join(b.dir, "data"),
		"listeners":                                listeners,
		"advertised.listeners":                     listeners,
		"default.replication.factor":               replicas,
		"offsets.topic.replication.factor":         replicas,
		"transaction.state.log.replication.factor": replicas,
		"min.insync.replicas":                      inSync,
		"transaction.state.log.min.isr":            inSync,
	}
	authorizer := "org.apache.kafka.metadata.authorizer.StandardAuthorizer"
	if c.zooKeeper != nil {
		authorizer = "kafka.security.authorizer.AclAuthorizer"
		maps.Copy(settings, c.zooKeeper.settings(b))
	} else {
		voters := c.addrs(func(b *broker) string { return fmt.Sprintf("%d@%s", b.id, b.controller) })
		maps.Copy(settings, map[string]string{
			"process.roles":                  "broker,controller",
			"node.id":                        fmt.Sprint(b.id),
			"listeners":                      listeners + ",CONTROLLER://" + b.controller,
			"listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,SASL_SSL:SASL_SSL,CONTROLLER:PLAINTEXT",
			"controller.listener.names":      "CONTROLLER",
			"controller.quorum.voters":       strings.Join(voters, ","),
		})
	}
	if c.opts.Secure {
		maps.Copy(settings, map[string]string{
			"ssl.keystore.type":                                     "PEM",
			"ssl.keystore.key":                                      string(c.certificate.keyPEM),
			"ssl.keystore.certificate.chain":                        string(c.certificate.certPEM),
			"sasl.enabled.mechanisms":                               "SCRAM-SHA-256",
			"listener.name.sasl_ssl.scram-sha-256.sasl.jaas.config": "org.apache.kafka.common.security.scram.ScramLoginModule required;",
			"authorizer.class.name":                                 authorizer,
			"super.users":                                           "User:ANONYMOUS", // whoever uses the plaintext listeners
		})
	}
	if c.opts.Tiered {
		maps.Copy(settings, map[string]string{
			"remote.log.storage.system.enable":          "true",
			"remote.log.storage.manager.class.name":     "org.apache.kafka.server.log.remote.storage.LocalTieredStorage",
			"remote.log.metadata.manager.listener.name": "PLAINTEXT",
			"remote.log.manager.task.interval.ms":       "500",
			"log.retention.check.interval.ms":           "500",
			"rsm.config.dir":                            filepath.Join(b.dir, "remote"),

			"rlmm.config.remote.log.metadata.topic.replication.factor": replicas,
			"rlmm.config.remote.log.metadata.topic.num.partitions":     "1",
		})
	}
	maps.Copy(settings, testSettings)
	maps.Copy(settings, c.opts.Config)
	return settings
}
