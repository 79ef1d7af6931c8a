package report

import (
	"math"
	"slices"
)

// spread summarises one figure over the rounds: its median and quartiles. All
// are NaN if no round has the figure.
type spread struct{ low, median, high float64 }

func summarise(values []float64) spread {
	sorted := slices.DeleteFunc(slices.Sorted(slices.Values(values)), math.IsNaN)
	return spread{quantile(sorted, 0.25), quantile(sorted, 0.5), quantile(sorted, 0.75)}
}

func quantile(sorted []float64, q float64) float64 {
	if len(sorted) == 0 {
		return math.NaN()
	}
	whole, fraction := math.Modf(q * float64(len(sorted)-1))
	value := sorted[int(whole)]
	if fraction > 0 {
		value += fraction * (sorted[int(whole)+1] - value)
	}
	return value
}

func (s spread) known() bool { return !math.IsNaN(s.median) }
