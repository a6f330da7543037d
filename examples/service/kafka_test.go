//go:build integration

package main

import (
	"testing"

	"github.com/sluice/sluice/examples/internal/exampletest"
)

func TestDrainsOnRealKafka(t *testing.T) { drainOnSIGTERM(t, exampletest.Real(t)) }
