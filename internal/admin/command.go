package admin

import (
	"cmp"
	"encoding/hex"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/srptd/srptd/internal/activity"
	"github.com/srptd/srptd/internal/explain"
	"github.com/srptd/srptd/internal/text"
)

// Command is a command or task management function that has ended, in words. It is a line of `srptd trace --json`.
type Command struct {
	// Time is when it ended.
	Time       time.Time `json:"time"`
	Host       string    `json:"host"`
	Initiator  string    `json:"initiator"`
	TargetPort int       `json:"target_port"`
	// Disk is empty for a LUN that is not mapped.
	Disk string `json:"disk"`
	LUN  int    `json:"lun"`
	// Tag is the command's own, or that of the command which ABORT TASK names.
	Tag     string `json:"tag"`
	Command string `json:"command"`
	// Fields are the chief ones of the CDB, such as "lba=8 blocks=1 fua".
	Fields string `json:"fields"`
	// CDB is in hex, and empty for task management.
	CDB    string `json:"cdb"`
	Status string `json:"status"`
	// Sense is in words, and SenseCode like "03/11/00". They are empty unless the status is CHECK CONDITION.
	Sense     string `json:"sense"`
	SenseCode string `json:"sense_code"`
	// Unanswered says that the host was sent nothing, since it had aborted the command or had gone.
	Unanswered bool    `json:"unanswered"`
	Bytes      int     `json:"bytes"`
	Latency    Seconds `json:"latency_seconds"`
}

// FailedCommand stands for the commands of one host and operation code that failed in one way. It describes the last.
type FailedCommand struct {
	Command
	Count uint64    `json:"count"`
	First time.Time `json:"first"`
}

// TraceNote is a line of `srptd trace --json` that is not a command.
type TraceNote struct {
	Time time.Time `json:"time"`
	// Lost counts the commands that were left out because the reader was slow.
	Lost uint64 `json:"lost,omitempty"`
	// End says why the daemon has ended the trace.
	End string `json:"end,omitempty"`
}

// CommandOf puts a line of a trace into words.
func CommandOf(line activity.Line) Command {
	c := Command{
		Time: time.Unix(0, line.Time), Host: line.Host, Initiator: line.Initiator, TargetPort: int(line.Port), Disk: line.Disk, LUN: int(line.LUN),
		Tag: "0x" + strconv.FormatUint(line.Tag, 16), Unanswered: line.Silent, Bytes: int(line.Bytes), Latency: Seconds(line.Took.Seconds()),
	}
	if line.Function != 0 {
		c.Command, c.Status = explain.Function(line.Function), explain.Response(line.Status)
		if line.Function == activity.AbortTask {
			c.Fields = "tag=" + c.Tag
		}
		return c
	}
	var cdb [16]byte
	copy(cdb[:], line.CDB)
	c.Command, c.Fields = explain.CDB(line.Device, &cdb)
	c.CDB, c.Status = hex.EncodeToString(explain.Trim(&cdb)), explain.Status(line.Status)
	if line.Status == activity.CheckCondition {
		c.Sense, c.SenseCode = explain.Sense(line.Sense), explain.SenseCode(line.Sense)
	}
	return c
}

// FailedCommands puts a disk's failures into words.
func FailedCommands(failures []activity.Failure) []FailedCommand {
	list := make([]FailedCommand, len(failures))
	for i, f := range failures {
		list[i] = FailedCommand{Command: CommandOf(f.Line(f.Last)), Count: f.Count, First: f.First}
	}
	return list
}

// What returns the command with its fields.
func (c *Command) What() string { return strings.TrimSpace(c.Command + " " + c.Fields) }

// outcome returns the sense, or else the status.
func (c *Command) outcome() string {
	outcome := c.Status
	if c.Sense != "" {
		outcome = c.Sense + " (" + c.SenseCode + ")"
	}
	return outcome + choose(c.Unanswered, ", not answered", "")
}

// TraceHeader names the columns of Command.Text.
const TraceHeader = "TIME            HOST         DISK            LATENCY  COMMAND                                  RESULT"

// Text lays the command out as a line of a trace.
func (c *Command) Text() string {
	return text.Printable(fmt.Sprintf("%s %-12s %-12s %8.3fms  %-40s %s",
		c.Time.Format("15:04:05.000000"), c.Host, cmp.Or(c.Disk, "(LUN "+strconv.Itoa(c.LUN)+")"), float64(c.Latency)*1000, c.What(), c.outcome()))
}

func (p *page) failedCommands(disks []Disk, now time.Time) {
	var rows [][]string
	for _, disk := range disks {
		for _, f := range disk.FailedCommands {
			rows = append(rows, []string{disk.Name, f.Host, age(now, f.Time), strconv.FormatUint(f.Count, 10), f.What(), f.outcome()})
		}
	}
	p.table("DISK|HOST|AGO|TIMES|LAST FAILED COMMAND|ANSWER", rows)
}
