package main

import (
	"os"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/splitproxy/splitproxy/internal/settings"
)

func newLogger(level settings.Level, format settings.Format) *zap.Logger {
	config := zap.NewProductionEncoderConfig()
	config.EncodeTime = zapcore.RFC3339NanoTimeEncoder
	encoder := zapcore.NewJSONEncoder(config)
	if format == "console" {
		config.EncodeTime, config.EncodeDuration = zapcore.ISO8601TimeEncoder, zapcore.StringDurationEncoder
		encoder = zapcore.NewConsoleEncoder(config)
	}
	threshold, _ := zapcore.ParseLevel(string(level)) // settings admits no other
	return zap.New(zapcore.NewCore(encoder, zapcore.Lock(os.Stderr), threshold))
}
