//go:build unix

package main

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/parallel"
)

// These measure the CPU for each letter or partition at two sizes, with that of the fake broker:
//
//	go test ./cmd/sluice -run '^$' -bench . -benchtime 1x

// broker returns a client, and a function that runs the program against the same broker.
func broker(b *testing.B, opts ...kfake.Opt) (*kgo.Client, func(args ...string)) {
	fake := must(kfake.NewCluster(append(opts, kfake.NumBrokers(1))...))
	b.Cleanup(fake.Close)
	client := must(kgo.NewClient(kgo.SeedBrokers(fake.ListenAddrs()...), kgo.RecordPartitioner(kgo.ManualPartitioner())))
	b.Cleanup(client.Close)
	env := map[string]string{"KAFKA_BROKERS": fake.ListenAddrs()[0]}
	return client, func(args ...string) {
		var complaints strings.Builder
		if run(b.Context(), process{func(name string) string { return env[name] }, io.Discard, &complaints}, args) != 0 {
			b.Fatal(complaints.String())
		}
	}
}

func fill(b *testing.B, client *kgo.Client, n int, record func(i int) *kgo.Record) {
	written := kgo.AbortingFirstErrPromise(client)
	for i := range n {
		client.Produce(b.Context(), record(i), written.Promise())
	}
	if err := written.Err(); err != nil {
		b.Fatal(err)
	}
}

func cpuForEach(b *testing.B, name string, n int, do func()) {
	used := func() time.Duration {
		var usage syscall.Rusage
		_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // it fails only for bad arguments
		return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
	}
	b.Run(fmt.Sprint(name, "/", n), func(b *testing.B) {
		before := used()
		for b.Loop() {
			do()
		}
		b.ReportMetric((used()-before).Seconds()*1e6/float64(n*b.N), "CPU-µs/each")
	})
}

func BenchmarkLetters(b *testing.B) {
	for _, n := range []int{100_000, 1_000_000} {
		client, sluice := broker(b, kfake.SeedTopics(8, "orders", "dead"))
		fill(b, client, n, func(i int) *kgo.Record {
			r := deadLetter(fmt.Sprintf("%040d", i), "orders", strconv.Itoa(i%8), fmt.Sprint("order ", i, " is unknown"))
			r.Topic, r.Partition = "dead", int32(i%7)
			return r
		})
		cpuForEach(b, "dead", n, func() { sluice("dead", "--topic", "dead") })
		cpuForEach(b, "dead-count", n, func() { sluice("dead", "--topic", "dead", "--count") })
		runs := 0
		cpuForEach(b, "redrive", n, func() {
			runs++
			sluice("redrive", "--topic", "dead", "--progress-group", strconv.Itoa(runs))
		})
	}
}

func BenchmarkPartitions(b *testing.B) {
	for _, n := range []int{300, 3000} {
		client, _ := broker(b, kfake.SeedTopics(int32(n), "orders"))
		fill(b, client, 3*n, func(i int) *kgo.Record {
			return &kgo.Record{Topic: "orders", Partition: int32(i % n), Timestamp: time.Now().Add(-time.Hour)}
		})
		admin := kadm.NewClient(client)
		var commits kadm.Offsets
		for partition := range int32(n) {
			commits.AddOffset("orders", partition, 1, -1)
		}
		if err := admin.CommitAllOffsets(b.Context(), "group", commits); err != nil {
			b.Fatal(err)
		}
		group := &watchedGroup{name: "group", seen: make(chan struct{})}
		close(group.seen)
		inspect := func() { group.latest.Store(&sighting{report: must(parallel.Inspect(b.Context(), admin, "group"))}) }
		inspect()
		cpuForEach(b, "Inspect", n, inspect)
		metrics := watched{"group": group}.metrics()
		cpuForEach(b, "scrape", n, func() {
			answer := httptest.NewRecorder()
			if metrics.ServeHTTP(answer, httptest.NewRequest(http.MethodGet, "/metrics", nil)); answer.Code != http.StatusOK {
				b.Fatal(answer.Body)
			}
		})
	}
}
