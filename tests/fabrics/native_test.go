//go:build guest

package fabrics

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/srptd/srptd/internal/admin"
	"github.com/srptd/srptd/internal/host/initiator"
	"github.com/srptd/srptd/srp"
	"github.com/srptd/srptd/srp/wire"
	"github.com/srptd/srptd/tests/internal/imitate"
	"github.com/srptd/srptd/tests/lab"
)

func nativeLine(t *testing.T, d *lab.Srptd, device string) string {
	t.Helper()
	return d.Target(t, "dgid="+lab.GID(t, device)+",pkey=ffff,service_id=00000000013f15b3")
}

func onlyChannel(t *testing.T, d *lab.Srptd) (channel admin.Channel) {
	t.Helper()
	lab.Eventually(t, "a single channel", func() bool {
		channels := statusOf(t, d).Hosts[0].Channels
		if len(channels) == 1 {
			channel = channels[0]
		}
		return len(channels) == 1
	})
	return channel
}

// The adapter allows read depths of 4 in and 2 out, and fails any queue pair that asks for more.
func TestNativeLoginsOnASmallAdapter(t *testing.T) {
	const strandedNotice = "will not come back by themselves"
	lab.PatientFabric(t)
	image := lab.Image(t, imageSize)
	d := lab.NewSrptd(t, "--allow", "any", "--native", "on", image)
	d.Env = []string{"LD_PRELOAD=" + lab.Rig(t, "small-hca.so")}
	line := nativeLine(t, d.Start(t), lab.Device)

	wantChannel := func(t *testing.T, asked, granted string, stranded bool) {
		t.Helper()
		if c := onlyChannel(t, d); !c.Native || c.Asked.String() != asked || c.Granted.String() != granted {
			t.Errorf("want a native channel that asked for %s and got %s: %+v", asked, granted, c)
		}
		text := lab.Run(t, "srptd", "status", "--socket", d.Socket)
		if _, names, found := strings.Cut(text, strandedNotice); found != stranded {
			t.Errorf("the notice %q should be shown: %t\n%s", strandedNotice, stranded, text)
		} else if found {
			lab.Contains(t, names, statusOf(t, d).Hosts[0].Name)
		}
	}

	t.Run("ib_srp with Windows's depths", func(t *testing.T) {
		lab.SetParameter(t, "afib", "initiator_depth", "15")
		lab.SetParameter(t, "afib", "responder_resources", "16")
		replies := traceNativeReplies(t)
		disk := lab.Login(t, line, "ch_count=1").Disk(t, 0)
		lab.Contains(t, replies(), "in=4 out=2")
		wantChannel(t, "15/16", "4/2", false)
		check := unbroken(t, d, lab.Device)
		disk.Verify(t)
		check()
	})

	// All that is known of ESXi is the length of its IUs.
	esxi := initiator.IPXE()
	esxi.Name, esxi.MaxRequest = "580-byte IUs", 580
	for _, c := range []struct {
		profile        initiator.Profile
		asked, granted string
		reply          srp.Depths // as the host sees it
		maxRequest     uint32
		stranded       bool
	}{
		{initiator.Windows(), "15/16", "4/2", srp.Depths{Incoming: 2, Outgoing: 4}, 4148, true},
		{initiator.IPXE(), "1/1", "1/1", srp.Depths{Incoming: 1, Outgoing: 1}, 80, false},
		{esxi, "1/1", "1/1", srp.Depths{Incoming: 1, Outgoing: 1}, 580, false},
	} {
		t.Run(c.profile.Name, func(t *testing.T) {
			lab.Eventually(t, "earlier channels to go", func() bool { return len(channelsOn(t, d, lab.Device)) == 0 })
			channel, err := imitate.Login(bounded(t), line, initiator.Options{Profile: c.profile})
			lab.Must(t, err)
			defer channel.Close()
			if got := channel.Grant().Depths; got != c.reply {
				t.Errorf("the reply's depths are %+v, want %+v", got, c.reply)
			}
			if got := channel.Grant().MaxRequest; got != c.maxRequest {
				t.Errorf("granted IUs of %d bytes, want %d", got, c.maxRequest)
			}
			wantChannel(t, c.asked, c.granted, c.stranded)
			lab.Must(t, imitate.CheckData(bounded(t), channel, image))
		})
	}
}

// traceNativeReplies probes the struct ib_cm_event that ib_srp is handed for a
// REP. The result gives the depths in it, turned to the target's view.
func traceNativeReplies(t *testing.T) func() string {
	t.Helper()
	const replyReceived = "3"
	dir, _ := lab.Mount(t, "tracefs", "tracefs", "")
	lab.Write(t, dir+"/kprobe_events", "p:native ib_srp:srp_ib_cm_handler event=+0($arg2):u32 in=+29($arg2):u8 out=+28($arg2):u8")
	t.Cleanup(func() { lab.Write(t, dir+"/kprobe_events", "") })
	lab.Write(t, dir+"/trace", "")
	lab.Write(t, dir+"/events/kprobes/native/filter", "event == "+replyReceived)
	lab.Set(t, dir+"/events/kprobes/native/enable", "1")
	return func() string { return lab.Read(t, dir+"/trace") }
}

// reconfigure gives a daemon one disk, one host and these [target] keys.
func reconfigure(t *testing.T, d *lab.Srptd, target string, allow ...string) {
	t.Helper()
	d.Configure(t, fmt.Sprintf("[target]\n%s\n[[disk]]\nname = 'd'\npath = 'ram:8MiB'\n"+
		"[[host]]\nname = 'h'\nallow = ['%s']\nluns = { 0 = 'd' }\n", target, strings.Join(allow, "', '")))
	if d.Process == nil {
		d.Start(t)
		return
	}
	_, err := admin.NewClient(d.Socket).Reload(bounded(t), admin.ReloadRequest{})
	lab.Must(t, err)
}

// wantLogin tries a login of ib_srp's, and undoes it.
func wantLogin(t *testing.T, admitted bool, device, line string, options ...string) {
	t.Helper()
	options = append(options, "ch_count=1", "queue_size=8") // a short queue is quicker to set up
	if admitted {
		session := lab.LoginVia(t, device, line, options...)
		if luns := session.LUNs(t); len(luns) != 1 {
			t.Errorf("%s has the LUNs %v", line, luns)
		}
		session.Logout(t)
		return
	}
	var err error
	lab.Eventually(t, "an earlier session to go", func() bool {
		_, err = lab.TryLogin(t, device, line, options...)
		return !errors.Is(err, unix.EEXIST)
	})
	if !errors.Is(err, unix.ECONNRESET) {
		t.Errorf("%s should have been rejected, but got: %v", line, err)
	}
}

func TestNativeAccessRules(t *testing.T) {
	const native, extension = "native = 'on'", "00000000000000e1"
	lab.PatientFabric(t)
	gid := lab.GID(t, lab.Device)
	d := lab.NewSrptd(t)
	reconfigure(t, d, native, "any")
	line := nativeLine(t, d, lab.Device)
	for _, c := range []struct {
		name     string
		allow    []string
		admitted bool
	}{
		{"GUID", []string{"0x" + gid[16:]}, true},
		{"GID", []string{"0x" + gid}, true},
		{"port ID", []string{"0x" + extension + gid[16:]}, true},
		{"others", []string{"0x0002c90300d4e5f6", "0xfe800000000000010" + gid[17:], "0x00000000000000e2" + gid[16:]}, false},
		// A GID looks like an IPv6 address, and ::/0 covers it.
		{"every IP address", []string{lab.IPv4, "0.0.0.0/0", "::/0"}, false},
	} {
		t.Run(c.name, func(t *testing.T) {
			reconfigure(t, d, native, c.allow...)
			wantLogin(t, c.admitted, lab.Device, line, "initiator_ext="+extension)
			if !c.admitted {
				out, _ := lab.Try(t, "srptd", "connect", "--port", lab.Device, line)
				lab.Contains(t, out, "the target rejected the login: "+wire.RejectNexus.String())
				lab.Contains(t, statusOf(t, d).Refusals[0].Admit, gid[16:])
			}
		})
	}
	wantLogin(t, true, lab.Device, d.Target(t, "dest="+lab.IPv4+":"))
}

// Soft-RoCE has only the default partition.
func TestPortsAndPartitionsConfineLogins(t *testing.T) {
	lab.PatientFabric(t)
	secondRXE.install(t)
	d := lab.NewSrptd(t)
	reconfigure(t, d, "native = 'on'", "any")
	paths := []struct{ device, line string }{
		{lab.Device, nativeLine(t, d, lab.Device)}, {lab.Device, d.Target(t, "dest="+lab.IPv4+":")},
		{secondRXE.name, nativeLine(t, d, secondRXE.name)}, {secondRXE.name, secondRXE.line(t, d)},
	}
	for _, c := range []struct {
		name, keys string
		open       [4]bool
	}{
		{"port by name", "native = 'on'\nports = ['rxe1:1']", [4]bool{false, false, true, true}},
		{"port by GUID", "native = 'on'\nports = ['0x" + lab.GID(t, lab.Device)[16:] + "']", [4]bool{true, true, false, false}},
		{"another partition", "native = 'on'\npkeys = ['0x8001']", [4]bool{false, true, false, true}},
		{"its partition, no IP", "native = 'on'\npkeys = ['0x7fff']\nlisten = []", [4]bool{true, false, true, false}},
		{"auto on RoCE", "", [4]bool{false, true, false, true}},
	} {
		t.Run(c.name, func(t *testing.T) {
			reconfigure(t, d, c.keys, "any")
			for i, path := range paths {
				lab.Eventually(t, fmt.Sprintf("the offer of %s to be %t", path.line, c.open[i]), func() bool {
					return slices.Contains(statusOf(t, d).AddTarget, path.line) == c.open[i]
				})
				wantLogin(t, c.open[i], path.device, path.line)
			}
		})
	}
}

// Each bad login has the port ID of a good one, whose channel must not suffer.
func TestMalformedNativeLoginsAreRejected(t *testing.T) {
	lab.PatientFabric(t)
	d := lab.Serve(t, "--allow", "any", "--native", "on", lab.Image(t, imageSize))
	line := nativeLine(t, d, lab.Device)
	disk := lab.Login(t, line, "ch_count=1").Disk(t, 0)
	check := unbroken(t, d, lab.Device)

	be := binary.BigEndian
	for _, c := range []struct {
		name string
		edit func([]byte)
		want wire.RejectReason
	}{
		{"reserved second byte", func(b []byte) { b[1] = 0x01 }, wire.RejectUnspecified},
		{"all zero", func(b []byte) { clear(b) }, wire.RejectNexus},
		{"another target", func(b []byte) { b[63]++ }, wire.RejectNexus},
		{"huge IUs", func(b []byte) { be.PutUint32(b[16:], 1<<32-1) }, wire.RejectIUTooLarge},
		{"tiny IUs", func(b []byte) { be.PutUint32(b[16:], 16) }, wire.RejectUnspecified},
		{"unknown format", func(b []byte) { be.PutUint16(b[24:], 0x0008) }, wire.RejectFormat},
		{"reserved action", func(b []byte) { b[26] = 3 }, wire.RejectNoMultichannel},
	} {
		t.Run(c.name, func(t *testing.T) {
			var tag wire.Tag
			channel, err := imitate.Login(bounded(t), line, initiator.Options{Profile: initiator.IPXE(), EditLogin: func(b []byte) []byte {
				c.edit(b)
				tag = wire.Tag(be.Uint64(b[8:]))
				return b
			}})
			if err == nil {
				channel.Close()
			}
			var reject *initiator.RejectError
			if !errors.As(err, &reject) || reject.Reason != c.want {
				t.Fatalf("got %v, want the reject %q", err, c.want)
			}
			if c.name != "reserved second byte" && reject.Tag != tag { // that one is not read as a login
				t.Errorf("the reject has the tag %x, want %x", reject.Tag, tag)
			}
		})
	}
	wantWorking(t, disk)
	check()
}
