package proxy_test

import (
	"fmt"
	"hash/crc32"
	"io"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/splitproxy/splitproxy/internal/testkit"
)

const (
	kib = 1 << 10
	mib = 1 << 20
)

func wantEqual[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %.300v, want %.300v", what, fmt.Sprint(got), fmt.Sprint(want))
	}
}

func wantList[T comparable](t testing.TB, what string, got []T, want ...T) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("%s: got %.600v, want %.600v", what, fmt.Sprint(got), fmt.Sprint(want))
	}
}

func wantAtMost(t testing.TB, what string, got, limit int) {
	t.Helper()
	if got > limit {
		t.Errorf("%s: got %d, want at most %d", what, got, limit)
	}
}

func wantText(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%.300q does not say %q", text, part)
		}
	}
}

// wantStatus waits for a call to end with the numeric gRPC status.
func wantStatus(t testing.TB, call *testkit.Stream, want string) {
	t.Helper()
	if !call.Wait().Ended || call.Final().Get("grpc-status") != want {
		t.Fatalf("want gRPC status %s, got frames %v (reset code %v) ending in %.200q", want, call.Frames, call.Code, call.Final())
	}
}

func wantCode(t testing.TB, err error, want codes.Code) {
	t.Helper()
	if status.Code(err) != want {
		t.Errorf("got %v, want code %v", err, want)
	}
}

// bulk is the size of a row of 100 MiB or more in this run.
func bulk(full int) int {
	if testkit.Full() {
		return full
	}
	return 16 * mib
}

// repeats is how often a row repeats: in full on the plain relay, and a tenth
// as often in other topologies unless the run is at full size.
func (top topology) repeats(full int) int {
	if top == frameMode || testkit.Full() {
		return full
	}
	return full / 10
}

// together calls work(0) to work(n-1) from the given number of goroutines. Each
// stops at its first error, which fails the test.
func together(t *testing.T, goroutines, n int, work func(i int) error) {
	var group sync.WaitGroup
	for first := range goroutines {
		group.Go(func() {
			for i := first; i < n; i += goroutines {
				if err := work(i); err != nil {
					t.Errorf("request %d: %v", i, err)
					return
				}
			}
		})
	}
	group.Wait()
}

// noise is size bytes that are the same each time. Its period is prime, so no
// lost or repeated buffer leaves the rest unchanged.
func noise(size int) io.Reader {
	blocks := make([]io.Reader, size/len(noiseBlock())+1)
	for i := range blocks {
		blocks[i] = strings.NewReader(noiseBlock())
	}
	return io.LimitReader(io.MultiReader(blocks...), int64(size))
}

var noiseBlock = sync.OnceValue(func() string {
	block := make([]byte, 262_147)
	_, _ = rand.NewChaCha8([32]byte{}).Read(block)
	return string(block)
})

func noiseBytes(size int) []byte {
	data := make([]byte, size)
	_, _ = io.ReadFull(noise(size), data)
	return data
}

func checksum(reader io.Reader) (uint32, error) {
	sum := crc32.NewIEEE()
	_, err := io.Copy(sum, reader)
	return sum.Sum32(), err
}

// liveHeap is the heap of the whole process, so a test that uses it runs alone.
func liveHeap() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // the second empties sync.Pool
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

// settled waits until progress has stood still for a moment, and returns it.
func settled(t *testing.T, progress func() int64) int {
	t.Helper()
	last, since := int64(0), time.Now()
	testkit.Eventually(t, "a sender to be held back", func() bool {
		if now := progress(); now != last {
			last, since = now, time.Now()
		}
		return last > 0 && time.Since(since) > 200*time.Millisecond
	})
	return int(last)
}
