package defaults

// ReferenceMemory is the memory limit that the constants here are for, and what
// is assumed where there is none.
const ReferenceMemory = 512 << 20

// MinMemory is the least that the limits can be made to fit.
const MinMemory = 64 << 20

// What each thing can come to hold, in the heap and in the kernel. docs/limits.md
// has the measurements.
const (
	baseCost = 32 << 20
	// ConnectionCost is over TLS, with full HPACK tables and a reply left unread.
	ConnectionCost = 30 << 10
	callCost       = 3 << 9
	webRequestCost = 12 << 10
	// MessageCallCost is that of a call in message mode.
	MessageCallCost = 40 << 10
)

// Descriptors that are not for traffic: the listeners, the probes, the admin
// port's clients and the h2c pool.
const reservedDescriptors = 40

// Limits are the values of the proxy.Config fields with the same names.
type Limits struct {
	MaxConnections, MaxCalls, MaxWebRequests    int
	BufferBudget, MaxMessageSize, MessageBudget int
	// SpareConnections are accepted past the limit, so that they can be told of it.
	SpareConnections int
}

// ForMemory returns the limits that fit in so many bytes.
func ForMemory(memory int, messageMode bool) Limits {
	scale := func(n int) int {
		return int(int64(n>>4) * int64(max(memory, MinMemory)-baseCost) / (ReferenceMemory - baseCost) << 4)
	}
	l := Limits{
		MaxConnections: scale(MaxConnections), MaxCalls: scale(MaxCalls), MaxWebRequests: scale(MaxWebRequests),
		BufferBudget: scale(BufferBudget), MaxMessageSize: MaxMessageSize, MessageBudget: scale(MessageBudget),
		SpareConnections: 128,
	}
	if messageMode { // a call has three goroutines, and the message budget needs room
		l.MaxConnections, l.MaxCalls = scale(4_000), scale(2_000)
		l.MaxMessageSize = min(MaxMessageSize, l.MessageBudget/4)
	}
	return l
}

// Within returns limits that also fit in so many descriptors.
func (l Limits) Within(descriptors int) Limits {
	l.SpareConnections = min(l.SpareConnections, descriptors/16)
	room := max(descriptors-reservedDescriptors-l.SpareConnections, 3)
	l.MaxWebRequests = min(l.MaxWebRequests, room/3)
	l.MaxConnections = min(l.MaxConnections, room-l.MaxWebRequests)
	return l
}

// Memory returns the most that is held with every limit full.
func (l Limits) Memory(messageMode bool) int {
	// The buffer budget's ceiling is half as much again.
	total := baseCost + l.MaxConnections*ConnectionCost + l.MaxWebRequests*webRequestCost + l.BufferBudget*3/2
	if messageMode { // a message is copied as it grows
		return total + l.MaxCalls*MessageCallCost + 2*l.MessageBudget
	}
	return total + l.MaxCalls*callCost
}

// Descriptors returns the most that are open with every limit full.
func (l Limits) Descriptors() int {
	return reservedDescriptors + l.MaxConnections + l.SpareConnections + l.MaxWebRequests
}
