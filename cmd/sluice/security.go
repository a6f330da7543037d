package main

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"flag"
	"fmt"
	"os"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

// The password has no flag, since every user of a machine can read a process's arguments.
const passwordVariable = "KAFKA_SASL_PASSWORD"

const mechanisms = "plain, scram-sha-256, scram-sha-512 or oauthbearer"

// security is the TLS and SASL settings.
type security struct {
	tls             bool
	ca, cert, key   string
	mechanism, user string

	config *tls.Config // set by options; nil without TLS
}

func (s *security) declare(flags *flag.FlagSet) {
	flags.BoolVar(&s.tls, "tls", false, "connect with TLS, which the other TLS settings imply")
	flags.StringVar(&s.ca, "tls-ca", "", "trust the certificates in this PEM `file`, instead of the system's")
	flags.StringVar(&s.cert, "tls-cert", "", "present the certificate in this PEM `file`")
	flags.StringVar(&s.key, "tls-key", "", "the PEM `file` with that certificate's key")
	flags.StringVar(&s.mechanism, "sasl", "", "the SASL `mechanism`: "+mechanisms+"; $"+passwordVariable+" holds the password or token")
	flags.StringVar(&s.user, "sasl-user", "", "the SASL user's `name`")
}

func (s *security) options(getenv func(string) string) (opts []kgo.Opt, err error) {
	if s.tls || s.ca != "" || s.cert != "" || s.key != "" {
		if s.config, err = s.tlsConfig(); err != nil {
			return nil, err
		}
		opts = append(opts, kgo.DialTLSConfig(s.config))
	}
	if s.mechanism != "" || s.user != "" {
		mechanism, err := s.sasl(getenv(passwordVariable))
		if err != nil {
			return nil, err
		}
		opts = append(opts, kgo.SASL(mechanism))
	}
	return opts, nil
}

func (s *security) tlsConfig() (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if s.ca != "" {
		pem, err := os.ReadFile(s.ca)
		if err != nil {
			return nil, fmt.Errorf("--tls-ca: %w", err)
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("--tls-ca: %q holds no PEM certificate", s.ca)
		}
	}
	if (s.cert == "") != (s.key == "") {
		return nil, errors.New("give both --tls-cert and --tls-key, or neither")
	}
	if s.cert != "" {
		pair, err := tls.LoadX509KeyPair(s.cert, s.key)
		if err != nil {
			return nil, fmt.Errorf("--tls-cert and --tls-key: %w", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, nil
}

func (s *security) sasl(password string) (sasl.Mechanism, error) {
	noPassword := require(password != "", "no SASL password: set "+passwordVariable)
	missing := errors.Join(require(s.user != "", "no SASL user: give --sasl-user"), noPassword)
	switch strings.NewReplacer("-", "", "_", "", " ", "").Replace(strings.ToLower(s.mechanism)) {
	case "plain":
		return plain.Auth{User: s.user, Pass: password}.AsMechanism(), missing
	case "scramsha256":
		return scram.Auth{User: s.user, Pass: password}.AsSha256Mechanism(), missing
	case "scramsha512":
		return scram.Auth{User: s.user, Pass: password}.AsSha512Mechanism(), missing
	case "oauthbearer":
		// A token has no spaces, and is often copied from a file or a header.
		return oauth.Auth{Token: strings.TrimPrefix(strings.TrimSpace(password), "Bearer ")}.AsMechanism(), noPassword
	}
	return nil, fmt.Errorf("--sasl is %q, want %s", s.mechanism, mechanisms)
}
