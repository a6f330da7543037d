package main

import (
	"flag"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/parallel"
)

var tenants = flag.Bool("tenants", false, "divide the keys among tenants")

func init() {
	configure = func(cfg *parallel.Config) {
		if *tenants {
			cfg.TenantFunc = func(r *kgo.Record) string { return string(r.Key[:1]) }
		}
	}
}
