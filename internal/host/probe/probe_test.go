package probe_test

import (
	"strings"
	"testing"
	"testing/fstest"

	"github.com/srptd/srptd/internal/host/addtarget"
	"github.com/srptd/srptd/internal/host/initiator"
	"github.com/srptd/srptd/internal/host/probe"
	"github.com/srptd/srptd/internal/testing/memfabric"
	"github.com/srptd/srptd/internal/testing/srptest"
	"github.com/srptd/srptd/srp/wire"
)

func options(r *srptest.Rig, host *memfabric.Host, profile initiator.Profile) probe.Options {
	opts := probe.Options{Profile: profile, Dial: host.Dialer(r.Device, 1)}
	opts.Line.IDExt, opts.Line.IOCGUID = srptest.TargetID.Halves()
	return opts
}

func TestAProbeLeavesTheHostLoggedIn(t *testing.T) {
	srptest.Each(t, srptest.Config{Disks: 2}, func(r *srptest.Rig) {
		for _, profile := range initiator.Profiles() {
			host := r.NewHost()
			channel := r.Login(host, initiator.Options{Profile: profile})
			for _, known := range []bool{false, true} {
				opts := options(r, host, profile)
				opts.HostLoggedIn = known
				report, err := probe.Run(r.Ctx(), opts)
				r.Must(err)
				if len(report.LUNs) != 2 || report.LUNs[1].Serial != "disk1" || report.LUNs[1].Blocks != srptest.DiskSize/srptest.BlockSize {
					r.Errorf("wrong LUNs in\n%s", report.Text())
				}
				if aside := report.Initiator != channel.Grant().Initiator.String(); aside != (known && !profile.NodePortID) {
					r.Errorf("%s probed as %s", profile.Name, report.Initiator)
				}
				r.Must(channel.Ready(r.Ctx(), 0))
			}
		}
	})
}

func TestOptionsOfTheLineAndRefusals(t *testing.T) {
	srptest.Each(t, srptest.Config{}, func(r *srptest.Rig) {
		opts := options(r, r.NewHost(), initiator.Linux())
		opts.Line.InitiatorExt, opts.Line.Options = 0xabc, "io_class=ff00,max_it_iu_size=1000,max_sect=8"
		report, err := probe.Run(r.Ctx(), opts)
		r.Must(err)
		if report.Asked.MaxRequest != 1000 || !strings.HasSuffix(report.Initiator, "abc") || !strings.Contains(report.Text(), "not use max_sect.") {
			r.Errorf("the options were not applied:\n%s", report.Text())
		}
		opts.Line.IOCGUID++
		report, err = probe.Run(r.Ctx(), opts)
		if err == nil || report.Rejected.Code != uint32(wire.RejectNexus) || !strings.Contains(report.Text(), "ioc_guid are not") {
			r.Errorf("%v:\n%s", err, report.Text())
		}
	})
}

func TestATargetsTextStaysText(t *testing.T) {
	report := probe.Report{Asked: &probe.Terms{}, Granted: &probe.Grant{}, LUNs: []probe.LUN{{Problem: "\x1b[2J"}}, Notes: []string{"a\rb"}}
	if text := report.Text(); strings.ContainsAny(text, "\x1b\r") || !strings.Contains(text, `\x1b[2J`) {
		t.Errorf("%q", text)
	}
}

func TestParseTarget(t *testing.T) {
	for text, want := range map[string]string{
		"\t192.0.2.1\n": "dest=192.0.2.1:5555", "[2001:DB8::1]": "dest=[2001:db8::1]:5555", "[::ffff:192.0.2.1]:7": "dest=192.0.2.1:7",
		"ID_EXT=1,ioc_guid=2,dest=192.0.2.1:9\r\n": "dest=192.0.2.1:9",
		"": "", "storage:5555": "", "192.0.2.1:0": "", "0.0.0.0": "", "192.0.2.1:65536": "", "id_ext=1": "",
	} {
		line, whole, err := probe.ParseTarget(text)
		if (err != nil) != (want == "") || err == nil && (line.Path() != want || whole != (line.IDExt == 1)) {
			t.Errorf("%q gave %v, %v, %v", text, line, whole, err)
		}
	}
}

func TestHostLoggedIn(t *testing.T) {
	sys := fstest.MapFS{
		"class/scsi_host/host3/id_ext":   {Data: []byte("0x0000000000000001\n")},
		"class/scsi_host/host3/ioc_guid": {Data: []byte("0x0000000000000002\n")},
	}
	if !probe.HostLoggedIn(sys, addtarget.Line{IDExt: 1, IOCGUID: 2}) || probe.HostLoggedIn(sys, addtarget.Line{IDExt: 1, IOCGUID: 1}) {
		t.Error("only a login with both IDs counts")
	}
}
