package activity

import (
	"encoding/base64"
	"encoding/json"
	"strconv"
	"time"
)

// Line is a line of a trace as it leaves the daemon: a command, a loss, the beginning or the end. It has
// numbers, which the reader puts into words, so that a trace gives the daemon no garbage to collect.
type Line struct {
	// Time is in nanoseconds since 1970.
	Time int64 `json:"time_ns,omitempty"`

	Host      string        `json:"host,omitempty"`
	Initiator string        `json:"initiator,omitempty"`
	Port      uint16        `json:"target_port,omitempty"`
	Disk      string        `json:"disk,omitempty"`
	LUN       uint16        `json:"lun,omitempty"`
	Device    Device        `json:"device_type,omitempty"`
	Tag       uint64        `json:"tag,omitempty"`
	CDB       []byte        `json:"cdb,omitempty"`
	Function  Function      `json:"function,omitempty"`
	Status    Status        `json:"status,omitempty"`
	Sense     Sense         `json:"sense,omitempty"`
	Silent    bool          `json:"silent,omitempty"`
	Bytes     uint32        `json:"bytes,omitempty"`
	Took      time.Duration `json:"latency_ns,omitempty"`

	Begun bool   `json:"begun,omitempty"`
	Lost  uint64 `json:"lost,omitempty"`
	End   string `json:"end,omitempty"`
}

// Line returns the command, which ended at that time, as a line. The line's CDB is c's.
func (c *Command) Line(at time.Time) Line {
	line := Line{
		Time: at.UnixNano(), Host: c.From.Host, Initiator: c.From.Initiator, Port: c.From.Port, LUN: c.LUN, Device: c.Device,
		Tag: c.Tag, Function: c.Function, Status: c.Status, Sense: c.Sense, Silent: c.Silent, Bytes: c.Bytes, Took: c.Took,
	}
	if c.Disk != nil {
		line.Disk = *c.Disk
	}
	if c.Function == 0 {
		line.CDB = c.CDB[:]
	}
	return line
}

// maxHeads bounds what an encoder remembers of paths and disks that may be long gone.
const maxHeads = 1 << 16

// encoder writes commands as encoding/json would write their Lines, only
// faster. The daemon may have no CPU for this but those of its pollers.
type encoder struct {
	// heads has the beginning of a line, with all its text, for each path and disk.
	heads map[headKey][]byte
}

type headKey struct {
	from *Source
	disk *string
}

func (e *encoder) head(c *Command) []byte {
	key := headKey{c.From, c.Disk}
	if head, known := e.heads[key]; known {
		return head
	}
	if e.heads == nil || len(e.heads) == maxHeads {
		e.heads = map[headKey][]byte{}
	}
	names := (&Command{From: c.From, Disk: c.Disk}).Line(time.Unix(0, 0))
	names.CDB = nil
	head, _ := json.Marshal(names) // It has only text and a number.
	e.heads[key] = head[:len(head)-len("}")]
	return e.heads[key]
}

// append adds the line of a command, whose clock read zero at epoch.
func (e *encoder) append(b []byte, c *Command, epoch int64) []byte {
	b = append(b, e.head(c)...)
	if b[len(b)-1] != '{' {
		b = append(b, ',')
	}
	b = strconv.AppendInt(append(b, `"time_ns":`...), epoch+int64(c.Ended), 10)
	b = strconv.AppendInt(append(b, `,"latency_ns":`...), int64(c.Took), 10)
	b = appendNumber(b, `,"tag":`, c.Tag)
	b = appendNumber(b, `,"lun":`, uint64(c.LUN))
	b = appendNumber(b, `,"device_type":`, uint64(c.Device))
	b = appendNumber(b, `,"function":`, uint64(c.Function))
	b = appendNumber(b, `,"status":`, uint64(c.Status))
	b = appendNumber(b, `,"sense":`, uint64(c.Sense))
	b = appendNumber(b, `,"bytes":`, uint64(c.Bytes))
	if c.Function == 0 {
		b = append(base64.StdEncoding.AppendEncode(append(b, `,"cdb":"`...), c.CDB[:]), '"')
	}
	if c.Silent {
		b = append(b, `,"silent":true`...)
	}
	return append(b, "}\n"...)
}

func appendNumber(b []byte, name string, value uint64) []byte {
	if value == 0 {
		return b
	}
	return strconv.AppendUint(append(b, name...), value, 10)
}
