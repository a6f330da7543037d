package parking

import (
	"slices"

	"github.com/sluice/sluice/commit"
	"github.com/sluice/sluice/ordering"
)

// Audit checks that inherited lanes mean the same records to this owner as to the
// one that parked them. Under a changed key function they would not, and parked
// records would look finished. It reads the inherited part of the log once, and
// builds the sum of the parked offsets anew.
type Audit struct {
	// From is the lowest parked offset, from which all must run again if it fails.
	From int64

	next, end int64
	set       []commit.Range // what is left of the inherited one, from next up
	epoch     int32
	tenancy   commit.Tenancy
	entries   map[entryName]auditedLane
	want, got uint64
	spoiled   bool
}

type entryName struct {
	name   uint64
	tenant bool
}

// summed reports whether the records of a lane or a tenant count toward the stored sum. A header
// is data, so it names the same tenants for every owner.
func summed(tenancy commit.Tenancy, tenant bool) bool {
	return !tenant || tenancy == commit.TenantsByFunc
}

type auditedLane struct {
	first int64
	sum   uint64
}

func newAudit(from commit.Snapshot, keyFunc bool, tenancy commit.Tenancy) *Audit {
	a := &Audit{
		end: from.Finished[len(from.Finished)-1].End, set: slices.Clone(from.Finished), epoch: from.FinishedEpoch,
		tenancy: tenancy, entries: map[entryName]auditedLane{}, want: from.Parked.Sum,
		spoiled: tenancy != from.Parked.Tenancy || from.Parked.Summed(keyFunc) != from.Parked.KeyFunc, // a setting has come or gone
	}
	a.From = from.Parked.Lanes[0].First
	for _, l := range from.Parked.Lanes {
		a.entries[entryName{l.Lane, l.Tenant}], a.From = auditedLane{first: l.First}, min(a.From, l.First)
	}
	a.next = a.From
	return a
}

// Next is where to read.
func (a *Audit) Next() int64 { return a.next }

// See takes a record from Next up. One without a lane has named set to false, and
// one without a tenant has 0.
func (a *Audit) See(offset int64, epoch int32, tenant ordering.Tenant, lane ordering.Lane, named bool) {
	if offset < a.next || offset >= a.end {
		return
	}
	a.spoiled = a.spoiled || epoch > a.epoch // the log is no longer the one of the set
	for a.set[0].End <= offset {
		a.set = a.set[1:]
	}
	name := entryName{uint64(tenant), true}
	if t, parked := a.entries[name]; !parked || offset < t.first {
		if name = (entryName{name: uint64(lane)}); !named {
			return
		}
	}
	if l, parked := a.entries[name]; parked && summed(a.tenancy, name.tenant) && offset >= l.first && offset >= a.set[0].Start {
		l.sum += commit.OffsetHash(offset)
		a.entries[name], a.got = l, a.got+commit.OffsetHash(offset)
	}
}

// ReadTo notes that every record below next has been seen.
func (a *Audit) ReadTo(next int64) { a.next = max(a.next, next) }

// Spoil fails the audit, since the log no longer has all that it covers.
func (a *Audit) Spoil() { a.spoiled = true }

// Result reports whether the audit is over, and if so whether it passed.
func (a *Audit) Result() (over, passed bool) {
	return a.spoiled || a.next >= a.end, !a.spoiled && a.got == a.want
}
