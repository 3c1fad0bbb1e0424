package cmdutil

import (
	"log/slog"

	"github.com/spf13/cobra"
)

// LogFlags configure the log of a command that keeps running.
type LogFlags struct{ level, format string }

// Add adds the flags to a command.
func (l *LogFlags) Add(cmd *cobra.Command) {
	l.level, l.format = "info", "text"
	cmd.Flags().Var(choiceFlag{&l.level, []string{"debug", "info", "warn", "error"}}, "log-level", "least `LEVEL` to log: debug, info, warn or error")
	cmd.Flags().Var(choiceFlag{&l.format, []string{"text", "json"}}, "log-format", "log format: text or json")
}

// Logger returns the log, and makes it the default so that client-go's goes there too.
func (l *LogFlags) Logger(cmd *cobra.Command) *slog.Logger {
	var level slog.Level
	_ = level.UnmarshalText([]byte(l.level)) // the flag admits only valid ones
	opts := &slog.HandlerOptions{Level: level}
	log := slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), opts))
	if l.format == "json" {
		log = slog.New(slog.NewJSONHandler(cmd.ErrOrStderr(), opts))
	}
	slog.SetDefault(log)
	return log
}
