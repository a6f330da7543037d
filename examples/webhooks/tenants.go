package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"net/url"
	"os"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/parallel"
)

// tenant is one receiver of webhooks.
type tenant struct {
	URL    string `json:"url"`
	Secret string `json:"secret"`
	// PerSecond is the most requests a second that it takes.
	PerSecond float64 `json:"per_second"`
}

// tenants is by name. It does not change.
type tenants map[string]tenant

// tenantHeader names the tenant of a record, whose key is the entity that it tells of.
const tenantHeader = "tenant"

// tenantOf reads that as sluice does: the last such header counts, in any letter case.
func tenantOf(r *kgo.Record) string {
	for _, h := range slices.Backward(r.Headers) {
		if strings.EqualFold(h.Key, tenantHeader) {
			return string(h.Value)
		}
	}
	return ""
}

func readTenants(file string) (all tenants, err error) {
	text, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&all); err != nil {
		return nil, fmt.Errorf("%s: %w", file, err)
	}
	if len(all) == 0 {
		return nil, fmt.Errorf("%s has no tenant", file)
	}
	for _, name := range slices.Sorted(maps.Keys(all)) {
		t := all[name]
		if u, bad := url.Parse(t.URL); bad != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" {
			err = errors.Join(err, fmt.Errorf("tenant %q needs a url such as https://host/path", name))
		}
		if t.Secret == "" {
			err = errors.Join(err, fmt.Errorf("tenant %q needs a secret", name))
		}
		if t.PerSecond < 0.001 {
			err = errors.Join(err, fmt.Errorf("tenant %q has a per_second of %v, want 0.001 or more", name, t.PerSecond))
		}
	}
	return all, err
}

// limit keeps each tenant to its own rate. A Limit has one rate for all keys, so a
// token is a microsecond here, and a request costs the time until the tenant's next.
// A tenant's records are spread over the partitions, so the members share its rate.
func (all tenants) limit() parallel.Limit {
	const tokensASecond = 1e6
	return parallel.Limit{
		Name: "tenant", Rate: tokensASecond, Group: true, Key: tenantOf,
		Cost: func(r *kgo.Record) int {
			if t, known := all[tenantOf(r)]; known {
				return int(math.Ceil(tokensASecond / t.PerSecond))
			}
			return 1
		},
	}
}
