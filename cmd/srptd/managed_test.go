package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	logtest "github.com/sirupsen/logrus/hooks/test"
	"golang.org/x/sys/unix"

	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/api"
	"github.com/srptd/srptd/internal/api/rest"
	"github.com/srptd/srptd/internal/daemon/httpserve"
	"github.com/srptd/srptd/internal/testing/fakeapi"
)

// fakeDaemon serves a fake on a socket in dir, where the commands run too.
type fakeDaemon struct {
	*fakeapi.Service
	t   *testing.T
	dir string
}

func newFakeDaemon(t *testing.T, service *fakeapi.Service) fakeDaemon {
	dir, err := os.MkdirTemp("", "srptd") //nolint:usetesting // A test's own directory can be too long for a socket.
	must(t, err)
	listener, err := admin.Listen(t.Context(), filepath.Join(dir, "admin.sock"))
	must(t, err)
	routes := rest.NewServer(rest.Backend{Service: service, Keys: service})
	log, _ := logtest.NewNullLogger()
	server := httpserve.StartStreaming(listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { routes.Serve(w, r, me) }), routes.IsStream, log)
	t.Cleanup(func() { _, _ = server.Close(), os.RemoveAll(dir) })
	return fakeDaemon{service, t, dir}
}

func answering(answer any) *fakeapi.Service {
	return &fakeapi.Service{Answer: func(string) any { return answer }}
}

// run gives the command "piped" as its input. A terminal, if given, takes all its output.
func (d fakeDaemon) run(line string, terminal ...*os.File) result {
	d.t.Helper()
	var stdout, stderr strings.Builder
	cmd := srptd(d.t, append(strings.Split(line, " "), "--socket", "admin.sock")...)
	cmd.Dir, cmd.Stdin, cmd.Stdout, cmd.Stderr = d.dir, strings.NewReader("piped"), &stdout, &stderr
	for _, file := range terminal {
		cmd.Stdin, cmd.Stdout, cmd.Stderr = file, file, file
	}
	if err := cmd.Run(); cmd.ProcessState == nil {
		d.t.Fatal(err)
	}
	return result{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

// onTerminal returns all that the terminal was sent as stdout.
func (d fakeDaemon) onTerminal(line string) result {
	master, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	must(d.t, err)
	defer master.Close()
	must(d.t, unix.IoctlSetPointerInt(int(master.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetInt(int(master.Fd()), unix.TIOCGPTN)
	must(d.t, err)
	terminal, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	must(d.t, err)
	got := d.run(line, terminal)
	must(d.t, terminal.Close())
	shown, _ := io.ReadAll(master) // It ends with EIO.
	got.stdout = string(shown)
	return got
}

func TestCommandsMakeTheirCalls(t *testing.T) {
	d := newFakeDaemon(t, new(fakeapi.Service))
	must(t, os.MkdirAll(filepath.Join(d.dir, "deep/er"), 0o700))
	must(t, os.Symlink("deep/er", filepath.Join(d.dir, "link")))
	must(t, os.WriteFile(filepath.Join(d.dir, "a.img"), []byte("data"), 0o600))
	must(t, os.WriteFile(filepath.Join(d.dir, "a.diff"), []byte("rbd diff v1\n"), 0o600))
	for line, want := range map[string]string{
		"pool list":                              `Pools []`,
		"disk list":                              `Disks []`,
		"disk show a":                            `Disk ["a"]`,
		"disk create a --pool p --size 1.5G":     `CreateDisk [{"name":"a","pool":"p","size_bytes":1610612736}]`,
		"disk create a --pool p --from b@s":      `CreateDisk [{"name":"a","pool":"p","from":"b@s"}]`,
		"disk create a --path x --format raw":    `CreateDisk [{"name":"a","path":"$D/x","raw":true}]`,
		"disk create a --path link/../x":         `CreateDisk [{"name":"a","path":"$D/deep/x"}]`,
		"disk create a --path rbd:p/i":           `CreateDisk [{"name":"a","path":"rbd:p/i"}]`,
		"disk resize a 2MiB":                     `ResizeDisk ["a",2097152]`,
		"disk delete a":                          `DeleteDisk ["a",false]`,
		"disk delete a --snapshots":              `DeleteDisk ["a",true]`,
		"pool forget-gateway p 2":                `ForgetGateway ["p",2]`,
		"disk forget a":                          `ForgetDisk ["a"]`,
		"disk move a --path x --rate 1MiB/s":     `MoveDisk ["a",{"path":"$D/x","rate_bytes":1048576}]`,
		"disk move a --cancel":                   `CancelMove ["a"]`,
		"disk import a --pool p a.img":           `Import [{"name":"a","pool":"p","image":"$D/a.img"}]`,
		"disk import a a.diff --unchecked":       `Import [{"name":"a","unchecked":true}]`,
		"disk import a a.diff --format raw":      `Import [{"name":"a","image":"$D/a.diff","format":"raw"}]`,
		"disk import a - --block-size 4096":      `Import [{"name":"a","block_size":4096}]`,
		"snapshot create a@s b@c@s":              `CreateSnapshots [{"snapshots":[{"disk":"a","name":"s"},{"disk":"b@c","name":"s"}]}]`,
		"snapshot list a":                        `Snapshots ["a"]`,
		"snapshot delete a@..":                   `DeleteSnapshot [{"disk":"a","name":".."}]`,
		"snapshot rollback a@s":                  `Rollback [{"disk":"a","name":"s"}]`,
		"snapshot export a@s --since A@r":        `Export [{"disk":"a","name":"s"},"r"]`,
		"snapshot export a@s --since r":          `Export [{"disk":"a","name":"s"},"r"]`,
		"host create h --allow x,y z":            `CreateHost [{"name":"h","allow":["x","y","z"]}]`,
		"host list":                              `Hosts []`,
		"host delete h":                          `DeleteHost ["h"]`,
		"map a h":                                `Map [{"disk":"a","host":"h"}]`,
		"map a h --lun 0 --read-only":            `Map [{"disk":"a","host":"h","lun":0,"read_only":true}]`,
		"map a h --lun 010 --force":              `Map [{"disk":"a","host":"h","lun":10,"old_device_deleted":true}]`,
		"unmap a h":                              `Unmap ["a","h"]`,
		"token create t --read-only":             `CreateToken [{"name":"t","read_only":true}]`,
		"token update t --pool p,q --quota 1MiB": `UpdateToken ["t",{"pools":["p","q"],"quota_bytes":1048576}]`,
		"token list":                             `Tokens []`,
		"token rotate t":                         `RotateToken ["t"]`,
		"token revoke t":                         `RevokeToken ["t"]`,
	} {
		got := d.run(line + " --json")
		if calls := strings.Join(d.Calls(), "; "); got.code != 0 || calls != strings.ReplaceAll(want, "$D", d.dir) || !json.Valid([]byte(got.stdout+got.stderr)) {
			t.Errorf("%s calls %s and gives %+v, want %s", line, calls, got, want)
		}
	}
}

func TestSlipsAreRefusedBeforeAnyCall(t *testing.T) {
	d := newFakeDaemon(t, new(fakeapi.Service))
	for line, want := range map[string]string{
		"snapshot":                                 "name an action: create, delete, export, list, rollback",
		"disk create a --size 1G":                  "needs --pool",
		"disk create a --pool p":                   "needs --pool with --size",
		"disk create a --pool p --size 10GB":       "ambiguous",
		"disk create a --pool p --size 10":         "has no unit",
		"disk create a --pool p --size 1G --from=": "--from needs a snapshot",
		"disk create a --from b@c --path x":        "takes no --from",
		"disk resize a 0":                          "above zero",
		"disk resize a":                            "needs the name of a disk and its new size",
		"disk delete ":                             `"" is not the name of a disk`,
		"disk delete a/move":                       "is not the name of a disk",
		"disk move a":                              "either --pool or --path",
		"disk move a --cancel --pool p":            "--cancel takes only",
		"disk import a absent.img":                 "no such file",
		"disk import a - --format qcow2":           "only a backup stream can come by a pipe",
		"snapshot create a@s b":                    "write it DISK@SNAP",
		"snapshot delete a@":                       "write it DISK@SNAP",
		"snapshot list ":                           "is empty",
		"snapshot export a@s --since b@r":          "another disk's",
		"snapshot export a@s --since=":             "write it DISK@SNAP",
		"host create h":                            "needs --allow",
		"map a h 3":                                `"3" is too much`,
		"token create t --pool p q":                "one name for each --pool",
	} {
		if got := d.run(line); got.code != int(exitBadInput) || !strings.Contains(got.stderr, want) || d.Calls() != nil {
			t.Errorf("%q gives %+v, want %q", line, got, want)
		}
	}
	for line, want := range map[string]string{"snapshot export a@s": "not for a terminal", "disk import a -": "cannot be typed"} {
		if got := d.onTerminal(line); got.code != int(exitBadInput) || !strings.Contains(got.stdout, want) || d.Calls() != nil {
			t.Errorf("%q gives %+v, want %q", line, got, want)
		}
	}
}

func TestCodesDecideTheExitStatus(t *testing.T) {
	for code, want := range map[api.Code]int{api.Invalid: 2, api.NotFound: 2, api.Conflict: 2, api.Full: 1, api.Unavailable: 1, api.Failed: 1} {
		got := newFakeDaemon(t, answering(code.Errorf("no\x1b[2J"))).run("disk delete a --json")
		var printed api.Error
		if json.Unmarshal([]byte(got.stdout), &printed) != nil || printed.Code != code || got.code != want || got.stderr != "srptd: no\\x1b[2J\n" {
			t.Errorf("%s gives %+v", code, got)
		}
	}
}

func TestAnswersAreLaidOut(t *testing.T) {
	mapped := api.Map{Disk: "a", Host: "h", LUN: 3, ReadOnly: true}
	for line, c := range map[string]struct {
		answer any
		want   result
	}{
		"unmap a h": {api.Outcome{Message: "nothing changed", Warnings: []string{"w"}}, result{"nothing changed\n", "warning: w\n", 0}},
		"map a h": {
			api.MapOutcome{Outcome: api.Outcome{Message: "done"}, Map: mapped, WWID: "36001", Logins: []string{"dest=1", "dest=2"}},
			result{stdout: "done\nWWID   36001\nLUN    3\nLogin  dest=1\nLogin  dest=2\n"},
		},
		"disk list": {
			[]api.Disk{{Name: "a\t\x1b", State: "online", Size: 1 << 30, Maps: []api.Map{mapped}}},
			result{stdout: "DISK     STATE   SIZE   POOL  SNAPSHOTS  WWID  MAPS\na\\t\\x1b  online  1 GiB  -     0          -     h:3(ro)\n"},
		},
		"host list":                  {nil, result{stderr: "there are no hosts\n"}},
		"token create t --read-only": {api.TokenOutcome{Outcome: api.Outcome{Message: "made"}, Secret: "s3"}, result{"s3\n", "made\n", 0}},
	} {
		if got := newFakeDaemon(t, answering(c.answer)).run(line); got != c.want {
			t.Errorf("%s gives %#v, want %#v", line, got, c.want)
		}
	}
}

func TestAMoveSucceedsOnlyWhenItIsDone(t *testing.T) {
	ending := func(last *api.Move) fakeDaemon {
		var looks atomic.Int32
		copying := api.Disk{Name: "a", Move: &api.Move{State: api.MoveCopying, To: "p", Copied: 512, Total: 1024}}
		return newFakeDaemon(t, &fakeapi.Service{Answer: func(method string) any {
			switch {
			case method == "MoveDisk":
				return api.DiskOutcome{Outcome: api.Outcome{Changed: true, Message: "started"}, Disk: copying}
			case looks.Add(1) == 1:
				return copying
			}
			return api.Disk{Name: "a", Move: last}
		}})
	}
	done := &api.Move{State: api.MoveDone, To: "p", Message: "edit the file"}
	for last, want := range map[*api.Move]string{
		{State: api.MoveFailed, To: "p", Message: "it is full"}: "has not moved: it is full",
		{State: api.MoveCanceled, To: "p"}:                      "was canceled",
		{State: api.MoveDone, To: "q"}:                          "no longer knows",
		nil:                                                     "no longer knows",
	} {
		if got := ending(last).run("disk move a --pool p"); got.code != int(exitFailure) || !strings.Contains(got.stderr, want) {
			t.Errorf("%+v gives %+v", last, got)
		}
	}
	if got := ending(done).run("disk move a --pool p"); got != (result{stdout: "disk a has moved to p; edit the file\n"}) {
		t.Errorf("got %+v", got)
	}
	if got := ending(nil).run("disk move a --pool p --detach"); got != (result{stdout: "started\n"}) {
		t.Errorf("--detach gives %+v", got)
	}
	if got := ending(done).onTerminal("disk move a --pool p"); got.code != 0 || !strings.Contains(got.stdout, " 50% [###############               ] 512 B of 1 KiB") {
		t.Errorf("a terminal shows %q", got.stdout)
	}
}

func TestStreamsPassThroughTheCommands(t *testing.T) {
	d := newFakeDaemon(t, &fakeapi.Service{Stream: func(_ context.Context, to io.Writer, from io.Reader) error {
		if to != nil {
			_, _ = io.WriteString(to, "half")
			return api.Failed.Errorf("the pool has gone")
		}
		data, _ := io.ReadAll(from)
		return api.Invalid.Errorf("read %s", data)
	}})
	must(t, os.WriteFile(filepath.Join(d.dir, "a.diff"), []byte("rbd diff v1"), 0o600))
	for line, want := range map[string]result{
		"snapshot export a@s":  {"half", "srptd: the stream is incomplete, so discard it: the pool has gone\n", 1},
		"disk import a -":      {"", "srptd: read piped\n", 2},
		"disk import a a.diff": {"", "srptd: read rbd diff v1\n", 2},
	} {
		if got := d.run(line); got != want {
			t.Errorf("%s gives %+v", line, got)
		}
	}
}
