//go:build integration

package main

import (
	"testing"

	"github.com/sluice/sluice/examples/internal/exampletest"
)

func TestEachOrderIsInvoicedOnceOnRealKafka(t *testing.T) { checkRun(t, exampletest.Real(t)) }
