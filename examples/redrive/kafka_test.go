//go:build integration

package main

import (
	"testing"

	"github.com/sluice/sluice/examples/internal/exampletest"
)

func TestDeadLettersReturnOnRealKafka(t *testing.T) { roundTrip(t, exampletest.Real(t)) }
