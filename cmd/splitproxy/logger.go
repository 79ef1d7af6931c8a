package main

import (
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"google.golang.org/grpc/grpclog"

	"github.com/splitproxy/splitproxy/internal/logqueue"
	"github.com/splitproxy/splitproxy/internal/settings"
)

// newLogger returns a logger that never waits for standard error, but in Sync.
func newLogger(level settings.Level, format settings.Format) *zap.Logger {
	config := zap.NewProductionEncoderConfig()
	config.EncodeTime = zapcore.RFC3339NanoTimeEncoder
	encoder := zapcore.NewJSONEncoder(config)
	if format == "console" {
		config.EncodeTime, config.EncodeDuration = zapcore.ISO8601TimeEncoder, zapcore.StringDurationEncoder
		encoder = zapcore.NewConsoleEncoder(config)
	}
	threshold, _ := zapcore.ParseLevel(string(level)) // settings admits no other
	signal.Ignore(syscall.SIGPIPE)                    // or Go would end the process when the log's reader goes
	log, _ := logqueue.Wrap(zap.New(zapcore.NewCore(encoder, os.Stderr, threshold)))
	return log
}

// silenceGRPC turns off grpc-go's own log, unless that was asked for. It would
// come between the lines of check and the demo, and it quotes a server's replies.
func silenceGRPC() {
	if os.Getenv("GRPC_GO_LOG_SEVERITY_LEVEL") == "" {
		grpclog.SetLoggerV2(grpclog.NewLoggerV2(io.Discard, io.Discard, io.Discard))
	}
}

// printLast writes the process's last words. It gives up on a standard error that
// nobody reads, which would otherwise keep the process from ending.
func printLast(text string, patience time.Duration) {
	printed := make(chan struct{})
	go func() {
		defer close(printed)
		for line := range strings.SplitSeq(text, "\n") {
			fmt.Fprintln(os.Stderr, "splitproxy:", line)
		}
	}()
	select {
	case <-printed:
	case <-time.After(patience):
	}
}
