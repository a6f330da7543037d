package ledger_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/commit"
	"github.com/sluice/sluice/internal/engine/ledger"
	"github.com/sluice/sluice/internal/engine/mail"
	"github.com/sluice/sluice/ordering"
)

// tenantLog has a record for each letter, of that tenant and in a lane of its own. A capital is
// a barrier of the tenant.
type tenantLog string

func (log tenantLog) from(offset int64) []ledger.Entry {
	list := entries(string(log), offset)
	for i := range list {
		name := strings.ToLower(string(log[list[i].Offset]))
		list[i].Barrier = name != string(log[list[i].Offset])
		list[i].Lane, list[i].Record.Tenant = ordering.Lane(list[i].Offset), &ledger.Tenant{Name: name, ID: ordering.Tenant(name[0])}
	}
	return list
}

// openTenants returns a ledger that goes on from a commit, with so much metadata, and knows those tenants to be down.
func openTenants(t *testing.T, from ledger.Commit, limit int, down ledger.Troubles) *book {
	t.Helper()
	s := commit.Snapshot{Next: from.Offset}
	if m, err := commit.Decode(from.Metadata); err == nil {
		s.Finished, s.Parked = m.Finished, m.Parked
	}
	rules := ledger.Rules{Tenancy: commit.TenantsByHeader("tenant"), Troubles: down}
	set := ledger.NewSet[struct{}](ledger.Config{Origin: time.Unix(1<<30, 0), MaxRecords: 10_000, MaxBytes: 1 << 24, MaxMetadataBytes: limit}, mail.NewBox())
	return set.Open(0, ledger.Opening{From: s, Start: s.Next}, rules, struct{}{})
}

// work finishes all that it can, but for the records of tenants that are down, and parks as the engine would.
func (log tenantLog) work(t *testing.T, l *book, down ledger.Troubles) (ran []int64) {
	t.Helper()
	for now := time.Duration(0); ; now += time.Second {
		if read, wanted := l.NextRead(1000, false); wanted {
			l.BeginRead(read)
			l.Feed(now, read.From, ledger.ReadResult{Entries: log.from(read.From), Next: int64(len(log))})
		}
		r := l.Take()
		if r != nil && !r.Claim() {
			r.Stall()
			r = nil
		}
		if r == nil {
			if parked, _ := l.ParkTenants(now, ledger.Pressure{}); !parked {
				return ran
			}
			continue
		}
		if _, isDown := down[r.Record.Tenant.Name]; isDown {
			r.Wait(now, ledger.Wait{Why: ledger.WaitWindow, Until: mail.Never})
			continue
		}
		ran = append(ran, r.Offset)
		r.Finish(now)
		l.Reconsider()
	}
}

func (log tenantLog) offsetsOf(chosen func(tenant byte) bool) (offsets []int64) {
	for i := range len(log) {
		if chosen(log[i] | 0x20) {
			offsets = append(offsets, int64(i))
		}
	}
	return offsets
}

func TestDeadTenantsTakeTheSameMetadataWithAnyNumberOfKeysAndRunWholeLater(t *testing.T) {
	for _, rounds := range []int{300, 3000} {
		log, down := tenantLog(strings.Repeat("axayaaaz", rounds)), ledger.Troubles{"x": {Failing: true}, "y": {}, "z": {}}
		l := openTenants(t, ledger.Commit{}, 300, down)
		l.Append(0, log.from(0), 0)
		if ran := log.work(t, l, down); len(ran) != 5*rounds || l.Len() > 10 {
			t.Fatalf("%d healthy records of %d ran, and %d are in memory", len(ran), 5*rounds, l.Len())
		}
		c := plan(t, l)
		if len(c.Metadata) > 140 {
			t.Errorf("the metadata has %d bytes", len(c.Metadata))
		}

		next := openTenants(t, c, 300, nil)
		if !slices.ContainsFunc(slices.Collect(next.Tenants()), func(s ledger.TenantStats) bool { return s.Failing }) {
			t.Error("the next owner does not know since when a tenant fails")
		}
		next.Append(0, log.from(c.Offset), 0)
		ran := log.work(t, next, nil)
		if slices.Sort(ran); !slices.Equal(ran, log.offsetsOf(func(tenant byte) bool { return tenant != 'a' })) || plan(t, next).Offset != int64(len(log)) {
			t.Errorf("the next owner runs %d records of %d, and commits %d", len(ran), 3*rounds, plan(t, next).Offset)
		}
	}
}

// None of the four is down, so each keeps records in memory. Their holes fill the set, and must make room for the entries.
func TestTenantsThatAreParkedTogetherShareWhatOneWouldKeep(t *testing.T) {
	const rounds = 100
	healthy := strings.Repeat("a", 20)
	log := tenantLog(strings.Repeat("w"+healthy+"x"+healthy+"y"+healthy+"z"+healthy, rounds))
	l := openTenants(t, ledger.Commit{}, 600, nil)
	l.Append(0, log.from(0), 0)
	waiting := ledger.Troubles{"w": {}, "x": {}, "y": {}, "z": {}}
	if ran, want := len(log.work(t, l, waiting)), 4*len(healthy)*rounds; ran != want {
		t.Errorf("%d healthy records of %d ran", ran, want)
	}
}

func TestAParkedRecordThatHasBecomeABarrierIsNotLost(t *testing.T) {
	log, down := tenantLog(strings.Repeat("ax", 600)), ledger.Troubles{"x": {}}
	l := openTenants(t, ledger.Commit{}, 150, down)
	l.Append(0, log.from(0), 0)
	log.work(t, l, down)
	c := plan(t, l)

	log = log[:701] + "X" + log[702:] // a new key function panics on it
	next := openTenants(t, c, 150, nil)
	next.Append(0, log.from(c.Offset), 0)
	if ran := log.work(t, next, nil); len(ran) != 600 || !slices.Contains(ran, 701) {
		t.Errorf("the next owner runs %d records, and the barrier among them: %t", len(ran), slices.Contains(ran, 701))
	}
}

func TestATenantCatchesUpThoughTheSetHasNoRoomForAHole(t *testing.T) {
	const limit = 200
	m := commit.Metadata{Finished: []commit.Range{{Start: 0, End: 2000}}}
	m.Parked = commit.Parked{Tenancy: commit.TenantsByHeader("tenant"), Lanes: []commit.ParkedLane{{Lane: 'x', Count: 10, Tenant: true}}}
	for offset := int64(2001); offset < 2400; offset += 2 { // as a bitset, which a hole far below would end
		m.Finished = append(m.Finished, commit.Range{Start: offset, End: offset + 1})
	}
	metadata, _ := m.Encode(limit)
	log, down := tenantLog(strings.Repeat("x", 10)+strings.Repeat("a", 1990)+strings.Repeat("za", 200)), ledger.Troubles{"z": {}}
	l := openTenants(t, ledger.Commit{Metadata: metadata}, limit, down)
	l.Append(0, log.from(0), 0)
	for want := range int64(10) {
		for r := l.Take(); r == nil || r.Offset != want; r = l.Take() {
			if r != nil {
				r.Wait(0, ledger.Wait{Why: ledger.WaitWindow, Until: mail.Never})
			} else if read, wanted := l.NextRead(1000, false); wanted {
				l.BeginRead(read)
				l.Feed(0, read.From, ledger.ReadResult{Entries: log.from(read.From), Next: int64(len(log))})
			} else {
				t.Fatalf("offset %d never comes", want)
			}
		}
		r := l.Head(ordering.Lane(want))
		if !r.Claim() {
			t.Fatalf("offset %d has no room", want)
		}
		r.Begin(1, true)
		if c := plan(t, l); c.Offset != want || len(c.Metadata) != len(metadata) {
			t.Fatalf("before offset %d runs, the commit is at %d, with %d bytes of %d", want, c.Offset, len(c.Metadata), len(metadata))
		}
		r.Finish(0)
	}
}

// The new owner has not fetched the lane's records, and so does not know which are under its tenant.
func TestAParkedLaneOfAParkedTenantRunsEachRecordOnceAndInOrder(t *testing.T) {
	const lane, end = 1000, 60
	read := func(from int64) []ledger.Entry {
		list := tenantLog(strings.Repeat("x", end+1)).from(from)
		for i := range list {
			if list[i].Offset < 20 || list[i].Offset >= 40 && list[i].Offset < end {
				list[i].Lane = lane
			}
		}
		return list
	}
	for name, tenant := range map[string][]commit.ParkedLane{"inherited": {{Lane: 'x', First: 20, Tenant: true}}, "parked later": nil} {
		t.Run(name, func(t *testing.T) {
			tenancy := commit.TenantsByHeader("tenant")
			from := commit.Snapshot{Finished: []commit.Range{{End: end}}, Parked: commit.Parked{Tenancy: tenancy, Lanes: append(tenant, commit.ParkedLane{Lane: lane})}}
			want := 41
			if tenant != nil {
				want = end + 1
			}
			set := ledger.NewSet[struct{}](ledger.Config{MaxRecords: 1000, MaxBytes: 1 << 20, MaxMetadataBytes: 4096}, mail.NewBox())
			l := set.Open(0, ledger.Opening{From: from, Start: end}, ledger.Rules{Tenancy: tenancy}, struct{}{})
			l.SawEnd(2 * end)
			var ran, ofLane []int64
			for now := time.Minute; ; now += time.Minute {
				if next, wanted := l.NextRead(1000, false); wanted {
					l.BeginRead(next)
					l.Feed(now, next.From, ledger.ReadResult{Entries: read(next.From), Next: end + 1})
				}
				if l.Position() == end {
					l.Append(now, read(end), 0)
				}
				l.ParkTenants(now+time.Second, ledger.Pressure{Full: true})
				r := l.Take()
				if r == nil {
					break
				}
				if ran = append(ran, r.Offset); r.Lane == lane {
					ofLane = append(ofLane, r.Offset)
				}
				r.Claim()
				r.Finish(now)
			}
			if slices.Sort(ran); len(ran) != want || len(slices.Compact(ran)) != want || !slices.IsSorted(ofLane) {
				t.Errorf("%d records ran, want %d; those of the lane were %v", len(ran), want, ofLane)
			}
		})
	}
}
