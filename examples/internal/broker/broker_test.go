package broker_test

import (
	"testing"

	"github.com/sluice/sluice/examples/internal/broker"
)

func TestListNeedsAHostAndAPortForEachBroker(t *testing.T) {
	var list broker.List
	if err := list.Set(" a.invalid:9092, [2001:db8::1]:9093,"); err != nil || list.String() != "a.invalid:9092,[2001:db8::1]:9093" {
		t.Errorf("got %q, %v", list, err)
	}
	for _, text := range []string{"", " , ", "a.invalid", ":9092", "a.invalid:", "a.invalid:0", "a.invalid:70000", "kafka://a.invalid:9092"} {
		if err := list.Set(text); err == nil {
			t.Errorf("%q passed", text)
		}
	}
}
