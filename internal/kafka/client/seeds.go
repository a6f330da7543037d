package client

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"

	"github.com/sluice/sluice/internal/kafka/address"
)

// seeds returns the brokers of cl, which was made from options, in a form that kgo reads.
func seeds(cl *kgo.Client, options []kgo.Opt) (hostPorts []string, err error) {
	brokers, err := address.Parse(value[[]string](cl, kgo.SeedBrokers)...)
	if err != nil {
		return nil, fmt.Errorf("parallel: kgo.SeedBrokers: %w", err)
	}
	if len(brokers) == 0 { // kgo would quietly dial the local host
		return nil, errors.New("parallel: no broker is given, want the option kgo.SeedBrokers with host:port")
	}
	// A dialer of the user's may do TLS itself. kgo refuses one beside its own TLS.
	mayUseTLS := value[bool](cl, kgo.DialTLS) || kgo.ValidateOpts(slices.Concat(options, []kgo.Opt{kgo.ConsumerGroup("probe"), kgo.DialTLS()})...) != nil
	for _, b := range brokers {
		switch {
		case b.TLS && !mayUseTLS:
			return nil, fmt.Errorf("parallel: kgo.SeedBrokers lists %s as an SSL listener, want the option kgo.DialTLS or kgo.DialTLSConfig too", b)
		case b.SASL && len(value[[]sasl.Mechanism](cl, kgo.SASL)) == 0:
			return nil, fmt.Errorf("parallel: kgo.SeedBrokers lists %s as a SASL listener, want the option kgo.SASL too", b)
		}
		hostPorts = append(hostPorts, b.String())
	}
	return hostPorts, nil
}

// unreadableSeeds explains kgo's own refusal of the addresses, after which it does not show them.
func unreadableSeeds(err error) error {
	if strings.Contains(err.Error(), "@") {
		err = address.ErrLogin
	}
	return fmt.Errorf("parallel: kgo.SeedBrokers wants one or more of host:port, with nothing after the port: %w", err)
}
