package scsi

import (
	"github.com/srptd/srptd/backing"
	"github.com/srptd/srptd/scsi/internal/sense"
)

// requestSense reports what the next command would (SPC-4 6.39). All other sense
// data has been delivered with its command.
func requestSense(t *Task) {
	code := sense.LUNNotSupported
	if t.unit != nil {
		code = t.unit.takeAttention(anyAttention)
		if code == sense.None {
			code = refusals[t.access()].code
		}
		if code == sense.None && t.state.unloaded != 0 {
			code = t.state.noMedium()
		}
		if code == sense.None && t.state.Store == nil {
			code = t.state.notReady()
		}
		if code == sense.None {
			code = t.state.exception()
		}
	}
	t.reply(attentionData(code).AppendTo(nil, t.CDB[1]&0x01 != 0), int(t.CDB[4]))
}

// sendDiagnostic (SPC-4 6.42) has the default self-test, which reads the last block.
func sendDiagnostic(t *Task) {
	const selfTest = 0x04
	if t.CDB[1]&selfTest == 0 {
		t.succeed()
		return
	}
	if t.refused(t.unit, t.state, needMedium) {
		return
	}
	t.aim(t.state.blocks-1, 1)
	t.extent.needs |= needMedium
	t.borrow(t.state.BlockSize, func(t *Task) {
		t.enter(func(t *Task) {
			t.prepare(backing.OpRead, t.buffer)
			t.submit(concludeSelfTest)
		})
	})
}

func concludeSelfTest(t *Task) {
	if t.requestFailed() {
		t.failWith(sense.SelfTestFailed)
	} else {
		t.succeed()
	}
}
