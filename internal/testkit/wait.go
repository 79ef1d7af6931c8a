package testkit

import (
	"context"
	"testing"
	"time"
)

// Patience is how long a test waits for something that should take a moment.
// It is generous because tests share their machine.
const Patience = 30 * time.Second

// Context returns a context that ends with the test, or after four times Patience,
// because many calls may share it. Tests at full size get ten times Patience.
func Context(t testing.TB) context.Context {
	limit := 4 * Patience
	if Full() {
		limit = 10 * Patience
	}
	ctx, cancel := context.WithTimeout(t.Context(), limit)
	t.Cleanup(cancel)
	return ctx
}

// Eventually waits until done reports true, and fails the test after Patience.
func Eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	Within(t, Patience, what, done)
}

// Within is Eventually for what takes seconds even on an idle machine.
func Within(t testing.TB, limit time.Duration, what string, done func() bool) {
	t.Helper()
	for began := time.Now(); !done(); {
		waited := time.Since(began)
		if waited > limit {
			t.Fatalf("gave up waiting for %s", what)
		}
		time.Sleep(5*time.Millisecond + min(waited/10, time.Second/2))
	}
}

// Receive returns the next value of ch, and fails the test after Patience.
func Receive[T any](t testing.TB, what string, ch <-chan T) (value T) {
	t.Helper()
	select {
	case value = <-ch:
	case <-time.After(Patience):
		t.Fatalf("gave up waiting for %s", what)
	}
	return value
}

// Check ends the test if err is not nil.
func Check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Await calls start, and waits for the end of the connection that it starts.
func Await(start func(closed func(error))) error {
	ended := make(chan error, 1)
	start(func(err error) { ended <- err })
	return <-ended
}
