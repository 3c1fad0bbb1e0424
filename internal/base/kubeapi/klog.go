package kubeapi

import (
	"context"
	"log/slog"
	"slices"

	"k8s.io/klog/v2"
)

// RedirectKlog sends client-go's logs, which would go straight to standard error,
// to slog at debug level. klog's logger is global and has no lock, so call it at
// the start of main.
func RedirectKlog() { klog.SetSlogLogger(slog.New(debugHandler{})) }

// A debugHandler passes klog's unconditional messages to the default slog logger
// of the moment, at debug level: the caller of client-go reports what matters in its own words.
type debugHandler struct{ attrs []slog.Attr }

func (debugHandler) Enabled(ctx context.Context, level slog.Level) bool {
	return level >= slog.LevelInfo && slog.Default().Enabled(ctx, slog.LevelDebug)
}

func (h debugHandler) Handle(ctx context.Context, record slog.Record) error {
	// Errors reach Handle without a call to Enabled.
	if !h.Enabled(ctx, record.Level) {
		return nil
	}
	record.Level = slog.LevelDebug
	return slog.Default().Handler().WithAttrs(h.attrs).Handle(ctx, record)
}

func (h debugHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return debugHandler{slices.Concat(h.attrs, attrs)}
}

func (h debugHandler) WithGroup(string) slog.Handler { return h }
