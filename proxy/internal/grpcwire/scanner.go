package grpcwire

import "encoding/binary"

const (
	PrefixSize     = 5
	compressedFlag = 0x01
	// trailerFlag marks the message in which gRPC-Web carries its trailers.
	trailerFlag = 0x80
)

// Scanner follows the message boundaries in a body without keeping the messages.
type Scanner struct {
	prefix    [PrefixSize]byte
	have      uint8
	remaining uint32
}

// Part is a run of bytes that lies within one prefix or one payload.
type Part struct {
	Len     int
	Payload bool
	Begins  bool // it completes a prefix
	Ends    bool // it completes a message
}

// Next consumes the first part of p, which must not be empty.
func (s *Scanner) Next(p []byte) Part {
	var part Part
	if s.have < PrefixSize {
		part.Len = copy(s.prefix[s.have:], p)
		s.have += uint8(part.Len)
		if s.have < PrefixSize {
			return part
		}
		part.Begins, s.remaining = true, uint32(s.Length())
	} else {
		part.Len, part.Payload = min(len(p), int(s.remaining)), true
		s.remaining -= uint32(part.Len)
	}
	if s.remaining == 0 {
		part.Ends, s.have = true, 0
	}
	return part
}

// Length returns the length of the message that began last.
func (s *Scanner) Length() int { return int(binary.BigEndian.Uint32(s.prefix[1:])) }

// Trailers reports whether that message holds gRPC-Web's trailers.
func (s *Scanner) Trailers() bool { return s.prefix[0]&trailerFlag != 0 }

// Compressed reports whether that message is compressed.
func (s *Scanner) Compressed() bool { return s.prefix[0]&compressedFlag != 0 }

func (s *Scanner) Prefix() []byte { return s.prefix[:] }

func (s *Scanner) Skip(p []byte) {
	for len(p) > 0 {
		p = p[s.Next(p).Len:]
	}
}

// Finish consumes p up to the end of the present message, and returns how much that is.
func (s *Scanner) Finish(p []byte) (n int) {
	for n < len(p) && !s.Between() {
		n += s.Next(p[n:]).Len
	}
	return n
}

// Between reports whether the body could end here.
func (s *Scanner) Between() bool { return s.have == 0 }

// TrailerMessage frames a block of header lines as gRPC-Web's last message.
func TrailerMessage(lines []byte) []byte {
	return append(binary.BigEndian.AppendUint32([]byte{trailerFlag}, uint32(len(lines))), lines...)
}
