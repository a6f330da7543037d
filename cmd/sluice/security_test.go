package main

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// identity is a self-signed certificate for the loopback address, and its key, as PEM files.
type identity struct {
	cert, key string
	pair      tls.Certificate
}

func newIdentity(t *testing.T) identity {
	public, private, err := ed25519.GenerateKey(rand.Reader)
	if err != nil {
		t.Fatal(err)
	}
	write := func(kind string, der []byte) string {
		path := filepath.Join(t.TempDir(), "file.pem")
		if err := os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), 0o600); err != nil {
			t.Fatal(err)
		}
		return path
	}
	template := &x509.Certificate{IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, NotAfter: time.Now().Add(time.Hour)}
	cert := write("CERTIFICATE", must(x509.CreateCertificate(rand.Reader, template, template, public, private)))
	key := write("PRIVATE KEY", must(x509.MarshalPKCS8PrivateKey(private)))
	return identity{cert, key, must(tls.LoadX509KeyPair(cert, key))}
}

// guarded returns a cluster that the test itself does not connect to.
func guarded(t *testing.T, opts ...kfake.Opt) *cluster {
	f := must(kfake.NewCluster(append(opts, kfake.NumBrokers(1), kfake.SeedTopics(1, "dead"))...))
	t.Cleanup(f.Close)
	return &cluster{t: t, fake: f, env: map[string]string{"KAFKA_BROKERS": f.ListenAddrs()[0]}}
}

func listDead(settings ...string) []string {
	return append([]string{"dead", "--topic", "dead"}, settings...)
}

func TestConnectsWithTLSAndAPassword(t *testing.T) {
	broker := newIdentity(t)
	c := guarded(t, kfake.TLS(&tls.Config{Certificates: []tls.Certificate{broker.pair}}), kfake.EnableSASL(),
		kfake.Superuser("PLAIN", "plain", "secret"), kfake.Superuser("SCRAM-SHA-256", "scram-sha-256", "secret"), kfake.Superuser("SCRAM-SHA-512", "SCRAM_SHA_512", "secret"))
	for _, mechanism := range []string{"plain", "scram-sha-256", "SCRAM_SHA_512"} {
		args := listDead("--tls-ca", broker.cert, "--sasl", mechanism)
		c.env["KAFKA_SASL_USER"], c.env[passwordVariable] = mechanism, "secret"
		c.succeeds(args...)
		c.env[passwordVariable] = "mistaken"
		if r := c.fails(1, "cannot connect", args...); strings.Contains(r.stderr.String(), "mistaken") {
			t.Errorf("the error gives the password away: %s", &r.stderr)
		}
	}
	c.fails(1, "unknown authority", listDead("--tls", "--sasl", "plain")...)
	c.fails(1, "unknown authority", listDead("--brokers", "SASL_SSL://"+c.env["KAFKA_BROKERS"], "--sasl", "plain")...)
}

func TestConnectsWithAClientCertificate(t *testing.T) {
	broker, known, stranger := newIdentity(t), newIdentity(t), newIdentity(t)
	trusted := x509.NewCertPool()
	trusted.AddCert(known.pair.Leaf)
	c := guarded(t, kfake.TLS(&tls.Config{Certificates: []tls.Certificate{broker.pair}, ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: trusted}))
	c.env["KAFKA_TLS_CA"] = broker.cert
	c.succeeds(listDead("--tls-cert", known.cert, "--tls-key", known.key)...)
	c.fails(1, "cannot connect", listDead()...)
	c.fails(1, "cannot connect", listDead("--tls-cert", stranger.cert, "--tls-key", stranger.key)...)
	c.fails(2, "does not match", listDead("--tls-cert", known.cert, "--tls-key", stranger.key)...)
}

func TestConnectsWithAToken(t *testing.T) {
	c := guarded(t)
	// kfake has no OAUTHBEARER, so the test answers for it.
	c.fake.ControlKey(kmsg.SASLHandshake.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
		c.fake.KeepControl()
		resp := req.ResponseKind().(*kmsg.SASLHandshakeResponse)
		if req.(*kmsg.SASLHandshakeRequest).Mechanism != "OAUTHBEARER" {
			resp.ErrorCode = kerr.UnsupportedSaslMechanism.Code
		}
		return resp, nil, true
	})
	c.fake.ControlKey(kmsg.SASLAuthenticate.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
		c.fake.KeepControl()
		resp := req.ResponseKind().(*kmsg.SASLAuthenticateResponse)
		if string(req.(*kmsg.SASLAuthenticateRequest).SASLAuthBytes) != "n,,\x01auth=Bearer good\x01\x01" {
			resp.ErrorCode = kerr.SaslAuthenticationFailed.Code
		}
		return resp, nil, true
	})
	for _, token := range []string{"good", "good\n", "Bearer good"} {
		c.env[passwordVariable] = token
		c.succeeds(listDead("--sasl", "OAUTHBEARER")...)
	}
	c.env[passwordVariable] = "stale"
	if r := c.fails(1, "SASL_AUTHENTICATION_FAILED", listDead("--sasl", "oauthbearer")...); strings.Contains(r.stderr.String(), "stale") {
		t.Errorf("the error gives the token away: %s", &r.stderr)
	}
}
