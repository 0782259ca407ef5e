package daemon

import (
	"time"

	"github.com/sirupsen/logrus"

	"github.com/srptd/srptd/internal/activity"
	"github.com/srptd/srptd/internal/admin"
)

// logEvent writes one line for something that a host has done to a disk.
func (d *Daemon) logEvent(e activity.Event) {
	fields := logrus.Fields{}
	add := func(name, value string) {
		if value != "" {
			fields[name] = value
		}
	}
	add("disk", e.Disk)
	for name, value := range e.Fields {
		add(name, value)
	}
	if by := e.By; by != nil {
		add("host", by.Host)
		if by.Initiator != "" {
			fields["initiator"], fields["target_port"] = by.Initiator, by.Port
		}
	}
	if e.Victim != nil {
		victim := admin.CommandOf(e.Victim.Line(e.Time))
		fields["command"], fields["age"] = victim.What(), e.Victim.Took.Round(time.Millisecond).String()
	}
	level := logrus.InfoLevel
	if e.Unusual {
		level = logrus.WarnLevel
	}
	d.log.WithTime(e.Time).WithFields(fields).Log(level, e.Message)
}

func (d *Daemon) logLeftOut(share activity.Share, count int) {
	fields := logrus.Fields{"kind": string(share.Kind), "lines_suppressed": count}
	if share.Host != "" {
		fields["host"] = share.Host
	}
	if share.Disk != "" {
		fields["disk"] = share.Disk
	}
	d.log.WithFields(fields).Warn("events were left out")
}

// closeJournal logs the last events, unless the log hangs.
func (d *Daemon) closeJournal() {
	select {
	case <-d.journal.Close():
	case <-time.After(briefWait):
	}
}
