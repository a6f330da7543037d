package main

import (
	"errors"
	"flag"
	"net/url"
	"strings"
	"time"

	"github.com/sluice/sluice/examples/internal/broker"
	"github.com/sluice/sluice/examples/internal/cli"
	"github.com/sluice/sluice/parallel"
	"github.com/sluice/sluice/parallel/status"
)

const about = `Posts each record to an HTTP API, with a status page, traces, metrics and probes.
Given no brokers, it runs on an embedded one, with traffic and an API of its own.`

var variables = cli.Env{
	"brokers": "KAFKA_BROKERS", "topics": "KAFKA_TOPICS", "group": "KAFKA_GROUP", "dead-letters": "KAFKA_DEAD_LETTERS", "tenant-header": "TENANT_HEADER",
	"target": "TARGET_URL", "listen": "LISTEN_ADDRESS", "traces": "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT",
	"ordering": "ORDERING", "concurrency": "CONCURRENCY", "max-attempts": "MAX_ATTEMPTS",
	"timeout": "HANDLER_TIMEOUT", "drain-timeout": "DRAIN_TIMEOUT",
	"show-keys": "SHOW_KEYS", "allow-actions": "ALLOW_ACTIONS",
}

type settings struct {
	brokers                broker.List
	consumer               parallel.Config // without its handler and telemetry
	target, listen, traces string
	page                   status.Options
	scene                  *scene // of the playground
}

func readSettings(p cli.Process) (s settings, err error) {
	c := &s.consumer
	flags := flag.NewFlagSet("service", flag.ContinueOnError)
	flags.Var(&s.brokers, "brokers", "the cluster, as `host:port,...`")
	topics := flags.String("topics", "", "the topics to consume, with commas (required with -brokers)")
	flags.StringVar(&c.Group, "group", "", "the consumer group (required with -brokers)")
	flags.StringVar(&s.target, "target", "", "the `URL` to post each record to (required with -brokers)")
	flags.StringVar(&c.DeadLetterTopic, "dead-letters", "", "the `topic` for records that fail for good; without it each holds its lane")
	flags.StringVar(&c.TenantHeader, "tenant-header", "", "the `header` that names each record's tenant, so that one in trouble holds up no other")
	flags.StringVar(&s.listen, "listen", "127.0.0.1:9464", "the `address` of /status and the other endpoints, which ask for no password")
	flags.BoolVar(&s.page.ShowKeys, "show-keys", false, "show record keys and the names of tenants on /status")
	flags.BoolVar(&s.page.AllowActions, "allow-actions", false, "let anyone who reaches /status retry, skip and pause")
	flags.StringVar(&s.traces, "traces", "", "the OTLP/HTTP `URL` for traces (default: $OTEL_EXPORTER_OTLP_ENDPOINT/v1/traces if that is set, or no export)")
	flags.TextVar(&c.Ordering, "ordering", c.Ordering, "what runs in order, as a `mode`: key, partition or unordered")
	flags.IntVar(&c.Concurrency, "concurrency", 64, "calls at once")
	flags.IntVar(&c.MaxAttempts, "max-attempts", 0, "attempts before a record fails for good (default: no limit)")
	flags.DurationVar(&c.HandlerTimeout, "timeout", 10*time.Second, "how long one call may take")
	flags.DurationVar(&c.DrainTimeout, "drain-timeout", 20*time.Second, "how long running calls get on a rebalance or SIGTERM")
	scene := flags.String("scene", "stuck", "what goes wrong at first when no brokers are given; /playground lists the `name`s")
	if err := p.Parse(flags, about, variables); err != nil {
		return s, err
	}
	c.Topics = cli.Split(*topics)
	if base := strings.TrimSpace(p.Getenv("OTEL_EXPORTER_OTLP_ENDPOINT")); s.traces == "" && base != "" {
		s.traces = strings.TrimSuffix(base, "/") + "/v1/traces"
	}

	embedded := len(s.brokers) == 0
	s.scene, err = sceneNamed(*scene)
	return s, errors.Join(err,
		// A deployment that has lost its KAFKA_BROKERS must not pass for healthy,
		// nor post made-up records to the real API.
		cli.Require(!embedded || *topics+c.Group+s.target+c.DeadLetterTopic == "",
			"no brokers: -topics, -group, -target and -dead-letters need -brokers or KAFKA_BROKERS"),
		cli.Require(embedded || len(c.Topics) > 0, "no topics: give -topics"),
		cli.Require(embedded || c.Group != "", "no group: give -group"),
		cli.Require(embedded || isHTTP(s.target), "-target must be a URL such as https://host/path"),
		cli.Require(s.traces == "" || isHTTP(s.traces), "-traces and the OTLP endpoint must be URLs such as http://host:4318"),
		cli.Require(s.listen != "", "-listen is empty, want host:port"), // which would mean every interface
		cli.Between("concurrency", c.Concurrency, 1, 100_000),
		cli.Between("max-attempts", c.MaxAttempts, 0, 1_000_000),
		cli.Between("timeout", c.HandlerTimeout, time.Millisecond, time.Hour),
		cli.Between("drain-timeout", c.DrainTimeout, time.Millisecond, time.Hour),
	)
}

func isHTTP(address string) bool {
	u, err := url.Parse(address)
	return err == nil && (u.Scheme == "http" || u.Scheme == "https") && u.Hostname() != ""
}
