package relay

import (
	"strconv"
	"strings"

	"github.com/splitproxy/splitproxy/proxy/internal/budget"
	"github.com/splitproxy/splitproxy/proxy/internal/fault"
	"github.com/splitproxy/splitproxy/proxy/internal/grpcwire"
	"github.com/splitproxy/splitproxy/proxy/internal/h2"
)

const (
	// A field in grpc-go's maps costs about this much beyond its bytes.
	metadataFieldCost = 256
	// Ordinary metadata is part of a call's fixed cost, and is not charged.
	freeMetadataCost = 16 << 10
)

// MessageLimits bounds what grpc-go holds. It collects a message whole before
// anyone can ask its size, so the relays on either side of it charge for each
// message until its last byte has passed.
type MessageLimits struct {
	MaxSize int
	Budget  *budget.Reserve
}

// refusalIn recognises our limits in a status that grpc-go has worded itself.
// Only the number sets our size limit apart from a backend's.
func (l *MessageLimits) refusalIn(trailers h2.Fields) *fault.Fault {
	switch text := trailers.Get("grpc-message"); {
	case !strings.HasPrefix(text, "grpc: "):
	case strings.HasSuffix(text, fault.MessageBudget.Error()):
		return fault.MessageBudget
	case strings.Contains(text, "larger than max") && strings.HasSuffix(text, " "+strconv.Itoa(l.MaxSize)+")"):
		return fault.MessageSize
	}
	return nil
}

// Side is where a relay stands next to grpc-go.
type Side bool

// Requests reach grpc-go through the Entrance, and responses through the Exit.
const (
	Entrance Side = true
	Exit     Side = false
)

type messageCharges struct {
	request, response messageCharge
	metadata          budget.Claim
}

type messageCharge struct {
	scanner grpcwire.Scanner
	claim   budget.Claim
	maxSize int
	// A client is charged for what it sends, not for what it announces, or five
	// bytes would reserve megabytes.
	distrustPrefix bool
}

func newMessageCharges(limits *MessageLimits, side Side, owner budget.Owner) *messageCharges {
	m := &messageCharges{
		request:  messageCharge{maxSize: limits.MaxSize, distrustPrefix: side == Entrance},
		response: messageCharge{maxSize: limits.MaxSize},
	}
	for _, claim := range m.claims() {
		claim.Open(limits.Budget, owner)
	}
	return m
}

func (m *messageCharges) claims() [3]*budget.Claim {
	return [...]*budget.Claim{&m.request.claim, &m.response.claim, &m.metadata}
}

// admitMetadata charges for headers, which grpc-go keeps until their call ends.
func (m *messageCharges) admitMetadata(fields h2.Fields) bool {
	return m == nil || m.metadata.Grow(fields.Size()+len(fields)*metadataFieldCost-freeMetadataCost)
}

// admit returns how much of p precedes the first part that does not fit.
func (m *messageCharges) admit(request bool, p []byte) int {
	switch {
	case m == nil:
		return len(p)
	case request:
		return m.request.admit(p)
	}
	return m.response.admit(p)
}

func (m *messageCharge) admit(p []byte) int {
	for offset := 0; offset < len(p); {
		part := m.scanner.Next(p[offset:])
		cost := 0
		switch length := m.scanner.Length(); {
		case part.Ends:
			m.claim.Release()
		case length > m.maxSize: // grpc-go itself refuses it, from its prefix alone
		case part.Payload && m.distrustPrefix:
			cost = part.Len
		case part.Begins && !m.distrustPrefix && length > len(p)-offset-part.Len:
			cost = length
		}
		if !m.claim.Grow(cost) {
			return offset
		}
		offset += part.Len
	}
	return len(p)
}

func (m *messageCharges) free() {
	if m != nil {
		for _, claim := range m.claims() {
			claim.Release()
		}
	}
}
