//go:build guest

package fabrics

import (
	"strings"
	"testing"

	"github.com/srptd/srptd/internal/host/initiator"
	"github.com/srptd/srptd/tests/internal/imitate"
	"github.com/srptd/srptd/tests/lab"
)

// A deep queue is what shows siw reordering completions, or sending from a buffer
// that has been reused; see verbs.Device.sending.
func TestLinuxOverIWARP(t *testing.T) {
	firstSIW.install(t)
	image := lab.Image(t, imageSize)
	d := lab.Serve(t, "--allow", firstSIW.ip, image)
	for name, setting := range map[string]string{"immediate data": "Y", "no immediate data": "N"} {
		t.Run(name, func(t *testing.T) {
			lab.SetParameter(t, "ib_srp", "use_imm_data", setting)
			disk := firstSIW.login(t, d, "ch_count=2").Disk(t, 0)
			lab.Eventually(t, "just this login's channels", func() bool { return len(channelsOn(t, d, firstSIW.name)) == 2 })
			for _, channel := range statusOf(t, d).Hosts[0].Channels {
				if channel.Immediate != (setting == "Y") {
					t.Errorf("immediate data is %t", channel.Immediate)
				}
			}
			check := unbroken(t, d, firstSIW.name)
			disk.Verify(t)
			check()
		})
	}
	// Linux sends one descriptor for each command. Long lists meet iWARP's rules for RDMA READ.
	t.Run("descriptor lists", func(t *testing.T) {
		c, err := imitate.Login(bounded(t), firstSIW.line(t, d), initiator.Options{Profile: initiator.Windows()})
		lab.Must(t, err)
		defer c.Close()
		lab.Must(t, imitate.CheckData(bounded(t), c, image))
	})
}

// Every siw host has the port ID zero, and each first login asks to end the
// other channels of its nexus.
func TestHostsWithZeroPortIDsKeepTheirChannels(t *testing.T) {
	firstSIW.install(t)
	secondSIW.install(t)
	d := lab.Serve(t, "--allow", "any", "--listen", firstSIW.ip, lab.Image(t, imageSize))
	first := firstSIW.login(t, d).Disk(t, 0)
	firstRemains := unbroken(t, d, firstSIW.name)

	session := lab.LoginVia(t, secondSIW.name, firstSIW.line(t, d), "src="+secondSIW.ip, "ch_count=1")
	channels := statusOf(t, d).Hosts[0].Channels
	if len(channels) != 2 || channels[0].Source != firstSIW.ip || channels[1].Source != secondSIW.ip {
		t.Fatalf("want a channel from each address, got %+v", channels)
	}
	for _, channel := range channels {
		if strings.Trim(channel.Initiator, "0x") != "" || channel.Device != firstSIW.name {
			t.Fatalf("the hosts should differ only by address: %+v", channel)
		}
	}
	second := session.Disk(t, 0)
	mark(t, first)(second)
	mark(t, second)(first)

	// They are two initiators to SCSI as well.
	lab.Run(t, "sg_persist", "--out", "--register", "--param-sark=1", first.Generic)
	lab.Run(t, "sg_persist", "--out", "--reserve", "--param-rk=1", "--prout-type=1", first.Generic)
	if second.WriteAt(make([]byte, 4096), 0) == nil {
		t.Error("one host wrote under the other's reservation")
	}
	session.Logout(t)
	lab.Eventually(t, "the second host's channel to go", func() bool { return len(channelsOn(t, d, firstSIW.name)) < 2 })
	wantWorking(t, first)
	firstRemains()
}
