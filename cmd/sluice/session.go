package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"strings"
	"time"
	"unicode"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
)

// variables maps a flag to the variable that sets it when it is not given.
var variables = map[string]string{
	"brokers":   "KAFKA_BROKERS",
	"tls":       "KAFKA_TLS",
	"tls-ca":    "KAFKA_TLS_CA",
	"tls-cert":  "KAFKA_TLS_CERT",
	"tls-key":   "KAFKA_TLS_KEY",
	"sasl":      "KAFKA_SASL",
	"sasl-user": "KAFKA_SASL_USER",
}

// session is what all commands share: the way to the cluster, and the output.
type session struct {
	process
	brokers  []string
	security security
	json     bool
	timeout  time.Duration

	opts   []kgo.Opt
	client *kgo.Client
	admin  *kadm.Client
}

// parse reads the settings. Asked for help, it prints them and returns flag.ErrHelp.
func (s *session) parse(cmd command, about string, args []string) error {
	flags := flag.NewFlagSet("", flag.ContinueOnError)
	flags.SetOutput(io.Discard) // the caller reports the error, once
	brokers := flags.String("brokers", "", "the cluster, as `host:port,...` (required)")
	flags.BoolVar(&s.json, "json", false, "print JSON, with one value on each line")
	flags.DurationVar(&s.timeout, "timeout", 10*time.Second, "how long to wait for an answer from Kafka")
	s.security.declare(flags)
	cmd.declare(flags)

	switch err := flags.Parse(args); {
	case errors.Is(err, flag.ErrHelp):
		s.help(flags, about)
		return err
	case err != nil:
		return err
	case flags.NArg() > 0:
		return fmt.Errorf("unexpected argument %q", flags.Arg(0))
	}
	if err := s.readVariables(flags); err != nil {
		return err
	}
	badBrokers := s.setBrokers(*brokers)
	var err error
	s.opts, err = s.security.options(s.getenv)
	s.opts = append(s.opts, kgo.SeedBrokers(s.brokers...), kgo.ClientID("sluice"), kgo.DialTimeout(s.timeout), waitForAnswers(s.timeout))
	return errors.Join(badBrokers, err, cmd.check(), require(s.timeout > 0, fmt.Sprintf("--timeout is %v, want more than 0", s.timeout)))
}

func (s *session) readVariables(flags *flag.FlagSet) (err error) {
	given := map[string]bool{}
	flags.Visit(func(f *flag.Flag) { given[f.Name] = true })
	flags.VisitAll(func(f *flag.Flag) {
		variable, ok := variables[f.Name]
		if !ok || given[f.Name] {
			return
		}
		if value := strings.TrimSpace(s.getenv(variable)); value != "" {
			if bad := f.Value.Set(value); bad != nil {
				err = errors.Join(err, fmt.Errorf("invalid value %q for %s: %w", value, variable, bad))
			}
		}
	})
	return err
}

func (s *session) help(flags *flag.FlagSet, about string) {
	fmt.Fprintf(s.stdout, "%s\n\n", about)
	flags.VisitAll(func(f *flag.Flag) {
		value, usage := flag.UnquoteUsage(f)
		if variable, ok := variables[f.Name]; ok {
			usage += " [$" + variable + "]"
		}
		switch f.DefValue {
		case "", "false", "0", "0s", "-1":
		default:
			usage += " (default " + f.DefValue + ")"
		}
		fmt.Fprintf(s.stdout, "  %s\n      %s\n", strings.TrimSpace("--"+f.Name+" "+value), usage)
	})
}

// split returns the items of a list that has commas or spaces between them.
func split(list string) []string {
	return strings.FieldsFunc(list, func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
}

// limit bounds one step of a command by --timeout.
func (s *session) limit(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, s.timeout)
}

func (s *session) close() {
	if s.client != nil {
		s.client.Close()
	}
}
