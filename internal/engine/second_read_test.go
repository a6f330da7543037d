package engine_test

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/commit"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/ordering"
)

// metered is one partition on a broker that answers as Kafka does, in producer batches and within
// the bytes asked for, and counts what it sends. Time passes in steps, and a read takes one.
type metered struct {
	*script
	key     func(offset int64) string
	fails   func(key string) bool
	takes   func(key string) time.Duration
	end     int64
	perStep int64 // records that are written in each step

	paused               bool
	client               int64
	reads                []engine.Read
	running              []meteredCall
	polled, reread, done int64 // records
	finished             map[string]int
}

type meteredCall struct {
	*engine.Call
	until time.Duration
}

const (
	meteredStep  = 5 * ms
	meteredBytes = 100 // of a record
	meteredBatch = 100
	meteredPoll  = 2000
)

var meteredValue = make([]byte, meteredBytes)

func (m metered) start(t *testing.T, change func(*Config)) *metered {
	m.script = newScript(t, func(cfg *Config) {
		cfg.Concurrency, cfg.MaxBufferedRecords, cfg.MaxBufferedBytes = 64, 10_000, 64<<20
		if change != nil {
			change(cfg)
		}
	})
	m.Revoke(m.now, []engine.TopicPartition{partition(1)}, errRevoked)
	m.commit()
	m.finished = map[string]int{}
	return &m
}

// entries returns the records from that offset to the end of the batch in which so many end.
func (m *metered) entries(from, count int64) (entries []engine.Entry) {
	for offset := from; offset < min(m.end, max(from/meteredBatch+1, (from+count)/meteredBatch)*meteredBatch); offset++ {
		r := &kgo.Record{Offset: offset, Key: []byte(m.key(offset)), Value: meteredValue}
		entry := engine.Entry{Offset: offset, Lane: ordering.Key.Lane([16]byte{}, r.Key, offset), Record: engine.Record{Kafka: r}}
		if m.cfg.Tenancy != commit.NoTenants { // the key's first two letters
			entry.Record.Tenant = &engine.Tenant{Name: string(r.Key[:2]), ID: ordering.TenantOf([16]byte{}, r.Key[:2])}
		}
		entries = append(entries, entry)
	}
	return entries
}

// runUntil works until done, and returns how long that took.
func (m *metered) runUntil(done func() bool) time.Duration {
	m.t.Helper()
	began := m.now
	for ; !done(); m.wait(meteredStep) {
		if m.now-began > 10*time.Minute {
			m.t.Fatalf("%d records are finished, and these are left: %+v", m.done, m.Stats(m.now).Partitions[0].Stats)
		}
		m.end += m.perStep
		m.running = slices.DeleteFunc(m.running, m.endIfDue)
		for _, read := range m.reads {
			entries := m.entries(read.From, int64(read.MaxBytes)/meteredBytes)
			count := int64(len(entries))
			m.reread += count
			m.ReadDone(m.now, read, engine.ReadResult{Entries: entries, Next: read.From + count, End: m.end, WireBytes: meteredBytes * count})
		}
		m.reads = nil
		m.poll()
		for call := new(engine.Call); m.Start(m.now, call); call = new(engine.Call) {
			m.running = append(m.running, meteredCall{call, m.now + m.takes(string(call.Records[0].Key))})
		}
		if read, ok := m.NextRead(m.now); ok {
			m.reads = append(m.reads, read)
		}
	}
	return m.now - began
}

func (m *metered) endIfDue(call meteredCall) bool {
	switch key := string(call.Records[0].Key); {
	case call.until > m.now:
		return false
	case m.fails != nil && m.fails(key):
		m.fail(call.Call, engine.Failure{Wait: time.Second - time.Duration(call.Records[0].Offset%100)*9*ms})
	default:
		m.finished[key]++
		m.done++
		m.succeed(call.Call)
	}
	return true
}

func (m *metered) poll() {
	flow := m.Flow(m.now)
	if m.paused = m.paused && len(flow.Resume) == 0 || len(flow.Pause) > 0; flow.Poll && !m.paused {
		entries := m.entries(m.client, meteredPoll)
		m.client, m.polled = m.client+int64(len(entries)), m.polled+int64(len(entries))
		m.Fetched(m.now, engine.Fetch{TopicPartition: partition(0), Entries: entries, End: m.end})
	}
}

// deploy hands the partition over, starts the counts again, and returns how many holes were in the commit.
func (m *metered) deploy() (holes int) {
	m.runUntil(func() bool { return len(m.running)+len(m.reads) == 0 })
	m.revokeFirst()
	c := m.commit()[0]
	stored, err := commit.Decode(c.Metadata)
	if err != nil {
		m.t.Fatal(err)
	}
	m.resume(commit.Snapshot{Next: c.Offset, Epoch: c.Epoch, Finished: stored.Finished, FinishedEpoch: stored.FinishedEpoch, Parked: stored.Parked})
	return len(stored.Finished)
}

func (m *metered) resume(from commit.Snapshot) {
	a := engine.Assignment{TopicPartition: partition(0), Spare: engine.RouteConfig{LatestOnly: m.cfg.LatestOnly, KeyFunc: m.cfg.KeyFunc}.Spare(), From: from}
	m.client, _ = a.Start()
	m.paused, m.polled, m.reread = false, 0, 0
	m.Activate(m.now, a)
}

func (m *metered) runFor(d time.Duration) {
	until := m.now + d
	m.runUntil(func() bool { return m.now >= until })
}

func (m *metered) hasFinished(count int64) func() bool {
	return func() bool { return m.done >= count }
}

func lasting(d time.Duration) func(string) time.Duration {
	return func(string) time.Duration { return d }
}

func TestANewOwnerDoesNotFetchWhatLiesBetweenOldHoles(t *testing.T) {
	const end = 30_000
	for _, stuck := range []int64{1, 10} {
		m := metered{end: end, takes: lasting(0), fails: isX, key: func(offset int64) string {
			if offset < end && offset%(end/stuck) == 7 || offset == end+5 {
				return fmt.Sprint("x", offset%(end-2)) // the one that comes after the deploy is of the first one's key
			}
			return fmt.Sprint(offset % 1000)
		}}.start(t, nil)
		m.runUntil(m.hasFinished(end - stuck))
		m.deploy()
		m.end += 100
		m.runUntil(m.hasFinished(m.end - stuck - 1))
		if most := 200 + meteredBatch*(stuck+1); m.polled+m.reread > most {
			t.Errorf("behind %d holes, %d records were polled and %d read again, want at most %d", stuck, m.polled, m.reread, most)
		}
		m.fails = nil
		if m.runUntil(m.hasFinished(m.end)); m.commit()[0].Offset != m.end || m.finished["x7"] != 2 {
			t.Errorf("the first stuck key finished %d records", m.finished["x7"])
		}
	}
}

func TestADeadTenantCostsEachOfManyDeploysLittle(t *testing.T) {
	for _, c := range []struct{ dead, oneIn, end int64 }{{1, 10, 40_000}, {1, 100, 60_000}, {26, 10, 40_000}} {
		m := metered{end: c.end, takes: lasting(0), fails: isX, key: func(offset int64) string {
			if offset%c.oneIn == 7 {
				return fmt.Sprintf("x%c%d", 'a'+offset/c.oneIn%c.dead, offset)
			}
			return fmt.Sprint(10 + offset%1000)
		}}.start(t, func(cfg *Config) { cfg.Tenancy, cfg.Origin = commit.TenantsByHeader("tenant"), time.Unix(1<<30, 0) })
		var holes []int
		for deploy := range 6 {
			m.runUntil(m.hasFinished(m.end - m.end/c.oneIn))
			m.runFor(25 * time.Second)
			if fetched := m.polled + m.reread; deploy > 0 && fetched > c.end/3 {
				t.Errorf("with %+v, owner %d has fetched %d records", c, deploy, fetched)
			}
			holes, m.end = append(holes, m.deploy()), m.end+10*c.oneIn
		}
		if holes[5] > holes[3] {
			t.Errorf("with %+v, the commits have ever more holes: %d", c, holes)
		}
		m.fails = nil
		if m.runUntil(m.hasFinished(m.end)); m.commit()[0].Offset != m.end || m.done != m.end {
			t.Errorf("with %+v, %d of %d records are finished", c, m.done, m.end)
		}
	}
}

func TestABurstOnAFewKeysDoesNotHoldUpAnotherKey(t *testing.T) {
	const burst = 50_000
	m := metered{end: burst + 1, takes: lasting(50 * ms), key: func(offset int64) string {
		if offset == burst {
			return "other"
		}
		return fmt.Sprint(offset % 5)
	}}.start(t, nil)
	took := m.runUntil(func() bool { return m.finished["other"] > 0 })
	if took > 2*time.Second {
		t.Errorf("the other key waited for %v", took)
	}
}

func TestAnEvenBacklogOnAFewKeysKeepsItsRate(t *testing.T) {
	for _, keys := range []int64{5, 30} {
		end := 700 * keys
		m := metered{end: end, takes: lasting(20 * ms), key: func(offset int64) string { return fmt.Sprint(offset % keys) }}.
			start(t, func(cfg *Config) { cfg.MaxBufferedRecords = 200 * int(keys) })
		took := m.runUntil(m.hasFinished(end))
		if took > 700*20*ms*101/100 || m.reread > 2*end {
			t.Errorf("%d keys took %v, and %d records were read again", keys, took, m.reread)
		}
	}
}

func TestLanesThatCatchUpTogetherReadTheLogAFewTimesAtMost(t *testing.T) {
	const end = 60_000
	for _, c := range []struct {
		records int
		bytes   int64
		perStep int64
		workers int
	}{{perStep: 10}, {workers: 200}, {records: 1000, workers: 200}, {records: 400, perStep: 10}, {bytes: 1 << 20, perStep: 10}} {
		random := rand.New(rand.NewPCG(1, 2))
		m := metered{end: end, fails: isX, key: func(offset int64) string {
			if h := commit.OffsetHash(offset); h%5 == 0 {
				return fmt.Sprint("x", h/5%100)
			}
			return fmt.Sprint(offset)
		}, takes: func(key string) time.Duration {
			if isX(key) {
				return time.Duration(random.Int64N(int64(40 * ms)))
			}
			return 0
		}}.start(t, func(cfg *Config) {
			cfg.MaxBufferedRecords, cfg.MaxBufferedBytes = cmp.Or(c.records, cfg.MaxBufferedRecords), cmp.Or(c.bytes, cfg.MaxBufferedBytes)
			cfg.Concurrency = cmp.Or(c.workers, cfg.Concurrency)
		})
		m.runUntil(func() bool { return m.client == end && len(m.running) == 0 })
		if lanes := m.Stats(m.now).ParkedLanes; lanes < 90 {
			t.Fatalf("with %+v, %d lanes are parked", c, lanes)
		}
		m.fails, m.perStep = nil, c.perStep
		m.runUntil(func() bool { return m.Stats(m.now).ParkedRecords < 100 })
		times := float64(m.reread) / float64(m.end)
		if times > 4 {
			t.Errorf("with %+v the log was read %.1f times", c, times)
		}
	}
}

// parkedAndMended returns a log whose first so many keys have been parked, and now work again.
func parkedAndMended(t *testing.T, keys int64, takes func(string) time.Duration, change func(*Config)) *metered {
	m := metered{end: 20_000, key: mixed(20, keys), fails: isX, takes: lasting(0)}.start(t, change)
	m.runUntil(func() bool { return m.client == m.end && len(m.running) == 0 })
	m.fails, m.takes = nil, takes
	return m
}

func TestSlowLanesDoNotHoldAQuickOneToTheirPace(t *testing.T) {
	m := parkedAndMended(t, 10, func(key string) time.Duration {
		if key == "x0" {
			return meteredStep
		}
		return 500 * ms
	}, func(cfg *Config) { cfg.MaxBufferedRecords = 1000 })
	m.runUntil(func() bool { return m.finished["x0"] > 0 })
	if took := m.runUntil(func() bool { return m.finished["x0"] == 400 }); took > 2*400*meteredStep {
		t.Errorf("the quick lane took %v", took)
	}
}

func TestSecondReadsArePacedOnlyWhileTheWorkersAreBusy(t *testing.T) {
	const buffer = 256 << 10
	for _, workers := range []int{1, 2} {
		h := newHeir(t, 1<<40, nil)
		h.script = newScript(t, func(cfg *Config) { cfg.MaxBufferedBytes, cfg.Concurrency = buffer, workers })
		h.fetch(0, "a")
		h.start(0, 0)
		h.inherit(2, map[string]int64{"x": 0})
		reads := 0
		for ; h.now < time.Second; h.wait(10 * ms) {
			if read, ok := h.NextRead(h.now); ok {
				h.ReadDone(h.now, read, engine.ReadResult{Next: read.From + 100, WireBytes: buffer / 16})
				reads++
			}
		}
		if busy := workers == 1; busy && reads > 9 || !busy && reads < 100 {
			t.Errorf("with one of %d workers busy there were %d reads", workers, reads)
		}
	}
}

func TestUnderAKeyFuncAnOldHoleGivesWayToAFinishedRecordOfItsKey(t *testing.T) {
	const end = 3000
	m := metered{end: end, takes: lasting(0), key: func(offset int64) string { return fmt.Sprint(offset % 2000) }}.
		start(t, func(cfg *Config) { cfg.LatestOnly, cfg.KeyFunc = true, true })
	m.revokeFirst()
	m.commit()
	m.resume(commit.Snapshot{Finished: []commit.Range{{Start: 1, End: end}}})
	if m.runFor(time.Second); m.done > 0 || m.commit()[0].Offset != end {
		t.Errorf("%d outdated records have run", m.done)
	}
}
