//go:build !linux

package backend

import "syscall"

func tuneSource(int, bool) {}

// KnocksUnseen reports whether a server on TCP never learns of a Knock.
const KnocksUnseen = false

func stopShort(string, string, syscall.RawConn) error { return nil }
