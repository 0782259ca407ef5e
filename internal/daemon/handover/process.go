package handover

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Flag is the first argument of a new process. A program that does not know it ends at once.
const Flag = "--take-over"

// A new process starts with these descriptors. Until it has moved its real standard error
// into place, that is a pipe, so that the operator is told why a program does not even start.
const (
	linkDescriptor   = 3
	stderrDescriptor = 4
)

// Successor is a new process, as the old one sees it.
type Successor struct {
	*Link
	// Abandon ends the process, and says how it ended if it did so by itself.
	Abandon func() (fate string)
}

// Program is the command line of the running daemon.
type Program struct {
	Path string
	Args []string
}

// Running returns this process's program, to be run with these arguments. Call it at the
// start: the path is the one that it was started by, which may be a link that is moved later.
func Running(args []string) Program {
	path, _ := os.Executable() // Without /proc there is only the name.
	if named, err := exec.LookPath(os.Args[0]); err == nil && (path == "" || sameFile(named, path)) {
		path, _ = filepath.Abs(named) // Start fails for an empty path.
	}
	return Program{Path: path, Args: args}
}

func sameFile(a, b string) bool {
	first, errFirst := os.Stat(a)
	second, errSecond := os.Stat(b)
	return errFirst == nil && errSecond == nil && os.SameFile(first, second)
}

// checkSupervisor refuses where this process's end is known to end its successor too.
func checkSupervisor() error {
	switch pid := os.Getpid(); {
	case pid == 1:
		return errors.New("srptd is the first process of its container, which would end with it; restart the container instead")
	case os.Getenv("SYSTEMD_EXEC_PID") == strconv.Itoa(pid) && os.Getenv("NOTIFY_SOCKET") == "":
		return errors.New("systemd would end the new process with this one, since its unit lacks Type=notify; restart srptd instead")
	}
	return nil
}

// Start runs the program that is at the path now, as a successor.
func (p Program) Start() (*Successor, error) {
	if err := checkSupervisor(); err != nil {
		return nil, err
	}
	link, far, err := Pair()
	if err != nil {
		return nil, err
	}
	defer far.Close()
	early, earlyEnd, err := os.Pipe()
	if err != nil {
		link.Close()
		return nil, err
	}
	defer earlyEnd.Close()
	// systemd's watchdog is for whichever process it has been told is the main one.
	env := slices.DeleteFunc(os.Environ(), func(entry string) bool { return strings.HasPrefix(entry, "WATCHDOG_PID=") })
	process, err := os.StartProcess(p.Path, slices.Concat([]string{p.Path, Flag}, p.Args), &os.ProcAttr{
		Env: env, Files: []*os.File{os.Stdin, os.Stdout, earlyEnd, linkDescriptor: far, stderrDescriptor: os.Stderr},
		Sys: &syscall.SysProcAttr{Cloneflags: parentage()},
	})
	if err != nil {
		link.Close()
		return nil, errors.Join(fmt.Errorf("cannot start the new program: %w", err), early.Close())
	}
	ended := make(chan string, 1)
	go func() { ended <- p.await(process, early) }()
	return &Successor{Link: link, Abandon: func() string {
		link.Close()
		const moment = 200 * time.Millisecond
		select {
		case fate := <-ended:
			return fate
		case <-time.After(moment):
		}
		_ = process.Kill() // It may have ended meanwhile.
		select {
		case <-ended: // Its listeners are closed.
		case <-time.After(10 * moment):
		}
		return ""
	}}, nil
}

// parentage makes the new process a child of systemd, and not of this one. systemd does not learn how a
// main process ends that is another's child, and to stop the unit it kills such a one without a wait.
func parentage() uintptr {
	if os.Getenv("NOTIFY_SOCKET") != "" {
		return unix.CLONE_PARENT
	}
	return 0
}

// awaitEnd returns " with" the exit status, or nothing where only the process's parent learns that.
func awaitEnd(process *os.Process) string {
	if state, err := process.Wait(); err == nil {
		return " with " + state.String()
	}
	for process.Signal(syscall.Signal(0)) == nil {
		time.Sleep(20 * time.Millisecond)
	}
	return ""
}

// await says how a process has ended, and what it wrote before it had a log.
func (p Program) await(process *os.Process, early *os.File) string {
	defer early.Close()
	state := awaitEnd(process)
	_ = early.SetDeadline(time.Now().Add(50 * time.Millisecond)) // A script's children may hold the pipe.
	output, _ := io.ReadAll(io.LimitReader(early, 1024))
	words := strings.Join(strings.Fields(string(output)), " ")
	switch {
	case strings.Contains(words, "unknown flag: "+Flag), strings.Contains(words, "unknown command"):
		return fmt.Sprintf("%s is of the first release, which cannot take over; to go back to it, restart srptd", p.Path)
	case words != "":
		return fmt.Sprintf("%s ended%s: %s", p.Path, state, words)
	}
	return fmt.Sprintf("%s ended%s; see the log", p.Path, state)
}

// Predecessor returns the link of a process that has been started with Flag.
func Predecessor() (*Link, error) {
	if _, err := unix.GetsockoptUcred(linkDescriptor, unix.SOL_SOCKET, unix.SO_PEERCRED); err != nil {
		return nil, fmt.Errorf("%s is for `srptd upgrade` alone", Flag)
	}
	if err := unix.Dup3(stderrDescriptor, unix.Stderr, 0); err != nil {
		return nil, err
	}
	CloseAll([]int{stderrDescriptor})
	return NewLink(os.NewFile(linkDescriptor, "hand-over"))
}
