package workload

import (
	"encoding/binary"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	seed      = 1
	valueSize = 100
	// troubledAt is the byte of a value that is 1 if its key is a troubled one.
	troubledAt = 12
	// TenantHeader names a record's tenant, in a workload that has some.
	TenantHeader = "tenant"
)

// Plan is a Spec with every record drawn.
type Plan struct {
	Spec
	tasks []task // in the order that they are produced
}

// task is one record. Its value starts with id, previous and micros, each a
// big-endian int32, and the byte at troubledAt. That is all that a handler in any
// language needs.
type task struct {
	// id numbers the records partition by partition, so that a consumer moves
	// through the probe's arrays in order and seldom misses the cache.
	id       int32
	previous int32 // the id of the key's previous record, or -1
	micros   int32 // the handler's time
	key      int32
}

// Plan draws the records. The same Spec always gives the same Plan.
func (s Spec) Plan() *Plan {
	r := rand.New(rand.NewPCG(seed, seed))
	drawKey := s.keyDrawer(r)
	p := &Plan{Spec: s, tasks: make([]task, s.Records)}
	sizes := make([]int32, s.Partitions)
	for i := range p.tasks {
		t := &p.tasks[i]
		if s.drawsTrouble(r, i) {
			t.key, t.micros = int32(s.Keys+s.troubledKey(r, i)), int32(s.Trouble.Work.Microseconds())
		} else if t.key = int32(drawKey()); s.Work != nil {
			t.micros = int32(s.Work(r).Microseconds())
		}
		sizes[p.partition(*t)]++
	}

	nextID := make([]int32, s.Partitions)
	for i := 1; i < s.Partitions; i++ {
		nextID[i] = nextID[i-1] + sizes[i-1]
	}
	latest := slices.Repeat([]int32{-1}, s.allKeys())
	for i := range p.tasks {
		t := &p.tasks[i]
		t.id, t.previous = nextID[p.partition(*t)], latest[t.key]
		nextID[p.partition(*t)]++
		latest[t.key] = t.id
	}
	return p
}

// allKeys counts the healthy keys and the troubled ones, which are numbered after them.
func (s Spec) allKeys() int {
	switch {
	case s.Trouble == nil:
		return s.Keys
	case s.KeyEach:
		return s.Keys + s.Records
	}
	return s.Keys + s.Trouble.Keys
}

// troubledKey draws which of the troubled keys record i has.
func (s Spec) troubledKey(r *rand.Rand, i int) int {
	if s.KeyEach {
		return i
	}
	return r.IntN(s.Trouble.Keys)
}

func (p *Plan) isTroubled(t task) bool { return int(t.key) >= p.Keys }

func (s Spec) keyDrawer(r *rand.Rand) func() int {
	if s.KeyEach {
		key := -1
		return func() int { key++; return key }
	}
	if s.Zipf == 0 {
		return func() int { return r.IntN(s.Keys) }
	}
	// rand.Zipf takes only exponents above 1.
	cumulative := make([]float64, s.Keys)
	var total float64
	for k := range cumulative {
		total += math.Pow(float64(k+1), -s.Zipf)
		cumulative[k] = total
	}
	return func() int {
		k, _ := slices.BinarySearch(cumulative, r.Float64()*total)
		return k
	}
}

// Rate is the records per second at which a workload with a Load arrives.
func (p *Plan) Rate() float64 {
	var work time.Duration
	for _, t := range p.tasks {
		work += micros(t.micros)
	}
	return p.Load * float64(p.Concurrency) * float64(p.Records) / work.Seconds()
}

func (p *Plan) partition(t task) int32 { return t.key % int32(p.Partitions) }

func (p *Plan) record(t task, filler *rand.ChaCha8) *kgo.Record {
	value := make([]byte, valueSize)
	binary.BigEndian.PutUint32(value, uint32(t.id))
	binary.BigEndian.PutUint32(value[4:], uint32(t.previous))
	binary.BigEndian.PutUint32(value[8:], uint32(t.micros))
	if p.isTroubled(t) {
		value[troubledAt] = 1
	}
	_, _ = filler.Read(value[troubledAt+1:]) // never fails
	r := &kgo.Record{
		Partition: p.partition(t),
		Key:       strconv.AppendInt([]byte("key-"), int64(t.key), 10),
		Value:     value,
	}
	if p.Tenants > 0 {
		tenant := int(t.key) / p.Partitions % p.Tenants // so that each has records in every partition
		if p.isTroubled(t) {
			tenant = p.Tenants
		}
		r.Headers = []kgo.RecordHeader{{Key: TenantHeader, Value: strconv.AppendInt(nil, int64(tenant), 10)}}
	}
	return r
}

func decode(value []byte) task {
	return task{
		id:       int32(binary.BigEndian.Uint32(value)),
		previous: int32(binary.BigEndian.Uint32(value[4:])),
		micros:   int32(binary.BigEndian.Uint32(value[8:])),
	}
}

// WorkOf is how long the handler of the record with this value takes.
func WorkOf(value []byte) time.Duration { return micros(decode(value).micros) }

func micros(n int32) time.Duration { return time.Duration(n) * time.Microsecond }
