package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/srptd/srptd/internal/api"
	"github.com/srptd/srptd/internal/api/rest"
)

const movePoll = 250 * time.Millisecond

// moveAnswer has no disk after --cancel.
type moveAnswer struct {
	api.Outcome
	Disk *api.Disk `json:"disk,omitempty"`
}

func newDiskMoveCommand(daemon connector) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "move NAME --pool POOL | --path PATH | --cancel",
		Short: "Move a disk to another pool or path while hosts use it",
		Long: "Move a disk to another pool or path while hosts use it, and wait until it is there. If the command\n" +
			"is interrupted the move goes on: `srptd disk show` has its progress, and --cancel ends it.",
		Args: oneArg(aDisk),
	}
	var request api.MoveDisk
	flags := cmd.Flags()
	flags.StringVar(&request.Pool, "pool", "", "move it to this `POOL`")
	flags.StringVar(&request.Path, "path", "", "move it to this `PATH`")
	flags.Var(sizeValue{&request.Rate, "/s"}, "rate", "copy at most this `SIZE` a second, like 200MiB/s")
	flags.BoolVar(&request.Overwrite, "overwrite", false, "destroy the data that is at the path")
	flags.BoolVar(&request.Grow, "grow", false, "let the disk grow, if the destination is larger")
	detach := flags.Bool("detach", false, "start the move, and do not wait")
	cancel := flags.Bool("cancel", false, "give up the move that runs; the disk stays where it was")
	show := func(s *screen, answer moveAnswer) { s.outcome(answer.Outcome) }
	return managing(cmd, daemon, show, func(ctx context.Context, c *rest.Client, args []string) (none moveAnswer, err error) {
		switch {
		case *cancel && (request != api.MoveDisk{} || *detach):
			return none, api.Invalid.Errorf("--cancel takes only the name of the disk")
		case *cancel:
			outcome, err := c.CancelMove(ctx, me, args[0])
			return moveAnswer{Outcome: outcome}, err
		case (request.Pool == "") == (request.Path == ""):
			return none, api.Invalid.Errorf("disk move needs either --pool or --path")
		}
		request.Path, err = absolute(request.Path)
		if err != nil {
			return none, err
		}
		started, err := c.MoveDisk(ctx, me, args[0], request)
		// A repeat waits for the move that runs, but must not report one that ended earlier.
		running := started.Disk.Move != nil && started.Disk.Move.State == api.MoveCopying
		if err != nil || *detach || !started.Changed && !running {
			return moveAnswer{started.Outcome, &started.Disk}, err
		}
		return awaitMove(ctx, c, args[0], started, progressBar{terminalOf(cmd.ErrOrStderr())})
	})
}

// awaitMove succeeds only once the move that was started is done.
func awaitMove(ctx context.Context, c *rest.Client, name string, started api.DiskOutcome, bar progressBar) (none moveAnswer, err error) {
	defer bar.clear()
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt)
	defer stop()
	const look = "`srptd disk show` says where the disk is"
	disk, first := started.Disk, started.Disk.Move
	for disk.Move != nil && disk.Move.State == api.MoveCopying && disk.Move.To == first.To {
		bar.draw(*disk.Move)
		time.Sleep(movePoll)
		disk, err = c.Disk(ctx, me, name)
		if err != nil && ctx.Err() != nil {
			return none, api.Failed.Errorf("the move goes on; `srptd disk show %[1]s` has its progress, and `srptd disk move %[1]s --cancel` ends it", name)
		} else if err != nil {
			return none, api.Failed.Errorf("cannot follow the move: %v; %s", err, look)
		}
	}
	move := disk.Move
	switch {
	case move == nil || move.To != first.To:
		return none, api.Failed.Errorf("the daemon no longer knows of this move, as after a restart; %s", look)
	case move.State == api.MoveCanceled:
		return none, api.Failed.Errorf("the move of disk %s was canceled", disk.Name)
	case move.State != api.MoveDone:
		return none, api.Failed.Errorf("disk %s has not moved: %s", disk.Name, cmp.Or(move.Message, string(move.State)))
	}
	message := strings.TrimSuffix(fmt.Sprintf("disk %s has moved to %s; %s", disk.Name, move.To, move.Message), "; ")
	return moveAnswer{api.Outcome{Changed: started.Changed, Message: message, Warnings: started.Warnings}, &disk}, nil
}

// progressBar draws nothing without a terminal. A terminal that fails does not stop the wait.
type progressBar struct{ terminal *os.File }

const clearLine = "\r\x1b[K"

func (b progressBar) draw(move api.Move) {
	if b.terminal == nil {
		return
	}
	const cells = 30
	part := min(max(float64(move.Copied)/float64(max(move.Total, 1)), 0), 1)
	line := fmt.Sprintf("%3d%% [%-*s] %s of %s", int(100*part), cells, strings.Repeat("#", int(cells*part)), sizeText(move.Copied), sizeText(move.Total))
	if width, _, err := term.GetSize(int(b.terminal.Fd())); err == nil && width > 0 {
		line = line[:min(len(line), width-1)] // A line that wraps cannot be drawn over.
	}
	_, _ = b.terminal.WriteString(clearLine + line)
}

func (b progressBar) clear() {
	if b.terminal != nil {
		_, _ = b.terminal.WriteString(clearLine)
	}
}
