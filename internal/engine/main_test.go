package engine_test

import (
	"testing"

	"github.com/sluice/sluice/internal/testtools/seeded"
)

func TestMain(m *testing.M) { seeded.Main(m) }
