package logqueue

import (
	"bytes"
	"encoding/json"
	"fmt"
	"unsafe"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
)

// core puts what is written to it in a queue, on the way to the Core that it embeds.
type core struct {
	zapcore.Core
	queue *Queue
}

func (c core) With(fields []zapcore.Field) zapcore.Core { return core{c.Core.With(fields), c.queue} }

func (c core) Check(entry zapcore.Entry, checked *zapcore.CheckedEntry) *zapcore.CheckedEntry {
	if !c.Enabled(entry.Level) {
		return checked
	}
	return checked.AddCore(entry, c)
}

func (c core) Write(entry zapcore.Entry, fields []zapcore.Field) error {
	l := line{core: c.Core, entry: entry, fields: make([]zapcore.Field, len(fields))}
	l.size = int(unsafe.Sizeof(l)) + len(entry.Message) + len(entry.Stack)
	for i, field := range fields {
		kept, size := keep(field)
		l.fields[i] = kept
		l.size += int(unsafe.Sizeof(kept)) + size
	}
	c.queue.add(l)
	if entry.Level > zapcore.ErrorLevel { // the process may be about to end
		return c.Sync()
	}
	return nil
}

// Sync leaves the embedded Core alone, whose own Sync could wait for ever.
func (c core) Sync() error { return c.queue.Flush() }

// keep returns a field that no longer depends on its caller's memory, and the
// number of bytes that it refers to.
func keep(field zapcore.Field) (kept zapcore.Field, size int) {
	switch field.Type {
	case zapcore.ByteStringType, zapcore.BinaryType:
		value := bytes.Clone(field.Interface.([]byte))
		field.Interface = value
		return field, len(value)
	case zapcore.StringerType:
		field = zap.String(field.Key, field.Interface.(fmt.Stringer).String())
	case zapcore.ErrorType:
		return field, len(field.Interface.(error).Error())
	case zapcore.ArrayMarshalerType, zapcore.ObjectMarshalerType, zapcore.ReflectType:
		values := zapcore.NewMapObjectEncoder()
		field.AddTo(values)
		encoded, err := json.Marshal(values.Fields[field.Key])
		if err != nil {
			return keep(zap.NamedError(field.Key, err))
		}
		return zap.Reflect(field.Key, json.RawMessage(encoded)), len(encoded)
	case zapcore.InlineMarshalerType:
		values := zapcore.NewMapObjectEncoder()
		field.AddTo(values)
		var fields []zapcore.Field
		for key, value := range values.Fields {
			one, n := keep(zap.Any(key, value))
			fields, size = append(fields, one), size+n
		}
		return zap.Inline(zap.DictObject(fields...)), size
	}
	return field, len(field.String)
}
