package main

import (
	"strconv"
	"testing"
	"time"

	"github.com/sluice/sluice/examples/internal/exampletest"
)

func TestNeverEarlyAndNeverOverTheQuota(t *testing.T) {
	out := exampletest.Succeeds(t, run, nil, "-embedded", "-delay=300ms", "-reminder=300ms", "-events=20", "-quota=10", "-calls=25")

	if least := exampletest.Must(time.ParseDuration(exampletest.Row(t, out, "late by")[0])); least < 0 {
		t.Errorf("an event ran %v early", -least)
	}
	if late := exampletest.Must(time.ParseDuration(exampletest.Row(t, out, "reminded late by")[0])); late <= 0 {
		t.Errorf("the reminder came %v early", -late)
	}
	if row := exampletest.Row(t, out, "unlimited"); row[1] != "25" || row[2] == "0" {
		t.Errorf("without the limiter: %q, want 25 accepted in the end, after some 429s", row)
	}
	// The rate is measured at the server, which the first request may reach late.
	row := exampletest.Row(t, out, "limited")
	if reached := exampletest.Must(strconv.ParseFloat(row[3], 64)); row[1] != "25" || row[2] != "0" || reached <= 0 || reached > 15 {
		t.Errorf("with the limiter: %q, want 25 accepted, no 429, and about 10 a second at most", row)
	}
}

func TestBadFlags(t *testing.T) {
	exampletest.Fails(t, "either -embedded", run, nil)
	exampletest.Fails(t, "-delay is 0s", run, nil, "-embedded", "-delay=0")
	exampletest.Fails(t, "-quota is 0", run, nil, "-embedded", "-quota=0")
}
