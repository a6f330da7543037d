// Package address reads the addresses of brokers as people type or paste them.
//
// kgo takes any text that it cannot split for a host's name, and dials it for ever.
package address

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"strconv"
	"strings"
	"unicode"
)

// Broker is one address of a list.
type Broker struct {
	// Host and Port are empty where they were left out.
	Host, Port string
	// TLS and SASL say that a prefix such as SASL_SSL:// calls for them.
	TLS, SASL bool
}

// String returns the address in a form that kgo reads.
func (b Broker) String() string {
	if b.Port == "" {
		return b.Host
	}
	return net.JoinHostPort(b.Host, b.Port)
}

// ErrLogin does not quote the address, which may hold a password.
var ErrLogin = errors.New("an address has a login before an @, want host:port alone, with the login in the SASL settings")

var (
	// A name's last part is never a number. That tells it from a stray port or a mistyped IP address.
	hostName     = regexp.MustCompile(`^([\w-]+\.)*\d*[A-Za-z_-][\w-]*\.?$`)
	listenerName = regexp.MustCompile(`^[\w+.-]+$`)
)

// Parse reads lists of addresses. Commas, semicolons or spaces may part them, quotes
// may enclose them, and each may begin with a listener's name, as in PLAINTEXT://host:9092.
func Parse(lists ...string) (brokers []Broker, err error) {
	for _, list := range lists {
		if strings.Contains(list, "@") {
			return nil, ErrLogin
		}
		for _, text := range strings.FieldsFunc(unbracketed(list), separates) {
			broker, err := parseOne(text)
			if err != nil {
				return nil, fmt.Errorf("%q is not host:port: %w", text, err)
			}
			brokers = append(brokers, broker)
		}
	}
	return brokers, nil
}

func separates(r rune) bool { return unicode.IsSpace(r) || strings.ContainsRune(`,;"'`, r) }

// unbracketed takes off the brackets of a list in JSON or YAML, and leaves those of an IPv6 address.
func unbracketed(list string) string {
	list = strings.TrimSpace(list)
	inner, opened := strings.CutPrefix(list, "[")
	inner, closed := strings.CutSuffix(inner, "]")
	if first, _, _ := strings.Cut(inner, "]"); opened && closed && !isIP(first) {
		return inner
	}
	return list
}

func parseOne(text string) (b Broker, err error) {
	listener, rest, named := strings.Cut(text, "://")
	if named {
		switch listener = strings.ToUpper(listener); {
		case !listenerName.MatchString(listener):
			return b, errors.New("only a listener's name may stand before ://")
		case listener == "HTTP", listener == "HTTPS":
			return b, errors.New("it is a web address, and brokers do not speak HTTP")
		}
		// Any other name is the cluster's own, and says nothing of its security.
		b.TLS = listener == "SSL" || listener == "SASL_SSL"
		b.SASL = listener == "SASL_PLAINTEXT" || listener == "SASL_SSL"
		text = rest
	}
	if text = strings.TrimSuffix(text, "/"); strings.Contains(text, "/") {
		return b, errors.New("a broker's address has no path")
	}
	if b.Host = strings.TrimSuffix(strings.TrimPrefix(text, "["), "]"); isIP(b.Host) || hostName.MatchString(b.Host) {
		return b, nil
	}
	if b.Host, b.Port, err = net.SplitHostPort(text); err != nil {
		return b, errors.New("want a host's name or IP address, one colon, and a port")
	}
	switch port, err := strconv.ParseUint(b.Port, 10, 16); {
	case err != nil, port == 0:
		return b, errors.New("its port is not a number from 1 to 65535")
	case b.Host == "" && named:
		return b, errors.New("it has no host; copy the broker's advertised.listeners, not its listeners")
	case b.Host != "" && !isIP(b.Host) && !hostName.MatchString(b.Host):
		return b, errors.New("its host is neither a name nor an IP address")
	}
	return b, nil
}

func isIP(text string) bool {
	_, err := netip.ParseAddr(text)
	return err == nil
}
