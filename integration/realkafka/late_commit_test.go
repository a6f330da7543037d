//go:build integration

package realkafka

import (
	"context"
	"encoding/binary"
	"net"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/sluice/sluice/integration/internal/kafka/kafkatest"
	"github.com/sluice/sluice/internal/testtools/history"
	"github.com/sluice/sluice/parallel"
)

// delayer is a network that, once armed, holds one commit back and breaks its
// connection, so that the client goes on without it.
type delayer struct {
	armed atomic.Bool
	held  atomic.Pointer[heldRequest]
}

type heldRequest struct {
	address string
	bytes   []byte
}

func (d *delayer) dial(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	return delayedConn{conn, d}, nil
}

type delayedConn struct {
	net.Conn
	*delayer
}

// Write takes one whole request, as kgo writes them: its size, and then its key.
func (c delayedConn) Write(request []byte) (int, error) {
	key := kmsg.Key(binary.BigEndian.Uint16(request[4:]))
	if (key == kmsg.OffsetCommit || key == kmsg.TxnOffsetCommit) && c.armed.CompareAndSwap(true, false) {
		c.held.Store(&heldRequest{c.RemoteAddr().String(), slices.Clone(request)})
		return len(request), c.Close()
	}
	return c.Conn.Write(request)
}

// deliver lets the held request arrive, and waits until the broker answers it.
func (d *delayer) deliver(t *testing.T) {
	held := d.held.Load()
	conn, err := net.Dial("tcp", held.address)
	must(t, err)
	defer conn.Close()
	must(t, conn.SetDeadline(time.Now().Add(kafkatest.Patience)))
	_, err = conn.Write(held.bytes)
	must(t, err)
	_, err = conn.Read(make([]byte, 1))
	must(t, err)
}

// A static member stays in its group when it stops, so the generation does not
// fence what it sent.
func TestALateCommitUndoesNoTransaction(t *testing.T) {
	t.Parallel()
	r := newRig(t, shared, 1, history.ByKey)
	output := r.NewTopic(1, nil)
	cfg := parallel.Config{Handler: emitting(output, succeed), TransactionalIDPrefix: r.group}
	static := []kgo.Opt{kgo.InstanceID("only"), kgo.SessionTimeout(20 * time.Second)}

	var network delayer
	network.armed.Store(true) // for the first commit, which has no output
	first := r.start(cfg, append(static, kgo.Dialer(network.dial))...)
	first.await(func(s parallel.Stats) error {
		return want("a commit is held and a later one accepted", network.held.Load() != nil && len(s.Partitions) == 1 && s.Partitions[0].Committed == 0, true)
	})
	inputs := r.write(100, r.someKey)
	r.finish(first)
	network.deliver(t)

	inputs = append(inputs, r.write(1, r.someKey)...)
	r.finish(r.start(cfg, static...))
	r.wantOutput(output, inputs)
	r.judge()
}
