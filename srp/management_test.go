package srp_test

import (
	"errors"
	"testing"

	"github.com/srptd/srptd/internal/host/initiator"
	"github.com/srptd/srptd/internal/testing/srptest"
	"github.com/srptd/srptd/srp"
	"github.com/srptd/srptd/srp/wire"
)

func abort(r *rig, c *session, victim *initiator.Task) *initiator.Task {
	r.Helper()
	return start(r, c, request{Function: wire.AbortTask, LUN: victim.Request.LUN, Victim: victim.Tag()})
}

func TestAbortIsAnsweredOnlyOnceTheStoreIsDone(t *testing.T) {
	each(t, func(r *rig) {
		c := login(r)
		for _, q := range []request{write(0, 0, 4096), write(0, 0, 64<<10), read(0, 0, 4096)} {
			victim := hold(r, c, q)
			manager := abort(r, c, victim)
			wantWorking(r, c)
			wantQuiet(r, c)
			r.Stores[0].ReleaseAll()
			wantOrder(r, c, victim, manager)
			if victim.Result.Outcome != initiator.Aborted || manager.Result.Err() != nil {
				r.Fatalf("%+v, %+v", victim.Result, manager.Result)
			}
			wantAllCredits(r, c)
		}
	})
}

// The initiator revokes the victim's keys at the reply, and fails on any later
// response or RDMA.
func TestAbortRacesItsCommand(t *testing.T) {
	each(t, func(r *rig) {
		host := r.NewHost()
		c := r.Login(host, options{})
		for i := range 24 {
			command := []func(int, uint64, int) request{read, write}[i%2]
			host.SetSilent(i%4 < 2) // Both then arrive in one batch.
			victim := start(r, c, shaped(command(0, 0, 256<<10), initiator.Direct+initiator.Form(i%3), 1024, 0))
			manager := abort(r, c, victim)
			host.SetSilent(false)
			r.Must(await(r, c, manager).Err())
			if result := await(r, c, victim); result.Outcome != initiator.Aborted && result.Err() != nil {
				r.Fatal(result.Err())
			}
			wantAllCredits(r, c)
		}
		wantQuiet(r, c)
	})
}

func TestAbortOfAWaitingCommandNeedsNoStore(t *testing.T) {
	each(t, func(r *rig) {
		c := login(r)
		first := hold(r, c, write(0, 0, block))
		q := write(0, 8, block)
		q.Attribute = wire.Ordered
		victim := start(r, c, q)
		wantOrder(r, c, victim, abort(r, c, victim))
		r.Stores[0].ReleaseAll()
		r.Must(await(r, c, first).Err())
		wantData(r, c, read(0, 8, block), make([]byte, block))
	})
}

func TestLastCreditCanAbort(t *testing.T) {
	srptest.Each(t, config{Policy: srp.Policy{Credits: 4}}, func(r *rig) {
		c := login(r)
		tasks := []*initiator.Task{hold(r, c, write(0, 0, block)), hold(r, c, write(0, 1, block)), hold(r, c, write(0, 2, block))}
		manager := abort(r, c, tasks[0])
		if got := r.Status().Channels[0].InFlight; got != 4 || c.Credits() != 0 {
			r.Errorf("%d in flight, %d credits", got, c.Credits())
		}
		r.Stores[0].ReleaseAll()
		for _, task := range append(tasks, manager) {
			await(r, c, task)
		}
		wantAllCredits(r, c)
	})
}

func TestTaskSetFunctionsAnswerEveryCommandFirst(t *testing.T) {
	for _, function := range []wire.Function{wire.AbortTaskSet, wire.ClearTaskSet, wire.ResetLUN} {
		t.Run(function.String(), func(t *testing.T) {
			srptest.Each(t, config{Disks: 2}, func(r *rig) {
				host := r.NewHost()
				c, sibling, stranger := r.Login(host, options{}), r.Login(host, keep), login(r)
				own, siblings := hold(r, c, write(0, 0, block)), hold(r, sibling, write(0, 1, block))
				strangers, otherLUN := hold(r, stranger, write(0, 2, block)), hold(r, c, write(1, 0, block))
				manager := start(r, c, request{Function: function})
				wantQuiet(r, c)
				held := r.Stores[0].Held()
				held[0].Release()
				wantOrder(r, c, own)
				held[1].Release()
				wantOrder(r, sibling, siblings)
				want := initiator.Good
				if function == wire.ResetLUN { // Only a reset reaches other nexuses.
					wantQuiet(r, c)
					held[2].Release()
					want = initiator.TaskAborted
				}
				r.Must(await(r, c, manager).Err())
				held[2].Release()
				if got := await(r, stranger, strangers).Status; got != want || own.Result.Status != initiator.TaskAborted || siblings.Result.Status != initiator.TaskAborted {
					r.Errorf("own %v, sibling's %v, stranger's %v", own.Result.Status, siblings.Result.Status, got)
				}
				if result := do(r, stranger, request{}, nil); function == wire.ResetLUN {
					wantSense(r, result, initiator.UnitAttention, 0x2903)
				} else {
					r.Must(result.Err())
				}
				r.Stores[1].ReleaseAll()
				r.Must(await(r, c, otherLUN).Err())
				wantAllCredits(r, c)
				wantAllCredits(r, sibling)
			})
		})
	}
}

func TestManagementResponseCodes(t *testing.T) {
	opts := linuxWith(func(p *initiator.Profile) { p.Functions = append(p.Functions, 0x80) })
	each(t, func(r *rig) {
		c := r.Login(r.NewHost(), opts)
		r.Must(c.Manage(r.Ctx(), wire.AbortTask, 0, 0xdead))
		for function, want := range map[wire.Function]wire.ResponseCode{
			wire.ClearACA: wire.FunctionUnsupported, 0x80: wire.FunctionUnsupported, wire.ResetLUN: wire.FunctionFailed,
		} {
			err := c.Manage(r.Ctx(), function, initiator.LUN(9), 0)
			if code, ok := errors.AsType[*initiator.CodeError](err); !ok || code.Code != want {
				r.Errorf("%v: %v", function, err)
			}
		}
		wantAllCredits(r, c)
	})
}

func TestResetOutlivesItsChannel(t *testing.T) {
	each(t, func(r *rig) {
		c, other := login(r), login(r)
		hold(r, c, write(0, 0, block))
		start(r, c, request{Function: wire.ResetLUN})
		r.Settle()
		c.Close()
		r.Settle()
		r.Stores[0].ReleaseAll()
		r.Must(other.Ready(r.Ctx(), 0))
		wantWorking(r, other)
		other.Close()
		wantEmpty(r)
	})
}
