// Package service is what the generator and both backends agree on.
package service

import (
	"crypto/tls"
	"encoding/binary"
	"math/rand/v2"
)

// Proto describes the gRPC service, for ghz.
const Proto = `syntax = "proto3";
package bench;
message Message { bytes data = 1; }
service Echo { rpc Say(Message) returns (Message); }`

// Request paths. Say echoes a message. Watch does too, and again at each call of
// Publish. PagePath serves Page, and FilePath serves or takes FileSize bytes of
// File. SocketPath and EventsPath send one message and then stay open.
const (
	Name        = "bench.Echo"
	SayPath     = "/" + Name + "/Say"
	WatchPath   = "/" + Name + "/Watch"
	PublishPath = "/" + Name + "/Publish"
	PagePath    = "/page"
	FilePath    = "/file/"
	SocketPath  = "/socket"
	EventsPath  = "/events"
)

// FileSize is more than any round can move, so that a slow subject takes no longer.
const FileSize = 1 << 40

// A WebSocket's handshake, which is the example in RFC 6455, and its messages.
const (
	SocketKey    = "dGhlIHNhbXBsZSBub25jZQ=="
	SocketAccept = "s3pPLMBiTxaQ9kYGzzhZRbK+xOo="
	ClientFrame  = "\x81\x85\x00\x00\x00\x00hello"
	ServerFrame  = "\x81\x05hello"
)

const Event = "data: hello\n\n"

const PrefixSize = 5

// The fixed replies, which nothing may change.
var (
	Page = noise(1 << 10)
	// File repeats to make a file of any size. No buffer's size divides its own.
	File = noise(1<<20 - 1)
)

// Message returns a Message with 100 bytes of data, after gRPC's prefix.
func Message() []byte {
	data := noise(100)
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

// TLS returns the settings of the generator and the backends, which offer the
// given protocols. They hold every subject to the same version and key exchange,
// and fill their records as nginx does.
func TLS(protocols ...string) *tls.Config {
	return &tls.Config{
		NextProtos:                  protocols,
		MinVersion:                  tls.VersionTLS13,
		CurvePreferences:            []tls.CurveID{tls.X25519},
		DynamicRecordSizingDisabled: true,
		InsecureSkipVerify:          true, // the run makes its own certificate
	}
}

// OpenSSL is a configuration that holds a program built on OpenSSL to the same
// key exchange. A system may prefer one that costs far more.
const OpenSSL = "openssl_conf = init\n[init]\nssl_conf = ssl\n[ssl]\nsystem_default = tls\n[tls]\nGroups = X25519\n"
