package engine_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/engine/limit"
)

// firstSound is the lowest of the tenants that a load expects to get through.
const firstSound = 1000

// besideFailing is a load on which the records of the sound tenants must all succeed, but for those that fail.
type besideFailing struct {
	load
	fails func(id int) bool
	left  int
}

func (m *besideFailing) start(t *testing.T) *load {
	for id := range m.records {
		if m.tenantOf(id) >= firstSound && !m.fails(id) {
			m.left++
		}
	}
	m.handle = failsIf(20*ms, func(_ *load, _ *engine.Call, id int) bool {
		if m.tenantOf(id) >= firstSound && !m.fails(id) {
			m.left--
		}
		return m.fails(id)
	})
	return m.withTenants(m.tenantOf).start(t)
}

// finishes runs until the sound tenants are through, which they must be within d.
func (m *besideFailing) finishes(l *load, d time.Duration) {
	l.t.Helper()
	for end := l.now + d; m.left > 0 && l.now < end; {
		l.runUntil(l.now + time.Second)
	}
	if m.left != 0 {
		l.t.Errorf("%d records of the sound tenants are left, and the tenants are %q", m.left, l.states())
	}
}

// partTo gives one record in part to the tenants below failing, and the rest to sound ones.
func partTo(part, failing, sound int) func(int) int {
	return func(id int) int {
		if id%part == 0 {
			return id / part % failing
		}
		return firstSound + (id-id/part)%sound
	}
}

// stirred is a hash in which no pattern of the ids shows.
func stirred(id, salt int) int {
	x := (uint64(id) + uint64(salt)<<32) * 0x9E3779B97F4A7C15
	x = (x ^ x>>31) * 0xBF58476D1CE4E5B9
	return int((x ^ x>>29) >> 2)
}

// The holes of the first tenant stay while the next begin to fail, so none may count on an equal part.
func TestTenantsThatBeginToFailOneAfterAnotherLeaveRoomForTheRest(t *testing.T) {
	for _, c := range []struct{ failing, every, deploys int }{{8, 8000, 0}, {45, 1600, 0}, {12, 5000, 3}} {
		t.Run(fmt.Sprintf("%+v", c), func(t *testing.T) {
			t.Parallel()
			tenantOf := partTo(4, c.failing, 97)
			m := besideFailing{
				load:  load{Config: Config{Concurrency: 128}, records: c.failing*c.every + 30_000, tenantOf: tenantOf},
				fails: func(id int) bool { return tenantOf(id) < firstSound && id >= tenantOf(id)*c.every && scattered(id, 3) },
			}
			l := m.start(t)
			l.deployEvery(4*time.Second, c.deploys)
			m.finishes(l, time.Minute)
		})
	}
}

// While its burst is fetched no other tenant has a part of the log, so nothing shows that it is unlike them.
func TestBurstsWithBadRecordsOneAfterAnotherLeaveRoomForTheRest(t *testing.T) {
	const burst, bursts = 2500, 18
	tenantOf := func(id int) int { return map[bool]int{true: id / burst, false: firstSound + id%97}[id < burst*bursts] }
	m := besideFailing{
		load:  load{records: burst*bursts + 30_000, gap: ms, tenantOf: tenantOf},
		fails: func(id int) bool { return id < burst*bursts && scattered(id, 3) },
	}
	m.finishes(m.start(t), 2*time.Minute)
}

func TestManyTenantsWithStuckRecordsAreParkedWhileTheirEntriesStillFit(t *testing.T) {
	for name, c := range map[string]struct {
		load
		failing, sound, keys int // keys are of each tenant
		part, oneIn, deploys int // the failing ones have one record in part, of which one in oneIn fails
	}{
		"seventy":                         {load{}, 70, 97, endless, 4, 4, 0},
		"beside one large tenant":         {load{}, 76, 1, endless, 4, 3, 0},
		"the set fills between reviews":   {load{Config: Config{Concurrency: 1000}}, 10, 97, 50, 4, 4, 0},
		"their entries come all at once":  {load{Config: Config{Concurrency: 500}}, 40, 3, endless, 4, 3, 0},
		"a bitset hides their holes":      {load{Config: Config{MaxBufferedRecords: 1000}, gap: ms / 2}, 25, 3, 50, 2, 2, 0},
		"the buffer is less than the set": {load{Config: Config{MaxBufferedRecords: 200}}, 25, 3, 200, 4, 3, 2},
		"partitions share the buffer":     {load{Config: Config{MaxBufferedRecords: 2000}, partitions: 8}, 8, 97, endless, 4, 3, 0},
		// A record that passed its tenant's line would keep all below it from going back to the log.
		"they wait while the set is crowded": {load{Config: Config{DisableBreaker: true}}, 20, 3, 200, 4, 3, 0},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			tenantOf := func(id int) int { return partTo(c.part, c.failing, c.sound)(id / max(1, c.partitions)) }
			m := besideFailing{load: c.load, fails: func(id int) bool { return tenantOf(id) < firstSound && stirred(id, 1)%c.oneIn == 0 }}
			m.records, m.tenantOf, m.keyOf = 32_000*(1+c.partitions/4), tenantOf, func(id int) int { return stirred(id, 9)%c.keys*2000 + tenantOf(id) }
			l := m.start(t)
			l.deployEvery(4*time.Second, c.deploys)
			m.finishes(l, 100*time.Second)
		})
	}
}

func TestStuckKeysOfManyTenantsAreParkedAsLanesIfTheyFitAndOtherwiseAsTenants(t *testing.T) {
	const keys = 20
	for _, c := range []struct {
		tenants, stuck int
		asLanes        bool
	}{{20, 4, true}, {85, 1, true}, {110, 1, false}, {55, 2, false}, {40, 4, false}, {60, 4, false}} {
		t.Run(fmt.Sprintf("%+v", c), func(t *testing.T) {
			t.Parallel()
			tenantOf := func(id int) int { return map[bool]int{true: id / 2 % c.tenants, false: firstSound + id%97}[id%2 == 0] }
			m := besideFailing{
				load:  load{records: 60_000, tenantOf: tenantOf, keyOf: func(id int) int { return stirred(id, 9)%keys*2000 + tenantOf(id) }},
				fails: func(id int) bool { return tenantOf(id) < firstSound && stirred(id, 9)%keys < c.stuck },
			}
			l := m.start(t)
			m.finishes(l, time.Minute)
			if s := l.runUntil(l.now + 10*time.Second).Stats(l.now); c.asLanes && (s.ParkedTenants > 0 || s.ParkedLanes != c.tenants*c.stuck) {
				t.Errorf("%d lanes are parked, and the tenants %q", s.ParkedLanes, l.states())
			}
		})
	}
}

// Its ration has shrunk below what it has by then.
func TestATenantIsNeitherStoppedNorSlowedForOldStuckRecordsWhenOthersFillTheSet(t *testing.T) {
	for name, c := range map[string]struct{ sound, oldTo, deploys int }{
		"parked for its backlog": {1, 600, 0}, "not parked": {97, 2000, 0}, "through a deploy": {97, 2000, 1},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			tenantOf := partTo(4, 40, c.sound)
			m := besideFailing{
				load: load{records: 60_000, tenantOf: tenantOf},
				fails: func(id int) bool {
					return tenantOf(id) < firstSound && id > 4000 && scattered(id, 3) || tenantOf(id) == firstSound && id < c.oldTo && (c.sound > 1 || id%40 == 1)
				},
			}
			l := m.start(t)
			l.deployEvery(6*time.Second, c.deploys)
			m.finishes(l, 50*time.Second)
		})
	}
}

// Its holes cannot take a quarter of a set that is nearly full.
func TestATenantThatIsDownIsParkedBesideManyStuckRecordsOfOthers(t *testing.T) {
	const from = 130_000
	tenantOf := func(id int) int { return map[bool]int{false: firstSound + id%1999}[id >= from && id%20 == 0] }
	m := besideFailing{
		load:  load{Config: Config{Concurrency: 256}, records: from + 40_000, tenantOf: tenantOf},
		fails: func(id int) bool { return tenantOf(id) == 0 || id < from && id%151 == 0 },
	}
	m.finishes(m.start(t), time.Minute)
}

// The new owner tries the holes first, and so takes them for an outage.
func TestProbesPreferTenantsThatAreParkedForABacklogToThoseWithStuckRecords(t *testing.T) {
	tenantOf := partTo(4, 20, 4)
	m := besideFailing{
		load:  load{records: 100_000, tenantOf: tenantOf},
		fails: func(id int) bool { return tenantOf(id) < firstSound && stirred(id, 1)%3 == 0 },
	}
	l := m.start(t).runUntil(4 * time.Second)
	const deploys = 8
	var waited time.Duration
	for range deploys {
		from := l.deploy().now
		for before := m.left; m.left == before && l.now < from+time.Minute; {
			l.runUntil(l.now + 100*ms)
		}
		waited += l.now - from
	}
	if waited > deploys*9*time.Second {
		t.Errorf("after a deploy the sound tenants have waited for %v on average", waited/deploys)
	}
}

func TestDeploysDoNotAddToTheHolesOfTenantsThatAreStopped(t *testing.T) {
	tenantOf, stuck := partTo(4, 25, 97), map[int]bool{}
	l := load{records: 12_000, readSize: 2000, handle: failsIf(20*ms, func(_ *load, _ *engine.Call, id int) bool {
		fails := tenantOf(id) < firstSound && stirred(id, 1)%3 == 0
		if fails {
			stuck[id] = true
		}
		return fails
	})}.withTenants(tenantOf).start(t)
	after := func(deploys int) int {
		l.deployEvery(15*time.Second, deploys)
		return len(stuck)
	}
	if early, late := after(8), after(12); late > early+10 {
		t.Errorf("%d records had failed, and twelve deploys later %d have", early, late)
	}
}

// The first tenant may have a quarter of the room. Stuck records that lie side by side are one hole.
func TestATenantIsStoppedNearItsRation(t *testing.T) {
	for name, c := range map[string]struct {
		load
		tenantOf    func(id int) int
		least, most int
	}{
		"alone, and parked for its backlog":       {load{Config: Config{Concurrency: 8, MaxBufferedRecords: 2000}}, func(int) int { return 0 }, 300, 385},
		"in a small buffer":                       {load{Config: Config{MaxBufferedRecords: 400}, gap: ms}, partTo(4, 1, 97), 80, 150},
		"among the waiting records of large ones": {load{Config: Config{Concurrency: 16}}, partTo(20, 1, 3), 200, 280},
	} {
		stuck := map[int]bool{}
		c.records, c.handle = 30_000, failsIf(20*ms, func(_ *load, _ *engine.Call, id int) bool {
			fails := c.tenantOf(id) < firstSound && stirred(id, 1)%3 == 0
			if fails {
				stuck[id] = true
			}
			return fails
		})
		if c.withTenants(c.tenantOf).start(t).runUntil(40 * time.Second); len(stuck) < c.least || len(stuck) > c.most {
			t.Errorf("%s: %d records are stuck, want %d to %d", name, len(stuck), c.least, c.most)
		}
	}
}

// putOff is a load on which some records wait for an hour, for their time or for their key's allowance.
func putOff(l load, byLimit bool, waits func(id int) bool) load {
	if !byLimit {
		l.dueOf = func(id int) time.Duration { return map[bool]time.Duration{true: time.Hour}[waits(id)] }
		return l
	}
	l.Limits = []limit.Spec{{Rate: 1.0 / 3600, Burst: 1, Keyed: true}}
	l.charges = func(id int) []limit.Charge {
		return []limit.Charge{{Key: fmt.Sprint(map[bool]int{false: id + 1}[waits(id)]), Cost: 1}}
	}
	return l
}

func TestInheritedRecordsThatOnlyWaitDoNotStopTheirTenant(t *testing.T) {
	for _, byLimit := range []bool{false, true} {
		waits := func(id int) bool { return id < 8000 && stirred(id, 5)%20 == 0 }
		m := besideFailing{load: putOff(load{records: 30_000, readSize: 2000, tenantOf: func(int) int { return firstSound }}, byLimit, waits)}
		m.fails = func(int) bool { return false }
		l := m.start(t)
		for id := range m.records {
			if waits(id) {
				m.left--
			}
		}
		if l.runUntil(4 * time.Second).deploy().runUntil(l.now + 15*time.Second); m.left > 0 {
			t.Errorf("by a limit %v: %d records that need not wait are left", byLimit, m.left)
		}
	}
}

func TestDeploysDoNotFillTheSetWithRecordsThatOnlyWait(t *testing.T) {
	l := load{records: 80_000, gap: ms, readSize: 2000, handle: healthy}.withTenants(partTo(2, 1, 97))
	run := putOff(l, false, func(id int) bool { return id%2 == 0 && stirred(id, 3)%30 == 0 }).start(t).runUntil(50 * time.Second)
	before := len(run.lastCommit.Metadata)
	for range 3 {
		run.deploy().runUntil(run.now + 5*time.Second)
	}
	if after := len(run.lastCommit.Metadata); after > before+200 {
		t.Errorf("three deploys have taken the metadata from %d bytes to %d", before, after)
	}
}
