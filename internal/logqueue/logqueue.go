// Package logqueue keeps a slow log from slowing whoever writes to it. Lines wait
// in a bounded queue, and those that do not fit are dropped and counted.
package logqueue

import (
	"errors"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
)

const (
	maxLines = 4096
	maxBytes = 4 << 20
	// FlushTimeout is the longest that a logger's Sync waits.
	FlushTimeout = time.Second
)

// Queue holds the lines that a log has yet to take.
type Queue struct {
	root    zapcore.Core
	dropped atomic.Uint64

	mu           sync.Mutex
	waiting      []line
	lines, bytes int           // waiting, or being written
	unreported   int           // dropped since the log last said so
	emptied      chan struct{} // nil while no goroutine is writing
}

type line struct {
	core   zapcore.Core
	entry  zapcore.Entry
	fields []zapcore.Field
	size   int
}

// Wrap returns a logger that writes to log through a queue, and that queue. A
// logger that has a queue already is returned as it is.
func Wrap(log *zap.Logger) (*zap.Logger, *Queue) {
	if c, ok := log.Core().(core); ok {
		return log, c.queue
	}
	q := &Queue{root: log.Core()}
	return log.WithOptions(zap.WrapCore(func(inner zapcore.Core) zapcore.Core { return core{inner, q} })), q
}

// Dropped returns the number of lines that did not fit, or that the log refused.
func (q *Queue) Dropped() uint64 { return q.dropped.Load() }

// Flush waits until the queue is empty, or for FlushTimeout.
func (q *Queue) Flush() error {
	q.mu.Lock()
	emptied := q.emptied
	q.mu.Unlock()
	if emptied == nil {
		return nil
	}
	select {
	case <-emptied:
		return nil
	case <-time.After(FlushTimeout):
		return errors.New("the log has not taken all of its lines")
	}
}

func (q *Queue) add(l line) {
	lineLimit, byteLimit := maxLines, maxBytes
	if l.entry.Level < zapcore.WarnLevel { // the access log must not crowd out a warning
		lineLimit, byteLimit = maxLines*7/8, maxBytes*7/8
	}
	q.mu.Lock()
	fits := q.lines < lineLimit && q.bytes+l.size <= byteLimit
	if fits {
		q.waiting = append(q.waiting, l)
		q.lines++
		q.bytes += l.size
	} else {
		q.unreported++
		q.dropped.Add(1)
	}
	if q.emptied == nil {
		q.emptied = make(chan struct{})
		go q.writeAll()
	}
	piledUp := fits && q.lines%(maxLines/8) == 0
	q.mu.Unlock()
	if piledUp {
		runtime.Gosched() // on one thread, the writer may only be short of a turn
	}
}

func (q *Queue) writeAll() {
	q.mu.Lock()
	defer q.mu.Unlock()
	for len(q.waiting) > 0 || q.unreported > 0 {
		l, queued := q.next()
		q.mu.Unlock()
		// Check, and not only Write, because that is where a core samples and tees.
		if checked := l.core.Check(l.entry, nil); checked != nil {
			checked.ErrorOutput = refusals{&q.dropped}
			checked.Write(l.fields...)
		}
		q.mu.Lock()
		if queued {
			q.lines--
			q.bytes -= l.size
		}
	}
	close(q.emptied)
	q.waiting, q.emptied = nil, nil
}

// next returns the oldest line or, after the last, one that marks the gap.
func (q *Queue) next() (l line, queued bool) {
	if len(q.waiting) > 0 {
		l, q.waiting[0] = q.waiting[0], line{}
		q.waiting = q.waiting[1:]
		return l, true
	}
	entry := zapcore.Entry{Level: zapcore.WarnLevel, Time: time.Now(), Message: "log lines were dropped"}
	l = line{core: q.root, entry: entry, fields: []zapcore.Field{zap.Int("lines", q.unreported)}}
	q.unreported = 0
	return l, false
}

// refusals counts zap's reports of a failed write.
type refusals struct{ count *atomic.Uint64 }

func (r refusals) Write(p []byte) (int, error) {
	r.count.Add(1)
	return len(p), nil
}

func (refusals) Sync() error { return nil }
