package srp

import (
	"github.com/srptd/srptd/scsi"
	"github.com/srptd/srptd/srp/wire"
)

// functions lacks CLEAR ACA, since ACA is never established. The device server rejects the zero value.
var functions = map[wire.Function]scsi.Function{
	wire.AbortTask:    scsi.AbortTask,
	wire.AbortTaskSet: scsi.AbortTaskSet,
	wire.ClearTaskSet: scsi.ClearTaskSet,
	wire.ResetLUN:     scsi.LogicalUnitReset,
}

var responseCodes = map[scsi.Response]wire.ResponseCode{
	scsi.FunctionComplete: wire.FunctionComplete,
	scsi.FunctionRejected: wire.FunctionUnsupported,
	scsi.IncorrectLUN:     wire.FunctionFailed,
}

func (ch *channel) startManagement(index int, iu []byte) *ending {
	var request wire.TaskManagement
	if err := request.Decode(iu); err != nil {
		return violation(wire.LogoutUnspecified, err)
	}
	c := ch.poller.newCommand()
	c.request = wire.Command{Tag: request.Tag, Notify: request.Notify}
	c.task.Result = scsi.Result{}
	ch.adopt(c, index, true)
	ch.session.Manage(functions[request.Function], scsi.ParseLUN(uint64(request.LUN)), scsi.Tag(request.Task), func(r scsi.Response) {
		c.code = responseCodes[r]
		c.Respond()
	})
	return nil
}
