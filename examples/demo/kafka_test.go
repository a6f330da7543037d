//go:build integration

package main

import (
	"testing"

	"github.com/sluice/sluice/examples/internal/exampletest"
)

func TestRunsOnRealKafkaAndLeavesNothing(t *testing.T) {
	c := exampletest.Real(t)
	checkTable(t, exampletest.Succeeds(t, run, nil, append([]string{"-brokers", c.Brokers.String()}, small...)...))
	checkNothingLeft(t, c)
}
