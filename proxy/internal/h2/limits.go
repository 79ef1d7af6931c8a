package h2

import "time"

// docs/limits.md gives the reasons for these.
const (
	// An oversized block must still be decoded to keep HPACK in step. Past
	// these it is not worth it, and the connection ends.
	maxHeaderBlock  = 4 << 20
	maxHeaderFrames = 1024

	// maxFrameSize must stay under 65,536, so that a frame's first byte is
	// always zero (rule 2).
	maxFrameSize = 16 << 10
	maxSettings  = 64

	// A client with this much unread gets no new streams.
	maxBacklog = 1 << 20

	// A backend connection with less window than this takes no new streams.
	minSendWindow = maxFrameSize

	// A peer may send this many frames that carry no work, within this time,
	// between two frames of ours that do.
	maxIdleFrames   = 1000
	idleFramePeriod = 10 * time.Second

	// How long a client has to end its side after we have ended ours (rule 4).
	resetDelay = time.Second
	// How long a closing connection waits for its last bytes to be read.
	closeTimeout = time.Second
)

// flood detects a peer that keeps us busy without making requests.
type flood struct {
	frames int
	since  time.Time
}

// add counts one frame and reports whether the peer is past the limit.
func (f *flood) add() bool {
	// Honest peers seldom get past a few, and are spared the clock.
	const unclocked = 8
	switch f.frames++; {
	case f.frames == unclocked:
		f.since = time.Now()
	case f.frames > maxIdleFrames:
		f.frames = 0
		return time.Since(f.since) < idleFramePeriod
	}
	return false
}

// cancellations bounds the work that a client leaves behind. A stream reset
// before its answer may still occupy the backend, so it keeps a slot for about
// a second. These slots are separate from those of open streams, because honest
// clients cancel in bursts and reopen at once.
type cancellations struct {
	until time.Time // when all the slots are free again
}

func (c *cancellations) add(slots int) {
	now := time.Now()
	c.until = now.Add(max(c.until.Sub(now), 0) + time.Second/time.Duration(slots))
}

func (c *cancellations) full() bool { return !c.until.IsZero() && time.Until(c.until) >= time.Second }
