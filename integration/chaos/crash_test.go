//go:build integration

package chaos

import (
	"bytes"
	"cmp"
	"context"
	"flag"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/integration/internal/child"
	"github.com/sluice/sluice/integration/internal/kafka/kafkatest"
	"github.com/sluice/sluice/parallel"
)

var crashing = flag.Bool("crashes", false, "run every case of members that die, on real Kafka; -full runs them on kfake")

const (
	// releaseWithoutHunt knows nothing of what commits say of deaths.
	releaseWithoutHunt = "2047a84"
	mortalPartitions   = 3
)

// extent is how many records and keys each partition has.
type extent struct{ records, keys int64 }

var usualExtent = extent{200, 25}

type position struct {
	partition int32
	offset    int64
}

// ward is a group whose members are started again whenever they die.
type ward struct {
	*kafkatest.Client
	extent
	t             *testing.T
	topic, output string
	killers       map[position]string

	mu       sync.Mutex // guards the rest
	finished bytes.Buffer
	// lastWords has what each dead member logged.
	lastWords []string
}

func newWard(t *testing.T, brokers []string, l extent, killers map[position]string) *ward {
	w := &ward{Client: kafkatest.Connect(t, brokers), extent: l, t: t, killers: killers}
	w.topic, w.output = w.NewTopic(mortalPartitions, nil), w.NewTopic(1, nil)
	var records []*kgo.Record
	for partition := range int32(mortalPartitions) {
		for offset := range l.records {
			r := kgo.KeyStringRecord(fmt.Sprint(offset%l.keys), killers[position{partition, offset}])
			r.Topic, r.Partition = w.topic, partition
			records = append(records, r)
		}
	}
	w.Produce(records...)
	return w
}

// Write takes the members' standard output.
func (w *ward) Write(lines []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.finished.Write(lines)
}

// live runs one member until it dies, or sends it a signal once stop is closed. It returns the member's log.
func (w *ward) live(stop <-chan struct{}, signal syscall.Signal, binary string, args ...string) (log string, died bool) {
	var stderr bytes.Buffer
	cmd := exec.Command(binary, append([]string{"-brokers", strings.Join(w.Brokers, ","), "-topic", w.topic, "-output", w.output}, args...)...)
	cmd.Stdout, cmd.Stderr = w, &stderr
	p, err := child.Start(cmd)
	if err != nil {
		w.t.Error(err)
		return "", false
	}
	select {
	case <-p.Done():
	case <-stop:
		p.Signal(signal)
	}
	if died = p.Wait() != nil; strings.Contains(stderr.String(), "Run has failed") {
		w.t.Error(stderr.String())
	}
	return stderr.String(), died
}

// keepAlive runs a member, and another after each death, until stop is called.
func (w *ward) keepAlive(binary string, args ...string) (stop func()) {
	stopping := make(chan struct{})
	var keeper sync.WaitGroup
	keeper.Go(func() {
		for {
			log, died := w.live(stopping, syscall.SIGTERM, binary, args...)
			w.mu.Lock()
			if died {
				w.lastWords = append(w.lastWords, log)
			}
			w.mu.Unlock()
			select {
			case <-stopping:
				return
			default:
			}
			if !died {
				return
			}
		}
	})
	stop = sync.OnceFunc(func() { close(stopping); keeper.Wait() })
	w.t.Cleanup(stop)
	return stop
}

func (w *ward) deaths() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return len(w.lastWords)
}

func (w *ward) awaitAll(mostDeaths int) {
	ends := w.Ends(w.topic)
	for deadline := time.Now().Add(15 * time.Minute); w.Behind(w.topic, w.topic, ends) != nil; time.Sleep(250 * time.Millisecond) {
		if w.deaths() > mostDeaths || time.Now().After(deadline) {
			w.t.Fatalf("after %d deaths: %v", w.deaths(), w.Behind(w.topic, w.topic, ends))
		}
	}
}

// takeFinished returns the records that handlers have finished since it was last called, in order.
func (w *ward) takeFinished() (list []position) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for at := (position{}); ; list = append(list, at) {
		if _, err := fmt.Fscanln(&w.finished, &at.partition, &at.offset); err != nil {
			return list
		}
	}
}

// judge comes once the members have stopped.
func (w *ward) judge(transactional bool) {
	done := map[position]bool{}
	for _, at := range w.takeFinished() {
		ahead := position{at.partition, at.offset - w.keys}
		if done[at] = true; ahead.offset >= 0 && !done[ahead] && w.killers[ahead] == "" {
			w.t.Errorf("%v is finished before %v", at, ahead)
		}
	}
	if want := mortalPartitions*int(w.records) - len(w.killers); len(done) != want {
		w.t.Errorf("%d records are finished, want %d", len(done), want)
	}
	written, letters := map[string]int{}, map[position]bool{}
	for _, r := range w.Read(w.output) {
		header := func(key string) string {
			return string(r.Headers[slices.IndexFunc(r.Headers, func(h kgo.RecordHeader) bool { return h.Key == key })].Value)
		}
		if !slices.ContainsFunc(r.Headers, func(h kgo.RecordHeader) bool { return h.Key == parallel.HeaderError }) {
			written[string(r.Value)]++
			continue
		}
		var at position
		_, err := fmt.Sscan(header(parallel.HeaderPartition)+" "+header(parallel.HeaderOffset), &at.partition, &at.offset)
		if must(w.t, err); w.killers[at] == "" || header(parallel.HeaderError) != parallel.ErrCrashed.Error() || transactional && letters[at] {
			w.t.Errorf("%v has a dead letter that says %q", at, header(parallel.HeaderError))
		}
		letters[at] = true
	}
	for at := range done {
		if count := written[fmt.Sprint(at.partition, at.offset)]; transactional && count != 1 {
			w.t.Errorf("the output of %v is written %d times", at, count)
		}
	}
	for at := range w.killers {
		named := slices.ContainsFunc(w.lastWords, func(log string) bool {
			last := log[max(0, strings.LastIndex(log, "running a suspect alone")):]
			return strings.Contains(last, fmt.Sprintf("partition=%d offset=%d\n", at.partition, at.offset))
		})
		if !letters[at] || !named {
			w.t.Errorf("%v has a dead letter: %t; a dead member's log names it last: %t", at, letters[at], named)
		}
	}
}

// buildMortal builds the member from the files that match, in dir, the root of a copy of sluice.
func buildMortal(t *testing.T, dir, pattern string) string {
	pattern, err := filepath.Abs(filepath.Join("testdata", "mortal", pattern))
	must(t, err)
	files, err := filepath.Glob(pattern)
	must(t, err)
	binary := filepath.Join(t.TempDir(), "mortal")
	runIn(t, dir, "go", append([]string{"build", "-o", binary}, files...)...)
	return binary
}

func runIn(t *testing.T, dir, name string, args ...string) {
	cmd := exec.CommandContext(t.Context(), name, args...)
	cmd.Dir = dir
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, out)
	}
}

func fakeBrokers(t *testing.T) []string {
	fake, err := kfake.NewCluster(kfake.NumBrokers(1))
	must(t, err)
	t.Cleanup(fake.Close)
	return fake.ListenAddrs()
}

// killing is a case in which some records kill the members that run them.
type killing struct {
	killers map[position]string
	members int
	args    []string
	extent  extent
	// within bounds the time that the group takes, if it is set.
	within time.Duration
}

func (c killing) play(t *testing.T, binary string, brokers []string) {
	w, began := newWard(t, brokers, cmp.Or(c.extent, usualExtent), c.killers), time.Now()
	if c.members == 0 { // a static member gets its partitions back without waiting for a session
		c.members, c.args = 1, append(c.args, "-instance=a")
	}
	var stops []func()
	for range c.members {
		stops = append(stops, w.keepAlive(binary, c.args...))
	}
	w.awaitAll(6 * len(c.killers))
	for _, stop := range stops {
		stop()
	}
	took := time.Since(began).Round(time.Second)
	if t.Logf("%d deaths in %v", w.deaths(), took); w.deaths() > 6*len(c.killers) || c.within > 0 && took > c.within {
		t.Error("that is too much")
	}
	w.judge(slices.Contains(c.args, "-txn"))
}

// killByHost lets each of so many members live for one to three seconds, and the next finish. It
// returns that one's log.
func killByHost(t *testing.T, binary string, brokers []string, kills int) string {
	w, args := newWard(t, brokers, usualExtent, nil), []string{"-instance=a", "-work=300ms", "-concurrency=8"}
	for i := range kills {
		life, cancel := context.WithTimeout(t.Context(), time.Second+time.Duration(i*7%10)*200*time.Millisecond)
		w.live(life.Done(), syscall.SIGKILL, binary, args...)
		cancel()
	}
	done, log := make(chan struct{}), make(chan string, 1)
	go func() {
		text, _ := w.live(done, syscall.SIGTERM, binary, "-instance=a")
		log <- text
	}()
	func() {
		defer close(done)
		w.awaitAll(0)
	}()
	text := <-log
	w.judge(false)
	return text
}

func rollBackABrokenBuild(t *testing.T, binary string, brokers []string) {
	w := newWard(t, brokers, usualExtent, nil)
	for range 30 {
		if _, died := w.live(t.Context().Done(), syscall.SIGTERM, binary, "-instance=a", "-broken"); !died {
			t.Fatal("the member has not died")
		}
	}
	stop := w.keepAlive(binary, "-instance=a")
	w.awaitAll(0)
	stop()
	letters, finished := len(w.Read(w.output)), len(w.takeFinished())
	if t.Logf("%d records are convicted", letters); letters > 3 || letters+finished < mortalPartitions*int(w.records) {
		t.Errorf("%d are finished beside those", finished)
	}
}

func TestMembersThatDie(t *testing.T) {
	binary, brokers := buildMortal(t, "../..", "*.go"), fakeBrokers(t)
	if *crashing {
		brokers = startCluster(t).Addrs()
	}
	type killers = map[position]string
	cases := map[string]func(*testing.T, string, []string){
		"exit":    killing{killers: killers{{1, 90}: "exit"}}.play,
		"batches": killing{killers: killers{{0, 7}: "stack"}, args: []string{"-batch"}}.play,
	}
	if *crashing || *full {
		maps.Copy(cases, map[string]func(*testing.T, string, []string){
			"alone":        killing{killers: killers{{1, 9}: "kill"}, args: []string{"-concurrency=1"}}.play,
			"transactions": killing{killers: killers{{2, 60}: "memory"}, args: []string{"-txn"}}.play,
			"tenants":      killing{killers: killers{{2, 60}: "kill"}, args: []string{"-tenants"}}.play,
			"several":      killing{killers: killers{{0, 30}: "late", {0, 31}: "exit", {2, 140}: "stack"}}.play,
			"members":      killing{killers: killers{{1, 120}: "late"}, members: 3}.play,
			"minute":       killing{killers: killers{{1, 90}: "minute"}}.play,
			"wide": killing{
				killers: killers{{1, 1300}: "late"}, args: []string{"-concurrency=2000", "-work=1s"}, extent: extent{4000, 4000}, within: 10 * time.Minute,
			}.play,
			"host": func(t *testing.T, binary string, brokers []string) { killByHost(t, binary, brokers, 20) },
			"once": func(t *testing.T, binary string, brokers []string) {
				if log := killByHost(t, binary, brokers, 1); strings.Contains(log, "suspect") || strings.Contains(log, "run apart") {
					t.Error(log)
				}
			},
			"build": rollBackABrokenBuild,
		})
	}
	var all sync.WaitGroup // not t.Parallel, whose limit is the number of cores: they mostly wait
	for name, play := range cases {
		all.Go(func() { t.Run(name, func(t *testing.T) { play(t, binary, brokers) }) })
	}
	all.Wait()
}

// The build that dies is the one that gets rolled back, at any step of the hunt.
func TestAnOlderReleaseTakesOverFromADeadMember(t *testing.T) {
	if !*releases {
		t.Skip("it needs the flag -releases, which make compat gives")
	}
	tree := t.TempDir()
	runIn(t, "../..", "git", "archive", "--output", filepath.Join(tree, "old.tar"), releaseWithoutHunt)
	runIn(t, tree, "tar", "-xf", "old.tar")
	must(t, os.Remove(filepath.Join(tree, "old.tar")))
	old, current, brokers := buildMortal(t, tree, "main.go"), buildMortal(t, "../..", "*.go"), fakeBrokers(t)

	var cases sync.WaitGroup
	defer cases.Wait()
	for deaths := 1; deaths <= 5; deaths++ {
		for transactional, mode := range modes {
			cases.Go(func() {
				t.Run(fmt.Sprint(deaths, "/", mode), func(t *testing.T) {
					// It is the last of its key, so all others finish and are committed before it kills.
					killer := position{1, usualExtent.records - 10}
					w, args := newWard(t, brokers, usualExtent, map[position]string{killer: "late"}), []string{"-instance=a", fmt.Sprint("-txn=", transactional)}
					for range deaths {
						if _, died := w.live(t.Context().Done(), syscall.SIGTERM, current, args...); !died {
							t.Fatal("the member has not died")
						}
					}
					report, err := parallel.Inspect(t.Context(), w.Admin, w.topic)
					must(t, err)
					if crash := report.Partitions[1].Crash; (crash != nil) != (deaths > 2) {
						t.Errorf("Inspect says %+v", crash)
					}
					w.takeFinished()
					stop := w.keepAlive(old, append(args, "-mended")...)
					w.awaitAll(0)
					stop()
					if ran := w.takeFinished(); int64(len(ran)) != report.Remaining || !slices.Contains(ran, killer) {
						t.Errorf("the older member has run %v, and %d were left", ran, report.Remaining)
					}
				})
			})
		}
	}
}
