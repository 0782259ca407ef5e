package connect

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

const (
	ipLine = "id_ext=1,ioc_guid=2,dest=192.0.2.1:5555"
	ibLine = "id_ext=1,ioc_guid=2,dgid=fec0::9,pkey=ffff,service_id=13f15b3"
)

func mixedKernel(t *testing.T) *fakeKernel {
	k := newFakeKernel(t)
	k.addPort("cxgb4_0", "1", "Ethernet", "0200:0000:0001::", "")
	k.addPort("mlx4_0", "1", "InfiniBand", "fe80::a1", "")
	k.addPort("mlx4_0", "2", "InfiniBand", "fec0::a2", "")
	k.addPort("rxe0", "1", "Ethernet", "fe80::1", "eth0")
	return k
}

func wantError(t *testing.T, h *Host, line, want string) {
	t.Helper()
	if _, err := h.Login(t.Context(), parse(t, line)); !strings.Contains(fmt.Sprint(err), want) {
		t.Errorf("got %v, want an error with %q", err, want)
	}
}

func TestOnlyTheRoutedPortIsWritten(t *testing.T) {
	for want, via := range map[string]netdev{
		"rxe0:1":    {"eth0", net.HardwareAddr{2, 0, 0, 0, 0, 9}},
		"cxgb4_0:1": {"eth1.7", net.HardwareAddr{2, 0, 0, 0, 0, 1}},
		"mlx4_0:2":  {"ib1", net.HardwareAddr{4: 0xfe, 5: 0x80, 19: 0xa2}},
	} {
		k := mixedKernel(t)
		k.via = via
		for _, existed := range []bool{false, true} {
			s, err := k.host("").Login(t.Context(), parse(t, ipLine))
			if err != nil || s.Port != want || s.Existed != existed || !slices.Equal(s.SCSIHosts, []string{"host1"}) {
				t.Errorf("through %s: %+v, %v", via.name, s, err)
			}
		}
	}
}

func TestNativeLoginTriesEachSubnetAndStaysThere(t *testing.T) {
	k := mixedKernel(t)
	k.refuse = func(port string) error { return map[string]error{"mlx4_0:2": unix.EINVAL}[port] }
	for range 2 {
		if s, err := k.host("").Login(t.Context(), parse(t, ibLine)); err != nil || s.Port != "mlx4_0:1" {
			t.Errorf("%+v, %v", s, err)
		}
		k.refuse = nil
	}
	if want := []string{"mlx4_0:2", "mlx4_0:1", "mlx4_0:1"}; !slices.Equal(k.writes, want) {
		t.Errorf("wrote to %v, want %v", k.writes, want)
	}
}

func TestExistingLoginByAnotherPathIsNoSuccess(t *testing.T) {
	k := mixedKernel(t)
	h := k.host("rxe0")
	if _, err := h.Login(t.Context(), parse(t, ipLine)); err != nil {
		t.Fatal(err)
	}
	wantError(t, h, strings.Replace(ipLine, "5555", "5556", 1), "add initiator_ext=")
	wantError(t, k.host("rxe0"), ibLine, "add initiator_ext=")
	k.hide("host1")
	wantError(t, h, ipLine, errLeaving.Error())
}

func TestMissingPiecesAreNamed(t *testing.T) {
	k := newFakeKernel(t)
	wantError(t, k.host(""), ipLine, "modprobe ib_srp")
	k.addPort("rxe0", "1", "Ethernet", "fe80::1", "eth1")
	wantError(t, k.host(""), ipLine, "reached through eth0")
	wantError(t, k.host("mlx5_0:1"), ipLine, "it has [rxe0:1]")

	h := k.host("rxe0:1")
	h.write = func(string, string) error { return nil }
	wantError(t, h, ipLine, errLostScan.Error())
	k.put("infiniband/rxe0/ports/1", map[string]string{"state": "1: DOWN"})
	wantError(t, h, ipLine, "port is down")
}

func TestKernelFailuresInWords(t *testing.T) {
	for want, err := range map[string]error{
		"needs root":       unix.EACCES,
		"does not answer":  kernelError{errno: unix.ENXIO},
		"refused or lost":  kernelError{unix.ECONNRESET, "4,1,2,-;scsi host2:   REJ reason 0x80\n"},
		"nothing listens":  kernelError{unix.ECONNRESET, "4,1,2,-;scsi host2:   REJ reason 0x8\n"},
		"out of resources": kernelError{unix.ECONNRESET, "4,1,2,-;scsi host2: ib_srp: SRP LOGIN REJECTED, reason 0x00010001\n"},
		"see dmesg":        errors.New("new"),
	} {
		if got := explain(err, parse(t, ipLine)); !strings.Contains(got.Error(), want) {
			t.Errorf("got %q, want %q in it", got, want)
		}
	}
}

func TestRouteFindsTheInterface(t *testing.T) {
	if dev, err := routeTo(parse(t, "id_ext=1,ioc_guid=2,dest=127.0.0.1:5555")); err != nil || dev.name != "lo" {
		t.Errorf("%+v, %v", dev, err)
	}
	if _, err := routeTo(parse(t, ipLine+",src=198.51.100.77")); err == nil {
		t.Error("a foreign source address was taken")
	}
}
