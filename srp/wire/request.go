package wire

// Notify says which responses to a request are to raise a solicited event.
type Notify uint8

// The members of Notify.
const (
	NotifyOnSuccess Notify = 0x02
	NotifyOnFailure Notify = 0x04

	notifyMask = NotifyOnSuccess | NotifyOnFailure
)

// Solicits reports whether the response, good or not, is to be solicited.
func (n Notify) Solicits(good bool) bool {
	if good {
		return n&NotifyOnSuccess != 0
	}
	return n&NotifyOnFailure != 0
}

// Attribute is a command's task attribute. Values without a name are reserved.
type Attribute uint8

// The task attributes.
const (
	Simple      Attribute = 0
	HeadOfQueue Attribute = 1
	Ordered     Attribute = 2
	ACA         Attribute = 4

	attributeMask = 0x07
)

const (
	requestSize = 48
	cdbOffset   = 32
	cdbSize     = 16
	extraMask   = 0xFC
)

// Command is SRP_CMD.
type Command struct {
	Tag       Tag
	LUN       LUN
	Notify    Notify
	Attribute Attribute
	// CDB has at most 268 bytes. It travels padded to 16 bytes, or beyond that to
	// a multiple of 4, and Decode leaves the padding on.
	CDB     []byte
	Out, In Buffer
}

// Decode reads a command. immediateOffset is the login's, or 0 if immediate data
// was not granted. After an error the contents of c are undefined.
func (c *Command) Decode(iu []byte, immediateOffset int) error {
	if err := check(iu, TypeCommand, requestSize); err != nil {
		return err
	}
	end := requestSize + int(iu[31]&extraMask)
	if len(iu) < end {
		return errShort
	}
	c.Tag = tagOf(iu)
	c.LUN = LUN(be.Uint64(iu[20:]))
	c.Notify = Notify(iu[1]) & notifyMask
	c.Attribute = Attribute(iu[29] & attributeMask)
	c.CDB = iu[cdbOffset:end]

	out, in := Format(iu[5]>>4), Format(iu[5]&0x0F)
	if out == FormatImmediate && immediateOffset <= 0 {
		return outErrors.format
	}
	if in == FormatImmediate {
		return inErrors.format
	}
	rest, err := c.Out.decode(iu[end:], out, iu[6], outErrors)
	if err != nil {
		return err
	}
	rest, err = c.In.decode(rest, in, iu[7], inErrors)
	if err != nil {
		return err
	}
	if out == FormatImmediate {
		if immediateOffset < len(iu)-len(rest) || int64(c.Out.Length) > int64(len(iu)-immediateOffset) {
			return errImmediate
		}
		c.Out.Data = iu[immediateOffset:][:c.Out.Length]
	}
	return nil
}

// Append encodes the command. Immediate data goes at immediateOffset, which must
// not be inside the descriptors.
func (c *Command) Append(dst []byte, immediateOffset int) []byte {
	start := len(dst)
	extra := (max(len(c.CDB), cdbSize) - cdbSize + 3) &^ 3
	dst, b := begin(dst, TypeCommand, c.Tag, requestSize+extra)
	b[1] = byte(c.Notify)
	b[5] = byte(c.Out.Format<<4 | c.In.Format)
	b[6], b[7] = c.Out.count(), c.In.count()
	be.PutUint64(b[20:], uint64(c.LUN))
	b[29] = byte(c.Attribute)
	b[31] = byte(extra)
	copy(b[cdbOffset:], c.CDB)
	dst = c.In.append(c.Out.append(dst))
	if c.Out.Format == FormatImmediate {
		dst, _ = extend(dst, start+immediateOffset-len(dst))
		dst = append(dst, c.Out.Data...)
	}
	return dst
}

// Function is a task management function.
type Function uint8

// The task management functions.
const (
	AbortTask    Function = 0x01
	AbortTaskSet Function = 0x02
	ClearTaskSet Function = 0x04
	ResetLUN     Function = 0x08
	ClearACA     Function = 0x40
)

var functionNames = map[Function]string{
	AbortTask:    "abort task",
	AbortTaskSet: "abort task set",
	ClearTaskSet: "clear task set",
	ResetLUN:     "logical unit reset",
	ClearACA:     "clear ACA",
}

func (f Function) String() string { return name(functionNames, f, "task management function") }

// TaskManagement is SRP_TSK_MGMT.
type TaskManagement struct {
	Tag      Tag
	LUN      LUN
	Notify   Notify
	Function Function
	// Task is the command that AbortTask is aimed at.
	Task Tag
}

// Decode reads the request.
func (t *TaskManagement) Decode(iu []byte) error {
	if err := check(iu, TypeTaskManagement, requestSize); err != nil {
		return err
	}
	*t = TaskManagement{
		Tag:      tagOf(iu),
		LUN:      LUN(be.Uint64(iu[20:])),
		Notify:   Notify(iu[1]) & notifyMask,
		Function: Function(iu[30]),
		Task:     Tag(be.Uint64(iu[32:])),
	}
	return nil
}

// Append encodes the request.
func (t *TaskManagement) Append(dst []byte) []byte {
	dst, b := begin(dst, TypeTaskManagement, t.Tag, requestSize)
	b[1] = byte(t.Notify)
	be.PutUint64(b[20:], uint64(t.LUN))
	b[30] = byte(t.Function)
	be.PutUint64(b[32:], uint64(t.Task))
	return dst
}
