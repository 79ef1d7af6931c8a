package load

import (
	"time"

	"github.com/HdrHistogram/hdrhistogram-go"
)

type Tally struct {
	// Calls and Latency cover the measured calls that succeeded. In a
	// transfer, each MiB counts as a call.
	Calls   int
	Latency *hdrhistogram.Histogram `json:"-"`
	Elapsed time.Duration
	// Attempts and Errors, by cause, also cover the setup and the warm-up.
	Attempts int
	Errors   map[string]int
}

// NewHistogram returns a histogram of nanoseconds, to three significant figures.
func NewHistogram() *hdrhistogram.Histogram {
	return hdrhistogram.New(1, int64(time.Minute), 3)
}

func newTally() Tally {
	return Tally{Latency: NewHistogram(), Errors: map[string]int{}}
}

func (t *Tally) succeeded(latency time.Duration) {
	t.Attempts++
	t.Calls++
	_ = t.Latency.RecordValue(int64(min(latency, time.Minute))) // in range, so it cannot fail
}

func (t *Tally) failed(cause string) {
	t.Attempts++
	t.Errors[cause]++
}
