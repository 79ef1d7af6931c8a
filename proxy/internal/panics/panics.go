// Package panics makes errors of panics, so that one costs a connection and not the pod.
package panics

import (
	"errors"
	"fmt"
	"runtime/debug"
)

type Error struct{ Text, Stack string }

// New takes what recover returned.
func New(value any) error { return &Error{fmt.Sprint(value), string(debug.Stack())} }

func (p *Error) Error() string { return "panic: " + p.Text }

// Catch, when deferred, passes a panic to report.
func Catch(report func(error)) {
	if value := recover(); value != nil {
		report(New(value))
	}
}

// Guard runs f, and returns its panic if it has one.
func Guard(f func()) (crash error) {
	defer Catch(func(err error) { crash = err })
	f()
	return nil
}

func Is(err error) bool {
	_, ok := errors.AsType[*Error](err)
	return ok
}
