package follow

import (
	"context"
	"slices"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/srptd/srptd/internal/text"
)

// Watch rescans each login to srptd at that interval until ctx ends. A host learns of a
// change only in the answer to a command, so an idle one has to ask.
func (m *Machine) Watch(ctx context.Context, interval time.Duration, log logrus.FieldLogger) {
	// Each login has a goroutine, since a command that meets an outage waits until that ends.
	watching := map[instance]bool{}
	for pause(ctx, interval) == nil {
		now := map[instance]bool{}
		for _, l := range m.logins() {
			this := instanceOf(m.hostDir(l))
			now[this] = true
			if !watching[this] {
				go m.watchLogin(ctx, l, this, interval, log)
			}
		}
		watching = now
	}
}

func (m *Machine) watchLogin(ctx context.Context, l login, this instance, interval time.Duration, log logrus.FieldLogger) {
	var logged []string // the troubles of the last round, which are not repeated
	for this != 0 && instanceOf(m.hostDir(l)) == this {
		if m.connected(l) && m.follows(l) {
			var report Report
			if err := m.rescan(ctx, l, func() {}, &report); err != nil && ctx.Err() == nil {
				report.warn("%v", err)
			}
			troubles := slices.Clone(report.Warnings)
			report.Warnings = slices.DeleteFunc(report.Warnings, func(line string) bool { return slices.Contains(logged, line) })
			report.Log(log)
			logged = troubles
		}
		if pause(ctx, interval) != nil {
			return
		}
	}
}

// Log writes the report's lines to a log.
func (r Report) Log(log logrus.FieldLogger) {
	for _, line := range r.Changes {
		log.Info(text.Printable(line))
	}
	for _, line := range r.Warnings {
		log.Warn(text.Printable(line))
	}
}
