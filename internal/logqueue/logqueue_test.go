package logqueue_test

import (
	"bytes"
	"errors"
	"net"
	"strings"
	"testing"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/splitproxy/splitproxy/internal/logqueue"
	"github.com/splitproxy/splitproxy/internal/testkit"
)

// sink takes nothing until open is closed.
type sink struct {
	open chan struct{}
	text bytes.Buffer
	err  error
}

func (s *sink) Write(p []byte) (int, error) {
	<-s.open
	s.text.Write(p)
	return len(p), s.err
}

func (s *sink) core(level zapcore.Level) zapcore.Core {
	return zapcore.NewCore(zapcore.NewJSONEncoder(zapcore.EncoderConfig{MessageKey: "msg"}), zapcore.AddSync(s), level)
}

func (s *sink) drain(t *testing.T, log *zap.Logger) string {
	close(s.open)
	testkit.Eventually(t, "the queue to empty", func() bool { return log.Sync() == nil })
	return s.text.String()
}

func newSink() *sink { return &sink{open: make(chan struct{})} }

func TestFieldsOutliveTheCallersMemory(t *testing.T) {
	s := newSink()
	log, _ := logqueue.Wrap(zap.New(s.core(zap.InfoLevel)))
	text, ip, list := []byte("old"), net.IP{10, 0, 0, 1}, []string{"old"}
	fields := []zap.Field{
		zap.ByteString("text", text), zap.Binary("binary", text), zap.Stringer("ip", ip), zap.Strings("list", list),
		zap.Reflect("any", list), zap.Inline(zap.DictObject(zap.ByteString("inline", text))),
	}
	log.Info("first")
	log.With(zap.Int("with", 1)).Info("second", fields...)
	copy(text, "new")
	ip[3], list[0], fields[0] = 2, "new", zap.Skip()

	want := `{"msg":"first"}` + "\n" +
		`{"msg":"second","with":1,"text":"old","binary":"b2xk","ip":"10.0.0.1","list":["old"],"any":["old"],"inline":"old"}` + "\n"
	if got := s.drain(t, log); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestLongLinesMeetTheLimitOnBytes(t *testing.T) {
	long := strings.Repeat("x", 100<<10)
	for _, field := range []zap.Field{zap.String("s", long), zap.ByteString("b", []byte(long)), zap.Error(errors.New(long))} {
		s := newSink()
		log, queue := logqueue.Wrap(zap.New(s.core(zap.InfoLevel)))
		for range 100 {
			log.Warn("long", field)
		}
		if written := strings.Count(s.drain(t, log), `"long"`); written != 40 || queue.Dropped() != 60 {
			t.Errorf("%s: %d lines written and %d dropped, want the 40 that fit in 4 MiB", field.Key, written, queue.Dropped())
		}
	}
}

func TestShortLinesMeetTheLimitOnLines(t *testing.T) {
	s := newSink()
	log, queue := logqueue.Wrap(zap.New(s.core(zap.InfoLevel)))
	for range 5000 {
		log.Warn("short")
	}
	if written := strings.Count(s.drain(t, log), `"short"`); written != 4096 || queue.Dropped() != 904 {
		t.Errorf("%d lines written and %d dropped, want the 4,096 that fit", written, queue.Dropped())
	}
}

func TestALoggerIsQueuedOnce(t *testing.T) {
	log, queue := logqueue.Wrap(zap.NewExample())
	named := log.Named("proxy").With(zap.Int("n", 1))
	if again, same := logqueue.Wrap(named); again != named || same != queue {
		t.Error("a second queue was added")
	}
}

func TestEachCoreOfATeeKeepsItsLevel(t *testing.T) {
	all, warnings := newSink(), newSink()
	close(all.open)
	log, _ := logqueue.Wrap(zap.New(zapcore.NewTee(all.core(zap.InfoLevel), warnings.core(zap.WarnLevel))))
	log.Info("info")
	log.Warn("warn")
	if got := warnings.drain(t, log); strings.Contains(got, "info") || strings.Count(all.text.String(), "\n") != 2 {
		t.Errorf("warnings: %s, all: %s", got, &all.text)
	}
}

func TestAFailedWriteCountsAsDropped(t *testing.T) {
	s := newSink()
	s.err = errors.New("no space left")
	log, queue := logqueue.Wrap(zap.New(s.core(zap.InfoLevel)))
	log.Info("lost")
	if s.drain(t, log); queue.Dropped() != 1 {
		t.Errorf("%d lines dropped, want 1", queue.Dropped())
	}
}
