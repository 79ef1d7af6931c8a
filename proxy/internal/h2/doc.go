// Package h2 is one HTTP/2 connection, in either role, built for relaying. It
// knows nothing of gRPC or of pools.
//
// A connection has one goroutine, its reader, and a stream has none. The reader
// hands each frame to the stream's [Handler], which typically writes it to a
// stream of another connection. No method waits: what the peer's windows or
// socket will not take is queued and charged to a budget.
//
// Writes collect in the connection's buffer until the caller's [Batch] is
// flushed, so one system call carries all that one read brought in.
//
// Handlers are never called under a connection's lock, nor from inside a method
// of Stream or Conn. So a handler may hold a lock of its own while it calls
// them, and no goroutine ever holds the locks of two connections.
//
// The rules named in comments are the main port's, from docs/architecture.md.
// They cost nothing, so every connection keeps them.
package h2
