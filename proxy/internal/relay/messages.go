package relay

import (
	"github.com/splitproxy/splitproxy/proxy/internal/budget"
	"github.com/splitproxy/splitproxy/proxy/internal/grpcwire"
)

// MessageLimits bounds the messages that grpc-go holds. It collects a message
// whole before anyone can ask its size, so the relays on either side of it
// charge for each message from its prefix until its last byte has passed.
type MessageLimits struct {
	MaxSize int
	Budget  *budget.Slots
}

type messageCharges struct {
	limits            *MessageLimits
	request, response messageCharge
}

type messageCharge struct {
	scanner grpcwire.Scanner
	held    int
}

// admit returns how much of p precedes the first message that does not fit.
func (m *messageCharges) admit(request bool, p []byte) int {
	charge := &m.response
	if request {
		charge = &m.request
	}
	for offset := 0; offset < len(p); {
		part := charge.scanner.Next(p[offset:])
		// grpc-go itself refuses an oversized message, from its prefix alone.
		if length := charge.scanner.Length(); part.Begins && length <= m.limits.MaxSize {
			if !m.limits.Budget.Take(length) {
				return offset
			}
			charge.held = length
		}
		if part.Ends {
			m.limits.Budget.Free(charge.held)
			charge.held = 0
		}
		offset += part.Len
	}
	return len(p)
}

func (m *messageCharges) free() {
	m.limits.Budget.Free(m.request.held + m.response.held)
	m.request.held, m.response.held = 0, 0
}
