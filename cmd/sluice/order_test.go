package main

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice/sluice/ordering"
	"github.com/sluice/sluice/parallel"
)

func TestALanesLettersReturnInTheirFirstOrder(t *testing.T) { checkOrder(t, fake(t)) }

func checkOrder(_ *testing.T, c *cluster) {
	c.dead = c.topic("wide", 4)
	var records []*kgo.Record
	var values []string
	for i := range 24 {
		text := strconv.Itoa(i)
		records, values = append(records, kgo.KeyStringRecord(text, text)), append(values, text)
	}
	c.write(c.orders, records...)
	failAll := func() {
		stop := c.consume(parallel.Config{
			Ordering: ordering.Partition, DeadLetterTopic: c.dead,
			Handler: func(context.Context, *kgo.Record) error { return parallel.Permanent(errors.New("no")) },
		})
		c.awaitRemaining(0)
		stop()
	}
	failAll()
	// One of them fails a second time, at a later offset than all the others.
	c.succeeds(c.redrive("--key", "3")...)
	failAll()
	c.succeeds(c.redrive()...)
	c.holds(c.orders, slices.Concat(values, []string{"3"}, values)...)
}

// numbered is the letter of a record whose value is its offset.
func numbered(topic string, offset int) *kgo.Record {
	text := strconv.Itoa(offset)
	letter := deadLetter(text, topic, "0", "")
	letter.Headers = append(letter.Headers, headers(parallel.HeaderOffset, text)...)
	return letter
}

func TestOrderHoldsWhateverTheClocksAndThroughRefusals(t *testing.T) {
	c, random := fake(t), rand.New(rand.NewPCG(1, 2))
	topics := []string{c.orders, c.topic("refunds", 1)}
	var letters []*kgo.Record
	var want []string
	for offset := range 3 * lettersAtOnce {
		want = append(want, strconv.Itoa(offset))
		for _, topic := range topics {
			l := numbered(topic, offset)
			l.Partition, l.Timestamp = random.Int32N(2), time.Now().Add(-time.Duration(random.IntN(50))*time.Minute)
			letters = append(letters, l)
		}
	}
	random.Shuffle(len(letters), func(i, j int) { letters[i], letters[j] = letters[j], letters[i] })
	c.write(c.dead, letters...)
	for _, topic := range topics {
		writes := 0
		refusal := c.fake.Fault(kfake.Fault{Keys: []kmsg.Key{kmsg.Produce}, Topic: topic, Err: kerr.InvalidRecord, Count: -1,
			When: func(kmsg.Request) bool { writes++; return writes > 3 }})
		c.fails(1, "INVALID_RECORD", c.redrive()...)
		refusal.Remove()
	}
	c.succeeds(c.redrive()...)
	for _, topic := range topics {
		c.holds(topic, want...)
	}
}

func TestNothingOvertakesALetterThatIsTooLarge(t *testing.T) {
	c, large := fake(t), strings.Repeat("x", 3000)
	letters := []*kgo.Record{numbered(c.orders, 0), numbered(c.orders, 1), numbered(c.orders, 2)}
	letters[1].Value = []byte(large)
	c.write(c.dead, letters...)
	c.fails(1, "--max-batch-bytes", c.redrive("--max-batch-bytes", "2000")...)
	c.succeeds(c.redrive()...)
	c.holds(c.orders, "0", large, "2")
}
