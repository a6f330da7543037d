package parallel

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/kafka/reread"
)

var errFruitless = errors.New("the broker reports no error, but keeps sending none of the records that it had there before")

// rereader brings parked records back from the log.
type rereader struct {
	*shared
	reader *reread.Reader
	routes routes
}

// run is the rereader goroutine. Each read has a goroutine of its own, so that a
// slow broker delays only its own partitions. The engine limits how many there are.
func (r *rereader) run(stopping context.Context) {
	defer r.reader.Close()
	var reads sync.WaitGroup
	defer reads.Wait()
	for {
		select {
		case <-stopping.Done():
			return
		case <-r.core.wakeRereader:
		}
		r.core.update(func(e *engine.Engine, now time.Duration) {
			for read, ok := e.NextRead(now); ok; read, ok = e.NextRead(now) {
				wanted := read
				reads.Go(func() { r.read(stopping, wanted) })
			}
		})
	}
}

func (r *rereader) read(stopping context.Context, read engine.Read) {
	records, result, err := r.reader.Read(stopping, read)
	result.Entries, _ = r.routes.of(read.Topic).describe(read.TopicID, records)
	var fruitless bool
	r.core.update(func(e *engine.Engine, now time.Duration) { fruitless = e.ReadDone(now, read, result) })
	if err == nil && fruitless {
		err = errFruitless
	}
	if err != nil {
		err = fmt.Errorf("reading them again from offset %d: %w", read.From, err)
	}
	if stopping.Err() == nil {
		r.problems.report("parked records of "+read.String(), err)
	}
}
