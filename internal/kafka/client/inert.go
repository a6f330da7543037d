package client

import (
	"errors"

	"github.com/twmb/franz-go/pkg/kgo"
)

var errNotInert = errors.New("this version of franz-go does not let sluice read them before it starts a client; use the version in sluice's go.mod")

// inert returns a client that is good only for reading its options.
//
// franz-go shows options only through a client, and a whole client would fire
// the user's hooks and could join the group. It calls the OnNewClient hooks in
// order before it starts or dials anything, so a first hook that panics stops
// it there. Its API offers no other way; the tests fail if this one stops working.
func inert(options []kgo.Opt) (cl *kgo.Client, err error) {
	defer func() {
		switch value := recover().(type) {
		case nil:
		case stopped:
			cl = value.client
		default:
			panic(value)
		}
	}()
	whole, err := kgo.NewClient(append([]kgo.Opt{kgo.WithHooks(stopper{})}, options...)...)
	if err != nil {
		return nil, err
	}
	whole.Close()
	return nil, errNotInert
}

// stopper is the hook that ends NewClient early, and stopped is its panic.
type (
	stopper struct{}
	stopped struct{ client *kgo.Client }
)

func (stopper) OnNewClient(cl *kgo.Client) { panic(stopped{cl}) }
