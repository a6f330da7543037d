// Command mortal is a member that some records kill. It must also build against the last release.
//
// It writes a line to its standard output for each record that it finishes, and logs to its standard error.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"log/slog"
	"os"
	"os/signal"
	"runtime/debug"
	"strings"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/parallel"
)

var (
	brokers  = flag.String("brokers", "", "the seed brokers")
	topic    = flag.String("topic", "", "the input, which also names the group")
	output   = flag.String("output", "", "the topic for output and dead letters")
	instance = flag.String("instance", "", "the static member's id")
	batch    = flag.Bool("batch", false, "handle batches")
	txn      = flag.Bool("txn", false, "emit each record in a transaction")
	workers  = flag.Int("concurrency", 32, "how many calls run at once")
	work     = flag.Duration("work", 20*time.Millisecond, "how long a call takes")
	broken   = flag.Bool("broken", false, "let every record kill")
	mended   = flag.Bool("mended", false, "let no record kill")
)

// configure has the settings that the last release lacks.
var configure = func(*parallel.Config) {}

func main() {
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	cfg := parallel.Config{
		Group: *topic, Topics: []string{*topic}, DeadLetterTopic: *output, Concurrency: *workers, CommitInterval: 200 * time.Millisecond,
		Logger: slog.New(slog.NewTextHandler(os.Stderr, nil)),
	}
	if configure(&cfg); *batch {
		cfg.BatchSize, cfg.BatchHandler = 4, handle
	} else {
		cfg.Handler = func(ctx context.Context, r *kgo.Record) error { return handle(ctx, []*kgo.Record{r}) }
	}
	opts := []kgo.Opt{kgo.SeedBrokers(strings.Split(*brokers, ",")...), kgo.SessionTimeout(6 * time.Second), kgo.HeartbeatInterval(500 * time.Millisecond)}
	if *txn {
		cfg.TransactionalIDPrefix = *topic
	}
	if *instance != "" {
		opts = append(opts, kgo.InstanceID(*instance))
	}
	consumer, err := parallel.New(cfg, opts...)
	if err == nil {
		err = consumer.Run(ctx)
	}
	if err != nil {
		log.Print("Run has failed: ", err)
	}
}

func handle(ctx context.Context, records []*kgo.Record) error {
	for _, r := range records {
		if *broken {
			die("exit")
		} else if !*mended {
			die(string(r.Value))
		}
	}
	time.Sleep(*work)
	for _, r := range records {
		if *txn {
			if err := parallel.Emit(ctx, &kgo.Record{Topic: *output, Value: fmt.Append(nil, r.Partition, r.Offset)}); err != nil {
				return err
			}
		}
		fmt.Println(r.Partition, r.Offset)
	}
	return nil
}

// die ends the process in the way that a record's value names, if it names one.
func die(how string) {
	switch how {
	case "exit":
		os.Exit(3)
	case "late": // long enough for commits to show what has finished around it
		time.Sleep(time.Second)
		os.Exit(3)
	case "stack":
		debug.SetMaxStack(1 << 20)
		recurse(0)
	case "minute":
		time.Sleep(time.Minute)
		os.Exit(3)
	case "memory": // the limit keeps it from taking the machine's
		if err := syscall.Setrlimit(syscall.RLIMIT_DATA, &syscall.Rlimit{Cur: 1 << 29, Max: 1 << 29}); err != nil {
			log.Fatal(err)
		}
		hoard = make([]byte, 1<<32)
	case "kill": // as the kernel ends a container that is out of memory
		_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
		select {}
	}
}

var hoard []byte

func recurse(depth int) int { return recurse(depth+1) + 1 }
