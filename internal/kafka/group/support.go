package group

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"
)

// ErrUnsupported is the answer of a broker that does not know the question.
var ErrUnsupported = errors.New("the broker does not support the request")

// CheckTransactions returns ErrUnsupported if a request that transactions need is
// missing, and another error if no broker tells at once.
func (m *Member) CheckTransactions(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, lookupPatience)
	defer cancel()
	return m.checkSupport(ctx, m.client, 0, kmsg.InitProducerID, kmsg.AddOffsetsToTxn, kmsg.TxnOffsetCommit, kmsg.EndTxn)
}

// checkSupport returns ErrUnsupported unless both the broker and the client's
// options allow that version of the requests.
func (m *Member) checkSupport(ctx context.Context, broker kmsg.Requestor, version int16, keys ...kmsg.Key) error {
	req := kmsg.NewPtrApiVersionsRequest()
	req.ClientSoftwareName, req.ClientSoftwareVersion = "sluice", "1" // brokers refuse empty ones
	resp, err := req.RequestWith(ctx, broker)
	if err != nil {
		return err
	}
	if err := kerr.ErrorForCode(resp.ErrorCode); err != nil {
		return err
	}
	allowed, _ := m.client.OptValue(kgo.MaxVersions).(*kversion.Versions)
	for _, versions := range []*kversion.Versions{kversion.FromApiVersionsResponse(resp), allowed} {
		if versions == nil {
			continue
		}
		for _, key := range keys {
			if highest, ok := versions.LookupMaxKeyVersion(key.Int16()); !ok || highest < version {
				return fmt.Errorf("%w %s", ErrUnsupported, key.Name())
			}
		}
	}
	return nil
}

// Unsupported reports whether err says that the broker lacks what was asked of it.
func Unsupported(err error) bool {
	return errors.Is(err, ErrUnsupported) || errors.Is(err, kerr.UnsupportedVersion) || errors.Is(err, kerr.UnsupportedForMessageFormat)
}
