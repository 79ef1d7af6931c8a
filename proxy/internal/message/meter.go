package message

import (
	"github.com/splitproxy/splitproxy/proxy/internal/budget"
	"github.com/splitproxy/splitproxy/proxy/internal/fault"
	"github.com/splitproxy/splitproxy/proxy/internal/grpcwire"
)

// meter bounds what grpc-go holds of the messages that go one way. It collects a
// message whole before anyone can ask its size, so each is charged, on either
// side of grpc-go, until its last byte has passed.
type meter struct {
	scanner grpcwire.Scanner
	claim   budget.Claim
	maxSize int
	// A client is charged for what it sends, not for what it announces, or five
	// bytes would reserve megabytes.
	distrustPrefix bool
	refusal        *fault.Fault

	transit *transit // shared with the meter on grpc-go's other side
	outward bool     // this one sees messages leave grpc-go
}

// admit returns how much of p precedes the first part that does not fit.
func (m *meter) admit(p []byte) (offset int, refusal *fault.Fault) {
	for offset < len(p) && m.refusal == nil {
		if m.scanner.Between() {
			m.transit.carry(&p[offset], m.outward)
		}
		part := m.scanner.Next(p[offset:])
		switch {
		case part.Begins && m.scanner.Length() > m.maxSize:
			m.refusal = fault.MessageSize
		case !m.charge(part):
			m.refusal = fault.MessageBudget
		default:
			offset += part.Len
		}
	}
	if m.outward {
		m.transit.move(-offset)
	} else {
		m.transit.move(offset)
	}
	return offset, m.refusal
}

func (m *meter) charge(part grpcwire.Part) (fits bool) {
	t, size := m.transit, m.scanner.Length()
	if size <= smallMessage {
		size = 0
	}
	if part.Begins && m.outward && t.whole <= 1 {
		t.waiting.Release()
	}
	switch {
	case part.Ends && m.outward:
		t.whole--
		m.claim.Release()
	case part.Ends:
		t.whole++
		m.claim.Release()
		return t.waiting.Grow(size)
	case part.Payload && m.distrustPrefix:
		return m.claim.Grow(min(part.Len, size))
	case part.Begins && !m.distrustPrefix:
		return m.claim.Grow(size)
	}
	return true
}

// smallMessage is the most that a call's flow control would let wait in frame mode.
// Up to this, what grpc-go holds is charged to the buffer budget, which slows a
// sender where the message budget would refuse it.
const smallMessage = 64 << 10

// transit is the messages that go one way through grpc-go, between the meters on
// its two sides. It is under the passage's lock.
type transit struct {
	// grpc-go compresses all of a call's messages or none, so it is told to
	// compress none, and each message's flag goes around it.
	flags []byte // of those that have begun to enter, and not to leave

	bytes int // inside
	whole int // messages that are, and have not all left
	// grpc-go would take several more behind one that cannot leave. So their
	// sender gets no credit meanwhile.
	owed int

	held    budget.Account
	waiting budget.Claim // for large messages that are whole, until the last begins to leave
}

func (t *transit) carry(flag *byte, outward bool) {
	if outward {
		*flag, t.flags = t.flags[0], t.flags[1:]
	} else {
		t.flags = append(t.flags, *flag)
	}
}

func (t *transit) move(n int) {
	t.bytes += n
	t.held.Advance(min(max(t.bytes, 0), 2*smallMessage))
}

// credit returns what the sender may have now, of n more bytes and of what it is owed.
func (t *transit) credit(n int) (due int) {
	if t.owed += n; t.whole <= 0 {
		due, t.owed = t.owed, 0
	}
	return due
}
