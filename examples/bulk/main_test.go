package main

import (
	"testing"

	"github.com/sluice/sluice/examples/internal/exampletest"
)

func TestBadSettings(t *testing.T) {
	exampletest.Fails(t, "either -embedded", run, nil)
	exampletest.Fails(t, "-batch is 0", run, nil, "-embedded", "-batch=0")
	exampletest.Fails(t, "set DATABASE_URL", run, nil, "-embedded")
}
