package main

import (
	"os"
	"runtime"
)

// ballast is never touched, so it takes no memory. It only raises the heap size
// at which the collector runs, which for a heap of 2 MiB is otherwise many times
// a second. GOGC would do that too, but would multiply a large heap as well.
var ballast []byte

// tuneRuntime sets the defaults that docs/performance.md explains.
func tuneRuntime() {
	// A second thread would spend more on being woken than it takes off the first.
	if os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(1)
	}
	ballast = make([]byte, 8<<20)
	runtime.KeepAlive(ballast)
}
