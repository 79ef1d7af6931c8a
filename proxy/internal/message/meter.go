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
}

// admit returns how much of p precedes the first part that does not fit.
func (m *meter) admit(p []byte) (offset int, refusal *fault.Fault) {
	for offset < len(p) && m.refusal == nil {
		part := m.scanner.Next(p[offset:])
		cost := 0
		switch length := m.scanner.Length(); {
		case part.Begins && length > m.maxSize:
			m.refusal = fault.MessageSize
			continue
		case part.Ends:
			m.claim.Release()
		case part.Payload && m.distrustPrefix:
			cost = part.Len
		case part.Begins && !m.distrustPrefix && length > len(p)-offset-part.Len:
			cost = length
		}
		if m.claim.Grow(cost) {
			offset += part.Len
		} else {
			m.refusal = fault.MessageBudget
		}
	}
	return offset, m.refusal
}
