package parallel

import (
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/commit"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/ordering"
)

// tenantNamer works out whose a record is. Both fields are unset for a route without tenants.
type tenantNamer struct {
	header string
	name   func(*kgo.Record) string
}

func (r Route) tenantNamer() tenantNamer {
	return tenantNamer{strings.TrimSpace(r.TenantHeader), r.TenantFunc}
}

func (n tenantNamer) tenancy() commit.Tenancy {
	switch {
	case n.name != nil:
		return commit.TenantsByFunc
	case n.header != "":
		return commit.TenantsByHeader(n.header)
	}
	return commit.NoTenants
}

// tenantsOf returns a function that gives the tenant of each record of one fetch, or nil for a
// route without tenants. Records of one tenant share its value.
func (n tenantNamer) tenantsOf(topicID [16]byte) func(*kgo.Record) (*engine.Tenant, error) {
	if n.name == nil && n.header == "" {
		return nil
	}
	seen := map[string]*engine.Tenant{}
	add := func(name string) *engine.Tenant {
		t := &engine.Tenant{Name: name, ID: ordering.TenantOf(topicID, []byte(name))}
		seen[name] = t
		return t
	}
	if n.name == nil {
		return func(r *kgo.Record) (*engine.Tenant, error) {
			name := lastHeader(r, n.header)
			if t := seen[string(name)]; t != nil {
				return t, nil
			}
			return add(string(name)), nil
		}
	}
	return func(r *kgo.Record) (t *engine.Tenant, err error) {
		defer catch("Config.TenantFunc", &err)
		name := n.name(r)
		if t = seen[name]; t == nil {
			t = add(strings.Clone(name)) // it may be a part of a far longer text
		}
		return t, nil
	}
}

// lastHeader returns the value of r's last header of that name, in any letter case.
func lastHeader(r *kgo.Record, name string) []byte {
	for i := len(r.Headers) - 1; i >= 0; i-- {
		if h := &r.Headers[i]; h.Key == name || strings.EqualFold(h.Key, name) {
			return h.Value
		}
	}
	return nil
}
