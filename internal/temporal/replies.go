package temporal

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"google.golang.org/grpc"
)

// A row carries its run's memo and an event its payloads, which can be 2 MB each, and no
// request leaves them out. While gRPC decodes a reply it holds about four copies. So each
// such call says how much it will take, and gRPC refuses more before it has read it.

const (
	// A reply is ordinary up to ordinaryRow for each row asked for, or up to ordinaryReply.
	// Any number of those may be under way, and of larger ones a client takes one at a time.
	ordinaryRow   = 4 << 10
	ordinaryReply = 256 << 10

	// A page of large rows is cut to pageTarget, and refused above pageLimit.
	pageTarget = 4 << 20
	pageLimit  = 6 << 20
	// rowLimit is for a single row, which cannot be cut. It is the SDK's own limit.
	rowLimit = 128 << 20

	// A page shrinks faster than it grows, since the server does all the work for one that is refused.
	shrinkFactor = 16
	growthFactor = 4
)

// rowSize is how many bytes the rows of one method's replies have had lately.
type rowSize struct{ atomic.Int64 }

func (s *rowSize) observe(bytes, rows int) {
	if rows > 0 {
		s.Store(max(int64(bytes/rows), s.Load()/growthFactor))
	}
}

func (s *rowSize) raise(to int64) { s.Store(max(s.Load(), to)) }

// sizedCall asks for that many rows under the limit, and returns the size of the reply and the rows in it.
type sizedCall func(rows int, limit grpc.CallOption) (bytes, got int, err error)

// fit makes a call for as many of the wanted rows as fit in a reply, and again
// for fewer if the reply is too large.
// The refused call counts as an error in the metrics, but does not pause the target.
func (c *Client) fit(ctx context.Context, method string, size *rowSize, want int, call sizedCall) error {
	try := func(rows, limit int) error {
		bytes, got, err := call(rows, grpc.MaxCallRecvMsgSize(limit))
		if err == nil {
			size.observe(bytes, min(got, rows))
		}
		return err
	}
	// shrink also tells the other calls, which then need not find out for themselves.
	shrink := func(refused int) {
		want = max(refused/shrinkFactor, 1)
		size.raise(int64(pageTarget / want))
	}
	if limit := max(want*ordinaryRow, ordinaryReply); size.Load() <= int64(limit/want) {
		if err := try(want, limit); !errors.Is(err, errTooLarge) {
			return err
		}
		shrink(want)
	}

	if err := c.largeReply.Acquire(ctx, 1); err != nil {
		return fmt.Errorf("%s: waiting for earlier calls to be answered: %w", method, err)
	}
	defer c.largeReply.Release(1)
	for {
		rows := min(want, int(pageTarget/max(size.Load(), 1)))
		if rows <= 1 {
			return try(1, rowLimit)
		}
		if err := try(rows, pageLimit); !errors.Is(err, errTooLarge) {
			return err
		}
		shrink(rows)
	}
}
