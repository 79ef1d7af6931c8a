// Package service is what the generator and both backends agree on.
package service

import (
	"encoding/binary"
	"math/rand/v2"
)

// Proto describes the gRPC service, for ghz.
const Proto = `syntax = "proto3";
package bench;
message Message { bytes data = 1; }
service Echo {
  rpc Say(Message) returns (Message);
  rpc Chat(stream Message) returns (stream Message);
  rpc Download(Message) returns (stream Message);
}`

// Request paths. Say and Chat echo each message, Download sends Chunk without
// end, and PagePath serves Page.
const (
	Name         = "bench.Echo"
	SayPath      = "/" + Name + "/Say"
	ChatPath     = "/" + Name + "/Chat"
	DownloadPath = "/" + Name + "/Download"
	PagePath     = "/page"
)

// PrefixSize is the size of gRPC's prefix to a message.
const PrefixSize = 5

// The fixed replies, which nothing may change.
var (
	Page  = noise(1 << 10)
	Chunk = noise(64 << 10)
)

// Message returns a Message with size bytes of data, as it goes on the wire.
func Message(size int) []byte { return Framed(noise(size)) }

// Framed encodes data as a Message, with gRPC's prefix.
func Framed(data []byte) []byte {
	const bytesField1 = 1<<3 | 2
	message := append(make([]byte, PrefixSize), bytesField1)
	message = append(binary.AppendUvarint(message, uint64(len(data))), data...)
	binary.BigEndian.PutUint32(message[1:], uint32(len(message)-PrefixSize))
	return message
}

// noise is the same in every process, and has no period in which a misplaced
// frame could hide.
func noise(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
}
