//go:build !linux

package socket

import "time"

// Only Linux has containers whose limit counts the kernel's buffers, and connects that stop short.

func PrepareDial(uintptr, bool)       {}
func StopShort(uintptr)               {}
func Answers(string) bool             { return false }
func roundTrip(uintptr) time.Duration { return 0 }
func acknowledge(uintptr)             {}
func limitUnsent(uintptr, int)        {}
func fixBuffer(uintptr, int, int)     {}
func fixReceive(uintptr, int)         {}
func holdReceive(uintptr)             {}
func freeBuffers(uintptr) bool        { return false }
func unacknowledged(uintptr) int      { return 0 }
func receiveBuffer(uintptr) int       { return 0 }
