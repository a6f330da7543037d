//go:build integration

package main

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/examples/internal/exampletest"
)

func TestReadsBothProtocolsOnRealKafka(t *testing.T) {
	t.Run("classic", func(t *testing.T) { checkReports(t, exampletest.Real(t), "classic") })
	t.Run("KIP-848", func(t *testing.T) { checkReports(t, exampletest.Real(t), "consumer", kgo.ServerSideBalancer()) })
}
